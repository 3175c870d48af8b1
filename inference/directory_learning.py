"""What a directory's annotations teach about another image: its labels, exemplars, learner and calibration."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..annotation.cache import LruCache
from ..annotation.dataset import ImageRecord
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar, crop_boxes
from ..annotation.index import ImageSummary
from ..annotation.model import Annotation, Status
from ..annotation.objects import Objects
from ..annotation.project import Completeness
from ..annotation.proposal import EXEMPLAR_COUNT, Proposal, find_claimed_candidates
from .examples import Examples, collect_examples
from .exemplar_selection import measure_f1, rank_exemplars, select_exemplar_boxes, select_missed_boxes
from .proposer import NotCachedError, ProposalRequest, Proposer
from .result import DirectoryExemplar

# Exemplars come from the images that were finished first, so they stop changing and cached proposals stay valid.
MAX_SOURCE_COUNT = 8
MAX_RECENT_COUNT = 16
MAX_IMAGE_COUNT = 32
MAX_LABEL_COUNT = 8
_DIRECTORY_EXEMPLAR_COUNT = 6
_MIN_F1_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    summary: ImageSummary
    annotation: Annotation
    boxes: Objects
    """The image's own exemplars in `proposal`."""
    proposal: Proposal
    missed_boxes: Objects
    """Objects that had no candidate, and whose use as further exemplars gave a better `proposal`."""

    @cached_property
    def complete_labels(self) -> list[str]:
        is_complete = self.summary.completeness.is_complete
        return [label for label in self.proposal.labels if is_complete and self.annotation.covers_label(label)]

    @cached_property
    def examples(self) -> Examples:
        return collect_examples(self.proposal, self.annotation, self.complete_labels)


