"""Checks and comparisons that run the model. Each generator yields one value per image, so it can be a worker job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...annotation.dataset import ImageRecord
from ...annotation.errors import ExemplarError, FileError
from ...annotation.exemplars import Exemplar, crop_exemplars
from ...annotation.images import Pixels
from ...annotation.model import Annotation
from ...annotation.project import Project
from ...annotation.proposal import Proposal
from .comparison import Comparison, SkippedImage, compare_with_proposal
from .findings import Finding
from .proposal_checks import check_against_proposal
from .workflow import is_complete


class ProposalSource(Protocol):
    """The part of `inference.counter.Counter` that review uses."""

    @property
    def exemplars(self) -> Sequence[Exemplar]: ...

    @property
    def needs_exemplars(self) -> bool: ...

    def propose(
        self, pixels: Pixels, exemplars: Sequence[Exemplar], carried_exemplars: Sequence[Exemplar] = ()
    ) -> Proposal: ...


@dataclass(frozen=True)
class ProposedImage:
    record: ImageRecord
    annotation: Annotation
    proposal: Proposal


@dataclass(frozen=True)
class CheckedImage:
    record: ImageRecord
    findings: list[Finding]


def propose_images(
    counter: ProposalSource, records: Iterable[ImageRecord], project: Project
) -> Iterator[ProposedImage | SkippedImage | FileError]:
    """Run the model on each completely annotated image. A label without boxes takes an earlier image's exemplars."""
    latest_exemplars: dict[str, list[Exemplar]] = {}
    for record in records:
        try:
            annotation = record.read_annotation()
            if not is_complete(annotation, project):
                yield SkippedImage(record, "its annotation is not complete")
                continue
            pixels = record.read_pixels(annotation)
            exemplars = crop_exemplars(pixels, annotation)
            own_labels = {exemplar.label for exemplar in exemplars if not exemplar.is_negative}
            latest_exemplars |= {label: [item for item in exemplars if item.label == label] for label in own_labels}
            other_labels = [label for label in annotation.counts or latest_exemplars if label not in own_labels]
            carried = [exemplar for label in other_labels for exemplar in latest_exemplars.get(label, ())]
            if counter.needs_exemplars and not (own_labels or carried or counter.exemplars):
                yield SkippedImage(record, "it has no exemplar boxes")
                continue
            yield ProposedImage(record, annotation, counter.propose(pixels, exemplars, carried))
        except ExemplarError as error:
            yield FileError(record.annotation_path, str(error))
        except FileError as error:
            yield error


def check_with_model(
    counter: ProposalSource, records: Iterable[ImageRecord], project: Project
) -> Iterator[CheckedImage | SkippedImage | FileError]:
    for result in propose_images(counter, records, project):
        if isinstance(result, ProposedImage):
            yield CheckedImage(result.record, check_against_proposal(result.record, result.annotation, result.proposal))
        else:
            yield result


def compare_with_model(
    counter: ProposalSource, records: Iterable[ImageRecord], project: Project, ignore_labels: bool = False
) -> Iterator[Comparison | SkippedImage | FileError]:
    for result in propose_images(counter, records, project):
        if isinstance(result, ProposedImage):
            yield compare_with_proposal(result.record, result.annotation, result.proposal, ignore_labels=ignore_labels)
        else:
            yield result
