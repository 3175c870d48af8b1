"""CSV export: one row per object."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePosixPath

from .samples import Sample
from .spreadsheet import encode_spreadsheet
from .writer import DatasetWriter

_HEADER = ("image", "image_width", "image_height", "split", "label", "shape", "x", "y", "x1", "y1", "x2", "y2")


class CsvWriter(DatasetWriter):
    """A table that is written as a single file has no images, and names the source images."""

    file_suffix = ".csv"

    def propose_name(self, sample: Sample) -> PurePosixPath:
        return PurePosixPath(sample.source_name) if self.output.file_name else super().propose_name(sample)

    def write_sample(self, sample: Sample) -> None:
        if self.output.file_name is None:
            super().write_sample(sample)

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        rows = chain.from_iterable(map(_list_rows, samples))
        self.output.write_file(self.output.file_name or "objects.csv", encode_spreadsheet(_HEADER, rows))
        return []


def _list_rows(sample: Sample) -> Iterator[tuple[object, ...]]:
    objects = sample.annotation.objects
    prefix = (sample.name, *sample.annotation.image_size, sample.split)
    if not len(objects):
        yield *prefix, *[None] * (len(_HEADER) - len(prefix))
    columns = (objects.labels, objects.is_box, objects.centers.round(3), objects.boxes.round(3))
    for label, is_box, center, box in zip(*(column.tolist() for column in columns), strict=True):
        yield *prefix, label, "rectangle" if is_box else "point", *center, *(box if is_box else [None] * 4)
