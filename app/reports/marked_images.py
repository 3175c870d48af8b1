"""Marked JPEG images of a survey's counts."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ...annotation.concurrency import ProgressCallback, map_ahead, track_progress
from ...annotation.dataset import OVERLAY_SUFFIX, get_relative_name
from ...annotation.errors import FileError
from ...annotation.images import MAX_JPEG_SIDE, Pixels, encode_jpeg
from ...annotation.storage import write_atomically
from ...inference.survey.model import ImageEntry
from ...inference.survey.snapshot import SurveySnapshot
from ..marking import draw_marked_image
from .messages import describe_state, select_listed_counts


def read_entry_pixels(entry: ImageEntry, min_side: int | None = None) -> Pixels:
    """Decode the image; from its annotation file if it is embedded there."""
    return entry.record.read_pixels(entry.record.read_annotation(), min_side=min_side)


def draw_entry(pixels: Pixels, entry: ImageEntry, label_order: Sequence[str], *, has_legend: bool = False) -> Pixels:
    """Mark the counts of `entry` on `pixels`, which show its image at any resolution."""
    scale, counts = max(pixels.shape[:2]) / max(entry.image_size), select_listed_counts(entry)
    return draw_marked_image(
        pixels,
        {label: count.points * scale for label, count in counts.items()},
        {label: count.object_side * scale for label, count in counts.items()},
        caption=describe_state(entry),
        has_legend=has_legend,
        label_order=label_order,
    )


def read_reduced_pixels(entry: ImageEntry, max_side: int) -> Pixels:
    scale = min(1, max_side / max(entry.image_size))
    size = [max(round(length * scale), 1) for length in entry.image_size]
    return np.asarray(cv2.resize(read_entry_pixels(entry, min(size)), size, interpolation=cv2.INTER_AREA), np.uint8)


def write_marked_images(
    survey: SurveySnapshot, output_directory: Path, on_progress: ProgressCallback | None = None
) -> list[FileError]:
    """Write each counted image at full resolution, in the structure of the survey's directory.

    Returns the errors of unreadable images. A failure to write raises FileError.
    """
    counted = [entry for entry in survey.entries if entry.state.is_counted]

    def encode_image(entry: ImageEntry) -> bytes:
        if max(entry.image_size) > MAX_JPEG_SIDE:
            raise FileError(entry.record.image_path, f"a side exceeds JPEG's limit of {MAX_JPEG_SIDE:,} pixels")
        return encode_jpeg(draw_entry(read_entry_pixels(entry), entry, survey.labels, has_legend=True))

    errors = []
    contents = track_progress(map_ahead(encode_image, counted), len(counted), on_progress)
    for content, entry in zip(contents, counted, strict=True):
        if isinstance(content, FileError):
            errors.append(content)
        else:
            # Unlike the image's stem, the annotation file's is unique.
            stem = get_relative_name(entry.record.annotation_path.with_suffix(""), survey.directory)
            write_atomically(output_directory / f"{stem}{OVERLAY_SUFFIX}", content, create_parents=True)
    return errors
