"""What export and import share: their result, and a thread pool with progress and cancellation."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from ..errors import FileError, OperationCancelledError

type ProgressCallback = Callable[[int, int], None]
"""Called with the completed and the total number of steps."""

_MAX_THREAD_COUNT = 4
_MAX_BATCH_SIZE = 16
_EXAMPLE_COUNT = 3


@dataclass(frozen=True, order=True)
class Omission:
    """An image, or some of its shapes, that the output lacks."""

    image: str
    reason: str
    shape_count: int = 0
    """0 if the whole image is left out."""


@dataclass
class TransferResult:
    output: Path
    image_count: int = 0
    object_count: int = 0
    split_counts: dict[str, int] = field(default_factory=dict)
    """Images per split. Empty for an import."""
    omissions: list[Omission] = field(default_factory=list)
    failures: list[FileError] = field(default_factory=list)
    """Inputs that could not be processed. The others were."""
    notes: list[str] = field(default_factory=list)

    def describe_omissions(self) -> list[str]:
        """Return one sentence per reason."""
        groups = defaultdict(list)
        for omission in sorted(self.omissions):
            groups[omission.reason, omission.shape_count > 0].append(omission)
        sentences = []
        for (reason, is_partial), omissions in groups.items():
            shape_count = sum(omission.shape_count for omission in omissions)
            amount = format_count(shape_count, "shape") if is_partial else format_count(len(omissions), "image")
            names = [omission.image for omission in omissions[:_EXAMPLE_COUNT]]
            examples = ", ".join(names + ["…"] * (len(omissions) > _EXAMPLE_COUNT))
            sentences.append(f"Left out {amount}: {reason} ({examples}).")
        return sentences


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class TaskRunner:
    """Runs the stages of one transfer and reports their combined progress."""

    on_progress: ProgressCallback | None = None
    is_cancelled: Callable[[], bool] | None = None
    total: int = 0
    completed: int = 0

    def check_cancellation(self) -> None:
        if self.is_cancelled is not None and self.is_cancelled():
            raise OperationCancelledError("cancelled")

    def map_items[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `function(item)` in order. Image decoding, hashing and file access overlap in a few threads."""

        def process_batch(batch: Sequence[Item]) -> list[Result]:
            results = []
            for item in batch:
                self.check_cancellation()
                results.append(function(item))
            return results

        thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
        batch_size = min(1 + len(items) // 100, _MAX_BATCH_SIZE)
        pending: deque[Future[list[Result]]] = deque()
        with ThreadPoolExecutor(thread_count) as executor:
            for batch in batched(items, batch_size):
                pending.append(executor.submit(process_batch, batch))
                if len(pending) > thread_count:
                    yield from self._collect_results(pending.popleft())
            while pending:
                yield from self._collect_results(pending.popleft())

    def _collect_results[Result](self, future: Future[list[Result]]) -> list[Result]:
        results = future.result()
        self.completed += len(results)
        if self.on_progress is not None:
            self.on_progress(self.completed, self.total)
        self.check_cancellation()
        return results
