"""Counting for scripts: one image, or many files with resumable output."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..annotation.cache import LruCache
from ..annotation.concurrency import map_ahead, select_thread_count
from ..annotation.dataset import ImageRecord, find_records, get_image_record
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import read_exemplars
from ..annotation.images import Pixels, read_image_header
from ..annotation.index import DirectoryIndex
from ..annotation.labels import LabelSet
from ..annotation.model import Annotation, Status
from ..annotation.objects import DEFAULT_LABEL, Objects
from ..annotation.project import read_project
from ..annotation.proposal import Match
from ..annotation.sequences import group_items
from ..annotation.signatures import get_file_signature
from ..inference.count_settings import CountSettings, has_project_file, read_count_settings
from ..inference.migration import migrate_directory
from ..inference.pipeline import Pipeline
from ..inference.pretrained import DownloadCallback
from ..inference.ranks import get_rank, get_world_size
from ..inference.result import ImageResult
from ..inference.source_image import SourceImage
from .count_outputs import CountOutputs, LabelCount, describe_result

if TYPE_CHECKING:
    from ..inference.counter import Counter

# No image recurs in a batch, so the cache only has to hold the tiles of one 12 MP image between its two passes.
_BATCH_CACHE_BYTES = 192 * 1024**2
# An overlay is drawn at the image's size, in several copies.
_WRITING_BYTES_PER_PIXEL = 9

_counters: LruCache[tuple[object, ...], Counter] = LruCache(1)


def load_counter(
    model_path: Path | None = None, device: str = "auto", seed: int = 0, on_download: DownloadCallback | None = None
) -> Counter:
    """Return a counter, reusing the latest one if the model file, `device` and `seed` are the same."""
    from ..inference.counter import Counter

    return _counters.get_or_compute(
        (model_path, model_path and get_file_signature(model_path), device, seed),
        lambda: Counter(model_path, device, seed, on_download=on_download, cache_bytes=_BATCH_CACHE_BYTES),
    )


def create_pipeline(
    settings: CountSettings, device: str = "auto", on_download: DownloadCallback | None = None
) -> Pipeline:
    """Return a pipeline that loads the model of `settings` when it first needs it."""
    return Pipeline(settings, partial(load_counter, settings.model_path, device, settings.seed, on_download))


def count_image(
    image: Path | str | Pixels,
    boxes: ArrayLike | Mapping[str, ArrayLike] | None = None,
    *,
    exemplars: Path | str | None = None,
    match: Match | str | None = None,
    use_learning: bool = True,
    counter: Counter | None = None,
) -> ImageResult:
    """Count the objects in one image, as `maskcount count` does.

    Args:
        image: An image file, or an RGB uint8 array (height, width, 3).
        boxes: Exemplars as (x1, y1, x2, y2), or a mapping from labels to such boxes. They take the place of the
            image's LabelMe file, and only their labels are counted.
        exemplars: A reference image's LabelMe file, or an exemplar set.
        match: "kind" or "appearance"; by default the directory's setting, or else "kind".
        use_learning: Whether to learn from the other annotations in the image's directory.
        counter: The model to count with; by default the directory's.

    Returns:
        The count, points, boxes, prediction intervals and warnings.

    Example:
        >>> result = maskcount.count_image("bush.jpg", boxes=[(120, 80, 152, 112), (300, 210, 331, 240)])
        >>> result.count, result.get_points(), result.get_boxes()
    """
    record, source, annotation = None, None, None
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ValueError(f"image has shape {image.shape} and type {image.dtype}; expected (height, width, 3) uint8")
        source = SourceImage(image)
        settings = read_count_settings(None, exemplars=exemplars, match=match)
    else:
        record = get_image_record(Path(image))
        migrate_directory(DirectoryIndex(Path(image).parent, []))
        settings = read_count_settings(Path(image), exemplars=exemplars, match=match, use_learning=use_learning)
    if boxes is not None or source:
        size = read_image_header(*record.get_image_source(None)).size if record else SourceImage(np.asarray(image)).size
        annotation = Annotation(size, _convert_boxes(boxes))
    if boxes is not None and not exemplars:
        settings = replace(settings, exemplars=(), selects_exemplars=False)
    pipeline = create_pipeline(settings) if counter is None else Pipeline.from_counter(settings, counter)
    return pipeline.count(record, annotation, image=source)


def _convert_boxes(boxes: ArrayLike | Mapping[str, ArrayLike] | None) -> Objects:
    boxes_by_label = boxes if isinstance(boxes, Mapping) else {} if boxes is None else {DEFAULT_LABEL: boxes}
    labels = LabelSet(boxes_by_label)
    objects = Objects.concatenate(
        Objects.from_boxes(value, labels.get_spelling(label)) for label, value in boxes_by_label.items()
    )
    if not np.isfinite(objects.boxes).all():
        raise ExemplarError("`boxes` has a coordinate that is not finite")
    return objects


def count_paths(
    paths: Iterable[Path | str],
    *,
    exemplars: Path | str | None = None,
    match: Match | str | None = None,
    use_learning: bool = True,
    assume_finished: bool = False,
    output_directory: Path | str | None = None,
    model_path: Path | None = None,
    device: str = "auto",
    seed: int = 0,
    background_words: Sequence[str] = (),
    on_note: Callable[[str], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_download: DownloadCallback | None = None,
) -> Iterator[LabelCount | FileError]:
    """Count images and directory trees, as `maskcount count` does.

    Args:
        paths: Images, LabelMe files or directories. Under `torchrun`, each process takes its share of the images.
        exemplars: A reference image's LabelMe file or an exemplar set, used instead of the directory's exemplars.
        match: "kind" or "appearance". Like `model_path` and `background_words`, it defaults to the directory's.
        use_learning: Whether to learn from each directory's annotations.
        assume_finished: Take every file of another tool as complete.
        output_directory: Receives LabelMe files and overlays. Images whose results are current there are skipped.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        on_note: Receives a line for each excluded image.
        on_progress: Receives the completed and the total number of images.

    Yields:
        A row per image and label, or the error of an input.

    Example:
        >>> for row in maskcount.count_paths(["photos"], exemplars="photos/a.json"):
        ...     print(row if isinstance(row, maskcount.FileError) else (row.image, row.label, row.count))
    """
    carried = read_exemplars(Path(exemplars)) if exemplars else None
    inputs = list(map(Path, paths))
    roots = list(dict.fromkeys(path if path.is_dir() else path.parent for path in inputs if os.path.lexists(path)))
    for root in roots:
        with suppress(FileError):  # Listing the directory reports the cause.
            migrate_directory(DirectoryIndex(root, []))
    scopes: dict[ImageRecord, Path] = {}
    for outcome in _find_inputs(inputs):
        if not isinstance(outcome, FileError):
            scopes[outcome[0]] = outcome[1]
        elif get_rank() == 0:
            yield outcome
    outputs = None
    if output_directory is not None and scopes:
        outputs = CountOutputs(Path(output_directory), roots, list(scopes))
        scopes = dict(zip(outputs.records, scopes.values(), strict=True))
    groups = group_items(list(scopes)[get_rank() :: get_world_size()], lambda record: scopes[record])
    completed_count, total_count = 0, sum(map(len, groups.values()))
    for scope, records in groups.items():
        try:
            settings = read_count_settings(
                scope,
                model_path=model_path and Path(model_path),
                exemplars=carried,
                match=match,
                background_words=background_words,
                use_learning=use_learning,
                seed=seed,
                assume_finished=assume_finished,
            )
        except FileError as error:
            yield error
            continue
        pipeline = create_pipeline(settings, device, on_download)
        for rows in _count_records(pipeline, records, outputs, on_note):
            yield from [rows] if isinstance(rows, FileError) else rows
            completed_count += 1
            if on_progress:
                on_progress(completed_count, total_count)


def _find_inputs(paths: Sequence[Path]) -> Iterator[tuple[ImageRecord, Path] | FileError]:
    """Yield each image once, with the path that its settings are read from."""

    @cache
    def find_project_directory(directory: Path) -> Path | None:
        project = read_project(directory)
        return project.directory if has_project_file(project) else None

    directories = [path for path in paths if path.is_dir()]
    files = [path for path in paths if not path.is_dir()]
    first_files: dict[Path, Path] = {}
    seen_paths = set()
    for directory, group in (*((path, [path]) for path in directories), (None, files)):
        if not (outcomes := find_records(group)) and directory:
            yield FileError(directory, "the directory has no images")
        for record in outcomes:
            if isinstance(record, FileError):
                yield record
            elif (absolute_path := os.path.abspath(record.image_path)) not in seen_paths:  # noqa: PTH100 (keeps links)
                seen_paths.add(absolute_path)
                parent = record.annotation_path.parent
                try:
                    scope = directory or find_project_directory(parent)
                except FileError as error:
                    yield error
                    continue
                yield record, scope or first_files.setdefault(parent, record.annotation_path)


def _count_records(
    pipeline: Pipeline,
    records: Sequence[ImageRecord],
    outputs: CountOutputs | None,
    on_note: Callable[[str], None] | None,
) -> Iterator[list[LabelCount] | FileError]:
    """Yield the stored results, then count the rest while other threads decode and write."""

    def finish_result(result: ImageResult | FileError) -> list[LabelCount]:
        if isinstance(result, FileError):
            raise result
        rows = describe_result(result)
        if outputs:
            outputs.write_result(result, rows)
        if result.annotation.status is not Status.EXCLUDED:
            return rows
        if on_note:
            on_note(f"{rows[0].image}: excluded, so it is not counted")
        return []

    def estimate_bytes(result: ImageResult | FileError) -> int:
        if isinstance(result, FileError) or not outputs:
            return 0
        width, height = result.annotation.image_size
        return _WRITING_BYTES_PER_PIXEL * width * height

    pending = []
    for record in records:
        try:
            stored = outputs.read_rows(record, pipeline.key) if outputs else None
        except FileError as error:
            yield error
            continue
        if stored is None:
            pending.append(record)
        else:
            yield stored
    yield from map_ahead(finish_result, pipeline.count_all(pending), select_thread_count(), estimate_bytes)
