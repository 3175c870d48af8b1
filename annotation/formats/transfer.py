"""What export and import share: their result, and a thread pool with progress and cancellation."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from ..errors import FileError, OperationCancelledError
from ..platforms import count_usable_cpus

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

    def describe_amounts(self) -> str:
        splits = ", ".join(f"{name} {count:,}" for name, count in self.split_counts.items())
        images = format_count(self.image_count, "image") + (f" ({splits})" if splits else "")
        return f"{images} with {format_count(self.object_count, 'object')}"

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


@dataclass(frozen=True)
class TaskRunner:
    """Runs the stages of one transfer. The progress starts again with each stage."""

    on_progress: ProgressCallback | None = None
    is_cancelled: Callable[[], bool] | None = None

    def check_cancellation(self) -> None:
        if self.is_cancelled is not None and self.is_cancelled():
            raise OperationCancelledError("cancelled")

    def report_progress(self, completed: int, total: int) -> None:
        if self.on_progress is not None:
            self.on_progress(completed, total)
        self.check_cancellation()

    def map_items[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `function(item)` in order. Image decoding, hashing and file access overlap in a few threads."""

        def process_batch(batch: Sequence[Item]) -> list[Result]:
            batch_results = []
            for item in batch:
                self.check_cancellation()
                batch_results.append(function(item))
            return batch_results

        def collect_batch() -> None:
            results.extend(pending.popleft().result())
            self.report_progress(len(results), len(items))

        thread_count = min(count_usable_cpus(), _MAX_THREAD_COUNT)
        results: list[Result] = []
        pending: deque[Future[list[Result]]] = deque()
        with ThreadPoolExecutor(thread_count) as executor:
            for batch in batched(items, min(1 + len(items) // 100, _MAX_BATCH_SIZE)):
                pending.append(executor.submit(process_batch, batch))
                if len(pending) > thread_count:
                    collect_batch()
            while pending:
                collect_batch()
        return results
