"""The learner, the calibration and the novelty test that are fitted to a directory's annotated images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..annotation.model import Annotation
from ..annotation.objects import FloatArray
from ..annotation.proposal import Proposal
from .calibration import compute_standardized_error, fit_interval_scale
from .directory_images import AnnotatedImage
from .examples import Examples
from .learner import DIRECTORY_PRIOR, Learner
from .model_info import ModelInfo
from .uncertainty import estimate_count

TRAINING_DIGESTS_KEY = "training_image_digests"
"""The key in a model's provenance that lists the images it was fine-tuned on."""

_NOVELTY_WARNING = "This image is unlike the finished ones. Check its count by eye, or finish it."
_NOVELTY_CANDIDATE_COUNT = 10
_MAX_NOVELTY_OBJECT_COUNT = 1000
_MAX_NOVELTY_RATIO = 1.45


class DirectoryModel:
    def __init__(self, images: Sequence[AnnotatedImage], labels: tuple[str, ...], model_info: ModelInfo) -> None:
        self._learner: Learner | None = None
        self._errors: list[float] = []
        self._max_distance = np.inf
        self._is_new_class = TRAINING_DIGESTS_KEY not in model_info.provenance
        complete_images = {index: image for index, image in enumerate(images) if image.complete_labels}
        self.has_complete_images = bool(complete_images)
        if not images:
            return
        examples = Examples.concatenate([image.examples for image in images]).restrict_labels(labels)
        if not len(examples):
            return
        self._learner = Learner(examples, labels, DIRECTORY_PRIOR)
        objects = examples[examples.is_object]
        self._objects = objects[np.arange(0, len(objects), len(objects) // _MAX_NOVELTY_OBJECT_COUNT + 1)]
        # The network's errors on the images that it was trained on would make the interval too narrow.
        trained_digests = model_info.provenance.get(TRAINING_DIGESTS_KEY, ())
        for index, image in complete_images.items():
            if image.summary.image_digest not in trained_digests:
                self._errors += _measure_errors(self._learner, image, index, labels)
        distances = [
            _measure_distance(image.proposal, self._objects.descriptors[self._objects.image_indices != index])
            for index, image in complete_images.items()
        ]
        if any(distances):
            self._max_distance = _MAX_NOVELTY_RATIO * max(distances)

    def correct_proposal(self, proposal: Proposal) -> Proposal:
        """Return `proposal` with the learned scores and labels, the directory's calibration, and a novelty warning."""
        if self._learner is None:
            return proposal
        scale = fit_interval_scale(self._errors, proposal.calibration.scale, is_new_class=self._is_new_class)
        is_novel = _measure_distance(proposal, self._objects.descriptors) > self._max_distance
        return replace(
            self._learner.correct_proposal(proposal),
            calibration=replace(proposal.calibration, scale=scale),
            warnings=(*proposal.warnings, _NOVELTY_WARNING) if is_novel else proposal.warnings,
        )


def _measure_errors(learner: Learner, image: AnnotatedImage, index: int, labels: tuple[str, ...]) -> list[float]:
    """Return the standardized error per label when `image` is counted without its own examples."""
    truth = image.annotation
    proposal = learner.correct_held_out_scores(image.proposal, index)
    start = Annotation(truth.image_size, image.boxes, regions=truth.regions)
    return [
        compute_standardized_error(
            estimate_count(start, proposal, label), truth.counts.get(label, 0), proposal.calibration.scale
        )
        for label in image.complete_labels
        if label in labels
    ]


def _measure_distance(proposal: Proposal, descriptors: FloatArray) -> float:
    """Return the median cosine distance from the best candidates to their nearest `descriptors`, or 0."""
    rows = np.argsort(-proposal.scores)[:_NOVELTY_CANDIDATE_COUNT]
    if not len(rows) or not len(descriptors):
        return 0.0
    similarities = proposal.descriptors[rows].astype(np.float32) @ descriptors.astype(np.float32).T
    return max(float(np.median(1 - similarities.max(axis=1))), 0.01)
