"""FSC-147, as LOCA, CounTR and FamNet read it: one class per image, three exemplar boxes and density maps."""

from __future__ import annotations

import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from ..errors import FileError
from ..images import encode_jpeg
from ..objects import DEFAULT_LABEL, FloatArray, IntArray, Objects, build_point_tree, compute_box_sides
from ..proposal import EXEMPLAR_COUNT
from ..storage import read_json, read_text
from .density import compute_density_map
from .entries import Entry, parse_coordinates, parse_entry
from .options import SPLIT_NAMES, ExportOptions
from .samples import Sample
from .staging import StagedOutput
from .writer import JPEG_QUALITY, DatasetWriter, read_blanked_pixels

IMAGE_HEIGHT = 384
_LOCA_SIDE = 512
_MIN_EXEMPLAR_SIDE = 2
_SMALL_OBJECT_SIDE = 8
_MAX_ASPECT_RATIO = 32  # A wider image is always tiled, since its output could exceed JPEG's maximum width.
_CLASS_FILE_NAME = "ImageClasses_FSC147.txt"
_UNMATCHED_REASON = "an exemplar box around no point, which would change the count"

type _Tile = tuple[int, int, int, int]


@dataclass(frozen=True)
class _Item:
    """The objects of one label in one tile."""

    name: str
    label: str
    values: dict[str, Any]
    exemplar_side: float
    demoted_box_count: int