class DirectoryImages:
    """The annotated images of a directory. It runs the network on each only when that image is first needed."""

    def __init__(self, proposer: Proposer) -> None:
        self._proposer = proposer
        self._images = LruCache[tuple[object, ...], AnnotatedImage | FileError | ExemplarError](2 * MAX_IMAGE_COUNT)
        self._crops = LruCache[tuple[object, ...], list[Exemplar]](4 * MAX_IMAGE_COUNT)
        self.read_annotation: Callable[[ImageRecord], Annotation] = ImageRecord.read_annotation
        self.summaries: list[ImageSummary] = []
        self.is_cancelled: Callable[[], bool] | None = None

    def set_summaries(
        self, summaries: Collection[ImageSummary], read_annotation: Callable[[ImageRecord], Annotation]
    ) -> None:
        """Keep the images with a person's work: the complete ones in the order of finishing, then the others."""

        def get_rank(summary: ImageSummary) -> tuple[bool, str]:
            times = [event.time for event in summary.events if event.status is Status.FINISHED]
            return (False, min(times, default="")) if summary.completeness.is_complete else (True, "")

        self.read_annotation = read_annotation
        groups = collections.defaultdict(list)
        summaries = sorted(summaries, key=get_rank)
        for index, summary in enumerate(summaries):
            if summary.completeness is not Completeness.EXCLUDED and (
                summary.status is not Status.UNREVIEWED or summary.has_decisions
            ):
                for label, count in summary.counts.items() or [("", 0)]:
                    groups[label, bool(count), summary.completeness.is_complete, _has_examples(summary)].append(index)
        # No other image can be selected, so the work per counted image does not grow with the directory.
        kept: set[int] = set()
        for group in groups.values():
            kept.update(group[: MAX_IMAGE_COUNT + 1], group[-MAX_RECENT_COUNT - 1 :])
        self.summaries = [summaries[index] for index in sorted(kept)]

    def list_labels(self, others: Sequence[ImageSummary], annotation: Annotation | None) -> list[str]:
        """Return the directory's labels to count in an image with `annotation`.

        Another tool's dataset may show a different kind of object in each image, so such a file gets only the labels
        that occur together with its own.
        """
        if annotation is not None and annotation.status is Status.EXTERNAL and annotation.counts:
            others = [summary for summary in others if not annotation.counts.keys().isdisjoint(summary.counts)]
        frequencies = collections.Counter(
            label
            for summary in others
            for label, count in summary.counts.items()
            if summary.exemplar_counts.get(label) or (count and summary.completeness.is_complete)
        )
        most_frequent = dict(frequencies.most_common(MAX_LABEL_COUNT))
        return [label for label in frequencies if label in most_frequent]

    def list_sources(self, others: Sequence[ImageSummary], label: str) -> list[ImageSummary]:
        """Return the complete images that the exemplars of `label` are selected from."""
        sources = [summary for summary in others if summary.completeness.is_complete and summary.counts.get(label)]
        return sources[:MAX_SOURCE_COUNT]

    def list_training_summaries(self, others: Sequence[ImageSummary], labels: Collection[str]) -> list[ImageSummary]:
        """Return the images that the learner for `labels` is trained on."""
        others = [summary for summary in others if not summary.counts or not summary.counts.keys().isdisjoint(labels)]
        complete = [summary for summary in others if summary.completeness.is_complete]
        drafts = list(filter(_has_examples, others[len(complete) :]))
        recent = complete[MAX_SOURCE_COUNT:][-MAX_RECENT_COUNT:]
        return [*complete[:MAX_SOURCE_COUNT], *recent, *drafts][:MAX_IMAGE_COUNT]

    def load_image(self, summary: ImageSummary, carried: Sequence[Exemplar] = ()) -> AnnotatedImage | None:
        """Return the image with its proposal, or None if it is unusable. Counting that image reports the cause."""

        def compute_image() -> AnnotatedImage | FileError | ExemplarError:
            try:
                return self._propose_image(summary, carried)
            except NotCachedError:
                raise
            except (ExemplarError, FileError) as error:
                return error

        key = (*_get_version(summary), *((exemplar.label, exemplar.digest) for exemplar in carried))
        image = self._images.get_or_compute(key, compute_image)
        return image if isinstance(image, AnnotatedImage) else None

    def _propose_image(self, summary: ImageSummary, carried: Sequence[Exemplar]) -> AnnotatedImage:
        annotation = self.read_annotation(summary.record)
        is_complete = summary.completeness.is_complete

        def propose(start: Annotation) -> Proposal:
            request = ProposalRequest(summary.record, start, carried)
            return self._proposer.propose(request, is_cancelled=self.is_cancelled)

        missed = Objects.create_empty()
        if not is_complete:
            boxes = annotation.objects[annotation.objects.is_box]
            return AnnotatedImage(summary, annotation, boxes, propose(annotation), missed)
        boxes = select_exemplar_boxes(annotation, use_extents=not carried)
        start = replace(annotation, objects=boxes, rejected=Objects.create_empty())
        image = AnnotatedImage(summary, annotation, boxes, propose(start), missed)
        if not carried and len(missed := select_missed_boxes(annotation, image.proposal)):
            second = propose(replace(start, objects=boxes.append(missed)))
            if measure_f1(annotation, second, missed) > measure_f1(annotation, image.proposal, missed) + _MIN_F1_GAIN:
                return AnnotatedImage(summary, annotation, boxes, second, missed)
        return image

    def _crop_boxes(self, summary: ImageSummary, boxes: Objects) -> list[DirectoryExemplar]:
        def crop_image() -> list[Exemplar]:
            with suppress(ExemplarError, FileError):
                return crop_boxes(summary.record.open_raster(self.read_annotation(summary.record)), boxes)
            return []

        key = (summary.image_digest, boxes.boxes.tobytes(), *boxes.labels.tolist())
        crops = self._crops.get_or_compute(key, crop_image) if len(boxes) else []
        return [DirectoryExemplar(exemplar, source=summary.record) for exemplar in crops]

    def iterate_exemplars(self, others: Sequence[ImageSummary], label: str) -> Iterator[DirectoryExemplar]:
        """Yield the exemplars of `label`, the best first. Drafts contribute only if no complete image does."""
        images = [image for summary in self.list_sources(others, label) if (image := self.load_image(summary))]
        choices, descriptors = [], []
        for image in images:
            boxes = image.boxes[image.boxes.labels == label]
            for index, row in enumerate(find_claimed_candidates(image.proposal, boxes).tolist()):
                if row >= 0:
                    choices.append((image.summary, boxes, index))
                    descriptors.append(image.proposal.descriptors[row])
        if choices:
            examples = Examples.concatenate([image.examples for image in images])
            for summary, boxes, index in (choices[i] for i in rank_exemplars(np.array(descriptors), examples, label)):
                yield from self._crop_boxes(summary, boxes)[index : index + 1]
            return
        for summary in others:
            if summary.exemplar_counts.get(label):
                with suppress(FileError):
                    boxes = select_exemplar_boxes(self.read_annotation(summary.record))
                    yield from self._crop_boxes(summary, boxes[boxes.labels == label])

    def get_exemplar_count(self, others: Sequence[ImageSummary], label: str) -> int:
        """Return how many exemplars `label` gets. Those of drafts are not ranked, so later ones are not mixed in."""
        return _DIRECTORY_EXEMPLAR_COUNT if self.list_sources(others, label) else EXEMPLAR_COUNT

    def iterate_missed_exemplars(self, others: Sequence[ImageSummary], label: str) -> Iterator[DirectoryExemplar]:
        """Yield exemplars of the objects of `label` that the network missed, if it did so in most source images."""
        images = [image for summary in self.list_sources(others, label) if (image := self.load_image(summary))]
        missed = [(image.summary, image.missed_boxes[image.missed_boxes.labels == label]) for image in images]
        if 2 * sum(bool(len(boxes)) for _, boxes in missed) >= len(images):
            for summary, boxes in missed:
                yield from self._crop_boxes(summary, boxes)


def _has_examples(summary: ImageSummary) -> bool:
    """Exemplars alone are not training examples."""
    return summary.has_decisions or summary.total_count > sum(summary.exemplar_counts.values())


def _get_version(summary: ImageSummary) -> tuple[object, ...]:
    return summary.record, summary.image_digest, summary.decisions_hash, summary.completeness, *summary.counts
