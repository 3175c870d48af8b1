"""Imports a dataset as images with LabelMe files. It never changes a file that exists."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from ..concurrency import ProgressCallback
from ..dataset import ImageRecord, fold_name, is_image_name, list_directory, pair_files
from ..errors import FileError, StaleFileError, format_quantity, translate_os_errors
from ..images import ImageHeader, read_image, read_image_header
from ..labelme_shapes import decode_shapes
from ..labels import LabelSet
from ..limits import MAX_IMAGE_FILE_BYTES
from ..model import Annotation, Status
from ..objects import Objects
from ..orientation import align_annotation, orient_annotation
from ..project import read_project
from ..storage import read_bytes, write_atomically
from ..store import replace_annotation_file
from . import cell_counter, coco, cvat, dotdotgoose, fsc147, gwhd, label_studio, object_table, voc, yolo
from .entries import (
    CoordinateFrame,
    Entry,
    EntryReader,
    create_reader,
    create_xml_reader,
    read_head,
    read_root_tag,
    translate_errors,
)
from .image_lookup import ImageLookup, ImageMatch, Parts
from .options import ImportFormat
from .transfer import Omission, TransferResult, add_cancellation, map_items

_READERS: dict[ImportFormat, EntryReader] = {
    ImportFormat.FSC147: create_reader(".json", fsc147.read_file, fsc147.is_fsc147_file),
    ImportFormat.COCO: create_reader(".json", coco.read_file, coco.is_coco_file),
    ImportFormat.YOLO: yolo.read_yolo_entries,
    ImportFormat.CVAT: create_xml_reader(cvat.ROOT_TAG, cvat.read_file),
    ImportFormat.DOTDOTGOOSE: create_reader(".pnt", dotdotgoose.read_file),
    ImportFormat.GWHD: create_reader(".csv", gwhd.read_file, gwhd.is_gwhd_file),
    ImportFormat.VOC: create_xml_reader(voc.ROOT_TAG, voc.read_file),
    ImportFormat.LABEL_STUDIO: create_reader(".json", label_studio.read_file, label_studio.is_label_studio_file),
    ImportFormat.CELL_COUNTER: create_xml_reader(cell_counter.ROOT_TAG, cell_counter.read_file),
    ImportFormat.CSV: create_reader(".csv", object_table.read_file, object_table.may_hold_objects),
}
_XML_FORMATS = {voc.ROOT_TAG: ImportFormat.VOC, cell_counter.ROOT_TAG: ImportFormat.CELL_COUNTER}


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
    check_cancellation, on_progress = add_cancellation(None, is_cancelled), add_cancellation(on_progress, is_cancelled)
    if not os.path.lexists(path):
        raise FileError(path, "no such file or directory")
    entries = []
    for entry in _READERS[dataset_format](path):
        check_cancellation(0, 0)
        if isinstance(entry, FileError):
            result.failures.append(entry)
        elif entry.finished_labels == () and not entry.label_names:
            entries.append(replace(entry, incomplete_reason="it was finished for none of the dataset's labels"))
        else:
            entries.append(entry)
    if not entries and not result.failures:
        raise FileError(path, f"it lists no image in {dataset_format} format")
    if image_directory:
        entries = [replace(entry, image_path=None) for entry in entries]
    lookup = ImageLookup(Path(image_directory) if image_directory else _get_dataset_root(path), output_directory)
    tasks = _plan_tasks(_match_images(entries, lookup, result), output_directory, result)
    labels = tuple(LabelSet(label for entry in entries for label in entry.label_names))
    spellings = LabelSet([*read_project(output_directory).labels, *labels])
    incomplete_counts: Counter[str] = Counter()
    outcomes = map_items(lambda task: _import_image(task, labels, spellings), tasks, on_progress)
    for task, outcome in zip(tasks, outcomes, strict=True):
        if isinstance(outcome, FileError):
            result.failures.append(outcome)
        elif outcome is None:
            result.omissions.append(Omission(task.name, "already annotated in the output directory, and kept as it is"))
        else:
            result.image_count += 1
            result.object_count += outcome
            result.omissions += [Omission(task.name, *item) for item in task.entry.omitted_counts.items() if item[1]]
            incomplete_counts[task.entry.incomplete_reason] += 1
    result.notes += [
        f"{format_quantity(count, 'image')} imported as a draft: {reason}."
        for reason, count in incomplete_counts.items()
        if reason
    ]
    return result


def guess_import_format(path: Path) -> ImportFormat | None:
    """Return the format of the annotation file `path`, if its name or start shows it. Raises FileError."""
    match path.suffix.lower():
        case ".yaml" | ".yml":
            return ImportFormat.YOLO
        case ".pnt":
            return ImportFormat.DOTDOTGOOSE
        case ".xml":
            return _XML_FORMATS.get(read_root_tag(path) or "", ImportFormat.CVAT)
        case ".csv":
            return ImportFormat.GWHD if gwhd.is_gwhd_file(path) else ImportFormat.CSV
        case ".json" if b"box_examples_coordinates" in read_head(path):
            return ImportFormat.FSC147
        case ".json":
            return ImportFormat.LABEL_STUDIO if label_studio.is_label_studio_file(path) else ImportFormat.COCO
    return None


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
            match = _find_image(entry, lookup)
            claims[match.path].append((entry, match))
        except FileError as error:
            result.failures.append(error)
    matches = []
    for path, image_claims in claims.items():
        image_claims.sort(key=lambda claim: (-claim[1].matched_count, -len(claim[0].objects)))
        winner = image_claims[0][0]
        matches.append(image_claims[0])
        for entry, _ in image_claims[1:]:
            if entry.objects != winner.objects:
                cause = f"{entry.image_name!r:.200} is {path}, which has other shapes in {winner.path.name}"
                result.failures.append(FileError(entry.path, cause))
    return matches


def _find_image(entry: Entry, lookup: ImageLookup) -> ImageMatch:
    if entry.image_path is not None:
        parts = tuple(entry.image_name.split("/"))
        return ImageMatch(entry.image_path, parts, len(parts))
    try:
        return lookup.find_image(entry.image_name, entry.path, entry.subset)
    except FileError:
        if not entry.fallback_name:
            raise
    return lookup.find_image(entry.fallback_name, entry.path, entry.subset)


def _plan_tasks(
    matches: Sequence[tuple[Entry, ImageMatch]], output_directory: Path, result: TransferResult
) -> list[_Task]:
    """Choose the output paths, from names found on disk instead of declared ones, and create their directories."""
    resolved_output = output_directory.resolve()
    resolve_directory = cache(Path.resolve)
    short_names = [match.parts[-(entry.name_length or match.matched_count) :] for entry, match in matches]
    name_counts = Counter(fold_name("/".join(parts)) for parts in short_names)
    groups: dict[Parts, list[tuple[Entry, Path, Parts]]] = defaultdict(list)
    for (entry, match), parts in zip(matches, short_names, strict=True):
        directory = resolve_directory(match.path.parent)
        if directory.is_relative_to(resolved_output):  # An image that is in the output directory stays where it is.
            parts = (*directory.relative_to(resolved_output).parts, match.path.name)
        else:
            parts = match.parts if name_counts[fold_name("/".join(parts))] > 1 else parts
            parts = (*parts[:-1], parts[-1].replace(entry.name_marker, ""))
        groups[parts[:-1]].append((entry, match.path, parts))
    tasks = []
    for directory_parts, items in groups.items():
        directory = output_directory.joinpath(*directory_parts)
        if not directory.resolve().is_relative_to(resolved_output):
            result.failures.append(FileError(directory, "it is a link that leads outside the output directory"))
            continue
        with translate_os_errors(directory, "write"):
            directory.mkdir(parents=True, exist_ok=True)
        file_names = list_directory(directory)[0]
        image_names = {*filter(is_image_name, file_names), *(parts[-1] for _, _, parts in items)}
        pairs = pair_files(directory, image_names, file_names)
        for entry, source_path, parts in items:
            record = ImageRecord(directory / parts[-1], directory / pairs[parts[-1]])
            tasks.append(_Task(entry, source_path, "/".join(parts), record))
    return tasks


def _import_image(task: _Task, labels: Sequence[str], spellings: LabelSet) -> int | FileError | None:
    """Return the number of objects written, None if the image is already annotated, or the failure of an input."""
    entry, record = task.entry, task.record
    try:
        header = read_image_header(task.source_path)
        with translate_errors(entry.path, f"image {entry.image_name!r:.200}"):
            annotation = _convert_entry(entry, header, spellings)
        content = read_bytes(task.source_path, MAX_IMAGE_FILE_BYTES)
        read_image(task.source_path, content, min_side=1)  # Only decoding reveals a truncated file.
        has_image = os.path.lexists(record.image_path)
        if has_image and read_bytes(record.image_path, MAX_IMAGE_FILE_BYTES) != content:
            return FileError(record.image_path, "another image has this name; import into another directory")
    except FileError as error:
        return error
    if os.path.lexists(record.annotation_path):
        return None
    if not entry.incomplete_reason:
        finished_labels = labels if entry.finished_labels is None else (*entry.finished_labels, *entry.label_names)
        annotation = annotation.mark_imported(LabelSet(map(spellings.get_spelling, finished_labels)))
    if not has_image:
        write_atomically(record.image_path, content)
    try:
        replace_annotation_file(record, annotation, None)
    except StaleFileError:
        return None
    return int(annotation.objects.is_distinct.sum())


def _convert_entry(entry: Entry, header: ImageHeader, spellings: LabelSet) -> Annotation:
    """Return the annotation in pixels of the upright image. Raises ValueError if it cannot belong to that image."""
    objects = entry.objects
    if entry.frame is CoordinateFrame.NORMALIZED:
        objects = objects.scale_by(np.array(header.size if 0 in entry.image_size else entry.image_size, float))
    objects = replace(objects, boxes=objects.boxes.round(4), sizes=objects.sizes.round(4))
    annotation = Annotation(entry.image_size, objects, status=Status.DRAFT, other_shapes=entry.other_shapes)
    if entry.frame is CoordinateFrame.STORED or (entry.frame is CoordinateFrame.PILLOW and header.format != "TIFF"):
        annotation = orient_annotation(annotation, header)
    else:
        annotation = align_annotation(annotation, header)
    outlines, other_shapes = decode_shapes(annotation.other_shapes)
    objects = spellings.respell(replace(annotation, objects=annotation.objects.append(outlines))).objects
    centers = objects.centers
    if (outside_count := int(((centers < -1) | (centers - 1 > header.size)).any(axis=1).sum())) > len(centers) / 2:
        amount = f"{outside_count:,} of its {len(centers):,} objects"
        raise ValueError("{} are outside the {}×{} image; expected its pixels".format(amount, *header.size))
    if entry.has_distinct_objects and not objects.is_distinct.all():
        # A box absorbs the nearest point, so one at each box's center keeps the other points in the count.
        boxes = objects[objects.is_box | objects.is_outline]
        objects = objects.append(Objects.from_points(boxes.centers, boxes.labels.tolist()))
    return replace(annotation, objects=objects, other_shapes=other_shapes)
