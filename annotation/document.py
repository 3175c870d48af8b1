"""An annotation with unlimited undo and redo. Each step stores only what it changed."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from .model import Annotation
from .objects import IntArray, Objects


@dataclass(frozen=True)
class _Rows:
    """Rows of a table and their indices in it."""

    indices: IntArray
    objects: Objects


def _find_changed_rows(old: Objects, new: Objects) -> IntArray:
    """Return the sorted indices of the rows that differ between two tables of one length."""
    is_changed = np.zeros(len(old), bool)
    for column in fields(Objects):
        before, after = getattr(old, column.name), getattr(new, column.name)
        # An array of Python objects yields their addresses, which are much faster to compare than their values.
        if before.tobytes() != after.tobytes():
            is_changed[np.flatnonzero(before != after) // (before.size // len(before))] = True
    return np.flatnonzero(is_changed)


def _align_rows(old: Objects, new: Objects) -> IntArray:
    """Return the rows of `old` that correspond to the first rows of `new`, so that a deletion stores no other rows."""
    deleted_count = len(old) - len(new)
    if deleted_count <= 0:
        return np.arange(len(old))
    # Only the rows between the common prefix and the common suffix are searched.
    start = int(np.append(old.boxes[: len(new), 0] != new.boxes[:, 0], True).argmax())
    stop = (
        start + int(np.flatnonzero(old.boxes[start + deleted_count :, 0] != new.boxes[start:, 0]).max(initial=-1)) + 1
    )
    weights = np.array([1, np.pi * 1e3])
    old_keys, new_keys = old.boxes[start : stop + deleted_count, :2] @ weights, new.boxes[start:stop, :2] @ weights
    middle_rows = start + np.flatnonzero(np.isin(old_keys, new_keys))[: stop - start]
    return np.concatenate([np.arange(start), middle_rows, np.arange(stop + deleted_count, len(old))])


def _diff_tables(old: Objects, new: Objects) -> tuple[_Rows, _Rows]:
    """Return the rows to remove from `old` and the rows to insert to get `new`."""
    kept = _align_rows(old, new)
    changed = _find_changed_rows(old if len(kept) == len(old) else old[kept], new[: len(kept)])
    removed = np.delete(np.arange(len(old)), np.delete(kept, changed))
    inserted = np.concatenate([changed, np.arange(len(kept), len(new))])
    return _Rows(removed, old[removed]), _Rows(inserted, new[inserted])


def _patch_table(table: Objects, removed: _Rows, inserted: _Rows) -> Objects:
    kept = np.delete(np.arange(len(table)), removed.indices)
    positions = inserted.indices - np.arange(len(inserted.indices))
    order = np.insert(kept, positions, len(table) + np.arange(len(inserted.indices)))
    return Objects.concatenate([table, inserted.objects])[order]


type _Change = dict[str, tuple[Any, Any]]
"""Field name -> the value before and after; for a table, its removed and inserted _Rows."""


def _diff_annotations(old: Annotation, new: Annotation) -> _Change:
    change: _Change = {}
    for field in fields(Annotation):
        before, after = getattr(old, field.name), getattr(new, field.name)
        if before is after:
            continue
        if isinstance(before, Objects):
            removed, inserted = _diff_tables(before, after)
            if len(removed.indices) or len(inserted.indices):
                change[field.name] = removed, inserted
        elif before != after:
            change[field.name] = before, after
    return change


def _patch_annotation(annotation: Annotation, change: _Change, *, is_reversed: bool) -> Annotation:
    values: dict[str, Any] = {}
    for name, states in change.items():
        before, after = states[::-1] if is_reversed else states
        values[name] = _patch_table(getattr(annotation, name), before, after) if isinstance(after, _Rows) else after
    return replace(annotation, **values)


@dataclass(frozen=True)
class _Step:
    revision: int
    changes: tuple[_Change, ...]


class AnnotationDocument:
    def __init__(self, annotation: Annotation) -> None:
        self.annotation = annotation
        self._undo_steps: list[_Step] = []
        self._redo_steps: list[_Step] = []
        self._revisions = itertools.count(1)

    @property
    def revision(self) -> int:
        """Identifies the state. Undo and redo return to the revision that the state had before."""
        return self._undo_steps[-1].revision if self._undo_steps else 0

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_steps)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_steps)

    def apply_edit(self, annotation: Annotation, *, merge: bool = False) -> bool:
        """Make `annotation` current and return whether it differs. With `merge`, it extends the last undo step."""
        change = _diff_annotations(self.annotation, annotation)
        if not change:
            return False
        earlier_changes = self._undo_steps.pop().changes if merge and self._undo_steps else ()
        self._undo_steps.append(_Step(next(self._revisions), (*earlier_changes, change)))
        self._redo_steps.clear()
        self.annotation = annotation
        return True

    def undo_edit(self) -> bool:
        """Return whether there was a step to undo."""
        if not self._undo_steps:
            return False
        self._redo_steps.append(self._undo_steps.pop())
        for change in reversed(self._redo_steps[-1].changes):
            self.annotation = _patch_annotation(self.annotation, change, is_reversed=True)
        return True

    def redo_edit(self) -> bool:
        """Return whether there was a step to redo."""
        if not self._redo_steps:
            return False
        self._undo_steps.append(self._redo_steps.pop())
        for change in self._undo_steps[-1].changes:
            self.annotation = _patch_annotation(self.annotation, change, is_reversed=False)
        return True
