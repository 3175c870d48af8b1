"""The learner: Gaussian processes that correct the network's scores and labels from examples. Imports no torch.

It is fitted twice per count: to the directory's other images, then to the decisions in the image itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..annotation.model import Annotation
from ..annotation.objects import BoolArray, FloatArray, IntArray, Origin, build_point_tree
from ..annotation.proposal import Proposal, mask_open_candidates
from .descriptors import COLOR_WIDTH
from .examples import Examples, collect_examples, compute_logits, compute_probabilities

_MAX_NEWTON_STEP_COUNT = 10
_MAX_STEP_LOG_ODDS = 3.0
_TOLERANCE_LOG_ODDS = 0.2
_MIN_CURVATURE = 0.05
_MAX_SCORE = 0.999
_CHUNK_SIZE = 4096
# For features and for color: the fall in log similarity per mean squared distance, and that distance's lower bound.
_SHARPNESSES = (1.0, 0.3)
_MIN_SPREADS = (0.05, 0.003)
# No point is added within this many object sides of an edit.
_WORKED_RADIUS = 1.0
# Deletions lower the log odds of a shown point by this much or not at all: weaker evidence hides mostly true points.
_MIN_DELETION_EVIDENCE = 1.5

_LABEL_NOISE_VARIANCE = 0.4
_MAX_LABEL_EXAMPLE_COUNT = 300


@dataclass(frozen=True)
class Prior:
    """Prior variances of the shift in log odds, per term of the kernel."""

    offset: float
    image_offset: float
    slope: float
    size: float
    appearance: float
    label_weight: float
    """The weight of the proposed label, where that of a confirmed one is 1."""
    label_margin: float
    """Another label must lead the proposed one by this much to replace it."""
    max_example_count: int


DIRECTORY_PRIOR = Prior(
    offset=0.7,
    image_offset=0.2,
    slope=0.03,
    size=0.5,
    appearance=4.0,
    label_weight=0.2,
    label_margin=0.0,
    max_example_count=600,
)
IMAGE_PRIOR = Prior(
    offset=0.6,
    image_offset=0.0,
    slope=0.0,
    size=0.2,
    appearance=3.5,
    label_weight=0.6,
    label_margin=0.35,
    max_example_count=300,
)


class AppearanceKernel:
    """A radial basis function whose length scales are the spreads of `descriptors`, so it suits any model."""

    def __init__(self, descriptors: FloatArray) -> None:
        variances = descriptors[:: len(descriptors) // 500 + 1].astype(np.float32).var(axis=0)
        self._scales = np.empty(len(variances), np.float32)
        parts = np.s_[:-COLOR_WIDTH], np.s_[-COLOR_WIDTH:]
        for columns, factor, min_spread in zip(parts, _SHARPNESSES, _MIN_SPREADS, strict=True):
            spread = 2 * float(variances[columns].sum())
            self._scales[columns] = math.sqrt(factor / max(spread, min_spread))

    def compute_similarities(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the similarities (N, M), from 0 to 1, between the descriptors (N, D) and (M, D)."""
        first, second = (np.multiply(part, self._scales, dtype=np.float32) for part in (first, second))
        exponents: FloatArray = first @ (2 * second.T)
        exponents -= np.vecdot(first, first)[:, None]
        exponents -= np.vecdot(second, second)
        np.exp(exponents, out=exponents)
        return exponents


