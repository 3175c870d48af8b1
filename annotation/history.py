"""Undo and redo of changes to stored files, where one step may span many annotations and the project."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from .dataset import ImageRecord
from .edits import rename_label
from .errors import EditError, MaskCountError, StaleFileError
from .index import DirectoryIndex
from .labels import normalize_label
from .model import Annotation, Status
from .project import Project, apply_project_change, read_project
from .store import Edit, FileChange, edit_annotation_file, revert_change

_MAX_STEP_COUNT = 500


@dataclass(frozen=True)
class StepResult:
    description: str
    records: tuple[ImageRecord, ...] = ()
    """The annotations that were written."""
    project: Project | None = None
    """The project, if it was written."""
    errors: tuple[MaskCountError, ...] = ()


@dataclass(frozen=True)
class _Step:
    description: str
    file_changes: tuple[FileChange, ...] = ()
    projects: tuple[Project, Project] | None = None
    """Before and after."""


class EditHistory:
    """Any thread may call its methods. They do file I/O, and report expected failures in `StepResult.errors`."""

    def __init__(self) -> None:
        self._undo_steps: list[_Step] = []
        self._redo_steps: list[_Step] = []
        self._mutex = threading.Lock()

    @property
    def undo_description(self) -> str | None:
        return next((step.description for step in self._undo_steps[-1:]), None)

    @property
    def redo_description(self) -> str | None:
        return next((step.description for step in self._redo_steps[-1:]), None)

    def clear(self) -> None:
        self._undo_steps, self._redo_steps = [], []

    def edit_annotations(
        self,
        description: str,
        edits: Sequence[tuple[ImageRecord, Edit]],
        expected: Mapping[ImageRecord, Annotation] | None = None,
        *,
        can_defer: bool = False,
    ) -> StepResult:
        """Apply each of `edits` that succeeds, as one step. See `edit_annotation_file` for the other parameters."""
        changes, errors = [], []
        for record, edit in edits:
            try:
                displayed = (expected or {}).get(record)
                changes.append(edit_annotation_file(record, edit, expected=displayed, can_defer=can_defer))
            except MaskCountError as error:
                errors.append(error)
        return self._push_step(_Step(description, tuple(changes)), None, errors)

    def change_project(self, description: str, old: Project, new: Project) -> StepResult:
        try:
            project = apply_project_change(old, new)
        except MaskCountError as error:
            return StepResult(description, errors=(error,))
        return self._push_step(_Step(description, projects=(old, new)), project, [])

    def rename_label(self, index: DirectoryIndex, old_label: str, new_label: str) -> StepResult:
        """Rename `old_label`, or merge it into `new_label`, in every annotation and in the project.

        If one file cannot be written, none is changed. Files that cannot be read are skipped and reported.
        """
        new_label = normalize_label(new_label)
        description = f"Rename {old_label} to {new_label}"
        edit = partial(rename_label, old_label=old_label, new_label=new_label)
        changes: list[FileChange] = []
        errors: list[MaskCountError] = []
        try:
            if not new_label:
                raise EditError("the new label is empty")
            for record in index.records:
                try:
                    annotation = record.read_annotation()
                except MaskCountError as error:
                    errors.append(error)
                    continue
                if annotation.status is not Status.NEW and edit(annotation) is not annotation:
                    changes.append(edit_annotation_file(record, edit, keep_status=True))
            old_project = read_project(index.directory)
            new_project = old_project.rename_label(old_label, new_label)
            project = apply_project_change(old_project, new_project)
        except BaseException as error:
            for change in changes:
                with suppress(MaskCountError):
                    revert_change(change)
            if not isinstance(error, MaskCountError):
                raise
            return StepResult(description, errors=(error,))
        return self._push_step(_Step(description, tuple(changes), (old_project, new_project)), project, errors)

    def undo(self) -> StepResult | None:
        """Return None if there is no step."""
        return self._revert_step(self._undo_steps, self._redo_steps)

    def redo(self) -> StepResult | None:
        return self._revert_step(self._redo_steps, self._undo_steps)

    def _push_step(self, step: _Step, project: Project | None, errors: Sequence[MaskCountError]) -> StepResult:
        if step.file_changes or step.projects:
            with self._mutex:
                self._undo_steps, self._redo_steps = [*self._undo_steps, step][-_MAX_STEP_COUNT:], []
        return _describe_step(step, project, errors)

    def _revert_step(self, source_steps: list[_Step], target_steps: list[_Step]) -> StepResult | None:
        with self._mutex:
            if not source_steps:
                return None
            step = source_steps.pop()
        inverse_changes, errors, project = [], [], None
        remaining_changes: list[FileChange] = []
        for change in reversed(step.file_changes):
            try:
                inverse_changes.append(revert_change(change))
            except MaskCountError as error:
                errors.append(error)
                # A lock or a write failure can pass, so the change stays revertible. A newer edit is permanent.
                if not isinstance(error, StaleFileError):
                    remaining_changes.insert(0, change)
        if step.projects:
            try:
                project = apply_project_change(*step.projects[::-1])
            except MaskCountError as error:
                errors.append(error)
        inverse_projects = step.projects[::-1] if step.projects and project else None
        inverse = _Step(step.description, tuple(inverse_changes), inverse_projects)
        if remaining_changes:
            source_steps.append(_Step(step.description, tuple(remaining_changes)))
        if inverse_changes or project:
            target_steps.append(inverse)
        return _describe_step(inverse, project, errors)


def _describe_step(step: _Step, project: Project | None, errors: Sequence[MaskCountError]) -> StepResult:
    records = dict.fromkeys(change.record for change in step.file_changes)
    return StepResult(step.description, tuple(records), project, tuple(errors))
