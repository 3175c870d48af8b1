"""The project file, which holds a directory's settings, and the rule for whether an annotation is complete."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from .dataset import PROJECT_FILE_NAME, ImageRecord, get_relative_name
from .errors import FileError
from .labels import LabelSet, get_label_key
from .locks import FileLock
from .model import Annotation, Status
from .proposal import EXEMPLAR_COUNT, Match, Proposal
from .recovery import PROJECT_DATA_DIRECTORY_NAME, read_deferred_write, read_latest_content, replace_content
from .sequences import group_items
from .serialization import decode_file_value, encode_value
from .signatures import compute_content_digest
from .sizes import Scale, ScaleLine, SizeRange
from .storage import parse_json, read_bytes, write_atomically

PROJECT_VERSION = 1
DEFAULT_GUIDELINES = "Count an object when less than 90% of it is occluded. Put its point at its center."
HINTS_MESSAGE = (
    "another tool's file with no shapes, or no more points than boxes, may be incomplete; "
    "if it marks every object, use --assume-finished or say so in the window"
)
_VERSION_KEY = "maskcount_project"
_LOCK_TIMEOUT_SECONDS = 10
_MAX_MODEL_FILE_BYTES = 2 * 1024**3


class Completeness(StrEnum):
    CHECKED = "checked"
    """A user finished the image."""
    IMPORTED = "imported"
    """Another tool's file marks every object."""
    HINTS = "hints"
    """Another tool's file may hold only exemplars and hints, and no user has said whether it does."""
    INCOMPLETE = "incomplete"
    EXCLUDED = "excluded"

    @property
    def is_complete(self) -> bool:
        return self in (Completeness.CHECKED, Completeness.IMPORTED)

    @property
    def reason(self) -> str:
        """Why the image is not ground truth; empty if it is."""
        return {"hints": HINTS_MESSAGE, "incomplete": "not finished", "excluded": "excluded"}.get(self, "")


@dataclass(frozen=True)
class QualificationResult:
    annotator: str
    reviewer: str
    time: str
    f1: float
    relative_error: float
    is_passed: bool


