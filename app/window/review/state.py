"""The project and the summary of each image, kept up to date while other users edit the directory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.project import Project, read_project
from ....inference.review.summary import ImageSummary, summarize_images
from ..context import WindowContext
from .iteration import BackgroundIteration

type _FileVersion = tuple[int, ...]
type _Update = tuple[ImageRecord, _FileVersion, ImageSummary | FileError]


def _get_file_version(record: ImageRecord) -> _FileVersion:
    try:
        status = record.annotation_path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


class ReviewState(QObject):
    cleared = Signal()
    """Another directory was opened."""
    summaries_changed = Signal(object)
    """The list of ImageRecords whose summary was loaded or changed."""
    scan_finished = Signal()
    project_changed = Signal()
    error_reported = Signal(str)

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self.context = context
        self.project = Project(Path.cwd())
        self.summaries: dict[ImageRecord, ImageSummary] = {}
        self.failures: dict[ImageRecord, FileError] = {}
        self._versions: dict[ImageRecord, _FileVersion] = {}
        self._records: set[ImageRecord] = set()
        self._scan = BackgroundIteration("review-scan", self.error_reported.emit)

    @property
    def is_loaded(self) -> bool:
        return len(self.summaries) + len(self.failures) == len(self._records)

    def list_summaries(self) -> list[ImageSummary]:
        """Return the summaries in the order of the directory."""
        return [summary for record in self.context.records if (summary := self.summaries.get(record))]

    def clear(self) -> None:
        self._scan.cancel()
        self.summaries, self.failures, self._versions = {}, {}, {}
        self._records = set(self.context.records)
        self.project = Project(self.context.directory or Path.cwd())
        self.cleared.emit()
        self.project_changed.emit()

    def refresh(self) -> None:
        """Read the project file, and in the background every annotation file that has changed."""
        if self.context.directory is None:
            return
        try:
            project = read_project(self.context.directory)
        except FileError as error:
            project = self.project
            self.error_reported.emit(str(error))
        self.set_project(project)

    def set_project(self, project: Project) -> None:
        previous, self.project = self.project, project
        if any(
            getattr(project, key) != getattr(previous, key) for key in ("review_round_count", "external_files_complete")
        ):
            self._versions = {}
        if project != previous:
            self.project_changed.emit()
        updates = self._read_updates(self.context.records, dict(self._versions))
        self._scan.start(updates, self._store_scanned_updates, self.scan_finished.emit)

    def reload_record(self, record: ImageRecord) -> None:
        if record in self._records:
            self._store_updates(list(filter(None, self._read_updates([record], {}))))

    def shut_down(self) -> None:
        self._scan.shut_down()

    def _read_updates(
        self, records: Sequence[ImageRecord], versions: dict[ImageRecord, _FileVersion]
    ) -> Iterator[_Update | None]:
        for record in records:
            version = _get_file_version(record)
            is_known = versions.get(record) == version
            yield None if is_known else (record, version, next(summarize_images([record], self.project)))

    def _store_scanned_updates(self, batch: list[_Update | None]) -> None:
        # `reload_record` may have stored a newer version while the batch was being read.
        updates = [update for update in batch if update]
        self._store_updates(
            [item for item in updates if item[0] not in self._versions or item[1] == _get_file_version(item[0])]
        )

    def _store_updates(self, updates: list[_Update]) -> None:
        for record, version, result in updates:
            self.summaries.pop(record, None)
            self.failures.pop(record, None)
            if isinstance(result, FileError):
                self.failures[record] = result
            else:
                self.summaries[record], self._versions[record] = result, version
        if updates:
            self.summaries_changed.emit([record for record, _, _ in updates])