class _ScoreModel:
    """Gaussian process classification by Laplace's approximation, with the network's logits as the prior mean."""

    def __init__(self, examples: Examples, prior: Prior, kernel: AppearanceKernel) -> None:
        self.examples = examples
        self._prior = prior
        self._kernel = kernel
        self._inverse: FloatArray | None = None
        is_same_image: BoolArray = examples.image_indices[:, None] == examples.image_indices
        self._features = self._compute_linear_features(examples)
        covariances: FloatArray = self._features @ self._features.T + prior.image_offset * is_same_image
        covariances += prior.appearance * kernel.compute_similarities(examples.descriptors, examples.descriptors)
        self._coefficients: FloatArray = np.zeros(len(examples))
        targets = examples.is_object
        for _ in range(_MAX_NEWTON_STEP_COUNT):
            shifts: FloatArray = covariances @ self._coefficients
            probabilities: FloatArray = compute_probabilities(examples.logits + shifts)
            variances: FloatArray = probabilities * (1 - probabilities)
            curvatures: FloatArray = examples.weights * variances.clip(_MIN_CURVATURE)
            gradients: FloatArray = examples.weights * (targets - probabilities)
            self._system: FloatArray = covariances + np.diag(1 / curvatures)
            responses: FloatArray = shifts + gradients / curvatures
            step: FloatArray = np.linalg.solve(self._system, responses) - self._coefficients
            changes: FloatArray = covariances @ step
            max_change = float(np.abs(changes).max())
            # A full step from a confidently wrong score overshoots, and the iteration would oscillate.
            self._coefficients += step * (_MAX_STEP_LOG_ODDS / max(max_change, _MAX_STEP_LOG_ODDS))
            if max_change < _TOLERANCE_LOG_ODDS:
                break

    def _compute_linear_features(self, examples: Examples) -> FloatArray:
        prior, log_sizes = self._prior, examples.log_sizes
        columns: list[FloatArray] = [np.ones(len(examples)), examples.logits, log_sizes, np.square(log_sizes)]
        deviations: FloatArray = np.sqrt([prior.offset, prior.slope, prior.size, prior.size])
        features: FloatArray = np.column_stack(columns) * deviations
        return features

    def predict_shifts(self, candidates: Examples, without_image: int | None) -> FloatArray:
        coefficients = self._coefficients
        if without_image is not None:  # Leave-one-image-out, by a block downdate of the last Newton step.
            if self._inverse is None:
                self._inverse = np.linalg.inv(self._system)
            rows = np.flatnonzero(self.examples.image_indices == without_image)
            block = self._inverse[np.ix_(rows, rows)]
            coefficients = coefficients - self._inverse[:, rows] @ np.linalg.solve(block, coefficients[rows])
        similarities = self._kernel.compute_similarities(candidates.descriptors, self.examples.descriptors)
        shifts: FloatArray = self._compute_linear_features(candidates) @ (coefficients @ self._features)
        shifts += self._prior.appearance * (similarities @ coefficients.astype(np.float32))
        return shifts


class _LabelModel:
    """Kernel ridge regression of the confirmed labels' indicators, with the proposed label as the prior mean."""

    def __init__(self, examples: Examples, labels: tuple[str, ...], prior: Prior, kernel: AppearanceKernel) -> None:
        self._descriptors = examples.descriptors
        self._kernel = kernel
        self._prior = prior
        self._labels = np.array(labels, object)
        residuals = (examples.labels[:, None] == self._labels) - prior.label_weight * self._mask_proposed_labels(
            examples
        )
        system = kernel.compute_similarities(self._descriptors, self._descriptors).astype(np.float64)
        self._coefficients = np.linalg.solve(system + np.diag(_LABEL_NOISE_VARIANCE / examples.weights), residuals)

    def _mask_proposed_labels(self, examples: Examples) -> BoolArray:
        is_proposed: BoolArray = examples.proposed_labels[:, None] == self._labels
        return is_proposed

    def predict_label_indices(self, candidates: Examples) -> IntArray:
        similarities = self._kernel.compute_similarities(candidates.descriptors, self._descriptors)
        means: FloatArray = similarities @ self._coefficients
        means[self._mask_proposed_labels(candidates)] += self._prior.label_weight + self._prior.label_margin
        return np.asarray(means.argmax(axis=1))


class Learner:
    def __init__(
        self, examples: Examples, labels: tuple[str, ...], prior: Prior, descriptors: FloatArray | None = None
    ) -> None:
        """Fit the counts of `labels`. `descriptors`, by default those of `examples`, set the kernel's length scales."""
        examples = examples.restrict_labels(labels)
        self._score_model: _ScoreModel | None = None
        self._label_model: _LabelModel | None = None
        if not len(examples):
            return
        kernel = AppearanceKernel(examples.descriptors if descriptors is None else descriptors)
        if len(scored := examples[~examples.is_label_only].subsample(prior.max_example_count)):
            self._score_model = _ScoreModel(scored, prior, kernel)
        objects = examples[examples.is_object]
        if len(labels) > 1 and (objects.labels != objects.proposed_labels).any():
            objects = objects.subsample(_MAX_LABEL_EXAMPLE_COUNT)
            self._label_model = _LabelModel(objects, labels, prior, kernel)

    def predict(self, proposal: Proposal) -> tuple[FloatArray, IntArray]:
        """Return the candidates' shifts in log odds (N,) and their label indices (N,)."""
        label_indices = proposal.label_indices.copy()
        if self._label_model:
            for rows, candidates in _iterate_chunks(proposal):
                label_indices[rows] = self._label_model.predict_label_indices(candidates)
        return self._predict_shifts(proposal, None), label_indices

    def _predict_shifts(self, proposal: Proposal, without_image: int | None) -> FloatArray:
        shifts = np.zeros(len(proposal))
        if self._score_model:
            for rows, candidates in _iterate_chunks(proposal):
                shifts[rows] = self._score_model.predict_shifts(candidates, without_image)
        return shifts

    def correct_proposal(self, proposal: Proposal) -> Proposal:
        """`proposal` has the labels that the learner was fitted for."""
        return _shift_proposal(proposal, *self.predict(proposal))

    def correct_held_out_scores(self, proposal: Proposal, image_index: int) -> Proposal:
        """Correct the scores of the training image `image_index` as if it had no examples."""
        return _shift_proposal(proposal, self._predict_shifts(proposal, image_index), proposal.label_indices)


