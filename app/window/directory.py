"""The open directory: its records, project, index and model. Every workspace reads and changes them here."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal

from ...annotation.dataset import ImageRecord, find_image_records, get_image_record
from ...annotation.errors import FileError, OperationCancelledError
from ...annotation.history import EditHistory, StepResult
from ...annotation.index import DirectoryIndex, ImageSummary
from ...annotation.labels import LabelSet
from ...annotation.model import Annotation, Status
from ...annotation.project import Project, choose_model, update_project
from ...annotation.store import DocumentStore, Edit, SaveOutcome
from ...inference.count_settings import has_project_file
from .tasks import BackgroundTask

_SCAN_BATCH_SIZE = 64
_SCAN_PAUSE_SECONDS = 0.4


class DirectoryState(QObject):
    """Its attributes change only in the main thread, each time followed by a signal."""

    replaced = Signal()
    """Another directory was opened."""
    opened = Signal()
    """`path` or `records` changed."""
    project_changed = Signal()
    model_changed = Signal()
    summaries_changed = Signal(object)
    """The list of ImageRecords whose summary or failure is new, different or gone."""
    scan_finished = Signal()
    annotation_saved = Signal(object)
    """Any workspace wrote the file of the ImageRecord."""
    annotation_replaced = Signal(object)
    """The file of the ImageRecord was written from outside the editor's document."""
    flush_requested = Signal()
    history_changed = Signal()
    error_reported = Signal(str)
    notice_changed = Signal(str, str)
    """The key of a notice and its text, which is empty to withdraw it."""
    _save_reported = Signal(object, object, str)

    def __init__(self, model_path: Path | None = None) -> None:
        """`model_path` is used in every directory until the user chooses a model. The owner must call `close`."""
        super().__init__()
        self.index: DirectoryIndex | None = None
        self.opened_path: Path | None = None
        """`path`, or the file in it that was opened, which leaves out the subdirectories."""
        self.records: list[ImageRecord] = []
        self.project = Project(Path())
        self.labels = LabelSet()
        self.summaries: Mapping[ImageRecord, ImageSummary] = {}
        self.failures: Mapping[ImageRecord, FileError] = {}
        self.is_loaded = False
        self.model_path = model_path
        """None is the shipped model."""
        self.model_override = model_path
        self.history = EditHistory()
        self._scan_task = BackgroundTask("directory-scan")
        self._update_task = BackgroundTask("directory-update")
        self._is_refresh_requested = False
        self._scan_resume_time = 0.0
        self._saved_records = list[ImageRecord]()
        """Those whose summaries are outdated. The saving thread only appends to it."""
        self._save_failures: dict[ImageRecord, tuple[SaveOutcome, str]] = {}
        self._save_reported.connect(self._report_save, Qt.ConnectionType.QueuedConnection)
        self.store = DocumentStore(self._receive_save_outcome)

    @property
    def path(self) -> Path | None:
        return self.index.directory if self.index else None

    def get_name(self, record: ImageRecord) -> str:
        return self.index.get_name(record) if self.index else record.image_path.name

    def get_image_project(self, record: ImageRecord | None) -> Project:
        """Return the project that sets the completeness, review rounds, scale and size ranges of `record`.

        A subdirectory may have its own. If that is unreadable, `record` is among the `failures`.
        """
        with suppress(FileError):
            if self.index and record:
                return self.index.get_project(record)
        return self.project

    def get_assignee(self, record: ImageRecord) -> str | None:
        summary = self.summaries.get(record)
        return self.project.get_assignee(record, summary.image_digest if summary else "")

    def get_round_count(self, record: ImageRecord | None) -> int:
        return self.get_image_project(record).review_round_count

    def open_path(self, path: Path) -> ImageRecord | None:
        """Open a directory tree, or a file and the images beside it. Return the file's record. Raises FileError."""
        path = path.absolute()
        self.flush_edits()
        if path.is_dir():
            self._set_index(DirectoryIndex(path), path)
            return None
        record = get_image_record(path)
        if record not in self.records:
            siblings = find_image_records(path.parent, recursive=False)
            self._set_index(DirectoryIndex(path.parent, siblings if record in siblings else [record]), path)
        return record

    def refresh(self) -> None:
        """Read in the background what other users and programs have changed."""
        self._is_refresh_requested = self._scan_task.is_running
        if self.index and not self._is_refresh_requested:
            scan = self._scan_directory(self.index, is_first_scan=not self.is_loaded)
            self._scan_task.iterate(scan, lambda _: self._adopt_index(), self._finish_scan, self._finish_scan)

    def postpone_scan(self) -> None:
        """Pause the scan while the user interacts, since parsing competes with painting for the interpreter."""
        self._scan_resume_time = time.monotonic() + _SCAN_PAUSE_SECONDS

    def flush_edits(self) -> None:
        """Block until every workspace's edits are written and are in `summaries`."""
        self.flush_requested.emit()
        self.store.flush()
        if self._saved_records:
            self._update_task.cancel()
            self._reload_records(self._take_saved_records(len(self._saved_records)))

    def edit_annotations(
        self,
        edits: Mapping[ImageRecord, Edit],
        description: str = "",
        expected: Mapping[ImageRecord, Annotation] | None = None,
        *,
        can_defer: bool = False,
    ) -> StepResult:
        """Apply `edits` as one step of `history`. See `edit_annotation_file` for `expected` and `can_defer`."""
        self.flush_edits()
        result = self.history.edit_annotations(description, list(edits.items()), expected, can_defer=can_defer)
        return self.announce_step(result, edits)

    def announce_step(self, result: StepResult, records: Iterable[ImageRecord] = ()) -> StepResult:
        """Adopt what a method of `history` wrote and report its errors. `records` are read again as well."""
        self.announce_annotations([*result.records, *records])
        if result.project or result.errors:
            self.refresh()
        self.history_changed.emit()
        others = f" (and {len(result.errors) - 1:,} more)" if len(result.errors) > 1 else ""
        self.error_reported.emit(f"Not changed: {result.errors[0]}{others}" if result.errors else "")
        return result

    def announce_annotations(self, records: Iterable[ImageRecord]) -> None:
        """Adopt the files of `records`, which Qt-free code has written through `annotation.store`."""
        distinct_records = list(dict.fromkeys(records))
        for record in distinct_records:
            self.annotation_replaced.emit(record)
        self._reload_records(distinct_records)

    def update_project(self, change: Callable[[Project], Project]) -> None:
        if (path := self.path) is not None:
            self._write_project(lambda: update_project(path, change))

    def update_image_project(self, record: ImageRecord | None, change: Callable[[Project], Project]) -> None:
        """Change the project that `get_image_project` returns."""
        project = self.get_image_project(record)
        if project.directory == self.project.directory or not has_project_file(project):
            self.update_project(change)
        else:
            self._write_project(lambda: update_project(project.directory, change))
            self.project_changed.emit()

    def set_model_path(self, model_path: Path | None, directory: Path | None = None) -> None:
        """Choose the model of `directory`, by default the open one."""
        if directory in (None, self.path):
            self.model_override = None if self.path else model_path
        if (target := directory or self.path) is not None:
            self._write_project(lambda: choose_model(target, model_path))
        self._update_model_path()

    def discard_edits(self, record: ImageRecord) -> None:
        """Drop the deferred edits of `record`, once they are saved under its image's new name."""
        self.store.discard(record)
        self._save_reported.emit(record, SaveOutcome.SAVED, "")  # It is queued behind the reports of the deferral.

    def close(self) -> None:
        self.store.close()

    def _set_index(self, index: DirectoryIndex, opened_path: Path) -> None:
        self._scan_task.cancel()
        self._update_task.cancel()
        self.history.clear()
        self.index = index
        self.opened_path = opened_path
        self.records = index.records
        self.project = index.project
        self.labels = index.labels
        self.summaries = {}
        self.failures = {}
        self.is_loaded = False
        self._saved_records.clear()
        self._update_model_path()
        for signal in (self.replaced, self.opened, self.project_changed, self.history_changed):
            signal.emit()
        self.refresh()

    def _scan_directory(self, index: DirectoryIndex, *, is_first_scan: bool) -> Iterator[None]:
        """Yield whenever `index` has more to adopt."""

        def wait_while_postponed(*_progress: int) -> None:
            if self._scan_task.is_cancelled():
                raise OperationCancelledError("cancelled")
            time.sleep(max(self._scan_resume_time - time.monotonic(), 0))

        if is_first_scan:
            for records in batched(index.records, _SCAN_BATCH_SIZE, strict=False):
                wait_while_postponed()
                index.refresh(records)
                yield None
            from ...inference.migration import migrate_directory  # It would delay the window's start.

            migrate_directory(index)
        index.refresh(on_progress=wait_while_postponed)
        yield None

    def _finish_scan(self, failure: str = "") -> None:
        self.is_loaded = True
        self.notice_changed.emit("scan", failure)
        self.scan_finished.emit()
        if self._is_refresh_requested:
            self.refresh()

    def _write_project(self, write: Callable[[], object]) -> None:
        try:
            write()
        except FileError as error:
            self.error_reported.emit(f"Not saved: {error}")
        self._reload_records([])
        self.refresh()
        if self.project.is_read_only:
            self.error_reported.emit(f"{self.project.directory} is read-only, so only you see its changed settings.")

    def _reload_records(self, records: Sequence[ImageRecord]) -> None:
        """Read the project and `records` now."""
        try:
            if self.index:
                self.index.refresh(records)
        except FileError as error:
            self.error_reported.emit(str(error))
        self._announce_saves(records)

    def _announce_saves(self, records: Sequence[ImageRecord]) -> None:
        self._adopt_index()
        for record in records:
            self.annotation_saved.emit(record)
        # The project file marks how far the finished images teach, also for a count of one subdirectory.
        is_finished = any(self.summaries[item].status is Status.FINISHED for item in records if item in self.summaries)
        if is_finished and self.opened_path == self.path and not has_project_file(self.project):
            self.update_project(lambda project: project)

    def _adopt_index(self) -> None:
        """Take over the values that threads have stored in `index`, and signal the differences."""
        if (index := self.index) is None:
            return
        old_records, old_project = self.records, self.project
        old_values = {**self.summaries, **self.failures}
        self.records = index.records
        self.project = index.project
        self.labels = index.labels
        self.summaries = index.summaries
        self.failures = index.failures
        changed_records = [
            record
            for record, value in {**self.summaries, **self.failures}.items()
            if (old_value := old_values.pop(record, None)) is not value and old_value != value
        ]
        if self.records != old_records:
            self.opened.emit()
        if self.project != old_project:
            self.project_changed.emit()
        self._update_model_path()
        if changed_records or old_values:
            self.summaries_changed.emit([*changed_records, *old_values])

    def _update_model_path(self) -> None:
        if (model_path := self.model_override or self.project.model_path) != self.model_path:
            self.model_path = model_path
            self.model_changed.emit()

    def _receive_save_outcome(self, record: ImageRecord, outcome: SaveOutcome, detail: str) -> None:
        """It runs in the saving thread, before `store.flush` returns."""
        if outcome in (SaveOutcome.SAVED, SaveOutcome.DEFERRED):
            self._saved_records.append(record)
        self._save_reported.emit(record, outcome, detail)

    def _report_save(self, record: ImageRecord, outcome: SaveOutcome, detail: str) -> None:
        if outcome is SaveOutcome.CONFLICT:
            text = f"Another program or person changed {record.annotation_path.name}. Your version is saved; "
            self.notice_changed.emit("conflict", f"{text}theirs is kept as {detail}.")
            return
        self._save_failures.pop(record, None)
        if outcome is not SaveOutcome.SAVED:
            self._save_failures[record] = outcome, detail
        self._show_save_failures()
        self._index_saved_records()

    def _index_saved_records(self) -> None:
        index, records = self.index, self._saved_records.copy()

        def announce_saves(_result: object) -> None:
            self._announce_saves(self._take_saved_records(len(records)))
            self._index_saved_records()

        if index and records and not self._update_task.is_running:
            self._update_task.submit(lambda: index.refresh(records), announce_saves, self.error_reported.emit)

    def _take_saved_records(self, count: int) -> list[ImageRecord]:
        records = self._saved_records[:count]
        del self._saved_records[:count]
        return list(dict.fromkeys(records))

    def _show_save_failures(self) -> None:
        causes, text = dict(self._save_failures.values()), ""
        if SaveOutcome.UNSAVED in causes:
            text = f"Your edits are not saved. Keep this window open and free disk space. {causes[SaveOutcome.UNSAVED]}"
        elif causes:
            text = (
                f"{causes[SaveOutcome.DEFERRED]}. Your edits are safe in {self.store.recovery_directory}, "
                "and are written once that file is reachable and writable under this name."
            )
        self.notice_changed.emit("storage", text)
