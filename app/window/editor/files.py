"""Connects the session to the disk: opening, autosave, the image's lock, and changes by other writers."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from ....annotation.cache import LruCache
from ....annotation.dataset import ImageRecord, find_image_records
from ....annotation.document import AnnotationDocument
from ....annotation.errors import FileError
from ....annotation.images import read_image_header
from ....annotation.locks import REFRESH_INTERVAL_SECONDS, ImageLock
from ....annotation.model import Annotation, Status
from ....annotation.project import Project
from ....annotation.recovery import write_conflict_copy
from ....annotation.signatures import get_file_signature
from ..tasks import BackgroundTask, WindowTimer
from .session import LOADING_REASON, EditorSession

POLL_INTERVAL_MILLISECONDS = 1000
READ_TIMEOUT_SECONDS = 0.5
"""The window waits this long for an image's files, so that keys and clicks that follow reach that image."""
_RETAINED_DOCUMENT_COUNT = 10


@dataclass(frozen=True)
class LoadedDocument:
    document: AnnotationDocument
    project: Project
    read_only_reason: str = ""
    editing_seconds: float = 0.0
    image_identity: object = None


def _acquire_lock(lock: ImageLock) -> str:
    """Return why the image is read-only, or "" if it is not."""
    try:
        if lock.acquire():
            return ""
    except FileError:
        return ""  # The directory is not writable, so the edits go to a recovery file.
    return f"{lock.get_holder_name() or 'Another user'} has this image open, so it is read-only."


def _get_file_identity(path: Path) -> object:
    """Return the inode, size and modification time, which a rename keeps; None if the file is unreachable."""
    signature = get_file_signature(path)
    return signature and signature[:3]


def _find_renamed_record(directory: Path, identity: object) -> ImageRecord | None:
    records = find_image_records(directory)
    return next((record for record in records if _get_file_identity(record.image_path) == identity), None)


