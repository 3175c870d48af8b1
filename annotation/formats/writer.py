"""The base class of the export formats, and the images that they write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, count
from pathlib import PurePosixPath
from typing import ClassVar

from ..dataset import fold_name
from ..images import MAX_JPEG_SIDE, Pixels, encode_jpeg, encode_png
from ..limits import MAX_IMAGE_FILE_BYTES, MAX_IMAGE_PIXELS
from ..regions import rasterize_regions
from ..storage import read_bytes
from .options import ExportOptions
from .samples import Sample
from .staging import StagedOutput

# Pillow's format name -> the suffixes under which every consumer reads it.
_PORTABLE_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
}
JPEG_QUALITY = 95
_LOSSLESS_FORMATS = ("PNG", "BMP", "TIFF", "GIF")


class DatasetWriter:
    """`write_sample` runs in several threads, after `name_samples` and before `write_index`."""

    file_suffix: ClassVar[str | None] = None
    """An output path with this suffix is the annotation file instead of a directory."""
    is_lossless: ClassVar[bool] = False
    """The format holds every LabelMe shape."""
    has_sizes: ClassVar[bool] = False
    """The format holds physical sizes."""
    is_training_data: ClassVar[bool] = True
    """The export has splits, and holds only complete images."""
    needs_unique_stems: ClassVar[bool] = True
    """Readers identify an image by its name without the suffix."""
    reserved_directory_names: ClassVar[Sequence[str]] = ()
    """A source subdirectory with such a name would mislead readers, so it gets a trailing underscore."""

    def __init__(self, output: StagedOutput, labels: Sequence[str], options: ExportOptions) -> None:
        self.output = output
        self.labels = labels
        self.options = options
        self.label_indices = {label: index for index, label in enumerate(labels)}

    @classmethod
    def explain_omission(cls, sample: Sample) -> str | None:
        """Return why the format cannot hold `sample`, if it cannot."""
        if math.prod(sample.header.size) > MAX_IMAGE_PIXELS:
            return f"over {MAX_IMAGE_PIXELS // 10**6} megapixels, which only the geojson format holds"
        return None

    def name_samples(self, samples: Sequence[Sample]) -> None:
        """Give each sample a `name` that is unique on any file system. Unchanged names take precedence."""
        taken_keys = set()
        proposals = [(self.propose_name(sample), sample) for sample in samples]
        for path, sample in sorted(proposals, key=lambda proposal: str(proposal[0]) != proposal[1].source_name):
            stem = str(path.with_suffix(""))
            for candidate in chain([stem], (f"{stem}-{number}" for number in count(2))):
                key = fold_name(candidate if self.needs_unique_stems else candidate + path.suffix)
                if key not in taken_keys:
                    break
            taken_keys.add(key)
            sample.name = candidate + path.suffix

    def propose_name(self, sample: Sample) -> PurePosixPath:
        if not self.output.has_images:
            return PurePosixPath(sample.source_name)
        *directories, name = sample.source_name.split("/")
        directories = [f"{part}_" if part.lower() in self.reserved_directory_names else part for part in directories]
        path, header = PurePosixPath(*directories, name), sample.header
        if _can_copy_image(sample):
            return path
        is_lossless = header.format in _LOSSLESS_FORMATS and header.orientation == 1
        suffixes = _PORTABLE_SUFFIXES["PNG" if is_lossless or max(header.size) > MAX_JPEG_SIDE else "JPEG"]
        return path if path.suffix.lower() in suffixes else path.with_suffix(suffixes[0])

    def write_sample(self, sample: Sample) -> None:
        self.write_image(sample, f"{self.output.image_directory}/{sample.name}")

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        """Write the files that describe all samples, and return notes for the user."""
        return []

    def write_image(self, sample: Sample, name: str) -> None:
        if _can_copy_image(sample):
            content = read_bytes(sample.record.image_path, MAX_IMAGE_FILE_BYTES)
        else:
            pixels = read_blanked_pixels(sample)
            content = encode_png(pixels) if name.lower().endswith(".png") else encode_jpeg(pixels, JPEG_QUALITY)
        self.output.write_file(name, [content])


def read_blanked_pixels(sample: Sample, min_side: int | None = None) -> Pixels:
    """Return the upright pixels, black outside the counted regions. `min_side` is as in `read_image`."""
    annotation = sample.annotation
    pixels = sample.record.read_pixels(sample.read_full_annotation(), min_side=min_side)
    if not annotation.regions:
        return pixels
    height, width = pixels.shape[:2]
    return pixels * rasterize_regions(annotation.regions, annotation.image_size, (width, height))[..., None]


def _can_copy_image(sample: Sample) -> bool:
    header = sample.header
    return (
        sample.record.image_path.suffix.lower() in _PORTABLE_SUFFIXES.get(header.format, ())
        and header.mode in ("RGB", "L")
        and header.orientation == header.ignored_orientation == 1
        and not (sample.is_embedded or sample.annotation.regions)
    )
