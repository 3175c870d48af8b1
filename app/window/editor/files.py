"""Connects the session to the disk: opening, autosave, the image's lock, and changes by other writers."""

import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.document import AnnotationDocument
from ....annotation.errors import FileError
from ....annotation.images import read_image_header
from ....annotation.locks import REFRESH_INTERVAL_SECONDS, ImageLock
from ....annotation.model import Annotation
from ....annotation.store import DocumentStore, SaveOutcome, write_conflict_copy
from ..background import BackgroundExecutor
from .session import EditorSession

POLL_INTERVAL_MILLISECONDS = 1000
_RETAINED_DOCUMENT_COUNT = 10


def _acquire_lock(lock: ImageLock) -> str:
    """Return why the image is read-only, or "" if it is not."""
    try:
        if lock.acquire():
            return ""
    except FileError:
        return ""  # The directory is not writable, so the edits go to a recovery file.
    return f"{lock.get_holder_name() or 'Another user'} has this image open, so it is read-only."


class FileController(QObject):
    saved = Signal(object)
    """The ImageRecord."""
    notice_changed = Signal(str, str)
    """The key of a notice and its text, which is empty to withdraw it."""
    _outcome_received = Signal(object, object, str)

    def __init__(self, session: EditorSession) -> None:
        super().__init__()
        self._session = session
        self._outcome_received.connect(self._report_outcome, Qt.ConnectionType.QueuedConnection)
        self.store = DocumentStore(self._outcome_received.emit)
        self._executor = BackgroundExecutor("file-monitor")
        self._documents: OrderedDict[ImageRecord, AnnotationDocument] = OrderedDict()
        self._failures: dict[ImageRecord, tuple[SaveOutcome, str]] = {}
        self._lock: ImageLock | None = None
        self._lock_time = 0.0
        self._is_readable = False
        self._has_own_edits = False
        self._editing_seconds = 0.0
        self._start_time: float | None = None
        self._poll_timer = QTimer(self, interval=POLL_INTERVAL_MILLISECONDS)
        self._poll_timer.timeout.connect(self._poll_file)
        session.edited.connect(self._save_annotation)

    def read_document(self, record: ImageRecord) -> tuple[AnnotationDocument, str]:
        """Return the document of `record`, and the message of the failure if its files are unreadable."""
        # A recently edited image keeps its undo history, so that a premature Enter can be undone.
        document = self._documents.pop(record, None)
        try:
            is_changed = document is not None and self.store.is_changed_on_disk(record)
            annotation = self.store.load_annotation(record)
        except FileError as error:
            annotation = Annotation((1, 1))
            with suppress(FileError):
                annotation = Annotation(read_image_header(record.image_path).size)
            return AnnotationDocument(annotation), str(error)
        if document is None or not (document.can_undo or document.can_redo):
            document = AnnotationDocument(annotation)
        elif is_changed or document.annotation.image_size != annotation.image_size:
            document.apply_edit(annotation)
        self._documents[record] = document
        while len(self._documents) > _RETAINED_DOCUMENT_COUNT:
            self._documents.popitem(last=False)
        self._editing_seconds, self._start_time = annotation.editing_seconds, None
        return document, ""

    def open_document(self, record: ImageRecord | None, document: AnnotationDocument, failure: str) -> None:
        """After `suspend`, make `document` current. A `failure` makes it read-only, so the file stays untouched."""
        self._is_readable, self._has_own_edits = record is not None and not failure, False
        self._session.open_document(record, document, failure or self._lock_image(record, document.annotation))

    def suspend(self) -> None:
        """Stop the clock and release the lock, while the editor is hidden or between two images."""
        self._poll_timer.stop()
        self._advance_clock()
        self._start_time = None
        lock, self._lock = self._lock, None
        if lock is not None:
            # The same thread polls, so a poll cannot acquire the lock again after this.
            self._executor.submit(self.store.flush)
            self._executor.submit(lock.release)

    def resume(self) -> None:
        record = self._session.record
        if record and self._is_readable and self._lock is None:
            self._session.set_read_only_reason(self._lock_image(record, self._session.annotation))
            self.reload_annotation(record)

    def reload_annotation(self, record: ImageRecord) -> None:
        """Show the stored version of `record` if it is the current image and has changed."""
        with suppress(FileError):
            if record == self._session.record and self._is_readable and self.store.is_changed_on_disk(record):
                self._session.load_annotation(self.store.load_annotation(record))
                self._has_own_edits = False

    def shut_down(self) -> None:
        self.suspend()
        self.store.close()
        self._executor.shut_down(finish_queued=True)

    def _lock_image(self, record: ImageRecord | None, annotation: Annotation) -> str:
        if record is None:
            return ""
        self._lock, self._lock_time = ImageLock(record), time.monotonic()
        self._start_time = None if annotation.is_finished else time.monotonic()
        self._poll_timer.start()
        return _acquire_lock(self._lock)

    def _advance_clock(self) -> None:
        now = time.monotonic()
        if self._start_time is not None:
            self._editing_seconds += now - self._start_time
        self._start_time = None if self._session.annotation.is_finished else now

    def _save_annotation(self) -> None:
        assert self._session.record is not None
        self._advance_clock()
        self._has_own_edits = True
        annotation = replace(self._session.annotation, editing_seconds=round(self._editing_seconds, 1))
        self.store.save_annotation(self._session.record, annotation)

    def _poll_file(self) -> None:
        """Access the disk in a thread, since a dropped network share can block for a long time."""
        record, lock = self._session.record, self._lock
        if record is None or lock is None or not self._executor.is_idle:
            return
        if not lock.is_held or time.monotonic() > self._lock_time + REFRESH_INTERVAL_SECONDS:
            self._lock_time = time.monotonic()
            self._executor.submit(lambda: _acquire_lock(lock), lambda reason: self._apply_lock_state(lock, reason))
        self._executor.submit(
            lambda: self.store.is_changed_on_disk(record),
            lambda is_changed: self._load_external_change(record) if is_changed else None,
            lambda _: None,
        )

    def _apply_lock_state(self, lock: ImageLock, read_only_reason: str) -> None:
        if lock is self._lock:
            self._session.set_read_only_reason(read_only_reason)

    def _load_external_change(self, record: ImageRecord) -> None:
        """If the new version is unreadable, the next save keeps it as a conflict copy."""
        with suppress(FileError):
            if record != self._session.record or not self.store.is_changed_on_disk(record):
                return
            record.read_annotation()
            if self._has_own_edits:
                path = write_conflict_copy(record, record.encode_annotation(self._session.annotation))
                text = f"Another program or person changed {record.annotation_path.name}. Their version is shown; "
                self.notice_changed.emit("conflict", f"{text}yours is one undo away, and is kept as {path.name}.")
            self.reload_annotation(record)
            self.saved.emit(record)

    def _report_outcome(self, record: ImageRecord, outcome: SaveOutcome, detail: str) -> None:
        if outcome is SaveOutcome.CONFLICT:
            text = f"Another program or person changed {record.annotation_path.name}. Your version is saved; "
            self.notice_changed.emit("conflict", f"{text}theirs is kept as {detail}.")
            return
        if outcome is SaveOutcome.SAVED:
            self.saved.emit(record)
            if self._failures.pop(record, None) is None:
                return
        else:
            self._failures[record] = outcome, detail
        self.notice_changed.emit("storage", self._describe_failures())

    def _describe_failures(self) -> str:
        causes = dict(self._failures.values())
        if SaveOutcome.UNSAVED in causes:
            return f"Your edits are not saved. Keep this window open and free disk space. {causes[SaveOutcome.UNSAVED]}"
        if causes:
            return (
                f"{causes[SaveOutcome.DEFERRED]}. Your edits are safe in {self.store.recovery_directory} "
                "and will be written as soon as the directory is back."
            )
        return ""
