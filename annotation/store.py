"""The only ways to change an annotation file. Neither loses an edit or overwrites someone else's.

`edit_annotation_file` changes the newest version at once. `DocumentStore` saves an open document in the background.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from .dataset import ImageRecord
from .edits import apply_edit
from .errors import FileError, StaleFileError
from .labelme import decode_labelme_annotation
from .labels import get_label_key
from .locks import ImageLock
from .model import Annotation
from .project import read_project
from .recovery import (
    Write,
    commit_write,
    defer_write,
    discard_deferred_write,
    get_recovery_directory,
    list_deferred_writes,
    read_deferred_write,
    read_latest_content,
    read_stored_content,
    replace_content,
)
from .signatures import compute_content_digest, get_file_signature
from .storage import parse_json

type Edit = Callable[[Annotation], Annotation]

SAVE_DELAY_SECONDS = 0.1
"""Edits within this time of the first unsaved one share a write."""
RETRY_INTERVAL_SECONDS = 2.0
WRITE_TIMEOUT_SECONDS = 3.0


@dataclass(frozen=True)
class FileChange:
    record: ImageRecord
    old_content: bytes | None
    """None stands for no file."""
    new_content: bytes | None
    is_deferred: bool = False
    """The directory is read-only, so the change is in this user's recovery directory."""


def edit_annotation_file(
    record: ImageRecord,
    edit: Edit,
    *,
    expected: Annotation | None = None,
    can_defer: bool = False,
    keep_status: bool = False,
) -> FileChange:
    """Apply `edit` to the newest stored annotation. Raises LockedError if another user has the image open.

    With `expected`, the version that the user saw, it raises StaleFileError if the stored one differs. With
    `can_defer`, a change in a read-only directory waits in a recovery file. `keep_status` skips `apply_edit`.
    """
    project = read_project(record.annotation_path.parent)
    with ImageLock(record).hold(allow_read_only=can_defer) as is_writable:
        old_content = read_latest_content(record.annotation_path)
        annotation = project.resolve_status(record.decode_annotation(old_content))
        if expected is not None:
            displayed = project.resolve_status(expected)
            if displayed.map_labels(get_label_key) != annotation.map_labels(get_label_key):
                raise StaleFileError(record.annotation_path, "it changed after it was displayed; check it again")
        edited = edit(annotation)
        if edited is annotation:
            return FileChange(record, old_content, old_content, not is_writable)
        edited = edited if keep_status else apply_edit(annotation, edited, project)
        return _write_change(FileChange(record, old_content, record.encode_annotation(edited), not is_writable))


def replace_annotation_file(record: ImageRecord, annotation: Annotation, old_content: bytes | None) -> FileChange:
    """Write `annotation`. Raises StaleFileError unless the file has `old_content`, where None is no file."""
    with ImageLock(record).hold():
        return _write_change(FileChange(record, old_content, record.encode_annotation(annotation)))


def revert_change(change: FileChange) -> FileChange:
    """Restore the bytes from before `change`, and return the change whose reversal applies it again."""
    with ImageLock(change.record).hold(allow_read_only=change.is_deferred) as is_writable:
        return _write_change(FileChange(change.record, change.new_content, change.old_content, not is_writable))


def _write_change(change: FileChange) -> FileChange:
    path, image_path = change.record.annotation_path, change.record.image_path
    if change.new_content != change.old_content:
        replace_content(
            path, change.old_content, change.new_content, is_deferred=change.is_deferred, image_path=image_path
        )
    return change


class SaveOutcome(Enum):
    SAVED = auto()
    CONFLICT = auto()
    """Another writer had changed the file. The detail is the path of the copy of its version. SAVED follows."""
    DEFERRED = auto()
    """The edits are in a recovery file. The detail is the cause."""
    UNSAVED = auto()
    """The recovery file could not be written either, so the edits are only in memory. The detail is the cause."""