def _iterate_chunks(proposal: Proposal) -> Iterator[tuple[slice, Examples]]:
    for start in range(0, len(proposal), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        yield rows, Examples.from_candidates(proposal, rows)


def apply_decisions(proposal: Proposal, annotation: Annotation) -> Proposal:
    """Return `proposal` with the scores and labels that the decisions in its own image, `annotation`, imply."""
    examples = collect_examples(proposal, annotation)
    if examples.is_label_only.all() and (examples.labels == examples.proposed_labels).all():
        return proposal
    shifts, label_indices = Learner(examples, proposal.labels, IMAGE_PRIOR, proposal.descriptors).predict(proposal)
    is_shown = proposal.scores >= proposal.threshold
    margin = _estimate_selection_margin(proposal, annotation, examples, shifts)
    shifts[is_shown] -= shifts[is_shown].clip(-margin, 0)
    is_weak: BoolArray = (shifts < 0) & (shifts > -_MIN_DELETION_EVIDENCE * (1 - examples.unbiased_share))
    shifts[is_shown & is_weak] = 0
    # Clicks on misses are all positive, and would lift every similar candidate over the threshold.
    shifts[~is_shown & (shifts > 0)] *= examples.unbiased_share
    is_capped = _mask_worked_candidates(proposal, annotation) & ~is_shown
    shifts[is_capped] = shifts[is_capped].clip(max=0)
    return _shift_proposal(proposal, shifts, label_indices)


def _estimate_selection_margin(
    proposal: Proposal, annotation: Annotation, examples: Examples, shifts: FloatArray
) -> float:
    """Return the log odds in favor of a shown candidate that follow from its not being deleted.

    Answers and checked cells are unbiased samples, but a user who corrects picks only errors. If that user has fixed
    the share q of all errors, the odds that an untouched candidate is an error fall by the factor 1 - q.
    """
    deletion_count = int((~examples.is_object & ~examples.is_unbiased).sum())
    selected_count = deletion_count * (1 - examples.unbiased_share)
    errors: FloatArray = compute_probabilities(compute_logits(proposal.scores) + shifts) - (
        proposal.scores >= proposal.threshold
    )
    remaining_count = float(np.abs(errors)[mask_open_candidates(annotation, proposal)].sum())
    return math.log1p(selected_count / (remaining_count + 1))


def _mask_worked_candidates(proposal: Proposal, annotation: Annotation) -> BoolArray:
    objects = annotation.objects
    edits = objects[~objects.is_box & (objects.origins == Origin.USER)].append(annotation.rejected)
    if not len(edits):
        return np.zeros(len(proposal), bool)
    radii = _WORKED_RADIUS * np.array(proposal.object_sides)[proposal.label_indices]
    distances: FloatArray = np.asarray(build_point_tree(edits.centers).query(proposal.points)[0])
    is_worked: BoolArray = distances < radii
    return is_worked


def _shift_proposal(proposal: Proposal, shifts: FloatArray, label_indices: IntArray) -> Proposal:
    """A score of 0, which a size range sets, stays 0."""
    factors = np.exp(shifts.clip(-20, 20))

    def shift_scores(scores: FloatArray) -> FloatArray:
        clipped: FloatArray = scores.T.clip(max=_MAX_SCORE)
        odds: FloatArray = clipped / (1 - clipped) * factors
        shifted: FloatArray = odds / (1 + odds)
        return shifted.T

    other_scores = proposal.other_match_scores
    return replace(
        proposal,
        scores=shift_scores(proposal.scores),
        score_samples=shift_scores(proposal.score_samples),
        other_match_scores=None if other_scores is None else shift_scores(other_scores),
        label_indices=label_indices,
    )
