"""Saves annotations in one background thread, without losing an edit or overwriting someone else's."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from pathlib import Path

from .dataset import ImageRecord
from .errors import FileError
from .labelme import decode_labelme_annotation
from .model import Annotation
from .storage import get_data_directory, parse_json, read_bytes, read_json, write_atomically

SAVE_DELAY_SECONDS = 0.1
"""Edits within this time of the first unsaved one share a write."""
RETRY_INTERVAL_SECONDS = 2.0
WRITE_TIMEOUT_SECONDS = 3.0
RECOVERY_VERSION = 1
_VERSION_KEY = "maskcount_recovery"


class SaveOutcome(Enum):
    SAVED = auto()
    CONFLICT = auto()
    """Another writer had changed the file. The detail is the path of the copy of its version. SAVED follows."""
    DEFERRED = auto()
    """The edits are in a recovery file. The detail is the cause."""
    UNSAVED = auto()
    """The recovery file could not be written either, so the edits are only in memory. The detail is the cause."""


@dataclass(frozen=True)
class _Write:
    record: ImageRecord
    content: bytes
    known_digests: frozenset[str]
    """Digests of the versions of the file that `content` supersedes."""
    needs_image_file: bool


def _compute_digest(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()[:16]


def _read_existing(path: Path) -> bytes | None:
    return read_bytes(path) if os.path.lexists(path) else None


def get_file_signature(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when the file does, or None if it is unreachable."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def write_conflict_copy(record: ImageRecord, content: bytes) -> Path:
    """Write `content` beside the annotation file, under a suffix that no tool takes for an annotation."""
    suffix = f"conflict-{datetime.now():%Y%m%d-%H%M%S}-{_compute_digest(content)[:4]}"
    path = record.annotation_path.with_name(f"{record.annotation_path.name}.{suffix}")
    write_atomically(path, content)
    return path


def _write_recovery_file(path: Path, write: _Write) -> None:
    document = {
        _VERSION_KEY: RECOVERY_VERSION,
        "image_path": str(write.record.image_path),
        "annotation_path": str(write.record.annotation_path),
        "known_digests": sorted(write.known_digests),
        "needs_image_file": write.needs_image_file,
        "content": write.content.decode(),
    }
    write_atomically(path, json.dumps(document).encode(), create_parents=True)


def _read_recovery_file(path: Path) -> _Write:
    document = read_json(path)
    try:
        if document[_VERSION_KEY] != RECOVERY_VERSION:
            raise FileError(path, f"recovery version {document[_VERSION_KEY]!r} is not supported; update MaskCount")
        return _Write(
            ImageRecord(Path(document["image_path"]), Path(document["annotation_path"])),
            document["content"].encode(),
            frozenset(document["known_digests"]),
            bool(document["needs_image_file"]),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FileError(path, f"malformed recovery file: {type(error).__name__}: {error}") from error


class DocumentStore:
    """All methods are thread-safe. The owner must call `close`."""

    def __init__(self, on_outcome: Callable[[ImageRecord, SaveOutcome, str], object]) -> None:
        """`on_outcome(record, outcome, detail)` is called from the saving thread, and from `load_annotation`."""
        self.recovery_directory = get_data_directory() / "recovery"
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
        with self._condition:
            return bool(self._queued or self._unsaved)

    def load_annotation(self, record: ImageRecord) -> Annotation:
        """Return the newest version, including edits that have not reached the file. Raises FileError."""
        with self._condition:
            if annotation := self._queued.get(record) or self._unsaved.get(record):
                return annotation
        recovery_path = self._get_recovery_path(record)
        if recovery_path.exists():
            with suppress(FileError):  # The saving thread may just have replayed and removed it.
                write = _read_recovery_file(recovery_path)
                annotation = decode_labelme_annotation(parse_json(write.content, recovery_path), recovery_path)
                self._known_digests[record] = write.known_digests | {_compute_digest(write.content)}
                self._on_outcome(record, SaveOutcome.DEFERRED, f"{record.annotation_path}: not written yet")
                return annotation
        # The digest is taken first, so that a write in between appears as a change and not as a known version.
        digest = _compute_digest(_read_existing(record.annotation_path))
        annotation = record.read_annotation()
        self._known_digests[record] = frozenset([digest])
        return annotation

    def save_annotation(self, record: ImageRecord, annotation: Annotation) -> None:
        """Queue `annotation` and return at once."""
        with self._condition:
            if not self._queued:
                self._save_time = time.monotonic() + SAVE_DELAY_SECONDS
            self._queued[record] = annotation
            self._condition.notify_all()

    def is_changed_on_disk(self, record: ImageRecord) -> bool:
        """Return whether another writer changed the file since it was loaded or saved. Raises FileError."""
        known_digests = self._known_digests.get(record, frozenset())
        signature = record, known_digests, get_file_signature(record.annotation_path)
        if signature == self._checked_signature:
            return False
        if _compute_digest(_read_existing(record.annotation_path)) in known_digests:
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

    def _get_recovery_path(self, record: ImageRecord) -> Path:
        return self.recovery_directory / f"{_compute_digest(os.fsencode(record.annotation_path.absolute()))}.json"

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
        write = _Write(record, record.encode_annotation(annotation), known_digests, needs_image_file)
        digest = _compute_digest(write.content)
        self._known_digests[record] = known_digests | {digest}
        try:
            self._commit_write(write)
        except FileError as error:
            _write_recovery_file(self._get_recovery_path(record), write)
            return SaveOutcome.DEFERRED, str(error)
        self._known_digests[record] = frozenset([digest])
        return SaveOutcome.SAVED, ""

    def _commit_write(self, write: _Write) -> None:
        """Write in a second thread, since a dropped network share may block instead of failing. Raises FileError."""
        result: Future[None] = Future()

        def run_write() -> None:
            try:
                self._write_file(write)
                result.set_result(None)
            except Exception as error:
                result.set_exception(error)

        if not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=run_write, name="document-writer", daemon=True)
            self._writer.start()
            self._writer.join(WRITE_TIMEOUT_SECONDS)
        if not result.done():
            raise FileError(write.record.annotation_path, "the storage does not respond")
        result.result()
        with suppress(OSError):
            self._get_recovery_path(write.record).unlink()

    def _write_file(self, write: _Write) -> None:
        record = write.record
        # An unmounted card leaves an empty, writable mount point, in which the file would be hidden later.
        if write.needs_image_file and get_file_signature(record.image_path) is None:
            raise FileError(record.image_path, "the image is no longer reachable")
        existing = _read_existing(record.annotation_path)
        if existing != write.content:
            if existing is not None and _compute_digest(existing) not in write.known_digests:
                self._on_outcome(record, SaveOutcome.CONFLICT, str(write_conflict_copy(record, existing)))
            write_atomically(record.annotation_path, write.content)

    def _replay_recovery_files(self) -> None:
        for path in self.recovery_directory.glob("*.json"):
            with suppress(FileError):
                write = _read_recovery_file(path)
                self._commit_write(write)
                self._on_outcome(write.record, SaveOutcome.SAVED, "")
