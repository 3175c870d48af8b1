"""The names of the dataset formats, and the options of an export."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

SPLIT_NAMES = ("train", "val", "test")
MIN_TILE_SIZE = 64


class ExportFormat(StrEnum):
    LABELME = "labelme"
    FSC147 = "fsc147"
    COCO = "coco"
    YOLO = "yolo"
    CVAT = "cvat"
    CSV = "csv"
    GEOJSON = "geojson"


class ImportFormat(StrEnum):
    FSC147 = "fsc147"
    COCO = "coco"
    YOLO = "yolo"
    CVAT = "cvat"
    DOTDOTGOOSE = "dotdotgoose"
    GWHD = "gwhd"
    VOC = "voc"
    LABEL_STUDIO = "labelstudio"
    CELL_COUNTER = "cellcounter"
    CSV = "csv"


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """Raises ValueError for a value out of range."""

    approved_only: bool = False
    assume_finished: bool = False
    """Take other tools' files that have only rectangles, or no shapes, as complete."""
    split_weights: tuple[float, ...] = (80, 10, 10)
    """The relative sizes of train, val and test."""
    seed: int = 0
    tile_size: int | None = None
    """FSC-147 only: cut images into tiles whose sides are at most this many source pixels."""

    def __post_init__(self) -> None:
        weights = self.split_weights
        if len(weights) != len(SPLIT_NAMES) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
            raise ValueError(f"the split is {weights}; expected three non-negative numbers with a positive sum")
        if self.tile_size is not None and self.tile_size < MIN_TILE_SIZE:
            raise ValueError(f"the tile size is {self.tile_size}; the minimum is {MIN_TILE_SIZE}")

    @property
    def split_fractions(self) -> dict[str, float]:
        total = sum(self.split_weights)
        return {name: round(weight / total, 9) for name, weight in zip(SPLIT_NAMES, self.split_weights, strict=True)}
