"""Ultralytics YOLO: one text file per image, with rows `class cx cy w h` in fractions of the image size."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..dataset import is_image_name
from ..errors import FileError
from ..objects import Objects
from ..storage import read_json, read_text
from .entries import (
    CoordinateFrame,
    Entry,
    create_objects,
    parse_coordinates,
    parse_entry,
    translate_errors,
)
from .image_lookup import Parts, list_files
from .options import SPLIT_NAMES
from .samples import Sample
from .writer import DatasetWriter, describe_estimated_boxes

POINT_LIST_NAME = "estimated-boxes.json"
_POINT_LIST_KEY = "maskcount_estimated_boxes"
_POINT_LIST_VERSION = 1
_DEFAULT_MAX_DETECTIONS = 300
_MAX_FRACTION = 1.5
_CLASS_FILE_NAMES = ("classes.txt", "labels.txt", "obj.names", "classes.names")
_OTHER_FILE_PREFIXES = ("readme", "license", "notes")
_SPLIT_DIRECTORY_NAMES = frozenset({*SPLIT_NAMES, "valid"})


class YoloWriter(DatasetWriter):
    needs_unique_stems = True

    def write_sample(self, sample: Sample) -> None:
        objects, image_size = sample.annotation.objects, sample.annotation.image_size
        boxes = sample.estimate_boxes()
        # A box may extend past the border, so that its center stays on the object. Only each value must be in 0..1.
        values = np.hstack([objects.centers / image_size, (boxes[:, 2:] - boxes[:, :2]) / image_size]).clip(0, 1)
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
        files = {
            name: {
                "sha256": self.output.checksums[name],
                "rows": np.flatnonzero(~sample.annotation.objects.is_box).tolist(),
            }
            for sample in samples
            for name in [_get_label_name(sample)]
        }
        self.output.write_text(POINT_LIST_NAME, [json.dumps({_POINT_LIST_KEY: _POINT_LIST_VERSION, "files": files})])
        notes = describe_estimated_boxes(samples, f"listed in {POINT_LIST_NAME}")
        notes += [
            f"data.yaml uses the {name} images for {split}." for split, name in directories.items() if split != name
        ]
        if (max_count := max(len(sample.annotation.objects) for sample in samples)) > _DEFAULT_MAX_DETECTIONS:
            notes.append(f"An image has {max_count:,} objects: raise Ultralytics' `max_det`, which is 300 by default.")
        return notes


def _get_label_name(sample: Sample) -> str:
    return f"labels/{sample.split}/{sample.name.rpartition('.')[0]}.txt"


@dataclass(frozen=True)
class _Classes:
    names: Mapping[int, str]
    """Empty if the dataset has none."""
    has_keypoints: bool = False


def read_yolo_entries(path: Path) -> Iterator[Entry | FileError]:
    """`path` is the dataset's directory, its `labels` directory or its YAML file."""
    root = path if path.is_dir() else path.parent
    if root.absolute().name == "labels":
        root = root.absolute().parent
    files = list(list_files(root))
    classes = _read_classes([path] if path.is_file() else [root.joinpath(*parts) for parts in files if len(parts) <= 2])
    point_lists = _read_point_lists(root / POINT_LIST_NAME)
    images = {_remove_suffix(parts): parts for parts in files if is_image_name(parts[-1])}
    label_files = _select_label_files(files, images)
    if not label_files:
        raise FileError(path, "it contains no YOLO label file")
    for parts in label_files:
        label_path, stem = root.joinpath(*parts), _get_image_stem(parts)
        image_parts = images.pop(stem, None) or images.pop(_remove_suffix(parts), None) or stem
        arguments = (label_path, image_parts, classes, point_lists.get("/".join(parts)))
        yield parse_entry(label_path, "not a YOLO label file", _parse_label_file, *arguments)
    for parts in images.values():
        if "images" in parts[:-1]:
            name_length = _get_name_length(parts)
            yield Entry(path, "/".join(parts), Objects.create_empty(), is_complete=False, name_length=name_length)