@dataclass(frozen=True)
class Project:
    directory: Path
    """The directory that holds the project file, or will hold it."""
    labels: tuple[str, ...] = ()
    guidelines: str = DEFAULT_GUIDELINES
    """Plain text."""
    assignments: Mapping[str, str] = field(default_factory=dict)
    """Image name (see `get_image_name`) -> annotator."""
    external_files_complete: bool | None = None
    """Whether the files of other tools mark every object. None until a user has answered."""
    review_round_count: int = 2
    qualifications: tuple[QualificationResult, ...] = ()
    renamed_labels: Mapping[str, str] = field(default_factory=dict)
    """Former label -> current label, for labels that are stored outside the annotations."""
    model: str | None = None
    """The chosen model file, relative to `directory`. None is the shipped model."""
    match: Match | None = None
    """None until a user has chosen."""
    background_words: tuple[str, ...] = ()
    scale_line: ScaleLine | None = None
    """The scale of images that have none of their own."""
    size_ranges: Mapping[str, SizeRange] = field(default_factory=dict)
    """Label -> the sizes at which objects are proposed."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """The file's other keys: those of each ProjectSection, and unknown ones."""
    assigned_digests: Mapping[str, str] = field(default_factory=dict)
    """Name in `assignments` -> the image's digest, by which the assignment is found after a rename."""

    @property
    def model_path(self) -> Path | None:
        return self.directory / self.model if self.model else None

    @property
    def is_read_only(self) -> bool:
        """Whether changes wait in this user's recovery directory, where no other user sees them."""
        return not os.access(self.directory, os.W_OK) or bool(read_deferred_write(self.directory / PROJECT_FILE_NAME))

    def get_image_name(self, record: ImageRecord) -> str:
        """Return the image's path relative to `directory`, which is the same on every machine."""
        return get_relative_name(record.image_path, self.directory)

    def find_assigned_name(self, record: ImageRecord, image_digest: str) -> str:
        """Return the image's key in `assignments`: the name that its content was assigned under, else its own."""
        name = self.get_image_name(record)
        names = self._assigned_names.get(image_digest, [])
        if name in names:
            return name
        # A copy under another file name is another image, as long as the original exists.
        moved_names = [other for other in names if other.rpartition("/")[2] == record.image_path.name]
        return next(chain(moved_names, (other for other in names if not (self.directory / other).exists())), name)

    def get_assignee(self, record: ImageRecord, image_digest: str) -> str | None:
        return self.assignments.get(self.find_assigned_name(record, image_digest)) if self.assignments else None

    @cached_property
    def _assigned_names(self) -> dict[str, list[str]]:
        names = (name for name in self.assigned_digests if name in self.assignments)
        return group_items(names, lambda name: self.assigned_digests[name])

    def get_completeness(self, annotation: Annotation) -> Completeness:
        if annotation.status is Status.EXCLUDED:
            return Completeness.EXCLUDED
        if annotation.status is not Status.EXTERNAL:
            return Completeness.CHECKED if annotation.is_finished else Completeness.INCOMPLETE
        if self.external_files_complete is False and not annotation.finished_labels:
            return Completeness.INCOMPLETE
        if self.external_files_complete or annotation.is_imported_complete:
            return Completeness.IMPORTED
        if len(annotation.rejected):  # Someone has answered the model's questions, so the model supplies the rest.
            return Completeness.INCOMPLETE
        objects = annotation.objects
        # Where a file has no points, its first few outlines may be the exemplars.
        hint_count = EXEMPLAR_COUNT if objects.is_outline.all() else int(objects.is_box.sum())
        return Completeness.IMPORTED if (~objects.is_box).sum() > hint_count else Completeness.HINTS

    def is_complete(self, annotation: Annotation) -> bool:
        """Return whether counts, training, evaluation and export take the objects as they are."""
        return self.get_completeness(annotation).is_complete

    def is_label_complete(self, annotation: Annotation, label: str) -> bool:
        return self.is_complete(annotation) and annotation.covers_label(label)

    def get_status(self, annotation: Annotation) -> Status:
        """Return the status under `review_round_count`: a first approval is final once only one round is required."""
        if self.review_round_count == 1 and annotation.status is Status.FINISHED and annotation.events:
            event = annotation.events[-1]
            if event.status is Status.APPROVED and event.shapes_hash == annotation.shapes_hash:
                return Status.APPROVED
        return annotation.status

    def resolve_status(self, annotation: Annotation) -> Annotation:
        status = self.get_status(annotation)
        return annotation if status is annotation.status else replace(annotation, status=status)

    def get_scale(self, annotation: Annotation) -> Scale | None:
        """Return the scale of the image's own line, else of its georeference, else of the directory's line."""
        if annotation.scale_line:
            return annotation.scale_line.scale
        return annotation.image_scale or (self.scale_line.scale if self.scale_line else None)

    def filter_proposal(self, proposal: Proposal, annotation: Annotation) -> Proposal:
        """Return `proposal` with a score of 0 for each candidate outside its label's size range."""
        ranges = {get_label_key(label): size_range for label, size_range in self.size_ranges.items()}
        is_kept = np.ones(len(proposal), bool)
        for label_index, label in enumerate(proposal.labels):
            if size_range := ranges.get(get_label_key(label)):
                is_in_range = size_range.mask_sides(proposal.sides, self.get_scale(annotation))
                is_kept &= is_in_range | (proposal.label_indices != label_index)
        if is_kept.all():
            return proposal
        other_scores = proposal.other_match_scores
        return replace(
            proposal,
            scores=proposal.scores * is_kept,
            score_samples=proposal.score_samples * is_kept[:, None],
            other_match_scores=None if other_scores is None else other_scores * is_kept,
        )

    def rename_label(self, old_label: str, new_label: str) -> Project:
        """Return a copy in which `old_label` is `new_label`. In a merge, the settings of `new_label` are kept."""
        keys = get_label_key(old_label), get_label_key(new_label)

        def get_new_label(label: str) -> str:
            return new_label if get_label_key(label) in keys else label

        renames = {old: get_new_label(new) for old, new in self.renamed_labels.items()} | {old_label: new_label}
        ranges = sorted(self.size_ranges.items(), key=lambda item: get_label_key(item[0]) != keys[0])
        return replace(
            self,
            labels=tuple(LabelSet(map(get_new_label, self.labels))),
            renamed_labels={old: new for old, new in renames.items() if get_label_key(old) != keys[1]},
            size_ranges={get_new_label(label): size_range for label, size_range in ranges},
        )


