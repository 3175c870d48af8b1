"""Work that the window defers, to a thread or to a timer, and its one shutdown."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any
from weakref import WeakSet

from PySide6.QtCore import QObject, Qt, QTimer, Signal
from shiboken6 import isValid

from ...annotation.concurrency import ProgressCallback
from ...annotation.errors import MaskCountError, OperationCancelledError

type ErrorCallback = Callable[[str], object]

_DELIVERY_INTERVAL_SECONDS = 0.1

_open_tasks: set[BackgroundTask] = set()
_open_timers: WeakSet[WindowTimer] = WeakSet()


class WindowTimer(QTimer):
    """A timer that never fires after the shutdown. Its parent may outlive the widgets that its slot uses."""

    def __init__(
        self, parent: QObject, milliseconds: int, on_timeout: Callable[[], object], *, repeats: bool = False
    ) -> None:
        super().__init__(parent, singleShot=not repeats, interval=milliseconds)
        self.timeout.connect(on_timeout)
        _open_timers.add(self)

    def schedule(self) -> None:
        """Unlike `start`, it does not postpone a pending timeout."""
        if not self.isActive():
            self.start()


class BackgroundTask(QObject):
    """One thread that runs functions in order. Every callback runs in the main thread."""

    _callback_posted = Signal(object, object)

    def __init__(self, name: str, *, finishes_queued: bool = False) -> None:
        """With `finishes_queued`, the shutdown runs the queued functions instead of dropping them."""
        super().__init__()
        self._executor = ThreadPoolExecutor(1, name)
        self._finishes_queued = finishes_queued
        self._pending_count = 0
        self._awaited_future: Future[Any] | None = None
        # `cancel` sets and replaces the event, so each function sees only the cancellation that is meant for it.
        self._cancellation = threading.Event()
        self._running_cancellation = self._cancellation
        self._callback_posted.connect(self._run_callback, Qt.ConnectionType.QueuedConnection)
        _open_tasks.add(self)

    @property
    def is_running(self) -> bool:
        """Whether a function is queued, is running, or has a result that is not delivered yet."""
        return self._pending_count > 0

    def is_cancelled(self) -> bool:
        """Return whether the running function was cancelled. Only that function may call it."""
        return self._running_cancellation.is_set()

    def submit[T](
        self,
        function: Callable[[], T],
        on_result: Callable[[T], object] | None = None,
        on_error: ErrorCallback | None = None,
    ) -> Future[T] | None:
        """Queue `function`. `on_error` receives a MaskCountError's message; other exceptions reach the main thread."""
        if self not in _open_tasks:  # Queued signals can still arrive while a window closes.
            return None
        cancellation = self._cancellation

        def run_function() -> T:
            self._running_cancellation = cancellation
            self._raise_if_cancelled()
            return function()

        def deliver_result(future: Future[T]) -> None:
            self._pending_count -= 1
            if on_error and isinstance(future.exception(), MaskCountError):
                on_error(str(future.exception()))
                return
            result = future.result()
            if on_result:
                on_result(result)

        self._pending_count += 1
        future = self._executor.submit(run_function)
        future.add_done_callback(lambda _: self._callback_posted.emit(cancellation, partial(deliver_result, future)))
        return future

    def run_or_defer[T](self, function: Callable[[], T], on_result: Callable[[T], object], timeout: float) -> bool:
        """Cancel earlier functions, and wait up to `timeout` seconds for `function`, unless the last call's still runs.

        Returns whether `on_result` has been called. Otherwise it follows later, as with `submit`.
        """
        is_blocked = self._awaited_future is not None and not self._awaited_future.done()
        self.cancel()
        future = self._awaited_future = self.submit(function, on_result)
        if future is None or not wait([future], 0 if is_blocked else timeout).done:
            return False
        self.cancel()  # The queued delivery would be a second one.
        on_result(future.result())
        return True

    def start[T](
        self,
        function: Callable[[Callable[[int, int], None]], T],
        on_progress: ProgressCallback,
        on_result: Callable[[T], object],
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Cancel earlier functions and call `function(report_progress)`, which raises once it is cancelled."""
        delivery_time = 0.0

        def report_progress(completed_count: int, total_count: int) -> None:
            nonlocal delivery_time
            self._raise_if_cancelled()
            if time.monotonic() >= delivery_time:
                delivery_time = time.monotonic() + _DELIVERY_INTERVAL_SECONDS
                self._post_callback(partial(on_progress, completed_count, total_count))

        self.cancel()
        self.submit(partial(function, report_progress), on_result, on_error)

    def iterate[T](
        self,
        values: Iterator[T],
        on_batch: Callable[[list[T]], object],
        on_finished: Callable[[], object] | None = None,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Cancel earlier functions and deliver `values` in batches. Either `on_finished` or `on_error` follows."""

        def read_batches() -> None:
            batch: list[T] = []
            delivery_time = time.monotonic() + _DELIVERY_INTERVAL_SECONDS
            try:
                for value in values:
                    self._raise_if_cancelled()
                    batch.append(value)
                    if time.monotonic() >= delivery_time:
                        self._post_callback(partial(on_batch, batch))
                        batch, delivery_time = [], time.monotonic() + _DELIVERY_INTERVAL_SECONDS
            finally:
                if batch:
                    self._post_callback(partial(on_batch, batch))
                if isinstance(values, Generator):
                    values.close()

        self.cancel()
        self.submit(read_batches, lambda _: on_finished and on_finished(), on_error)

    def cancel(self) -> None:
        """Drop the queued functions and ask the running one to stop. No callback of theirs follows."""
        self._cancellation.set()
        self._cancellation = threading.Event()
        self._pending_count = 0

    def shut_down(self) -> None:
        """Wait for the thread to end. Only an owner that ends before the window needs to call it."""
        _open_tasks.discard(self)
        if not self._finishes_queued:
            self.cancel()
        self._executor.shutdown()
        self.cancel()

    def _raise_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise OperationCancelledError("cancelled")

    def _post_callback(self, callback: Callable[[], object]) -> None:
        self._callback_posted.emit(self._running_cancellation, callback)

    def _run_callback(self, cancellation: threading.Event, callback: Callable[[], object]) -> None:
        if not cancellation.is_set():
            callback()


def shut_down_tasks() -> None:
    """End every BackgroundTask and WindowTimer of the process."""
    for timer in filter(isValid, list(_open_timers)):
        timer.blockSignals(True)
    for task in list(_open_tasks):
        task.shut_down()