class Fsc147Writer(DatasetWriter):
    def __init__(self, output: StagedOutput, labels: Sequence[str], options: ExportOptions) -> None:
        super().__init__(output, labels, options)
        self._items: dict[str, list[_Item]] = {}
        self._empty_tile_counts: dict[str, int] = {}

    @classmethod
    def explain_omission(cls, sample: Sample) -> str | None:
        if not len(sample.annotation.objects):
            return "no objects, which this format cannot hold"
        return super().explain_omission(sample)

    def propose_name(self, sample: Sample) -> PurePosixPath:
        # The name has no double underscore, so the suffixes of tiles and labels cannot make two names equal.
        stem = re.sub(r"(?:[^\w-]|_)+", "_", sample.source_name.rpartition(".")[0])[-80:].strip("_")
        return PurePosixPath(f"{stem or 'image'}.jpg")

    def write_sample(self, sample: Sample) -> None:
        objects, image_size = sample.annotation.objects, sample.annotation.image_size
        tiles = _list_tiles(image_size, self.options.tile_size)
        image = Image.fromarray(read_blanked_pixels(sample, min_side=None if len(tiles) > 1 else 2 * IMAGE_HEIGHT))
        size_ratio: FloatArray = np.divide(image.size, image_size)
        decoding_scale: FloatArray = np.tile(size_ratio, 2)
        boxes = sample.annotation.extents
        max_position: FloatArray = np.subtract(image_size, 0.5)
        positions: FloatArray = np.minimum(objects.centers, max_position)
        items, empty_tile_count = [], 0
        for tile in tiles:
            is_inside = ((positions >= tile[:2]) & (positions < tile[2:])).all(axis=1)
            if not is_inside.any():
                empty_tile_count += 1
                continue
            size = max(round((tile[2] - tile[0]) * IMAGE_HEIGHT / (tile[3] - tile[1])), 1), IMAGE_HEIGHT
            decoded_tile: FloatArray = decoding_scale * tile
            x1, y1, x2, y2 = np.minimum(decoded_tile, image.size * 2).tolist()
            pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, (x1, y1, x2, y2)))
            content = encode_jpeg(pixels, JPEG_QUALITY)
            for label in objects[is_inside].label_names:
                stem = sample.name.removesuffix(".jpg")
                stem += f"__label{self.label_indices[label]}" * (len(objects.label_names) > 1)
                stem += f"__x{tile[0]}_y{tile[1]}" * (len(tiles) > 1)
                rows = is_inside & (objects.labels == label)
                self.output.write_file(f"images_384_VarV2/{stem}.jpg", [content])
                items.append(self._write_item(stem, objects[rows], boxes[rows], tile, size))
        self._items[sample.name], self._empty_tile_counts[sample.name] = items, empty_tile_count

    def _write_item(self, stem: str, objects: Objects, boxes: FloatArray, tile: _Tile, size: tuple[int, int]) -> _Item:
        """Write the density maps. `boxes` (N, 4) are the extents of `objects` in the source image."""
        lengths: FloatArray = np.array(size, np.float64)
        origin: FloatArray = np.array(tile[:2], np.float64)
        tile_size: FloatArray = np.array(tile[2:], np.float64) - origin
        scale: FloatArray = lengths / tile_size
        centers: FloatArray = objects.centers - origin
        points: FloatArray = centers * scale
        # Loaders index the image with truncated coordinates, so a point stays short of the far borders.
        points = points.clip(None, lengths - 0.001)
        corners: FloatArray = boxes.reshape(-1, 2, 2) - origin
        corners = corners * scale
        rows = _choose_exemplars(objects, corners, size)
        exemplars = _fit_exemplars(corners[rows], lengths)
        exemplar_sizes: FloatArray = exemplars[:, 2:] - exemplars[:, :2]
        exemplar_size: FloatArray = exemplar_sizes.mean(axis=0)
        # FamNet's σ is a quarter of the mean distance to the nearest neighbor.
        distances: FloatArray = np.array(build_point_tree(points).query(points, k=[2])[0])
        spacing = float((distances if len(points) > 1 else exemplar_size).mean())
        loca_scale: FloatArray = _LOCA_SIDE / lengths
        loca_points: FloatArray = points * loca_scale
        loca_size: FloatArray = exemplar_size * loca_scale
        loca_sigmas: FloatArray = loca_size / 8
        loca_map = compute_density_map(loca_points, (_LOCA_SIDE, _LOCA_SIDE), loca_sigmas)
        self._write_array(
            f"gt_density_map_adaptive_384_VarV2/{stem}.npy", compute_density_map(points, size, spacing / 4)
        )
        self._write_array(f"gt_density_map_adaptive_512_512_object_VarV2/{stem}.npy", loca_map)
        label = objects.label_names[0]
        values = {
            "H": int(tile_size[1]),
            "W": int(tile_size[0]),
            "ratio_h": scale[1],
            "ratio_w": scale[0],
            "offset": tile[:2],
            "label": label,
            "box_examples_coordinates": exemplars.round(3)[:, [[0, 1], [0, 3], [2, 3], [2, 1]]].tolist(),
            "box_examples_estimated": (~objects.is_drawn_box[rows]).tolist(),
            "points": points.round(3).tolist(),
        }
        demoted_box_count = int(objects.is_box.sum() - objects.is_box[np.unique(rows)].sum())
        return _Item(f"{stem}.jpg", label, values, float(compute_box_sides(exemplars).mean()), demoted_box_count)

    def _write_array(self, name: str, array: FloatArray) -> None:
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
        self.output.write_file(name, [header.getvalue(), array.data])

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        items = [item for sample in samples for item in self._items[sample.name]]
        splits = {
            split: [item.name for sample in samples if sample.split == split for item in self._items[sample.name]]
            for split in SPLIT_NAMES
        }
        self.output.write_text("annotation_FSC147_384.json", [json.dumps({item.name: item.values for item in items})])
        self.output.write_text("Train_Test_Val_FSC_147.json", [json.dumps(splits)])
        lines = [f"{item.name}\t{' '.join(item.label.split()) or DEFAULT_LABEL}\n" for item in items]
        self.output.write_text(_CLASS_FILE_NAME, lines)
        counts = {
            "Exemplar boxes that nobody drew, marked `box_examples_estimated`": sum(
                sum(item.values["box_examples_estimated"]) for item in items
            ),
            "Boxes beyond the three exemplars, written as points": sum(item.demoted_box_count for item in items),
            "Tiles left out because they have no objects": sum(self._empty_tile_counts.values()),
            f"Images whose objects shrank below {_SMALL_OBJECT_SIDE} px, which a tile size would prevent": sum(
                item.exemplar_side < _SMALL_OBJECT_SIDE for item in items if item.values["ratio_h"] < 1
            ),
        }
        return [f"{description}: {count:,}." for description, count in counts.items() if count]


def _list_tiles(image_size: tuple[int, int], tile_size: int | None) -> list[_Tile]:
    """Return x1, y1, x2, y2 of equal tiles that cover the image without overlap, so each object is in exactly one."""
    width, height = image_size
    max_width = min(tile_size or width, _MAX_ASPECT_RATIO * height)
    xs, ys = (
        np.linspace(0, length, 1 + math.ceil(length / max_length)).round().astype(int).tolist()
        for length, max_length in ((width, max_width), (height, tile_size or height))
    )
    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(pairwise(ys), pairwise(xs))]


