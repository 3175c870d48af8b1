"""Ultralytics YOLO: one text file per image, with rows `class cx cy w h` in fractions of the image size."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..errors import FileError
from ..objects import Objects, compute_box_centers
from ..storage import read_json, read_text
from .entries import (
    CoordinateFrame,
    Entry,
    Row,
    bound_vertices,
    create_objects,
    parse_entry,
    parse_extent_origin,
    translate_errors,
)
from .options import SPLIT_NAMES
from .samples import Sample
from .writer import DatasetWriter
from .yolo_layout import FilePair, YoloLayout

_SIDECAR_NAME = "estimated-boxes.json"
_SIDECAR_KEY = "maskcount_estimated_boxes"
_SIDECAR_VERSION = 1
_DEFAULT_MAX_DETECTIONS = 300
_MAX_FRACTION = 1.5


class YoloWriter(DatasetWriter):
    # Ultralytics finds a label file by replacing the last `images` in the image's path.
    reserved_directory_names = ("images",)

    def write_sample(self, sample: Sample) -> None:
        annotation, objects = sample.annotation, sample.annotation.objects
        centers, sizes = compute_box_centers(annotation.extents), annotation.extents[:, 2:] - annotation.extents[:, :2]
        # All that is known of an assumed box is its center, so it stays whole at a border.
        is_assumed = objects.is_unfitted
        centers[is_assumed], sizes[is_assumed] = objects.centers[is_assumed], annotation.extent_sizes[is_assumed]
        values = (np.hstack([centers, sizes]) / (annotation.image_size * 2)).clip(0, 1)
        rows = [
            f"{self.label_indices[label]} {x:.7f} {y:.7f} {width:.7f} {height:.7f}\n"
            for label, (x, y, width, height) in zip(objects.labels.tolist(), values.tolist(), strict=True)
        ]
        self.write_image(sample, f"images/{sample.split}/{sample.name}")
        self.output.write_text(_get_label_name(sample), ["".join(rows)])

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        splits = [split for split in SPLIT_NAMES if any(sample.split == split for sample in samples)]
        # Ultralytics refuses a dataset whose train or val directory is empty.
        directories = {split: split if split in splits else splits[0] for split in ("train", "val", *splits)}
        configuration: dict[str, object] = {split: f"images/{name}" for split, name in directories.items()}
        configuration["names"] = dict(enumerate(self.labels))
        self.output.write_text("data.yaml", [yaml.safe_dump(configuration, sort_keys=False)])
        files = {_get_label_name(sample): self._describe_rows(sample) for sample in samples}
        self.output.write_text(_SIDECAR_NAME, [json.dumps({_SIDECAR_KEY: _SIDECAR_VERSION, "files": files})])
        notes = [f"data.yaml uses the {name} images for {key}." for key, name in directories.items() if key != name]
        if (max_count := max(len(sample.annotation.objects) for sample in samples)) > _DEFAULT_MAX_DETECTIONS:
            notes.append(f"An image has {max_count:,} objects: raise Ultralytics' `max_det`, which is 300 by default.")
        return notes

    def _describe_rows(self, sample: Sample) -> dict[str, object]:
        """Return what a label file cannot hold."""
        objects = sample.annotation.objects
        return {
            "sha256": self.output.checksums[_get_label_name(sample)],
            "rows": np.flatnonzero(~objects.is_box).tolist(),
            "points": (objects.centers[~objects.is_box] / sample.annotation.image_size).round(7).tolist(),
            "box_sources": sample.box_sources,
            "finished_labels": sample.complete_labels,
        }


def _get_label_name(sample: Sample) -> str:
    return f"labels/{sample.split}/{sample.name.rpartition('.')[0]}.txt"


def read_yolo_entries(path: Path) -> Iterator[Entry | FileError]:
    """`path` is the dataset's directory, its `labels` directory or its YAML file."""
    layout = YoloLayout(path)
    yield from layout.failures
    sidecar = _read_sidecar(layout.root / _SIDECAR_NAME)
    for pair in layout.pairs:
        if pair.label_path is None:
            yield _create_entry(path, pair, Objects.create_empty(), incomplete_reason="it has no label file")
        else:
            yield parse_entry(pair.label_path, "not a YOLO label file", _parse_label_file, pair, layout, sidecar)


def _create_entry(path: Path, pair: FilePair, objects: Objects, **details: Any) -> Entry:
    details |= {"image_path": pair.image_path, "name_length": pair.name_length}
    return Entry(path, pair.image_name, objects, CoordinateFrame.NORMALIZED, **details)


def _read_sidecar(path: Path) -> dict[Path, Any]:
    if not path.is_file():
        return {}
    document = read_json(path)
    with translate_errors(path, "malformed list of estimated boxes"):
        if document[_SIDECAR_KEY] != _SIDECAR_VERSION:
            raise FileError(path, f"version {document[_SIDECAR_KEY]!r:.40} is not supported; update MaskCount")
        return {path.parent / name: description for name, description in document["files"].items()}


def _parse_label_file(path: Path, pair: FilePair, layout: YoloLayout, sidecar: Mapping[Path, Any]) -> Entry:
    text, names = read_text(path), layout.find_class_names(pair)
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if fields := line.split():
            try:
                rows.append(_parse_row(fields, names, has_keypoints=layout.has_keypoints))
            except ValueError as error:
                raise FileError(path, f"line {number}: {error!s:.200}") from error
    description = sidecar.get(path, {})
    # The row numbers hold only while the file is as it was exported.
    if description.get("sha256") == hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest():
        rows = _restore_rows(rows, description)
    # MaskCount 0.1 did not record them, so only the labels that have objects are known to be finished.
    finished_labels = description.get("finished_labels", () if description and rows else None)
    finished_labels = None if finished_labels is None else tuple(map(str, finished_labels))
    return _create_entry(path, pair, create_objects(rows), finished_labels=finished_labels)


def _parse_row(fields: Sequence[str], names: Mapping[int, str], *, has_keypoints: bool) -> Row:
    class_number, *values = map(float, fields)
    if class_number not in names and (names or not class_number.is_integer()):
        raise ValueError(f"class {fields[0]:.40} is not among the dataset's class names")
    if len(values) in (4, 5) or (has_keypoints and len(values) > 4):
        x, y, width, height = values = values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = bound_vertices(np.reshape(values, (-1, 2)))
    else:
        raise ValueError(f"it has {len(fields)} values; expected `class cx cy w h` or a polygon")
    if (largest := max(map(abs, values))) > _MAX_FRACTION:
        raise ValueError(f"it has the value {largest:g}; expected fractions of the image size")
    return Row(names.get(int(class_number)) or f"class {int(class_number)}", box)


def _restore_rows(rows: list[Row], description: Any) -> list[Row]:
    """A sidecar without `points` lists boxes of assumed size that are centered on their points."""
    if "points" not in description:
        for index in description["rows"]:
            center = np.reshape(rows[index].box or (), (2, 2)).mean(axis=0)
            rows[index] = Row(rows[index].label, point=center.tolist())
        return rows
    points = dict(zip(description["rows"], description["points"], strict=True))
    return [
        Row(row.label, row.box, points.get(index), parse_extent_origin(box_source))
        for index, (row, box_source) in enumerate(zip(rows, description["box_sources"], strict=True))
    ]
