"""A cancellable function that runs in a thread and reports its progress."""

import threading
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, QTimer

from ....annotation.errors import OperationCancelledError
from ....inference.survey.inspection import ProgressCallback
from ..background import BackgroundExecutor

_PROGRESS_INTERVAL_MILLISECONDS = 150


class ProgressTask(QObject):
    """Runs one function at a time. Its owner must call `shut_down`."""

    def __init__(self, name: str, parent: QObject) -> None:
        super().__init__(parent)
        self._executor = BackgroundExecutor(name)
        self._cancellation = threading.Event()
        self._progress = 0, 0
        self._on_progress: ProgressCallback | None = None
        self._timer = QTimer(self, interval=_PROGRESS_INTERVAL_MILLISECONDS)
        self._timer.timeout.connect(self._deliver_progress)

    @property
    def is_running(self) -> bool:
        return not self._executor.is_idle

    def start[T](
        self,
        function: Callable[[ProgressCallback], T],
        on_progress: ProgressCallback,
        on_result: Callable[[T], object],
        on_error: Callable[[str], object],
    ) -> None:
        """Cancel the running function and call `function`. The three callbacks run in the main thread."""
        self.cancel()
        self._cancellation, self._progress, self._on_progress = threading.Event(), (0, 0), on_progress
        self._executor.submit(partial(function, partial(self._store_progress, self._cancellation)), on_result, on_error)
        self._timer.start()

    def cancel(self) -> None:
        """The function stops at its next progress call, and no callback follows."""
        self._cancellation.set()
        self._executor.cancel_all()

    def shut_down(self) -> None:
        self.cancel()
        self._executor.shut_down()

    def _store_progress(self, cancellation: threading.Event, completed_count: int, total_count: int) -> None:
        if cancellation.is_set():
            raise OperationCancelledError("cancelled")
        self._progress = completed_count, total_count

    def _deliver_progress(self) -> None:
        if self.is_running and self._on_progress:
            self._on_progress(*self._progress)
        else:
            self._timer.stop()
