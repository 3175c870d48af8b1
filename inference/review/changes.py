"""Changes to annotation files that respect locks, never overwrite a newer file and can be reverted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...annotation.dataset import ImageRecord
from ...annotation.edits import update_status
from ...annotation.errors import FileError, describe_os_error
from ...annotation.locks import ImageLock
from ...annotation.model import Annotation
from ...annotation.project import Project, read_project
from ...annotation.storage import read_bytes, write_atomically
from .workflow import is_complete

type Edit = Callable[[Annotation], Annotation]


class StaleFileError(FileError):
    """The file changed after the version on which a change is based."""


@dataclass(frozen=True)
class FileChange:
    record: ImageRecord
    old_content: bytes | None
    """None stands for no file."""
    new_content: bytes | None


def edit_annotation_file(
    record: ImageRecord, edit: Edit, *, expected: Annotation | None = None, project: Project | None = None
) -> FileChange:
    """Apply `edit` to the newest stored annotation. Raises LockedError if another user has the image open.

    With `expected`, the version that the user saw, it raises StaleFileError if the stored one differs.
    """
    with ImageLock(record).hold():
        old_content = _read_content(record.annotation_path)
        annotation = record.read_annotation()
        if expected is not None and annotation != expected:
            raise StaleFileError(record.annotation_path, "it changed after it was displayed; check it again")
        is_external_complete = is_complete(annotation, project or read_project(record.annotation_path.parent))
        edited = update_status(annotation, edit(annotation), is_external_complete=is_external_complete)
        change = FileChange(record, old_content, record.encode_annotation(edited))
        _write_change(change)
    return change


def revert_change(change: FileChange) -> FileChange:
    """Restore the bytes from before `change`, and return the change whose reversal applies it again."""
    inverse = FileChange(change.record, change.new_content, change.old_content)
    with ImageLock(change.record).hold():
        _write_change(inverse)
    return inverse


def _read_content(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None


def _write_change(change: FileChange) -> None:
    path = change.record.annotation_path
    # Other tools ignore the lock, so the content is compared immediately before it is replaced.
    if _read_content(path) != change.old_content:
        raise StaleFileError(path, "it has a newer edit, which this change would overwrite")
    if change.new_content is not None:
        write_atomically(path, change.new_content)
        return
    try:
        path.unlink()
    except OSError as error:
        raise FileError(path, f"cannot delete: {describe_os_error(error)}") from error
