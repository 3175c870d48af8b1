"""Work on many images: threads that run ahead within a memory limit, and progress reports."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .errors import FileError
from .platforms import count_usable_cpus

type ProgressCallback = Callable[[int, int], object]
"""Receives the completed and the total number of images. It may raise to cancel."""

_MAX_DECODING_THREADS = 12
_MAX_PREFETCH_BYTES = 768 * 1024**2


def map_ahead[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    thread_count: int = 0,
    estimate_bytes: Callable[[T], int] = lambda item: 0,
    max_bytes: int = _MAX_PREFETCH_BYTES,
) -> Generator[R | FileError]:
    """Yield each item's result or FileError in order, computing at most `thread_count` results in advance.

    Results that are pending together take at most `max_bytes` by `estimate_bytes`, unless a single one exceeds it.
    The default `thread_count` suits work that mostly holds the interpreter's lock.
    """
    thread_count = thread_count or min(count_usable_cpus(), 4)
    executor, pending = ThreadPoolExecutor(thread_count), deque[tuple[Future[R], int]]()

    def pop_outcome() -> R | FileError:
        try:
            return pending.popleft()[0].result()
        except FileError as error:
            return error

    try:
        for item in items:
            byte_count = estimate_bytes(item)
            while pending and byte_count + sum(count for _, count in pending) > max_bytes:
                yield pop_outcome()
            pending.append((executor.submit(function, item), byte_count))
            if len(pending) > thread_count:
                yield pop_outcome()
        while pending:
            yield pop_outcome()
    finally:
        executor.shutdown(cancel_futures=True)


def select_thread_count() -> int:
    """Return how many decoding threads keep a GPU busy. On a CPU they idle once they are ahead of the model."""
    return min(max(count_usable_cpus() - 2, 1), _MAX_DECODING_THREADS)


def track_progress[T](items: Iterable[T], total: int, on_progress: ProgressCallback | None) -> Iterator[T]:
    """Yield `items`, and report each one once the caller has processed it."""
    for completed, item in enumerate(items, 1):
        yield item
        if on_progress:
            on_progress(completed, total)
