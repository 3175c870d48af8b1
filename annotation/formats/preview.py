"""What an export would hold, with sample crops, before anything is written."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image, ImageDraw

from ..concurrency import ProgressCallback, track_progress
from ..images import Pixels, Raster
from ..index import DirectoryIndex
from ..objects import FloatArray
from ..sequences import interleave_items
from .export_plan import BoxFitter, ExportPlan, fit_sample, plan_export
from .options import SPLIT_NAMES, ExportFormat, ExportOptions
from .samples import Sample
from .transfer import TransferResult

CROP_SIDE = 128
BOX_COLORS = {"drawn": "#00e5ff", "predicted": "#ffea00", "assumed": "#ff4dff"}
_CROP_COUNT = 18
_IMAGE_COUNT = 6
_SHEET_COLUMN_COUNT = 6
_CONTEXT_FACTOR = 1.8
_CAPTION_HEIGHT = 30


@dataclass(frozen=True)
class LabelTotal:
    split: str
    label: str
    image_count: int
    """The images that have an object of the label."""
    object_count: int


@dataclass(frozen=True, eq=False)
class PreviewCrop:
    image_name: str
    label: str
    box_source: str
    pixels: Pixels
    """CROP_SIDE × CROP_SIDE, with the exported box drawn on it."""


@dataclass(frozen=True)
class ExportPreview:
    result: TransferResult
    totals: list[LabelTotal]
    crops: list[PreviewCrop]


def create_preview(
    index: DirectoryIndex,
    dataset_format: ExportFormat,
    options: ExportOptions,
    on_progress: ProgressCallback,
    fit_boxes: BoxFitter | None = None,
) -> ExportPreview:
    """The arguments are those of `write_export`. `fit_boxes` runs only on the images of the crops."""
    plan = plan_export(index, dataset_format, options, on_progress)
    result = plan.summarize(index.directory, awaits_fitting=fit_boxes is not None)
    crops: list[PreviewCrop] = []
    choices = _choose_objects(plan)
    for sample_index, rows in track_progress(choices.items(), len(choices), on_progress):
        if fit_boxes is not None:
            fit_sample(plan.samples[sample_index], fit_boxes)
        crops += _crop_objects(plan.samples[sample_index], rows)
    return ExportPreview(result, _count_labels(plan), sorted(crops, key=lambda crop: plan.labels.index(crop.label)))


def draw_contact_sheet(crops: Sequence[PreviewCrop]) -> Pixels:
    """Return the crops in a grid, each above its label and the source of its box."""
    cell_width, cell_height = CROP_SIDE + 4, CROP_SIDE + _CAPTION_HEIGHT
    row_count = max(math.ceil(len(crops) / _SHEET_COLUMN_COUNT), 1)
    sheet = Image.new("RGB", (_SHEET_COLUMN_COUNT * cell_width, row_count * cell_height))
    for index, crop in enumerate(crops):
        cell = Image.new("RGB", (cell_width, cell_height))
        cell.paste(Image.fromarray(crop.pixels), (2, 2))
        caption = f"{' '.join(crop.label.split())}\n{crop.box_source}"
        ImageDraw.Draw(cell).text((3, CROP_SIDE + 3), caption, BOX_COLORS[crop.box_source], spacing=1, font_size=11)
        row, column = divmod(index, _SHEET_COLUMN_COUNT)
        sheet.paste(cell, (column * cell_width, row * cell_height))
    return np.asarray(sheet)


def _count_labels(plan: ExportPlan) -> list[LabelTotal]:
    counts = defaultdict(list)
    for sample in plan.samples:
        for label, count in Counter(sample.annotation.objects.labels.tolist()).items():
            counts[sample.split, label].append(count)
    splits = {sample.split for sample in plan.samples}
    return [
        LabelTotal(split, label, len(counts[split, label]), sum(counts[split, label]))
        for split in (*SPLIT_NAMES, "")
        if split in splits
        for label in plan.labels
    ]


def _choose_objects(plan: ExportPlan) -> dict[int, list[int]]:
    """Return sample index -> rows: random objects of a few images, since each has to be decoded. Labels take turns."""
    generator = np.random.default_rng(plan.options.seed)
    order = generator.permutation(len(plan.samples)).tolist()

    def list_objects(label: str) -> list[tuple[int, int]]:
        indices = (index for index in order if label in plan.samples[index].annotation.objects.label_names)
        groups = []
        for index in islice(indices, max(_IMAGE_COUNT // len(plan.labels), 1)):
            rows = np.flatnonzero(plan.samples[index].annotation.objects.labels == label)
            groups.append([(index, row) for row in generator.permutation(rows)[:_CROP_COUNT].tolist()])
        return list(interleave_items(groups))

    choices = defaultdict(list)
    for index, row in islice(interleave_items(map(list_objects, plan.labels)), _CROP_COUNT):
        choices[index].append(row)
    return choices


def _crop_objects(sample: Sample, rows: Sequence[int]) -> list[PreviewCrop]:
    raster = sample.record.open_raster(sample.read_full_annotation())
    objects, box_sources = sample.annotation.objects, sample.box_sources
    return [
        PreviewCrop(
            sample.source_name,
            objects.labels[row],
            box_sources[row],
            _draw_crop(raster, sample.annotation.extents[row], BOX_COLORS[box_sources[row]]),
        )
        for row in rows
    ]


def _draw_crop(raster: Raster, box: FloatArray, color: str) -> Pixels:
    """Return a square around `box`. It is black outside the image."""
    side = max(math.ceil(_CONTEXT_FACTOR * (box[2:] - box[:2]).max()), 8)
    origin = ((box[:2] + box[2:] - side) / 2).round().astype(int)
    start = origin.clip(0, np.subtract(raster.shape[1::-1], 1))
    stop = np.maximum(origin + side, start + 1)
    window = Image.fromarray(raster[start[1] : stop[1], start[0] : stop[0]])
    x, y = (origin - start).tolist()
    crop = window.crop((x, y, x + side, y + side)).resize((CROP_SIDE, CROP_SIDE), Image.Resampling.BICUBIC)
    scale = CROP_SIDE / side
    ImageDraw.Draw(crop).rectangle(
        ((box - np.tile(origin, 2)) * scale + (-1, -1, 1, 1)).tolist(), outline=color, width=2
    )
    return np.asarray(crop)
