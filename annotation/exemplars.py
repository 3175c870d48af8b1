"""Exemplars as small image crops, so that they work on other images and with any model."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .dataset import get_image_record
from .errors import ExemplarError, FileError
from .images import Pixels, Raster, read_image
from .labels import LabelSet
from .limits import MAX_EXEMPLAR_ASPECT_RATIO, MAX_EXEMPLARS_PER_LABEL, MIN_EXEMPLAR_SIDE
from .model import Annotation
from .objects import Objects
from .storage import read_json, write_atomically

EXEMPLAR_SET_VERSION = 1
_VERSION_KEY = "maskcount_exemplar_set"

# A crop spans this many box sides, and is reduced until the box side is at most _MAX_STORED_SIDE pixels.
_CONTEXT_FACTOR = 8
_MAX_STORED_SIDE = 48


@dataclass(frozen=True, eq=False)
class Exemplar:
    label: str
    pixels: Pixels
    """The box and its surroundings."""
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in `pixels`."""
    source_side: float
    """The box side in pixels of the source image."""
    is_negative: bool = False
    source_center: tuple[float, float] = (0.0, 0.0)
    """The box center in the source image. It is not stored in files, since it means nothing in another image."""

    @cached_property
    def digest(self) -> str:
        """Identifies the crop, whatever its label. It is the same after a round trip through a file."""
        geometry = json.dumps([self.pixels.shape, list(map(float, self.box)), self.is_negative])
        return hashlib.sha256(geometry.encode() + self.pixels.tobytes()).hexdigest()[:16]

    @property
    def thumbnail(self) -> Pixels:
        x1, y1, x2, y2 = self.box
        return self.pixels[max(int(y1), 0) : math.ceil(y2), max(int(x1), 0) : math.ceil(x2)]


def crop_exemplars(pixels: Raster, annotation: Annotation) -> list[Exemplar]:
    """Return the first MAX_EXEMPLARS_PER_LABEL boxes and negative boxes of each label. Raises ExemplarError."""
    exemplars = []
    for table, is_negative in ((annotation.objects, False), (annotation.rejected, True)):
        boxes = table[table.is_box]
        for label in boxes.label_names:
            exemplars += crop_boxes(pixels, boxes[boxes.labels == label][:MAX_EXEMPLARS_PER_LABEL], is_negative)
    return exemplars


def crop_boxes(pixels: Raster, boxes: Objects, is_negative: bool = False) -> list[Exemplar]:
    image_size = np.array(pixels.shape[1::-1])
    exemplars = []
    for label, box in zip(boxes.labels.tolist(), boxes.boxes, strict=True):
        corners = box.reshape(2, 2).clip(0, image_size)
        size = corners[1] - corners[0]
        side = math.sqrt(size.prod())
        description = "exemplar box [{:g}, {:g}, {:g}, {:g}]".format(*box)
        if (box[:2] >= image_size).any() or (box[2:] <= 0).any():
            raise ExemplarError(f"{description} is outside the {image_size[0]}×{image_size[1]} image")
        if side < MIN_EXEMPLAR_SIDE:
            raise ExemplarError(f"{description} has a side of {side:.1f} px; the minimum is {MIN_EXEMPLAR_SIDE:g} px")
        if size.max() > MAX_EXEMPLAR_ASPECT_RATIO * size.min():
            raise ExemplarError(f"{description} is over {MAX_EXEMPLAR_ASPECT_RATIO:g} times longer than it is wide")
        radius = max(side * _CONTEXT_FACTOR, size.max()) / 2
        start, stop = (corners.mean(axis=0) + np.array([[-radius], [radius]])).round().clip(0, image_size).astype(int)
        crop = pixels[start[1] : stop[1], start[0] : stop[0]]
        stored_size = np.ceil((stop - start) * min(1, _MAX_STORED_SIDE / side)).astype(int)
        stored = np.asarray(cv2.resize(crop, stored_size.tolist(), interpolation=cv2.INTER_AREA), np.uint8)
        x1, y1, x2, y2 = ((corners - start) * stored_size / (stop - start)).ravel().tolist()
        center_x, center_y = corners.mean(axis=0).tolist()
        exemplars.append(Exemplar(label, stored, (x1, y1, x2, y2), side, is_negative, (center_x, center_y)))
    return exemplars


def encode_exemplars(exemplars: Sequence[Exemplar]) -> list[dict[str, Any]]:
    """Return JSON values. The crops are lossless WebP, so stored exemplars give the same counts."""
    return [
        {
            "label": exemplar.label,
            "box": exemplar.box,
            "source_side": exemplar.source_side,
            "is_negative": exemplar.is_negative,
            "image": base64.b64encode(cv2.imencode(".webp", exemplar.pixels[..., ::-1])[1].tobytes()).decode(),
        }
        for exemplar in exemplars
    ]


def decode_exemplars(values: Any, path: Path) -> list[Exemplar]:
    """Invert `encode_exemplars` for JSON `values` from the file `path`."""
    try:
        exemplars = []
        labels = LabelSet(str(value["label"]) for value in values)
        for value in values:
            pixels = read_image(path, base64.b64decode(value["image"]))
            x1, y1, x2, y2 = map(float, value["box"])
            side = float(value["source_side"])
            if not (0 <= x1 < x2 <= pixels.shape[1] + 1 and 0 <= y1 < y2 <= pixels.shape[0] + 1 and 1 <= side < 1e6):
                raise ValueError(f"box {value['box']} or side {side} is out of range")
            label = labels.get_spelling(str(value["label"]))
            exemplars.append(Exemplar(label, pixels, (x1, y1, x2, y2), side, bool(value["is_negative"])))
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise FileError(path, f"malformed exemplar: {type(error).__name__}: {error}") from error
    return exemplars


def write_exemplar_set(path: Path, exemplars: Sequence[Exemplar]) -> None:
    document = {_VERSION_KEY: EXEMPLAR_SET_VERSION, "exemplars": encode_exemplars(exemplars)}
    write_atomically(path, json.dumps(document).encode(), create_parents=True)


def read_exemplars(path: Path) -> list[Exemplar]:
    """Read a saved exemplar set, or crop the rectangles of a reference image's LabelMe file."""
    document = read_json(path) if path.suffix.lower() == ".json" else None
    if isinstance(document, dict) and _VERSION_KEY in document:
        if document[_VERSION_KEY] != EXEMPLAR_SET_VERSION:
            raise FileError(path, f"exemplar set version {document[_VERSION_KEY]!r} is not supported; update MaskCount")
        exemplars = decode_exemplars(document.get("exemplars"), path)
    else:
        record = get_image_record(path)
        annotation = record.read_annotation()
        try:
            exemplars = crop_exemplars(record.open_raster(annotation), annotation)
        except ExemplarError as error:
            raise FileError(path, str(error)) from error
    if all(exemplar.is_negative for exemplar in exemplars):
        raise FileError(path, "it has no rectangles to use as exemplars")
    return exemplars