class FileController(QObject):
    image_renamed = Signal(object)
    """The ImageRecord under which the current image must be opened again."""

    def __init__(self, session: EditorSession) -> None:
        super().__init__()
        self._state = session.state
        self._session = session
        # A dropped network share can block for a long time, so one thread takes, renews and releases the locks.
        self._task = BackgroundTask("file-monitor", finishes_queued=True)
        self._read_task = BackgroundTask("file-reader")
        self._documents = LruCache[ImageRecord, AnnotationDocument](_RETAINED_DOCUMENT_COUNT)
        self._lock: ImageLock | None = None
        self._lock_time = 0.0
        self._image_identity: object = None
        self._is_readable = False
        self._has_own_edits = False
        self._editing_seconds = 0.0
        self._start_time: float | None = None
        self._poll_timer = WindowTimer(self, POLL_INTERVAL_MILLISECONDS, self._poll_file, repeats=True)
        session.edited.connect(self._save_annotation)
        session.state.annotation_replaced.connect(self.reload_annotation)

    def read_document(self, record: ImageRecord) -> LoadedDocument:
        """Run in the thread of `run_read`. If a file is unreadable, the result is empty and read-only."""
        # A recently edited image keeps its undo history, so that a premature Enter can be undone.
        document, project = self._documents.pop(record), self._state.project
        try:
            if index := self._state.index:
                project = index.get_project(record)  # Without it, an edit could record a wrong status.
            is_changed = document is not None and self._state.store.is_changed_on_disk(record)
            annotation = self._load_annotation(record)
        except FileError as error:
            annotation = Annotation((1, 1))
            with suppress(FileError):
                annotation = Annotation(read_image_header(record.image_path).size)
            return LoadedDocument(AnnotationDocument(annotation), project, str(error))
        if document is None or not (document.can_undo or document.can_redo):
            document = AnnotationDocument(annotation)
        elif is_changed or document.annotation.image_size != annotation.image_size:
            document.apply_edit(annotation)
        self._documents[record] = document
        return LoadedDocument(document, project, "", annotation.editing_seconds, _get_file_identity(record.image_path))

    def run_read[T](self, record: ImageRecord, read: Callable[[], T], on_result: Callable[[T], object]) -> None:
        """Call `read` in a thread. If it is slow, `record` is empty and read-only until `on_result` or `suspend`."""
        if not self._read_task.run_or_defer(read, on_result, READ_TIMEOUT_SECONDS):
            self.open_empty_document(record, LOADING_REASON)

    def open_document(self, record: ImageRecord | None, loaded: LoadedDocument) -> None:
        """After `suspend`, make `loaded` current. If it is read-only, the file stays untouched."""
        self._is_readable = record is not None and not loaded.read_only_reason
        self._has_own_edits = False
        self._image_identity = loaded.image_identity
        self._editing_seconds = loaded.editing_seconds
        self._session.open_document(record, loaded.document, loaded.project, loaded.read_only_reason)
        self._lock_image()

    def open_empty_document(self, record: ImageRecord | None, read_only_reason: str = "") -> None:
        document = AnnotationDocument(Annotation((1, 1)))
        self.open_document(record, LoadedDocument(document, self._state.project, read_only_reason))

    def forget_documents(self) -> None:
        self._documents.clear()

    def report_unreadable(self, failure: str) -> None:
        self.suspend()
        self._is_readable = False
        self._session.set_read_only_reason(failure)

    def suspend(self) -> None:
        """Stop the clock and any read, and release the lock, while the editor is hidden or between two images."""
        self._read_task.cancel()
        self._poll_timer.stop()
        self._advance_clock()
        self._start_time = None
        lock, self._lock = self._lock, None
        if lock is not None:
            self._task.submit(self._state.store.flush)
            self._task.submit(lock.release)

    def resume(self) -> None:
        record = self._session.record
        if record is None or self._lock is not None:
            return

        def wait_for_storage() -> None:
            with suppress(FileError):
                self._state.store.is_changed_on_disk(record)

        self._lock_image()
        self._read_task.run_or_defer(wait_for_storage, lambda _: self.reload_annotation(record), READ_TIMEOUT_SECONDS)

    def reload_annotation(self, record: ImageRecord) -> None:
        """Show the stored version of `record` if it is the current image and has changed."""
        with suppress(FileError):
            if record == self._session.record and self._is_readable and self._state.store.is_changed_on_disk(record):
                self._session.load_annotation(self._load_annotation(record))
                self._has_own_edits = False

    def _load_annotation(self, record: ImageRecord) -> Annotation:
        return self._state.labels.respell(self._state.store.load_annotation(record))

    def _lock_image(self) -> None:
        if self._session.record is not None and self._is_readable:
            self._lock = ImageLock(self._session.record)
            self._advance_clock()
            self._renew_lock(self._lock)
            self._poll_timer.start()

    def _renew_lock(self, lock: ImageLock) -> None:
        self._lock_time = time.monotonic()
        self._task.submit(
            lambda: _acquire_lock(lock),
            lambda reason: self._session.set_read_only_reason(reason) if lock is self._lock else None,
        )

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
        self._state.store.save_annotation(self._session.record, annotation)

    def _poll_file(self) -> None:
        record, lock = self._session.record, self._lock
        if record is None or lock is None or self._task.is_running:
            return
        if not lock.is_held or time.monotonic() > self._lock_time + REFRESH_INTERVAL_SECONDS:
            self._renew_lock(lock)
        # If a new version is unreadable, the next save keeps it as a conflict copy.
        self._task.submit(partial(self._inspect_files, record), lambda react: react and react(), lambda _: None)

    def _inspect_files(self, record: ImageRecord) -> Callable[[], None] | None:
        """Run in the monitor thread, and return what the main thread has to do. Raises FileError."""
        directory, identity = self._state.path, self._image_identity
        if directory and identity and _get_file_identity(record.image_path) is None:
            renamed = _find_renamed_record(directory, identity)
            return partial(self._follow_rename, record, renamed) if renamed else None
        if not self._state.store.is_changed_on_disk(record):
            return None
        record.read_annotation()
        return partial(self._load_external_change, record)

    def _follow_rename(self, old_record: ImageRecord, new_record: ImageRecord) -> None:
        """Move the document, with its undo history and the edits that could not be written, to the new name."""
        store, annotation = self._state.store, self._session.annotation
        if old_record != self._session.record or self._session.is_loading:
            return
        with suppress(FileError):
            stored = store.load_annotation(new_record)
            if annotation.status is not Status.NEW and (self._has_own_edits or stored.status is Status.NEW):
                store.save_annotation(new_record, annotation)
            self._state.discard_edits(old_record)
            self._documents[new_record] = self._documents.pop(old_record) or self._session.document
            self._state.refresh()
            self.image_renamed.emit(new_record)

    def _load_external_change(self, record: ImageRecord) -> None:
        with suppress(FileError):
            if record != self._session.record or not self._state.store.is_changed_on_disk(record):
                return
            if self._has_own_edits:
                path = write_conflict_copy(record.annotation_path, record.encode_annotation(self._session.annotation))
                text = f"Another program or person changed {record.annotation_path.name}. Their version is shown; "
                self._state.notice_changed.emit(
                    "conflict", f"{text}yours is one undo away, and is kept as {path.name}."
                )
            self._state.announce_annotations([record])
