"""LabelMe export: the images and their annotation files, in the source's directory structure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ..labelme import encode_labelme_annotation
from ..regions import mask_included_points
from .samples import Sample
from .writer import DatasetWriter


class LabelmeWriter(DatasetWriter):
    is_lossless = True
    needs_unique_stems = True

    def write_sample(self, sample: Sample) -> None:
        path = PurePosixPath(sample.name)
        annotation = sample.record.read_annotation()  # The sample lacks the keys of other tools.
        annotation = replace(
            annotation,
            objects=annotation.objects[mask_included_points(annotation.objects.centers, annotation.regions)],
            source={**annotation.source, "imageData": None},
        )
        self.write_image(sample, sample.name)
        self.output.write_file(str(path.with_suffix(".json")), [encode_labelme_annotation(annotation, path.name)])

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        """The manifest is the only index."""
        return []