_FIELD_NAMES = tuple(item.name for item in fields(Project) if item.name not in ("directory", "source"))
_FIELD_TYPES = get_type_hints(Project)


@dataclass(frozen=True)
class ProjectSection[T]:
    """A typed value under `key` in the project file. `value_type` is a dataclass whose fields all have defaults."""

    key: str
    value_type: type[T]

    def read(self, project: Project) -> T:
        """Raises FileError if the stored value is invalid."""
        path = project.directory / PROJECT_FILE_NAME
        return decode_file_value(self.value_type, project.source.get(self.key, {}), self.key, path)

    def set(self, project: Project, value: T) -> Project:
        return replace(project, source={**project.source, self.key: encode_value(value)})

    def update(self, directory: Path, change: Callable[[T], T]) -> Project:
        return update_project(directory, lambda project: self.set(project, change(self.read(project))))


def read_project(directory: Path, *, assume_finished: bool = False) -> Project:
    """Return the project of `directory` or of its nearest parent that has one; otherwise the defaults.

    With `assume_finished`, all files of other tools are complete. Raises FileError.
    """
    directory = Path(os.path.abspath(directory))  # noqa: PTH100 (a link keeps its own parents)
    projects = _read_enclosing_projects(directory)
    project = next(projects, None) or Project(directory)
    answer = assume_finished or project.external_files_complete
    if answer is None:
        with suppress(FileError):
            answers = (outer.external_files_complete for outer in projects)
            answer = next((outer_answer for outer_answer in answers if outer_answer is not None), None)
    return replace(project, external_files_complete=answer)


def update_project(directory: Path, change: Callable[[Project], Project]) -> Project:
    """Apply `change` to the newest stored project and write the result. Concurrent updates are serialized."""
    path = read_project(directory).directory / PROJECT_FILE_NAME

    def change_content(content: bytes | None) -> bytes:
        return _encode_project(change(Project(path.parent) if content is None else _decode_project(content, path)))

    _update_file(path, change_content)
    return read_project(path.parent)


def apply_project_change(old: Project, new: Project) -> Project:
    """Store the settings in which `new` differs from `old`, and keep what others have changed meanwhile.

    Raises FileError if another user has changed one of the same settings. Swapped arguments revert the change.
    """

    def merge_values(name: str, latest_value: Any, old_value: Any, new_value: Any) -> Any:
        if new_value == old_value:
            return latest_value
        if latest_value in (old_value, new_value):
            return new_value
        versions = (latest_value, old_value, new_value)
        if not all(isinstance(version, Mapping) for version in versions):
            raise FileError(old.directory / PROJECT_FILE_NAME, f"another user has changed `{name}`")
        keys = latest_value | old_value | new_value
        merged = {key: merge_values(f"{name}.{key}", *(version.get(key) for version in versions)) for key in keys}
        return {key: value for key, value in merged.items() if value is not None}

    def merge_project(latest: Project) -> Project:
        values = {
            name: merge_values(name, *(getattr(project, name) for project in (latest, old, new)))
            for name in (*_FIELD_NAMES, "source")
        }
        return replace(latest, **values)

    return update_project(old.directory, merge_project)


