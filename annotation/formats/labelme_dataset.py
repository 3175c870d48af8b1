"""LabelMe export: the images and their annotation files, in the source's directory structure."""

from __future__ import annotations

from pathlib import PurePosixPath

from ..labelme import encode_labelme_annotation
from .samples import Sample
from .writer import DatasetWriter


class LabelmeWriter(DatasetWriter):
    is_lossless = True

    def write_sample(self, sample: Sample) -> None:
        path = PurePosixPath(sample.name)
        self.write_image(sample, sample.name)
        content = encode_labelme_annotation(sample.annotation, path.name)
        self.output.write_file(str(path.with_suffix(".json")), [content])
