"""Counting with the model: what to count with, and the job that the window and the command line run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from ...annotation.exemplars import Exemplar, decode_exemplars, encode_exemplars
from ..batch import count_images
from ..calibration import load_calibration
from ..model_info import compute_model_digest, read_model_info
from .inspection import compute_annotation_digest, read_signatures
from .model import Counts, LabelCount, decode_counts, encode_counts

if TYPE_CHECKING:
    from ..counter import Counter

OWN_BOXES_TITLE = "The boxes in each image"


@dataclass(frozen=True, eq=False)
class CountSetup:
    """A model and exemplars. Stored counts belong to one setup."""

    title: str
    model_path: Path | None
    exemplars: tuple[Exemplar, ...]
    """Carried over to every image. By default those that are stored in the model."""
    key: str
    """A digest of the model file and the exemplars."""

    @classmethod
    def create(cls, title: str, model_path: Path | None = None, exemplars: Sequence[Exemplar] = ()) -> CountSetup:
        exemplars = tuple(exemplars or read_model_info(model_path).exemplars)
        digest = hashlib.sha256(compute_model_digest(model_path).encode())
        for exemplar in exemplars:
            digest.update(json.dumps([exemplar.label, exemplar.box, exemplar.is_negative]).encode())
            digest.update(exemplar.pixels.tobytes())
        return cls(title, model_path and model_path.absolute(), exemplars, digest.hexdigest())

    @property
    def needs_image_exemplars(self) -> bool:
        """Only images with their own boxes can be counted."""
        return not self.exemplars and self.model_path is None

    def is_current(self) -> bool:
        """Return whether the model file is unchanged. Raises FileError."""
        return self.create(self.title, self.model_path, self.exemplars).key == self.key

    def encode(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "model_path": self.model_path and str(self.model_path),
            "exemplars": encode_exemplars(self.exemplars),
        }

    @classmethod
    def decode(cls, key: str, document: dict[str, Any], store_path: Path) -> CountSetup:
        model_path = Path(document["model_path"]) if document["model_path"] else None
        exemplars = tuple(decode_exemplars(document["exemplars"], store_path))
        return cls(document["title"], model_path, exemplars, key)


@dataclass(frozen=True, eq=False)
class ModelResult:
    image_signature: str
    annotation_digest: str
    """The result is valid while the image's inspection has this signature and digest."""
    counts: Counts = field(default_factory=dict)
    warning: str = ""

    def encode(self) -> list[Any]:
        return [self.image_signature, self.annotation_digest, encode_counts(self.counts), self.warning]

    @classmethod
    def decode(cls, document: list[Any]) -> ModelResult:
        image_signature, annotation_digest, counts, warning = document
        return cls(image_signature, annotation_digest, decode_counts(counts), warning)


def count_records(
    counter: Counter, records: Sequence[ImageRecord], setup: CountSetup, directory: Path
) -> Iterator[tuple[ImageRecord, ModelResult | FileError]]:
    """Count `records` in order, with the intervals calibrated for `directory`. `counter` has the setup's model."""
    # Read before decoding, so that an image that is replaced meanwhile invalidates its result.
    signatures = [read_signatures(record)[0] for record in records]
    calibration = None
    results = count_images(counter, records, setup.exemplars)
    for record, signature, result in zip(records, signatures, results, strict=True):
        if isinstance(result, FileError):
            yield record, result
            continue
        digest, proposal = compute_annotation_digest(result.annotation), result.proposal
        if proposal is None:  # Someone finished the image meanwhile.
            yield record, ModelResult(signature, digest)
            continue
        calibration = calibration or load_calibration(setup.model_path, directory, proposal.calibration)
        result = replace(result, proposal=replace(proposal, calibration=calibration))
        counts = {
            label: LabelCount(result.estimate_count(label), result.get_points(label), proposal.get_object_side(label))
            for label in result.labels
        }
        yield record, ModelResult(signature, digest, counts, " ".join(proposal.warnings))
