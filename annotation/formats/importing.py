"""Imports a dataset as images with LabelMe files. It never changes a file that exists."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..dataset import ImageRecord, fold_name, is_image_name, list_directory, pair_files
from ..errors import FileError, describe_os_error
from ..images import ImageHeader, read_image, read_image_header
from ..labelme import normalize_label, normalize_labels
from ..limits import MAX_IMAGE_FILE_BYTES
from ..model import Annotation, Status
from ..objects import Objects
from ..orientation import align_annotation, orient_annotation
from ..storage import read_bytes, write_atomically
from .coco import read_coco_entries
from .cvat import read_cvat_entries
from .dotdotgoose import read_dotdotgoose_entries
from .entries import CoordinateFrame, Entry, EntryReader, translate_errors
from .fsc147 import read_fsc147_entries
from .gwhd import read_gwhd_entries
from .image_lookup import ImageLookup, ImageMatch, Parts
from .options import ImportFormat
from .transfer import Omission, ProgressCallback, TaskRunner, TransferResult, format_count
from .yolo import read_yolo_entries

_READERS: dict[ImportFormat, EntryReader] = {
    ImportFormat.FSC147: read_fsc147_entries,
    ImportFormat.COCO: read_coco_entries,
    ImportFormat.YOLO: read_yolo_entries,
    ImportFormat.CVAT: read_cvat_entries,
    ImportFormat.DOTDOTGOOSE: read_dotdotgoose_entries,
    ImportFormat.GWHD: read_gwhd_entries,
}


@dataclass(frozen=True)
class _Task:
    entry: Entry
    source_path: Path
    name: str
    """The POSIX path relative to the output directory."""
    record: ImageRecord


def import_dataset(
    path: Path | str,
    dataset_format: ImportFormat | str,
    output_directory: Path | str,
    image_directory: Path | str | None = None,
    *,
    on_progress: ProgressCallback | None = None,
    is_cancelled: Callable[[], bool] | None = None,
) -> TransferResult:
    """Copy the images of the dataset at `path` (its directory or annotation file) and write their LabelMe files.

    A bad entry is listed in the result's `failures`. Raises FileError if the dataset cannot be read or the output
    cannot be written, and OperationCancelledError. Running it again completes an interrupted import.
    """
    path, output_directory, dataset_format = Path(path), Path(output_directory), ImportFormat(dataset_format)
    result = TransferResult(output_directory)
    runner = TaskRunner(on_progress, is_cancelled)
    if not os.path.lexists(path):
        raise FileError(path, "no such file or directory")
    entries = []
    for entry in _READERS[dataset_format](path):
        runner.check_cancellation()
        if isinstance(entry, FileError):
            result.failures.append(entry)
        else:
            entries.append(replace(entry, objects=normalize_labels(entry.objects)))
    if not entries and not result.failures:
        raise FileError(path, f"it lists no image in {dataset_format} format")
    lookup = ImageLookup(Path(image_directory) if image_directory else _get_dataset_root(path), output_directory)
    tasks = _plan_tasks(_match_images(entries, lookup, result), lookup.root, output_directory, result)
    labels = tuple(dict.fromkeys(label for entry in entries for label in entry.objects.label_names))
    runner.total = len(tasks)
    outcomes = runner.map_items(lambda task: _import_image(task, labels, dataset_format), tasks)
    unfinished_count = 0
    for outcome, task in zip(outcomes, tasks, strict=True):
        if isinstance(outcome, FileError):
            result.failures.append(outcome)
        elif outcome is None:
            result.omissions.append(Omission(task.name, "already annotated in the output directory, and kept as it is"))
        else:
            result.image_count += 1
            result.object_count += outcome
            result.omissions += [Omission(task.name, *item) for item in task.entry.omitted_counts.items() if item[1]]
            unfinished_count += not task.entry.is_complete
    if unfinished_count:
        amount = format_count(unfinished_count, "image")
        result.notes.append(f"{amount} not marked finished: the dataset does not show that every object is marked.")
    return result


def _get_dataset_root(path: Path) -> Path:
    directory = path if path.is_dir() else path.parent
    is_nested = directory.absolute().name.lower() in ("annotations", "labels")
    return Path(os.path.normpath(directory / "..")) if is_nested else directory


def _match_images(
    entries: Sequence[Entry], lookup: ImageLookup, result: TransferResult
) -> list[tuple[Entry, ImageMatch]]:
    """Return each image once. Of several entries for one image, the one whose name agrees best takes it."""
    claims = defaultdict(list)
    for entry in entries:
        try:
            match = lookup.find_image(entry.image_name, entry.path)
            claims[match.parts].append((entry, match))
        except FileError as error:
            result.failures.append(error)
    matches = []
    for parts, image_claims in claims.items():
        image_claims.sort(key=lambda claim: (-claim[1].matched_count, -len(claim[0].objects)))
        winner = image_claims[0][0]
        matches.append(image_claims[0])
        for entry, _ in image_claims[1:]:
            if entry.objects != winner.objects:
                cause = f"{entry.image_name!r:.200} is {'/'.join(parts)}, which has other shapes in {winner.path.name}"
                result.failures.append(FileError(entry.path, cause))
    return matches


def _plan_tasks(
    matches: Sequence[tuple[Entry, ImageMatch]], root: Path, output_directory: Path, result: TransferResult
) -> list[_Task]:
    """Choose the output paths, from names found on disk instead of declared ones, and create their directories."""
    resolved_output, resolved_root = output_directory.resolve(), root.resolve()
    output_prefix = resolved_output.parts[len(resolved_root.parts) :]
    is_under_root = resolved_output.is_relative_to(resolved_root)
    short_names = [match.parts[-(entry.name_length or match.matched_count) :] for entry, match in matches]
    name_counts = Counter(fold_name("/".join(parts)) for parts in short_names)
    groups: dict[Parts, list[tuple[Entry, Path, Parts]]] = defaultdict(list)
    for (entry, match), parts in zip(matches, short_names, strict=True):
        if is_under_root and match.parts[: len(output_prefix)] == output_prefix:
            parts = match.parts[len(output_prefix) :]  # An image that is in the output directory stays where it is.
        elif name_counts[fold_name("/".join(parts))] > 1:
            parts = match.parts
        groups[parts[:-1]].append((entry, root.joinpath(*match.parts), parts))
    tasks = []
    for directory_parts, items in groups.items():
        directory = output_directory.joinpath(*directory_parts)
        if not directory.resolve().is_relative_to(resolved_output):
            result.failures.append(FileError(directory, "it is a link that leads outside the output directory"))
            continue
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(directory, f"cannot write: {describe_os_error(error)}") from error
        file_names = list_directory(directory)[0]
        image_names = {*filter(is_image_name, file_names), *(parts[-1] for _, _, parts in items)}
        pairs = pair_files(directory, image_names, file_names)
        for entry, source_path, parts in items:
            record = ImageRecord(directory / parts[-1], directory / pairs[parts[-1]])
            tasks.append(_Task(entry, source_path, "/".join(parts), record))
    return tasks


def _import_image(task: _Task, labels: Sequence[str], dataset_format: ImportFormat) -> int | FileError | None:
    """Return the number of objects written, None if the image is already annotated, or the failure of an input."""
    entry, record = task.entry, task.record
    try:
        header = read_image_header(task.source_path)
        with translate_errors(entry.path, f"image {entry.image_name!r:.200}"):
            annotation = _convert_entry(entry, header)
        content = read_bytes(task.source_path, MAX_IMAGE_FILE_BYTES)
        read_image(task.source_path, content, min_side=1)  # Only decoding reveals a truncated file.
        has_image = os.path.lexists(record.image_path)
        if has_image and read_bytes(record.image_path, MAX_IMAGE_FILE_BYTES) != content:
            return FileError(record.image_path, "another image has this name; import into another directory")
    except FileError as error:
        return error
    if os.path.lexists(record.annotation_path):
        return None
    if entry.is_complete:
        finished_labels = labels if entry.finished_labels is None else map(normalize_label, entry.finished_labels)
        reason = f"imported from {dataset_format}"
        annotation = annotation.record_status(Status.FINISHED, reason=reason, finished_labels=finished_labels)
    if not has_image:
        write_atomically(record.image_path, content)
    record.write_annotation(annotation)
    return int(annotation.objects.is_distinct.sum())


def _convert_entry(entry: Entry, header: ImageHeader) -> Annotation:
    """Return the annotation in pixels of the upright image. Raises ValueError if the declared size contradicts it."""
    objects = entry.objects
    if entry.frame is CoordinateFrame.NORMALIZED:
        objects = replace(objects, boxes=objects.boxes * np.tile(header.size, 2))
    objects = replace(objects, boxes=objects.boxes.round(4))
    if entry.has_distinct_objects and not objects.is_distinct.all():
        # A box absorbs the nearest point, so one at each box's center keeps the other points in the count.
        boxes = objects[objects.is_box]
        objects = Objects.concatenate([objects, Objects.from_points(boxes.centers, boxes.labels.tolist())])
    annotation = Annotation(entry.image_size, objects, status=Status.DRAFT, other_shapes=entry.other_shapes)
    if entry.frame is CoordinateFrame.STORED:
        return orient_annotation(annotation, header)
    return align_annotation(annotation, header)
