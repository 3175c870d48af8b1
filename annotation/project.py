"""The project file of a shared directory: labels, guidelines, assignments and qualification results."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from .dataset import ImageRecord
from .errors import FileError
from .locks import FileLock
from .storage import read_json, write_atomically

PROJECT_FILE_NAME = "maskcount-project.json"
PROJECT_VERSION = 1
DEFAULT_GUIDELINES = "Count an object when less than 90% of it is occluded. Put its point at its center."
_VERSION_KEY = "maskcount_project"
_SETTINGS = ("labels", "guidelines", "external_files_complete", "review_round_count")
_LOCK_TIMEOUT_SECONDS = 10

# The threads of one process share a FileLock, so they need a mutex of their own.
_update_mutex = threading.Lock()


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
    source: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The parsed file. It preserves unknown keys."""

    def get_image_name(self, record: ImageRecord) -> str:
        """Return the image's path relative to `directory`, which is the same on every machine."""
        return get_relative_name(record.image_path, self.directory)

    def get_assignee(self, record: ImageRecord) -> str | None:
        return self.assignments.get(self.get_image_name(record)) if self.assignments else None


def get_relative_name(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` with forward slashes, or its absolute form if it is outside."""
    parts, directory_parts = path.absolute().parts, directory.absolute().parts
    if parts[: len(directory_parts)] == directory_parts:
        return "/".join(parts[len(directory_parts) :])
    return path.absolute().as_posix()


def read_project(directory: Path) -> Project:
    """Return the project of `directory` or of its nearest parent that has one; otherwise the defaults."""
    directory = directory.absolute()
    for candidate in (directory, *directory.parents):
        path = candidate / PROJECT_FILE_NAME
        if path.is_file():
            return _decode_project(read_json(path), path)
    return Project(directory)


def update_project(directory: Path, change: Callable[[Project], Project]) -> Project:
    """Apply `change` to the newest stored project and write the result. Concurrent updates are serialized."""
    project_directory = read_project(directory).directory
    with _update_mutex, FileLock(project_directory / PROJECT_FILE_NAME).hold(_LOCK_TIMEOUT_SECONDS):
        project = change(read_project(project_directory))
        write_project(project)
    return project


def apply_project_change(old: Project, new: Project) -> Project:
    """Store the settings in which `new` differs from `old`, and keep what others have changed meanwhile.

    Raises FileError if another user has changed one of the same settings. Swapped arguments revert the change.
    """

    def merge_value[T](name: str, latest_value: T, old_value: T, new_value: T) -> T:
        if new_value == old_value:
            return latest_value
        if latest_value not in (old_value, new_value):
            raise FileError(old.directory / PROJECT_FILE_NAME, f"another user has changed {name}")
        return new_value

    def merge_project(latest: Project) -> Project:
        versions = (latest, old, new)
        assignments = {
            name: merge_value(f"the assignee of {name}", *(project.assignments.get(name, "") for project in versions))
            for name in {*latest.assignments, *old.assignments, *new.assignments}
        }
        values = {key: merge_value(f"`{key}`", *(getattr(project, key) for project in versions)) for key in _SETTINGS}
        return replace(latest, assignments={name: user for name, user in assignments.items() if user}, **values)

    return update_project(old.directory, merge_project)


def write_project(project: Project) -> None:
    """Write the file of a new project. Use `update_project` for one that others may be changing."""
    document = {
        **project.source,
        _VERSION_KEY: PROJECT_VERSION,
        "labels": list(project.labels),
        "guidelines": project.guidelines,
        "external_files_complete": project.external_files_complete,
        "review_round_count": project.review_round_count,
        "qualifications": [asdict(result) for result in project.qualifications],
        "assignments": dict(sorted(project.assignments.items())),
    }
    content = json.dumps(document, ensure_ascii=False, indent=2) + "\n"
    write_atomically(project.directory / PROJECT_FILE_NAME, content.encode(errors="backslashreplace"))


def _decode_project(document: Any, path: Path) -> Project:
    version = document.get(_VERSION_KEY) if isinstance(document, dict) else None
    if version != PROJECT_VERSION:
        raise FileError(path, f"`{_VERSION_KEY}` is {version!r}; this version of MaskCount reads {PROJECT_VERSION}")

    def get_value(key: str, default: Any, expectation: str, is_valid: Callable[[Any], bool]) -> Any:
        value = document.get(key, default)
        if not is_valid(value):
            raise FileError(path, f"`{key}` is {value!r:.80}; expected {expectation}")
        return value

    return Project(
        directory=path.parent,
        labels=tuple(get_value("labels", [], "a list of strings", _is_string_list)),
        guidelines=get_value("guidelines", DEFAULT_GUIDELINES, "a string", lambda value: isinstance(value, str)),
        assignments=get_value(
            "assignments",
            {},
            "an object that maps image paths to names",
            lambda value: isinstance(value, dict) and _is_string_list(list(value.values())),
        ),
        external_files_complete=get_value(
            "external_files_complete", None, "true, false or null", lambda value: isinstance(value, bool | None)
        ),
        review_round_count=int(get_value("review_round_count", 2, "1 or 2", lambda value: value in (1, 2))),
        qualifications=_decode_qualifications(document.get("qualifications", []), path),
        source=document,
    )


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _decode_qualifications(values: Any, path: Path) -> tuple[QualificationResult, ...]:
    try:
        return tuple(
            QualificationResult(
                str(value["annotator"]),
                str(value["reviewer"]),
                str(value["time"]),
                float(value["f1"]),
                float(value["relative_error"]),
                value["is_passed"] is True,
            )
            for value in values
        )
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise FileError(path, f"malformed `qualifications`: {type(error).__name__}: {error}") from error
