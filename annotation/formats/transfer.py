"""What export and import share: their result, their threads and their cancellation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from ..concurrency import ProgressCallback, map_ahead
from ..errors import FileError, OperationCancelledError, format_quantity
from ..sequences import group_items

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
        images = format_quantity(self.image_count, "image") + (f" ({splits})" if splits else "")
        return f"{images} with {format_quantity(self.object_count, 'object')}"

    def describe_omissions(self) -> list[str]:
        """Return one sentence per reason."""
        groups = group_items(sorted(self.omissions), lambda omission: (omission.reason, omission.shape_count > 0))
        sentences = []
        for (reason, is_partial), omissions in groups.items():
            shape_count = sum(omission.shape_count for omission in omissions)
            amount = format_quantity(shape_count, "shape") if is_partial else format_quantity(len(omissions), "image")
            names = [omission.image for omission in omissions[:_EXAMPLE_COUNT]]
            examples = ", ".join(names + ["…"] * (len(omissions) > _EXAMPLE_COUNT))
            sentences.append(f"Left out {amount}: {reason} ({examples}).")
        return sentences


def add_cancellation(on_progress: ProgressCallback | None, is_cancelled: Callable[[], bool] | None) -> ProgressCallback:
    """Return a callback that also raises OperationCancelledError once `is_cancelled` returns true."""

    def report_progress(completed: int, total: int) -> None:
        if on_progress:
            on_progress(completed, total)
        if is_cancelled and is_cancelled():
            raise OperationCancelledError("cancelled")

    return report_progress


def map_items[T, R](function: Callable[[T], R], items: Sequence[T], on_progress: ProgressCallback) -> list[R]:
    """Return `function(item)` in order. Decoding, hashing and file access overlap in threads, which end with it."""
    results: list[R] = []
    batches = batched(items, min(1 + len(items) // 100, _MAX_BATCH_SIZE))
    with closing(map_ahead(lambda batch: list(map(function, batch)), batches)) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, FileError):
                raise outcome
            results += outcome
            on_progress(len(results), len(items))
    return results
