"""Runs the counting job in the worker process and stores its results in a survey."""

import time
from collections.abc import Sequence

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....inference.survey.counting import ModelResult, count_records
from ....inference.survey.survey import Survey
from ...reports.messages import format_quantity
from ..context import WindowContext
from ..worker.client import WorkerRequest


def describe_time_left(seconds: float) -> str:
    if seconds < 55:
        return f"about {max(5 * round(seconds / 5), 5)} seconds left"
    if seconds < 5400:
        return f"about {format_quantity(round(seconds / 60), 'minute')} left"
    return f"about {format_quantity(round(seconds / 3600), 'hour')} left"


class CountRunner(QObject):
    result_added = Signal()
    progressed = Signal(str, int, int)
    """A description, the completed steps and all steps; 0 steps if their number is unknown."""
    finished = Signal()
    failed = Signal(str)

    def __init__(self, context: WindowContext, parent: QObject) -> None:
        super().__init__(parent)
        self._context = context
        self._request: WorkerRequest | None = None
        self._completed_count = self._record_count = 0
        self._first_result_time = 0.0
        context.worker.download_progressed.connect(self._report_download)

    @property
    def is_running(self) -> bool:
        return self._request is not None

    def start(self, survey: Survey, records: Sequence[ImageRecord]) -> None:
        """Count `records` with `survey.setup`, whose model must be the context's."""
        assert survey.setup is not None
        self.cancel()
        self._completed_count, self._record_count = 0, len(records)
        self._request = self._context.worker.run_job(count_records, records, survey.setup, survey.directory)
        self._request.value_received.connect(lambda value: self._add_result(survey, *value))
        self._request.finished.connect(self._finish)
        self._request.failed.connect(self._fail)
        self.progressed.emit(f"Counting the first of {format_quantity(len(records), 'image')}…", 0, 0)

    def cancel(self) -> None:
        request, self._request = self._request, None
        if request:
            request.cancel()

    def _add_result(self, survey: Survey, record: ImageRecord, result: ModelResult | FileError) -> None:
        try:
            survey.add_result(record, result)
        except FileError as error:
            self._fail(str(error))
            return
        self._completed_count += 1
        description = f"{self._completed_count:,} of {format_quantity(self._record_count, 'image')} counted"
        # The first result's time includes loading the model, so the rate is measured from there on.
        if self._completed_count == 1:
            self._first_result_time = time.monotonic()
        else:
            seconds_per_image = (time.monotonic() - self._first_result_time) / (self._completed_count - 1)
            description += ", " + describe_time_left(seconds_per_image * (self._record_count - self._completed_count))
        self.progressed.emit(description, self._completed_count, self._record_count)
        self.result_added.emit()

    def _report_download(self, _name: str, completed_bytes: int, total_bytes: int) -> None:
        if self.is_running and completed_bytes == total_bytes:
            self.progressed.emit("Counting the first image…", 0, 0)
        elif self.is_running:
            self.progressed.emit("Downloading files for the first use…", completed_bytes >> 20, total_bytes >> 20)

    def _finish(self) -> None:
        self._request = None
        self.finished.emit()

    def _fail(self, message: str) -> None:
        self.cancel()
        self.failed.emit(message)
