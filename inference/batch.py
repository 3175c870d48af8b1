"""Counting many files: decoding runs ahead of the model in threads, and memory stays bounded."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ..annotation.dataset import ImageRecord
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar, crop_exemplars
from ..annotation.images import Pixels
from ..annotation.model import Annotation, Status
from ..annotation.objects import FloatArray, Origin
from ..annotation.platforms import count_usable_cpus
from ..annotation.proposal import Proposal, accept_candidates
from .config import ModelConfig
from .rescoring import rescore_proposal
from .source_image import SourceImage
from .uncertainty import CountEstimate, estimate_count

if TYPE_CHECKING:
    from .counter import Counter

_MAX_DECODING_THREADS = 12
_MAX_PREFETCH_BYTES = 768 * 1024**2


@dataclass(frozen=True, eq=False)
class ImageResult:
    record: ImageRecord | None
    """None for an image that was given as an array."""
    pixels: Pixels
    annotation: Annotation
    """What the user has confirmed."""
    proposal: Proposal | None
    """None for a finished image."""

    @cached_property
    def counted_annotation(self) -> Annotation:
        """The confirmed objects plus the proposed points."""
        return accept_candidates(self.annotation, self.proposal) if self.proposal is not None else self.annotation

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(() if self.proposal is None else self.proposal.labels), *self.annotation.counts]))

    @property
    def count(self) -> int:
        """The number of objects of all labels."""
        return len(self.get_points())

    @property
    def warnings(self) -> tuple[str, ...]:
        return () if self.proposal is None else self.proposal.warnings

    def get_points(self, label: str | None = None) -> FloatArray:
        """Return the centers (N, 2) of the objects of `label`, or of all labels. Exemplars are included."""
        objects = self.counted_annotation.counted_objects
        return objects.centers if label is None else objects.centers[objects.labels == label]

    def estimate_count(self, label: str) -> CountEstimate:
        return estimate_count(self.annotation, self.proposal, label)


@dataclass(frozen=True)
class CountingInput:
    record: ImageRecord | None
    image: SourceImage
    annotation: Annotation
    exemplars: list[Exemplar]


def map_ahead[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    thread_count: int,
    estimate_bytes: Callable[[T], int] = lambda item: 0,
    max_bytes: int = _MAX_PREFETCH_BYTES,
) -> Iterator[R | FileError]:
    """Yield each item's result or FileError in order, computing at most `thread_count` results in advance.

    Results that are pending together take at most `max_bytes` by `estimate_bytes`, unless a single one exceeds it.
    """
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


def prepare_input(record: ImageRecord, annotation: Annotation, config: ModelConfig) -> CountingInput:
    """Decode the image and crop the boxes of `annotation`. It is safe to call from several threads."""
    image = SourceImage(record.read_pixels(annotation))
    try:
        exemplars = crop_exemplars(image.pixels, annotation)
        image.resize_ahead(exemplars, config)
    except ExemplarError as error:
        raise FileError(record.annotation_path, str(error)) from error
    return CountingInput(record, image, annotation, exemplars)


def count_input(counter: Counter, source: CountingInput, carried_exemplars: Sequence[Exemplar]) -> ImageResult:
    """Raises ExemplarError if there are no usable exemplars."""
    annotation, proposal, carried_exemplars = source.annotation, None, carried_exemplars or counter.exemplars
    if not annotation.is_finished or any(exemplar.label not in annotation.counts for exemplar in carried_exemplars):
        proposal = rescore_proposal(counter.propose(source.image, source.exemplars, carried_exemplars), annotation)
    return ImageResult(source.record, source.image.pixels, annotation, proposal)


def count_images(
    counter: Counter, records: Iterable[ImageRecord], carried_exemplars: Sequence[Exemplar] = ()
) -> Iterator[ImageResult | FileError]:
    """Yield each image's result or error, in order. `carried_exemplars` default to those stored in the model."""
    for source in map_ahead(partial(read_input, config=counter.config), records, select_thread_count()):
        if isinstance(source, FileError):
            yield source
            continue
        try:
            yield count_input(counter, source, carried_exemplars)
        except ExemplarError as error:
            assert source.record is not None
            yield FileError(source.record.image_path, str(error))


def read_input(record: ImageRecord, config: ModelConfig) -> CountingInput:
    """Read an image and what its annotation file confirms."""
    annotation = record.read_annotation()
    if annotation.status is Status.UNREVIEWED:  # Points of an earlier run are not confirmed objects.
        objects = annotation.objects
        annotation = replace(annotation, objects=objects[objects.is_box | (objects.origins == Origin.USER)])
    return prepare_input(record, annotation, config)
