"""Counting for scripts: one image, or many files with resumable output."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..annotation.dataset import ImageRecord, find_image_records, get_image_record
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar, crop_exemplars, read_exemplars
from ..annotation.images import Pixels
from ..annotation.model import Annotation
from ..annotation.objects import DEFAULT_LABEL, Objects
from ..inference.batch import (
    CountingInput,
    ImageResult,
    count_images,
    count_input,
    map_ahead,
    read_input,
    select_thread_count,
)
from ..inference.pretrained import DownloadCallback
from ..inference.ranks import get_rank, get_world_size
from ..inference.source_image import SourceImage
from .count_outputs import CountOutputs, LabelCount, describe_result

if TYPE_CHECKING:
    from ..inference.counter import Counter

# No image recurs in a batch, so the cache only has to hold the tiles of one 12 MP image between its two passes.
_BATCH_CACHE_BYTES = 192 * 1024**2


@lru_cache(1)
def load_counter(model_path: Path | str | None = None, device: str = "auto", seed: int = 0) -> Counter:
    """Return a counter, reusing the latest one if the arguments are the same."""
    from ..inference.counter import Counter

    return Counter(model_path, device, seed)


def count_image(
    image: Path | str | Pixels,
    boxes: ArrayLike | Mapping[str, ArrayLike] | None = None,
    *,
    exemplars: Path | str | None = None,
    counter: Counter | None = None,
) -> ImageResult:
    """Count the objects in one image: a file, or an RGB uint8 array (height, width, 3).

    `boxes` are exemplars as (x1, y1, x2, y2), or a mapping from labels to such boxes. Without them, the image's LabelMe
    file supplies the boxes and confirmed points. `exemplars` is a reference image's LabelMe file or an exemplar set.
    """
    counter, carried = counter or load_counter(), read_exemplars(Path(exemplars)) if exemplars else []
    record = None if isinstance(image, np.ndarray) else get_image_record(Path(image))
    if record is not None and boxes is None:
        source = read_input(record, counter.config)
    else:
        pixels = np.asarray(image) if record is None else record.read_pixels()
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise ValueError(
                f"image has shape {pixels.shape} and type {pixels.dtype}; expected (height, width, 3) uint8"
            )
        boxes_by_label = boxes if isinstance(boxes, Mapping) else {} if boxes is None else {DEFAULT_LABEL: boxes}
        objects = Objects.concatenate(Objects.from_boxes(value, label) for label, value in boxes_by_label.items())
        if not np.isfinite(objects.boxes).all():
            raise ExemplarError("`boxes` has a coordinate that is not finite")
        annotation = Annotation((pixels.shape[1], pixels.shape[0]), objects)
        source = CountingInput(record, SourceImage(pixels), annotation, crop_exemplars(pixels, annotation))
    return count_input(counter, source, carried)


def count_paths(
    paths: Iterable[Path | str],
    *,
    exemplars: Path | str | None = None,
    output_directory: Path | str | None = None,
    model_path: Path | None = None,
    device: str = "auto",
    seed: int = 0,
    background_words: Sequence[str] = (),
    on_progress: Callable[[int, int], None] | None = None,
    on_download: DownloadCallback | None = None,
) -> Iterator[LabelCount | FileError]:
    """Count images and directory trees, yielding a row per image and label, or the error of an input.

    With `output_directory`, images whose results are already there are not counted again. Under `torchrun`, each
    process takes its share of the images.
    """
    carried = read_exemplars(Path(exemplars)) if exemplars else []
    records: dict[Path, ImageRecord] = {}
    roots = []
    for path in map(Path, paths):
        try:
            if not (found := find_image_records(path)):
                raise FileError(path, "the directory has no images")
        except FileError as error:
            if get_rank() == 0:
                yield error
            continue
        records |= {Path(os.path.abspath(record.image_path)): record for record in found}  # noqa: PTH100 (keeps links)
        roots.append(path if path.is_dir() else path.parent)
    outputs, selected = None, list(records.values())
    if output_directory is not None and selected:
        outputs = CountOutputs(Path(output_directory), roots, selected, model_path, carried, [seed, *background_words])
        selected = outputs.records
    selected = selected[get_rank() :: get_world_size()]

    @cache
    def get_counter() -> Counter:
        from ..inference.counter import Counter

        counter = Counter(model_path, device, seed, background_words=background_words, on_download=on_download)
        counter.encoder.cache.max_bytes = _BATCH_CACHE_BYTES
        return counter

    outcomes = _count_records(get_counter, selected, carried, outputs)
    for completed_count, outcome in enumerate(outcomes, 1):
        yield from [outcome] if isinstance(outcome, FileError) else outcome
        if on_progress:
            on_progress(completed_count, len(selected))


def _count_records(
    get_counter: Callable[[], Counter],
    records: Sequence[ImageRecord],
    carried: Sequence[Exemplar],
    outputs: CountOutputs | None,
) -> Iterator[list[LabelCount] | FileError]:
    """Yield the stored results, then count the rest while other threads decode and write."""
    pending = []
    for record in records:
        try:
            stored = outputs.read_rows(record) if outputs else None
        except FileError as error:
            yield error
            continue
        if stored is None:
            pending.append(record)
        else:
            yield stored
    if pending:
        counter = get_counter()
        results = count_images(counter, pending, carried)
        yield from map_ahead(partial(_finish_result, outputs), results, select_thread_count(counter))


def _finish_result(outputs: CountOutputs | None, result: ImageResult | FileError) -> list[LabelCount]:
    if isinstance(result, FileError):
        raise result
    rows = describe_result(result)
    if outputs:
        outputs.write_result(result)
    return rows
