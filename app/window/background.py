"""Functions that run in a thread and deliver their result in the main thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from ...annotation.errors import MaskCountError


class BackgroundExecutor(QObject):
    """One thread that runs functions in order. Its owner must call `shut_down`."""

    _future_completed = Signal(object)

    def __init__(self, name: str) -> None:
        super().__init__()
        self._executor = ThreadPoolExecutor(1, name)
        self._is_shut_down = False
        self._callbacks: dict[Future[Any], tuple[Callable[[Any], object] | None, Callable[[str], object] | None]] = {}
        self._future_completed.connect(self._deliver_result, Qt.ConnectionType.QueuedConnection)

    @property
    def is_idle(self) -> bool:
        return not self._callbacks

    def submit[T](
        self,
        function: Callable[[], T],
        on_result: Callable[[T], object] | None = None,
        on_error: Callable[[str], object] | None = None,
    ) -> None:
        """`on_error` receives the message of a MaskCountError. Other exceptions are raised in the main thread."""
        if self._is_shut_down:  # Queued signals can still arrive while a window closes.
            return
        future = self._executor.submit(function)
        self._callbacks[future] = on_result, on_error
        future.add_done_callback(self._future_completed.emit)

    def cancel_all(self) -> None:
        """Drop the functions that have not started, and the result of the running one."""
        futures, self._callbacks = self._callbacks, {}
        for future in futures:
            future.cancel()

    def shut_down(self, *, finish_queued: bool = False) -> None:
        """Wait for the running function, or with `finish_queued` for all. No result is delivered."""
        self._callbacks, self._is_shut_down = {}, True
        self._executor.shutdown(cancel_futures=not finish_queued)

    def _deliver_result(self, future: Future[Any]) -> None:
        if future not in self._callbacks:
            return
        on_result, on_error = self._callbacks.pop(future)
        if on_error and isinstance(future.exception(), MaskCountError):
            on_error(str(future.exception()))
            return
        result = future.result()
        if on_result:
            on_result(result)