def write_project(project: Project) -> None:
    """Write the file of a new project. Use `update_project` for one that others may be changing."""
    write_atomically(project.directory / PROJECT_FILE_NAME, _encode_project(project))


def choose_model(directory: Path, model_path: Path | None) -> Project:
    """Make `model_path` the project's model. A file outside the project's directory is copied into it."""
    project = read_project(directory)
    name = get_relative_name(model_path, project.directory) if model_path else None
    if model_path and name and Path(name).is_absolute() and not project.is_read_only:
        content = read_bytes(model_path, _MAX_MODEL_FILE_BYTES)
        name = f"{PROJECT_DATA_DIRECTORY_NAME}/{compute_content_digest(content)[:8]}/{model_path.name}"
        write_atomically(project.directory / name, content, create_parents=project.directory.is_dir())
    return update_project(directory, lambda project: replace(project, model=name))


def read_project_data(project: Project, name: str) -> Any:
    """Return the JSON value that is stored as `name` beside the project file, or None. Raises FileError."""
    path = _get_data_path(project, name)
    content = read_latest_content(path)
    return None if content is None else parse_json(content, path)


def update_project_data(project: Project, name: str, change: Callable[[Any], Any]) -> None:
    """Replace the JSON value `name` by `change(value)`, where an absent value is None."""
    path = _get_data_path(project, name)
    if read_latest_content(project.directory / PROJECT_FILE_NAME) is None:
        update_project(project.directory, lambda project: project)  # Subdirectories find the data through it.
    _update_file(
        path,
        lambda content: json.dumps(change(None if content is None else parse_json(content, path))).encode(),
        lock_path=project.directory / path.name,
    )


def _get_data_path(project: Project, name: str) -> Path:
    return project.directory / PROJECT_DATA_DIRECTORY_NAME / f"{name}.json"


def _update_file(path: Path, change: Callable[[bytes | None], bytes], lock_path: Path | None = None) -> None:
    with FileLock(lock_path or path).hold(_LOCK_TIMEOUT_SECONDS, allow_read_only=True) as is_writable:
        content = read_latest_content(path)
        replace_content(path, content, change(content), is_deferred=not is_writable, image_path=None)


def _read_enclosing_projects(directory: Path) -> Iterator[Project]:
    for candidate in (directory, *directory.parents):
        if (content := read_latest_content(candidate / PROJECT_FILE_NAME)) is not None:
            yield _decode_project(content, candidate / PROJECT_FILE_NAME)


def _encode_project(project: Project) -> bytes:
    document = {_VERSION_KEY: PROJECT_VERSION} | {name: encode_value(getattr(project, name)) for name in _FIELD_NAMES}
    document["assignments"] = dict(sorted(project.assignments.items()))
    text = json.dumps({**document, **project.source}, ensure_ascii=False, indent=2)
    return f"{text}\n".encode(errors="backslashreplace")


@lru_cache(maxsize=16)
def _decode_project(content: bytes, path: Path) -> Project:
    document = parse_json(content, path)
    version = document.pop(_VERSION_KEY, None) if isinstance(document, dict) else None
    if version != PROJECT_VERSION:
        raise FileError(path, f"`{_VERSION_KEY}` is {version!r}; this version of MaskCount reads {PROJECT_VERSION}")
    names = [name for name in _FIELD_NAMES if name in document]
    values = {name: decode_file_value(_FIELD_TYPES[name], document.pop(name), name, path) for name in names}
    project = Project(path.parent, source=document, **values)
    if project.review_round_count not in (1, 2):
        raise FileError(path, f"`review_round_count` is {project.review_round_count}; expected 1 or 2")
    return replace(project, labels=tuple(LabelSet(project.labels)))
