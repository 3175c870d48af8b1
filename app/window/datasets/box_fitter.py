"""Lets an export's thread fit boxes in the worker process, since the window's process has no model."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress

from PySide6.QtCore import QObject, Qt, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import MaskCountError, OperationCancelledError
from ....annotation.model import Annotation
from ....inference.pipeline import Pipeline, fit_boxes
from ..worker.client import WorkerClient, WorkerTask

_CANCELLATION_INTERVAL_SECONDS = 0.05


class WorkerBoxFitter(QObject):
    _fit_requested = Signal(object, object, object)

    def __init__(self, worker: WorkerClient, is_cancelled: Callable[[], bool]) -> None:
        super().__init__()
        self._worker = worker
        self._is_cancelled = is_cancelled
        self._fit_requested.connect(self._submit_job, Qt.ConnectionType.QueuedConnection)

    def fit_boxes(self, record: ImageRecord, annotation: Annotation) -> Annotation:
        """Block until the worker answers. The main thread must not call it."""
        future: Future[Annotation] = Future()
        self._fit_requested.emit(record, annotation, future)
        while not self._is_cancelled():
            with suppress(TimeoutError):
                return future.result(_CANCELLATION_INTERVAL_SECONDS)
        raise OperationCancelledError("cancelled")

    def _submit_job(self, record: ImageRecord, annotation: Annotation, future: Future[Annotation]) -> None:
        def report_failure(message: str) -> None:
            if not future.done():  # The worker can stop after it has answered.
                future.set_exception(MaskCountError(message))

        WorkerTask(self._worker, future.set_result, report_failure).start_job(_fit_image, record, annotation)


def _fit_image(pipeline: Pipeline, record: ImageRecord, annotation: Annotation) -> Iterator[Annotation]:
    yield fit_boxes(pipeline, record, annotation)