def _choose_exemplars(objects: Objects, corners: FloatArray, size: tuple[int, int]) -> IntArray:
    """Return three rows: drawn boxes first, then whole ones. They repeat if there are fewer than three objects."""
    is_cut = (corners[:, 0] <= 0).any(axis=1) | (corners[:, 1] >= size).any(axis=1)
    return np.resize(np.lexsort([is_cut, ~objects.is_box, ~objects.is_drawn_box])[:EXEMPLAR_COUNT], EXEMPLAR_COUNT)


def _fit_exemplars(corners: FloatArray, lengths: FloatArray) -> FloatArray:
    """(N, 2, 2) `corners` -> (N, 4) boxes that are inside an image of the size `lengths`, and not too thin to crop."""
    max_starts: FloatArray = lengths - _MIN_EXEMPLAR_SIDE
    starts: FloatArray = corners[:, 0].clip(0, max_starts.clip(0))
    min_stops: FloatArray = starts + _MIN_EXEMPLAR_SIDE
    stops: FloatArray = corners[:, 1].clip(min_stops, lengths)
    return np.hstack([starts, stops])


def is_fsc147_file(path: Path) -> bool:
    return path.name.lower().startswith("annotation_fsc")


def read_file(path: Path) -> Iterator[Entry | FileError]:
    document = read_json(path)
    if not isinstance(document, dict) or not any(
        isinstance(item, dict) and "points" in item for item in document.values()
    ):
        raise FileError(path, "not an FSC-147 annotation file: expected image names that map to `points`")
    class_path = path.with_name(_CLASS_FILE_NAME)
    lines = read_text(class_path).splitlines() if class_path.is_file() else []
    pairs = [line.split("\t" if "\t" in line else None, 1) for line in lines]
    labels = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    copies = defaultdict(list)
    for name, values in document.items():
        entry = parse_entry(path, f"image {name!r:.200}", _parse_image, name, values, labels)
        if isinstance(entry, FileError):
            yield entry
        else:
            copies[name.replace(entry.name_marker, "")].append(entry)
    for entries in copies.values():
        objects = Objects.concatenate(entry.objects for entry in entries)
        unmatched_count = sum(entry.omitted_counts[_UNMATCHED_REASON] for entry in entries)
        yield replace(
            entries[0],
            objects=objects,
            finished_labels=tuple(label for entry in entries for label in entry.finished_labels or ()),
            omitted_counts={_UNMATCHED_REASON: unmatched_count},
        )


def _parse_image(path: Path, name: str, values: Any, labels: Mapping[str, str]) -> Entry:
    """`points` lists every object, so each box replaces the point that marks its object."""
    label = str(values.get("label", labels.get(name, DEFAULT_LABEL)))
    points = parse_coordinates(values["points"], 2)
    is_free = np.ones(len(points), bool)
    boxes: list[list[float]] = []
    unmatched_count = 0
    for index, vertices in enumerate(values.get("box_examples_coordinates", [])):
        corners = parse_coordinates(vertices, 2)
        start, stop = corners.min(axis=0), corners.max(axis=0)
        is_padding = index >= len(points) and [*start, *stop] in boxes
        if is_padding or values.get("box_examples_estimated", [])[index : index + 1] == [True]:
            continue
        candidates = np.flatnonzero(is_free & ((points >= start) & (points <= stop)).all(axis=1))
        if not len(candidates):
            unmatched_count += 1
            continue
        is_free[candidates[np.hypot(*(points[candidates] - (start + stop) / 2).T).argmin()]] = False
        boxes.append([*start, *stop])
    # An export writes one copy of an image per label. The copies become one image again.
    marker = re.search(r"__label\d+(?=\.|__x)", name) if "box_examples_estimated" in values else None
    return Entry(
        path,
        name,
        Objects.concatenate([Objects.from_boxes(boxes, label), Objects.from_points(points[is_free], label)]),
        finished_labels=(label,),
        omitted_counts={_UNMATCHED_REASON: unmatched_count},
        name_marker=marker[0] if marker else "",
    )
