"""The exemplars that an image takes from outside itself: pinned, selected from its directory, or in the model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from ..annotation.cache import LruCache
from ..annotation.dataset import ImageRecord
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar, crop_boxes
from ..annotation.index import ImageSummary
from ..annotation.model import Annotation
from ..annotation.objects import Objects
from ..annotation.proposal import EXEMPLAR_COUNT, find_claimed_candidates
from .count_settings import CountSettings
from .directory_images import AnnotatedImage, DirectoryImages, list_labels, list_sources
from .examples import Examples
from .exemplar_selection import rank_exemplars, select_exemplar_boxes
from .result import DirectoryExemplar

_RANKED_EXEMPLAR_COUNT = 6
_CACHED_SELECTION_COUNT = 64


class DirectoryExemplars:
    def __init__(self, images: DirectoryImages, stored: Sequence[Exemplar]) -> None:
        """`stored` are the model's exemplars, which serve the labels that have no others."""
        self._images = images
        self._stored = stored
        self._crops = LruCache[tuple[object, ...], list[Exemplar]](_CACHED_SELECTION_COUNT)
        self.selections = LruCache[tuple[object, ...], list[DirectoryExemplar]](_CACHED_SELECTION_COUNT)
        """Valid while the directory and the settings are unchanged."""

    def select_exemplars(
        self, settings: CountSettings, record: ImageRecord | None, annotation: Annotation | None
    ) -> list[DirectoryExemplar]:
        """Return the exemplars for the image `record`. A label with enough boxes in `annotation` needs few or none."""
        others = self._images.list_others(record)
        spellings = self._images.labels.extend(annotation.counts if annotation else ())
        pinned, stored = (
            [replace(exemplar, label=spellings.get_current_label(exemplar.label)) for exemplar in group]
            for group in (settings.exemplars, self._stored if settings.selects_exemplars else ())
        )
        directory_labels = list_labels(others, annotation) if settings.selects_exemplars else []
        skipped_digests = settings.removed_exemplars | {exemplar.digest for exemplar in pinned}

        def take_exemplars(kind: str, label: str, count: int) -> list[DirectoryExemplar]:
            iterate = self._iterate_missed if kind == "missed" else self._iterate_ranked
            choices = (choice for choice in iterate(others, label) if choice.exemplar.digest not in skipped_digests)
            key = kind, label, *(summary.record for summary in others)
            count = max(count, 0) if label in directory_labels else 0
            return self.selections.get_or_compute(key, lambda: list(islice(choices, count))) if count else []

        box_labels = annotation.objects.labels[annotation.objects.is_box].tolist() if annotation else []
        selected = []
        for label in dict.fromkeys([*(e.label for e in pinned), *directory_labels, *(e.label for e in stored)]):
            if box_labels.count(label) < EXEMPLAR_COUNT:
                chosen = [DirectoryExemplar(exemplar, is_pinned=True) for exemplar in pinned if exemplar.label == label]
                # The boxes of drafts are not ranked, so no more of them are mixed in than are needed.
                count = _RANKED_EXEMPLAR_COUNT if list_sources(others, label) else EXEMPLAR_COUNT
                chosen += take_exemplars("ranked", label, count - len(chosen))
                selected += chosen or [
                    DirectoryExemplar(exemplar)
                    for exemplar in stored
                    if exemplar.label == label and exemplar.digest not in skipped_digests
                ]
            selected += take_exemplars("missed", label, EXEMPLAR_COUNT)
        return selected

    def _load_sources(self, others: Sequence[ImageSummary], label: str) -> list[AnnotatedImage]:
        return list(filter(None, map(self._images.load_image, list_sources(others, label))))

    def _iterate_ranked(self, others: Sequence[ImageSummary], label: str) -> Iterator[DirectoryExemplar]:
        """Yield the exemplars of `label`, the best first. Drafts contribute only if no complete image does."""
        images = self._load_sources(others, label)
        choices, descriptors = [], []
        for image in images:
            boxes = image.boxes[image.boxes.labels == label]
            for index, row in enumerate(find_claimed_candidates(image.proposal, boxes).tolist()):
                if row >= 0:
                    choices.append((image.summary, boxes, index))
                    descriptors.append(image.proposal.descriptors[row])
        if choices:
            examples = Examples.concatenate([image.examples for image in images])
            for choice_index in rank_exemplars(np.array(descriptors), examples, label):
                summary, boxes, index = choices[choice_index]
                yield from self._crop_boxes(summary, boxes)[index : index + 1]
            return
        for summary in others:
            if summary.exemplar_counts.get(label):
                with suppress(FileError):
                    boxes = select_exemplar_boxes(self._images.read_annotation(summary.record))
                    yield from self._crop_boxes(summary, boxes[boxes.labels == label])

    def _iterate_missed(self, others: Sequence[ImageSummary], label: str) -> Iterator[DirectoryExemplar]:
        """Yield exemplars of the objects of `label` that the network missed, if it did in half of the sources."""
        images = self._load_sources(others, label)
        missed = [(image.summary, image.missed_boxes[image.missed_boxes.labels == label]) for image in images]
        if 2 * sum(bool(len(boxes)) for _, boxes in missed) >= len(images):
            for summary, boxes in missed:
                yield from self._crop_boxes(summary, boxes)

    def _crop_boxes(self, summary: ImageSummary, boxes: Objects) -> list[DirectoryExemplar]:
        def crop_image() -> list[Exemplar]:
            with suppress(ExemplarError, FileError):
                return crop_boxes(summary.record.open_raster(self._images.read_annotation(summary.record)), boxes)
            return []

        key = summary.image_digest, boxes.boxes.tobytes(), *boxes.labels.tolist()
        crops = self._crops.get_or_compute(key, crop_image) if len(boxes) else []
        return [DirectoryExemplar(exemplar, source=summary.record) for exemplar in crops]
