"""The findings of the open directory. They follow every edit, and those of the model arrive image by image."""

from collections.abc import Hashable, Iterable
from contextlib import suppress

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.index import ImageSummary
from ....annotation.model import Status
from ....annotation.sequences import group_items
from ....inference.review.check import ImageCheck, check_image, rank_findings
from ....inference.review.comparison import SkippedImage
from ....inference.review.dataset_checks import CopyGroup, group_copies
from ....inference.review.findings import Finding, FindingKind
from ....inference.review.model_runs import ModelCheck, check_with_model
from ..context import WindowContext
from ..tasks import BackgroundTask, WindowTimer
from ..worker.client import WorkerTask

type _VersionedCheck = tuple[ImageRecord, Hashable, ImageCheck]

_UPDATE_DELAY_MILLISECONDS = 300


class FindingStore(QObject):
    """It reads files only while it is active, so that it costs the editor nothing."""

    changed = Signal()
    progressed = Signal()

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._state = context.directory_state
        self.findings: dict[ImageRecord, list[Finding]] = {}
        """The images and their findings, both with the most probable first."""
        self._is_active = False
        self._check_task = BackgroundTask("review-checks")
        self._duplicate_task = BackgroundTask("review-duplicates")
        self.model_task = WorkerTask(
            context.worker,
            self._store_model_result,
            self._report_failure,
            self.progressed.emit,
            self._store_learning_progress,
        )
        self._update_timer = WindowTimer(self, _UPDATE_DELAY_MILLISECONDS, self.update_findings)
        self._clear()
        self._state.replaced.connect(self._clear)
        self._state.opened.connect(self._forget_duplicates)
        self._state.model_changed.connect(self._clear_model_findings)
        self._state.annotation_saved.connect(self._check_saved_image)
        for signal in (self._state.summaries_changed, self._state.project_changed, self._state.scan_finished):
            signal.connect(self._schedule_update)

    @property
    def is_checking(self) -> bool:
        """Whether findings that need no model may still arrive."""
        is_running = self._check_task.is_running or self._duplicate_task.is_running or self._update_timer.isActive()
        return is_running or not self._state.is_loaded

    def set_active(self, is_active: bool) -> None:
        self._is_active = is_active
        if is_active:
            self.update_findings()
        else:
            self._check_task.cancel()

    def update_findings(self) -> None:
        """Rank what is known now, and check the changed images in the background."""
        self._update_timer.stop()
        state = self._state
        if not self._is_active or (index := state.index) is None:
            return
        if not self._check_task.is_running and (summaries := self._list_outdated_summaries()):
            checks = map(self._check_image, summaries)
            self._check_task.iterate(checks, self._store_checks, self._schedule_update)
        if state.is_loaded and self._groups is None and not self._duplicate_task.is_running:
            self._duplicate_task.start(
                lambda report_progress: group_copies(index, report_progress), lambda *_: None, self._store_groups
            )
        checks_by_record = {record: check for record, _, check in self._checks.values()}
        findings = [Finding(record, FindingKind.UNREADABLE, 1, str(error)) for record, error in state.failures.items()]
        findings += rank_findings(state.summaries, checks_by_record, self._groups or (), state.project)
        self.findings = group_items(findings, lambda finding: finding.record)
        self.changed.emit()

    def list_unchecked_summaries(self) -> list[ImageSummary]:
        """Return the complete images on which the model has not run."""
        summaries = self._state.summaries.values()
        return [item for item in summaries if item.completeness.is_complete and item.record not in self._model_findings]

    def start_model_check(self) -> None:
        """Check the unchecked images, or all of them again if there is none."""
        self._state.flush_edits()
        if not self.list_unchecked_summaries():
            self._clear_model_findings()
        summaries = self.list_unchecked_summaries()
        self.model_task.start_job(check_with_model, summaries)
        self.progress = 0, len(summaries)
        self.progressed.emit()

    def stop_model_check(self) -> None:
        self.model_task.cancel()
        self.progressed.emit()

    def _clear(self) -> None:
        self._check_task.cancel()
        self._checks: dict[ImageRecord, _VersionedCheck] = {}
        self.findings = {}
        self._forget_duplicates()
        self._clear_model_findings()
        self.changed.emit()

    def _forget_duplicates(self) -> None:
        self._duplicate_task.cancel()
        self._groups: list[CopyGroup] | None = None

    def _clear_model_findings(self) -> None:
        self._model_findings: dict[ImageRecord, tuple[Finding, ...]] = {}
        self.skipped_count = 0
        self.progress = 0, 0
        self.learning_progress = 0, 0
        self.stop_model_check()
        self._schedule_update()

    def _schedule_update(self) -> None:
        if self._is_active:
            self._update_timer.schedule()

    def _get_version(self, summary: ImageSummary) -> Hashable:
        return summary.content_key, summary.completeness, self._model_findings.get(summary.record, ())

    def _list_outdated_summaries(self) -> list[ImageSummary]:
        return [
            summary
            for record, summary in self._state.summaries.items()
            if summary.status is not Status.NEW
            and (record not in self._checks or self._checks[record][1] != self._get_version(summary))
        ]

    def _check_image(self, summary: ImageSummary) -> _VersionedCheck:
        version, check = self._get_version(summary), ImageCheck([], (), [])
        with suppress(FileError):  # The index reports the file.
            project = self._state.get_image_project(summary.record)
            check = check_image(summary.record, project, self._model_findings.get(summary.record, ()))
        return summary.record, version, check

    def _check_saved_image(self, record: ImageRecord) -> None:
        if self._is_active and (summary := self._state.summaries.get(record)):
            self._store_checks([self._check_image(summary)])

    def _store_checks(self, checks: Iterable[_VersionedCheck]) -> None:
        self._checks |= {check[0]: check for check in checks}
        self._schedule_update()

    def _store_groups(self, groups: list[CopyGroup]) -> None:
        self._groups = groups
        self._state.refresh()  # An image that could not be decoded has become a failure.
        self._schedule_update()

    def _store_learning_progress(self, progress: tuple[int, int]) -> None:
        self.learning_progress = progress
        self.progressed.emit()

    def _report_failure(self, message: str) -> None:
        self.progressed.emit()
        self._state.error_reported.emit(message)

    def _store_model_result(self, result: ModelCheck | SkippedImage | FileError) -> None:
        self.progress = self.progress[0] + 1, self.progress[1]
        if isinstance(result, FileError):
            self._state.error_reported.emit(str(result))
        else:
            self._model_findings[result.record] = tuple(result.findings) if isinstance(result, ModelCheck) else ()
            self.skipped_count += isinstance(result, SkippedImage)
            self._schedule_update()
        self.progressed.emit()
