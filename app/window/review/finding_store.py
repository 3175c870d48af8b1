"""The findings of the open directory. They follow every edit, and those of the model arrive image by image."""

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.duplicates import Fingerprint
from ....annotation.errors import FileError
from ....annotation.model import Status
from ....inference.review.comparison import SkippedImage
from ....inference.review.dataset_checks import (
    CopyGroup,
    find_duplicate_images,
    find_label_spellings,
    group_copies,
)
from ....inference.review.findings import Finding, is_obsolete, merge_findings, remove_dismissed
from ....inference.review.fingerprint_cache import load_fingerprints
from ....inference.review.model_runs import CheckedImage, check_with_model
from ..worker.client import WorkerRequest
from .iteration import BackgroundIteration
from .state import ReviewState


class FindingStore(QObject):
    changed = Signal()
    progressed = Signal()

    def __init__(self, state: ReviewState) -> None:
        super().__init__()
        self._state = state
        self._duplicate_search = BackgroundIteration("review-duplicates", state.error_reported.emit)
        self._request: WorkerRequest | None = None
        self._has_searched_duplicates = False
        self._groups: list[CopyGroup] = []
        self._clear_model_findings()
        state.cleared.connect(self._clear)
        state.summaries_changed.connect(self._revalidate_findings)
        state.project_changed.connect(self.changed)
        state.context.model_changed.connect(self._clear_model_findings)

    @property
    def is_model_running(self) -> bool:
        return self._request is not None

    @property
    def is_searching_duplicates(self) -> bool:
        return not self._duplicate_search.executor.is_idle

    def list_findings(self) -> list[Finding]:
        summaries, project = self._state.list_summaries(), self._state.project
        findings = [finding for summary in summaries for finding in summary.findings]
        findings += find_label_spellings(summaries, project) + find_duplicate_images(summaries, self._groups, project)
        return merge_findings(findings, [item for items in self._valid_findings.values() for item in items])

    def list_unchecked_records(self) -> list[ImageRecord]:
        """Return the complete images on which the model has not run since they were last complete."""
        return [
            summary.record
            for summary in self._state.list_summaries()
            if summary.is_complete and summary.record not in self._model_findings
        ]

    def search_duplicates(self) -> None:
        """Start the search for duplicate images, once per directory."""
        directory, records = self._state.context.directory, self._state.context.records
        if directory is None or self._has_searched_duplicates:
            return
        self._has_searched_duplicates = True
        results: list[Fingerprint | FileError] = []

        def group_results() -> list[CopyGroup]:
            pairs = zip(records, results, strict=True)
            return group_copies({record: value for record, value in pairs if not isinstance(value, FileError)})

        def store_groups(groups: list[CopyGroup]) -> None:
            self._groups = groups
            self.changed.emit()

        self._duplicate_search.start(
            load_fingerprints(directory, records),
            results.extend,
            lambda: self._duplicate_search.executor.submit(group_results, store_groups),
        )

    def start_model_check(self) -> None:
        """Check the unchecked images, or all of them again if there is none."""
        if not self.list_unchecked_records():
            self._clear_model_findings()
        records = self.list_unchecked_records()
        self._state.context.flush_edits()
        self._request = self._state.context.worker.run_job(check_with_model, records, self._state.project)
        self._request.value_received.connect(self._store_result)
        self._request.finished.connect(self.stop_model_check)
        self._request.failed.connect(self.stop_model_check)
        self._request.failed.connect(self._state.error_reported)
        self.progress = 0, len(records)
        self.progressed.emit()

    def stop_model_check(self) -> None:
        request, self._request = self._request, None
        if request:
            request.cancel()
        self.progressed.emit()

    def shut_down(self) -> None:
        self.stop_model_check()
        self._duplicate_search.shut_down()

    def _clear(self) -> None:
        self._duplicate_search.cancel()
        self._has_searched_duplicates = False
        self._groups = []
        self._clear_model_findings()

    def _clear_model_findings(self) -> None:
        self._model_findings: dict[ImageRecord, list[Finding]] = {}
        self._valid_findings: dict[ImageRecord, list[Finding]] = {}
        self.skipped_count, self.progress = 0, (0, 0)
        self.stop_model_check()
        self.changed.emit()

    def _store_result(self, result: CheckedImage | SkippedImage | FileError) -> None:
        self.progress = self.progress[0] + 1, self.progress[1]
        if isinstance(result, FileError):
            self._state.error_reported.emit(str(result))
        elif isinstance(result, SkippedImage):
            self._model_findings[result.record] = []
            self.skipped_count += 1
        else:
            self._model_findings[result.record] = result.findings
            self._revalidate_findings([result.record])
        self.progressed.emit()

    def _revalidate_findings(self, records: list[ImageRecord]) -> None:
        """Hide the model's findings that an edit has resolved. An undo shows them again."""
        for record in filter(self._model_findings.get, records):
            self._valid_findings[record] = []
            try:
                annotation = record.read_annotation()
            except FileError:
                continue  # The queue lists the image as unreadable.
            if annotation.status is not Status.EXCLUDED:
                findings = remove_dismissed(annotation, self._model_findings[record])
                self._valid_findings[record] = [item for item in findings if not is_obsolete(annotation, item)]
        self.changed.emit()