def _select_label_files(files: Sequence[Parts], image_stems: Collection[Parts]) -> list[Parts]:
    text_files = [parts for parts in files if parts[-1].lower().endswith(".txt") and parts[-1] not in _CLASS_FILE_NAMES]
    return [parts for parts in text_files if "labels" in parts[:-1]] or [
        parts
        for parts in text_files
        if _remove_suffix(parts) in image_stems
        or not (parts[-1].lower().startswith(_OTHER_FILE_PREFIXES) or parts[-1][:-4] in _SPLIT_DIRECTORY_NAMES)
    ]


def _remove_suffix(parts: Parts) -> Parts:
    return (*parts[:-1], parts[-1].rpartition(".")[0])


def _get_image_stem(label_parts: Parts) -> Parts:
    stem = _remove_suffix(label_parts)
    if "labels" not in stem[:-1]:
        return stem
    index = stem.index("labels")
    return (*stem[:index], "images", *stem[index + 1 :])


def _get_name_length(image_parts: Parts) -> int:
    """Return the number of parts after `images/<split>/`."""
    directories = image_parts[:-1]
    start = directories.index("images") + 1 if "images" in directories else 0
    return len(image_parts) - start - (image_parts[start] in _SPLIT_DIRECTORY_NAMES and start < len(directories))


def _read_classes(paths: Sequence[Path]) -> _Classes:
    for path in paths:
        if path.suffix.lower() in (".yaml", ".yml"):
            try:
                document = yaml.safe_load(read_text(path))
            except (yaml.YAMLError, RecursionError, ValueError) as error:
                raise FileError(path, f"invalid YAML: {' '.join(str(error).split())}") from error
            if isinstance(document, dict) and "names" in document:
                with translate_errors(path, "`names`"):
                    return _Classes(_parse_class_names(document["names"]), "kpt_shape" in document)
    for path in paths:
        if path.name in _CLASS_FILE_NAMES:
            return _Classes(dict(enumerate(line.strip() for line in read_text(path).strip().splitlines())))
    return _Classes({})


def _parse_class_names(names: object) -> dict[int, str]:
    items = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else [])
    if not items or any(isinstance(name, (dict, list)) for _, name in items):
        raise ValueError("expected a list or a mapping of class names")
    return {int(index): str(name) for index, name in items}


def _read_point_lists(path: Path) -> Mapping[str, object]:
    if not path.is_file():
        return {}
    document = read_json(path)
    with translate_errors(path, "malformed list of estimated boxes"):
        if document[_POINT_LIST_KEY] != _POINT_LIST_VERSION:
            raise FileError(path, f"version {document[_POINT_LIST_KEY]!r:.40} is not supported; update MaskCount")
        return dict(document["files"])


def _parse_label_file(path: Path, image_parts: Parts, classes: _Classes, point_list: Any) -> Entry:
    text = read_text(path)
    rows, labels = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if not (fields := line.split()):
            continue
        class_number = float(fields[0])
        if class_number not in classes.names and (classes.names or not class_number.is_integer()):
            raise FileError(path, f"line {number}: class {fields[0]:.40} is not among the dataset's class names")
        labels.append(classes.names.get(int(class_number)) or f"class {int(class_number)}")
        if len(fields) in (5, 6) or (classes.has_keypoints and len(fields) > 5):
            rows.append(fields[1:5])
        elif len(fields) >= 7 and len(fields) % 2:
            vertices = np.array(fields[1:], np.float64).reshape(-1, 2)
            rows.append([*(vertices.min(axis=0) + vertices.max(axis=0)) / 2, *np.ptp(vertices, axis=0)])
        else:
            raise FileError(path, f"line {number} has {len(fields)} values; expected `class cx cy w h` or a polygon")
    values = parse_coordinates(rows, 4)
    if (np.abs(values) > _MAX_FRACTION).any():
        raise FileError(path, f"it has the value {np.abs(values).max():g}; expected fractions of the image size")
    is_box = values[:, 2:].any(axis=1)
    # The row numbers hold only while the file is as it was exported.
    if point_list and point_list["sha256"] == hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest():
        is_box[point_list["rows"]] = False
    boxes = np.hstack([values[:, :2] - values[:, 2:] / 2, values[:, :2] + values[:, 2:] / 2])
    objects = create_objects(boxes, labels, is_box.tolist())
    return Entry(
        path, "/".join(image_parts), objects, CoordinateFrame.NORMALIZED, name_length=_get_name_length(image_parts)
    )
