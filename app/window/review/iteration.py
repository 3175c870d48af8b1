"""An iterator that advances in a thread and delivers its values in the main thread."""

import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ..background import BackgroundExecutor

_BATCH_SECONDS = 0.2


def _read_batch[T](values: Iterator[T]) -> list[T]:
    deadline = time.monotonic() + _BATCH_SECONDS
    batch = []
    for value in values:
        batch.append(value)
        if time.monotonic() > deadline:
            break
    return batch


class BackgroundIteration:
    """Runs one iterator at a time. Its owner must call `shut_down`."""

    def __init__(self, name: str, on_error: Callable[[str], object]) -> None:
        self.executor = BackgroundExecutor(name)
        self._on_error = on_error
        self._values: Iterator[Any] | None = None

    @property
    def is_running(self) -> bool:
        return self._values is not None

    def start[T](
        self, values: Iterator[T], on_batch: Callable[[list[T]], object], on_finished: Callable[[], object]
    ) -> None:
        """Cancel the running iterator and start `values`."""

        def request_batch() -> None:
            self.executor.submit(lambda: _read_batch(values), deliver_batch, report_error)

        def deliver_batch(batch: list[T]) -> None:
            if batch:
                request_batch()
                on_batch(batch)
            else:
                self._values = None
                on_finished()

        def report_error(message: str) -> None:
            deliver_batch([])
            self._on_error(message)

        self.cancel()
        self._values = values
        request_batch()

    def cancel(self) -> None:
        values, self._values = self._values, None
        self.executor.cancel_all()
        if isinstance(values, Generator):
            self.executor.submit(values.close)

    def shut_down(self) -> None:
        self.executor.shut_down()
        if isinstance(self._values, Generator):
            self._values.close()
        self._values = None
