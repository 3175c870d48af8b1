"""The learner's training data: candidates on which a person has decided."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from ..annotation.model import Annotation
from ..annotation.objects import BoolArray, FloatArray, IntArray, Origin
from ..annotation.proposal import Proposal, find_claimed_candidates
from ..annotation.regions import mask_included_points

_MIN_SCORE = 1e-3
# The sampling probability of a correctly scored example, relative to that of a wrongly scored one.
_MIN_SAMPLING_RATIO = 0.2
_ANSWER_TOLERANCE = 0.02
# Not every answer can be recognized, so each unbiased decision vouches for this many others.
_DECISIONS_PER_UNBIASED = 2
_MIN_UNBIASED_SHARE = 0.5


def compute_logits(scores: FloatArray) -> FloatArray:
    clipped: FloatArray = scores.astype(np.float64).clip(_MIN_SCORE, 1 - _MIN_SCORE)
    odds: FloatArray = clipped / (1 - clipped)
    return np.log(odds)


def compute_probabilities(logits: FloatArray) -> FloatArray:
    """The logistic function. Importing that of scipy would delay the window's start."""
    halves: FloatArray = logits / 2
    probabilities: FloatArray = (1 + np.tanh(halves)) / 2
    return probabilities


@dataclass(frozen=True, eq=False)
class Examples:
    """Parallel arrays with one row per candidate."""

    descriptors: FloatArray
    logits: FloatArray
    log_sizes: FloatArray
    """The logarithm of the candidate's side over its label's typical side."""
    proposed_labels: NDArray[np.object_]
    labels: NDArray[np.object_]
    """The confirmed label; None where the candidate is not an object."""
    is_label_only: BoolArray
    """It says nothing about scores, as an exemplar does not, since the network has already seen it."""
    is_unbiased: BoolArray
    """The decision is known not to have been picked for its outcome, as a correction is."""
    weights: FloatArray
    image_indices: IntArray

    @classmethod
    def from_candidates(cls, proposal: Proposal, rows: IntArray | slice) -> Examples:
        scores = proposal.scores[rows]
        typical_sides = np.array(proposal.object_sides)[proposal.label_indices[rows]]
        size_ratios: FloatArray = proposal.sides[rows].clip(1e-3) / typical_sides
        return cls(
            descriptors=proposal.descriptors[rows],
            logits=compute_logits(scores),
            log_sizes=np.log(size_ratios).clip(-1.5, 1.5),
            proposed_labels=proposal.point_labels[rows],
            labels=np.full(len(scores), None),
            is_label_only=np.zeros(len(scores), bool),
            is_unbiased=np.zeros(len(scores), bool),
            weights=np.ones(len(scores)),
            image_indices=np.zeros(len(scores), int),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """Each of `parts` holds one image's examples, and its position becomes their image index."""
        merged = cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))
        return replace(merged, image_indices=np.repeat(np.arange(len(parts)), list(map(len, parts))))

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: IntArray | BoolArray) -> Examples:
        return Examples(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def is_object(self) -> BoolArray:
        return np.array([label is not None for label in self.labels.tolist()], bool)

    @property
    def unbiased_share(self) -> float:
        """The estimated share of the decisions on scores that are answers or lie in checked areas."""
        unbiased_count = int((self.is_unbiased & ~self.is_label_only).sum())
        other_count = int((~self.is_unbiased & ~self.is_label_only).sum())
        if not other_count:
            return 1.0
        # One such decision among many corrections is a coincidence, or a "not this" box.
        share = _DECISIONS_PER_UNBIASED * (unbiased_count - 1) / other_count
        return min(share, 1.0) if share >= _MIN_UNBIASED_SHARE else 0.0

    def restrict_labels(self, labels: Collection[str]) -> Examples:
        """Return the examples that concern `labels`. An object of another label becomes a negative."""
        is_object = np.array([label in labels for label in self.labels.tolist()], bool)
        is_proposed = np.array([label in labels for label in self.proposed_labels.tolist()], bool)
        restricted = replace(self, labels=np.where(is_object, self.labels, np.array(None)))
        return restricted[is_object | is_proposed]

    def subsample(self, max_count: int) -> Examples:
        """Return at most `max_count` rows. Errors are preferred, and the weights correct for that."""
        if len(self) <= max_count:
            return self
        is_relabelled = self.is_object & (self.labels != self.proposed_labels)
        errors: FloatArray = self.is_object - compute_probabilities(self.logits)
        errors[is_relabelled] = 1
        priorities: FloatArray = _MIN_SAMPLING_RATIO + np.abs(errors)
        # Priority sampling (Duffield et al., 2007), seeded per candidate so that the order of edits has no effect.
        uniforms: FloatArray = (self.logits + self.log_sizes) * 1e4 % 1
        keys: FloatArray = priorities / (uniforms + 1e-6)
        order = np.argsort(-keys, kind="stable")
        rows = np.sort(order[:max_count])
        weights: FloatArray = (keys[order[max_count]] / priorities[rows]).clip(1)
        return replace(self[rows], weights=weights / weights.min())


def collect_examples(proposal: Proposal, annotation: Annotation, complete_labels: Collection[str] = ()) -> Examples:
    """Return the candidates that `annotation` confirms or rejects, or omits in a checked area or a complete label."""
    confirmed = annotation.objects[annotation.objects.is_distinct]
    claimed = find_claimed_candidates(proposal, confirmed.append(annotation.rejected))
    is_decided = annotation.mask_checked_points(proposal.points, proposal.point_labels)
    is_decided |= np.array([label in complete_labels for label in proposal.labels])[proposal.label_indices]
    is_unbiased = is_decided.copy()
    is_decided[claimed[claimed >= 0]] = True
    is_decided &= mask_included_points(proposal.points, annotation.regions)
    labels, is_label_only = np.full(len(proposal), None), np.zeros(len(proposal), bool)
    is_matched = claimed[: len(confirmed)] >= 0
    matched_rows = claimed[: len(confirmed)][is_matched]
    labels[matched_rows] = confirmed.labels[is_matched]
    is_label_only[matched_rows] = confirmed.is_box[is_matched] & (not confirmed.is_box.all() or not complete_labels)
    is_decided[matched_rows[confirmed.is_unsure[is_matched]]] = False
    # Only an answer rejects a hidden candidate, or puts a user's point exactly on a candidate.
    rejected_rows = claimed[len(confirmed) :][claimed[len(confirmed) :] >= 0]
    is_unbiased[rejected_rows] |= proposal.scores[rejected_rows] < proposal.threshold
    offsets: FloatArray = proposal.points[matched_rows] - confirmed.centers[is_matched]
    is_exact: BoolArray = np.abs(offsets).max(axis=1) < _ANSWER_TOLERANCE
    is_unbiased[matched_rows] |= is_exact & (confirmed.origins[is_matched] == Origin.USER)
    rows = np.flatnonzero(is_decided)
    examples = Examples.from_candidates(proposal, rows)
    return replace(examples, labels=labels[rows], is_label_only=is_label_only[rows], is_unbiased=is_unbiased[rows])
