"""One label per object: each label's exemplars are negatives for the other labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from scipy.special import expit, log_expit, logit
from torch import Tensor

from ..annotation.objects import FloatArray, IntArray
from .candidates import Candidates
from .descriptors import compute_part_distances
from .network.matcher import ExemplarMatcher

_UNDETECTED_LOGIT = -4.0

# For features and for color: the log odds per typical distance within a label, and a prior for that distance.
_PART_GAINS = np.array([8.0, 6.0])
_PRIOR_DISTANCES = np.array([0.5, 0.015])


def _fit_part_weights(example_sets: Sequence[FloatArray]) -> FloatArray:
    """Weigh features and color by how little each varies within a set: color decides only where it is steady."""
    total = sum(compute_part_distances(examples, examples).sum(axis=(0, 1)) / 2 for examples in example_sets)
    pair_count = sum(len(examples) * (len(examples) - 1) / 2 for examples in example_sets)
    return np.asarray(_PART_GAINS * (pair_count + 2) / (total + 2 * _PRIOR_DISTANCES))


def _compute_affinity(descriptors: FloatArray, examples: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each descriptor's log likelihood (N,) under `examples`, from the nearest one and from their average."""
    distances = compute_part_distances(descriptors, examples) @ weights
    return np.asarray(-(distances.min(axis=1) + distances.mean(axis=1)) / 2)


def _score_labels_by_distance(
    descriptors: FloatArray, positives: Sequence[FloatArray], detection_logits: FloatArray
) -> FloatArray:
    """Return log likelihoods (N, labels) from fixed distances, for a model without a trained matcher."""
    weights = _fit_part_weights(positives)
    affinities: FloatArray = np.stack([_compute_affinity(descriptors, group, weights) for group in positives], 1)
    return affinities + detection_logits.clip(max=1)


class _MatcherComparison:
    def __init__(self, descriptors: FloatArray, positives: Sequence[FloatArray], matcher: ExemplarMatcher) -> None:
        self._matcher = matcher
        self._objects = self._convert_array(descriptors)
        self._positives = [self._convert_array(group) for group in positives]

    def _convert_array(self, descriptors: FloatArray) -> Tensor:
        return torch.from_numpy(descriptors)[None].to(next(self._matcher.parameters()).device, torch.float32)

    def score_labels(self, detection_logits: FloatArray) -> FloatArray:
        """Return the log probability (N, labels) that each label detects an object and wins it from every other."""
        scores: FloatArray = log_expit(detection_logits)
        for first, second in combinations(range(len(self._positives)), 2):
            pair = self._positives[first], self._positives[second]
            logits = self._matcher.score_against_label(self._objects, *pair)[0].cpu().numpy()
            scores[:, first] += log_expit(logits)
            scores[:, second] += log_expit(-logits)
        return scores

    def apply_negatives(self, logits: FloatArray, label_index: int, negatives: FloatArray) -> FloatArray:
        sets = self._positives[label_index], self._convert_array(negatives)
        retention = self._matcher.score_against_negatives(self._objects, *sets)[0].sigmoid().cpu().numpy()
        scores: FloatArray = expit(logits) * retention[:, None]
        retained_logits: FloatArray = logit(scores.clip(1e-6, 1 - 1e-6))
        return retained_logits

    def score_appearance(self, label_indices: IntArray) -> FloatArray:
        logits = torch.cat([self._matcher.score_appearance(self._objects, group) for group in self._positives])
        return np.asarray(logits.cpu().numpy()[label_indices, np.arange(len(label_indices))])


def assign_labels(
    candidates: Candidates,
    owners: IntArray,
    positives: Sequence[FloatArray],
    negatives: Sequence[FloatArray],
    matcher: ExemplarMatcher | None = None,
) -> tuple[Candidates, FloatArray | None]:
    """Merge the candidates that `owners` groups, label each by its detections and appearance, and apply negatives.

    `positives` and `negatives` hold the exemplars' descriptors (K, D) per label. Only a `matcher` applies negatives,
    and gives the second result: the log odds that each candidate looks like its label's exemplars.
    """
    is_kept = owners == np.arange(len(owners))
    kept = candidates[is_kept]
    detection_logits = np.full((len(owners), len(positives)), _UNDETECTED_LOGIT)
    np.maximum.at(detection_logits, (owners, candidates.label_indices), candidates.logits)
    if matcher is None:
        if len(positives) > 1:
            scores = _score_labels_by_distance(kept.descriptors, positives, detection_logits[is_kept])
            kept = replace(kept, label_indices=scores.argmax(axis=1))
        return kept, None
    comparison = _MatcherComparison(kept.descriptors, positives, matcher)
    label_indices = comparison.score_labels(detection_logits[is_kept]).argmax(axis=1)
    logits = np.column_stack([kept.logits, kept.logit_samples])
    for index, examples in enumerate(negatives):
        if len(examples):
            rows = label_indices == index
            logits[rows] = comparison.apply_negatives(logits, index, examples)[rows]
    kept = replace(kept, label_indices=label_indices, logits=logits[:, 0], logit_samples=logits[:, 1:])
    return kept, comparison.score_appearance(label_indices)