class DocumentStore:
    """All methods are thread-safe. The owner must call `close`."""

    def __init__(self, on_outcome: Callable[[ImageRecord, SaveOutcome, str], object]) -> None:
        """`on_outcome(record, outcome, detail)` is called from the saving thread, and from `load_annotation`."""
        self.recovery_directory = get_recovery_directory()
        self._on_outcome = on_outcome
        self._condition = threading.Condition()
        self._queued: dict[ImageRecord, Annotation] = {}
        self._unsaved: dict[ImageRecord, Annotation] = {}
        self._known_digests: dict[ImageRecord, frozenset[str]] = {}
        self._checked_signature: object = None
        self._save_time = 0.0
        self._is_closed = False
        self._writer: threading.Thread | None = None
        self._thread = threading.Thread(target=self._run_loop, name="document-store", daemon=True)
        self._thread.start()

    @property
    def has_unsaved_edits(self) -> bool:
        """Whether any edit exists only in memory."""
        return bool(self.get_unsaved_annotations())

    def get_unsaved_annotations(self) -> dict[ImageRecord, Annotation]:
        """Return the annotations that exist only in memory."""
        with self._condition:
            return self._unsaved | self._queued

    def load_annotation(self, record: ImageRecord) -> Annotation:
        """Return the newest version, including edits that have not reached the file. Raises FileError."""
        with self._condition:
            if annotation := self._queued.get(record) or self._unsaved.get(record):
                return annotation
        path = record.annotation_path
        if write := read_deferred_write(path):
            try:
                annotation = record.decode_annotation(write.content)
            except FileError:  # The image may be unreachable too.
                annotation = decode_labelme_annotation(parse_json(write.content, path), path)
            self._known_digests[record] = write.known_digests | {compute_content_digest(write.content)}
            self._on_outcome(record, SaveOutcome.DEFERRED, f"{path}: not written yet")
            return annotation
        content = read_stored_content(path)
        annotation = record.decode_annotation(content)
        self._known_digests[record] = frozenset([compute_content_digest(content)])
        return annotation

    def save_annotation(self, record: ImageRecord, annotation: Annotation) -> None:
        """Queue `annotation` and return at once."""
        with self._condition:
            if not self._queued:
                self._save_time = time.monotonic() + SAVE_DELAY_SECONDS
            self._queued[record] = annotation
            self._condition.notify_all()

    def discard(self, record: ImageRecord) -> None:
        """Drop the edits that have not reached the file, once they are saved under the image's new name."""
        self.flush()
        with self._condition:
            self._unsaved.pop(record, None)
        discard_deferred_write(record.annotation_path)

    def is_changed_on_disk(self, record: ImageRecord) -> bool:
        """Return whether another writer changed the file since it was loaded or saved. Raises FileError."""
        known_digests = self._known_digests.get(record, frozenset())
        signature = record, known_digests, get_file_signature(record.annotation_path)
        if signature == self._checked_signature:
            return False
        if compute_content_digest(read_stored_content(record.annotation_path)) in known_digests:
            self._checked_signature = signature
            return False
        with self._condition:
            is_saving = record in self._queued or record in self._unsaved
        return not is_saving and known_digests == self._known_digests.get(record, frozenset())

    def flush(self) -> None:
        """Block until a write of every queued annotation has been attempted."""
        with self._condition:
            self._save_time = 0
            self._condition.notify_all()
            self._condition.wait_for(lambda: not self._queued)

    def close(self) -> None:
        with self._condition:
            self._is_closed, self._save_time = True, 0
            self._condition.notify_all()
        self._thread.join()

    def _run_loop(self) -> None:
        retry_time = 0.0
        while True:
            with self._condition:
                while (delay := (self._save_time if self._queued else retry_time) - time.monotonic()) > 0:
                    if self._is_closed and not self._queued:
                        return
                    self._condition.wait(delay)
                is_retry = not self._queued
                batch = dict(self._queued or self._unsaved)
            for record, annotation in batch.items():
                self._write_annotation(record, annotation)
            if is_retry:
                self._replay_recovery_files()
                retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS

    def _write_annotation(self, record: ImageRecord, annotation: Annotation) -> None:
        try:
            outcome, detail = self._write_or_defer(record, annotation)
        except Exception as error:  # This thread must outlive any one failure, or no later edit would be saved.
            if not isinstance(error, FileError):
                logging.getLogger(__name__).exception("Unexpected exception while saving %s", record.annotation_path)
            outcome, detail = SaveOutcome.UNSAVED, str(error)
        self._on_outcome(record, outcome, detail)
        with self._condition:
            self._unsaved.pop(record, None)
            if outcome is SaveOutcome.UNSAVED:
                self._unsaved[record] = annotation
            if self._queued.get(record) is annotation:
                del self._queued[record]
            self._condition.notify_all()

    def _write_or_defer(self, record: ImageRecord, annotation: Annotation) -> tuple[SaveOutcome, str]:
        known_digests = self._known_digests.get(record, frozenset())
        needs_image_file = not annotation.source.get("imageData")
        content = record.encode_annotation(annotation)
        write = Write(record.annotation_path, content, known_digests, record.image_path, needs_image_file)
        digest = compute_content_digest(content)
        self._known_digests[record] = known_digests | {digest}
        try:
            self._commit_write(write)
        except FileError as error:
            defer_write(write)
            return SaveOutcome.DEFERRED, str(error)
        self._known_digests[record] = frozenset([digest])
        return SaveOutcome.SAVED, ""

    def _commit_write(self, write: Write) -> None:
        """Write in a second thread, since a dropped network share may block instead of failing. Raises FileError."""
        result: Future[None] = Future()

        def run_write() -> None:
            try:
                if (copy_path := commit_write(write)) and write.image_path:
                    self._on_outcome(ImageRecord(write.image_path, write.path), SaveOutcome.CONFLICT, str(copy_path))
                result.set_result(None)
            except Exception as error:
                result.set_exception(error)

        if not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=run_write, name="document-writer", daemon=True)
            self._writer.start()
            self._writer.join(WRITE_TIMEOUT_SECONDS)
        if not result.done():
            raise FileError(write.path, "the storage does not respond")
        result.result()

    def _replay_recovery_files(self) -> None:
        for write in list_deferred_writes():
            with suppress(FileError):
                self._commit_write(write)
                if write.image_path:
                    self._on_outcome(ImageRecord(write.image_path, write.path), SaveOutcome.SAVED, "")
