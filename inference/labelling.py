"""One label per object: each label's exemplars are negatives for the other labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..annotation.objects import FloatArray, IntArray
from .candidates import Candidates
from .descriptors import compute_part_distances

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


def assign_labels(
    candidates: Candidates, owners: IntArray, positives: Sequence[FloatArray], negatives: Sequence[FloatArray]
) -> Candidates:
    """Merge the candidates that `owners` groups, label each by its detections and appearance, and apply negatives.

    `positives` and `negatives` hold the exemplars' descriptors (K, D) per label.
    """
    is_kept = owners == np.arange(len(owners))
    kept = candidates[is_kept]
    if len(positives) == 1 and not len(negatives[0]):
        return kept
    label_logits = np.full((len(owners), len(positives)), _UNDETECTED_LOGIT)
    np.maximum.at(label_logits, (owners, candidates.label_indices), candidates.logits)
    weights = _fit_part_weights(positives)
    affinities = np.stack([_compute_affinity(kept.descriptors, examples, weights) for examples in positives], 1)
    label_indices = (label_logits[is_kept].clip(max=1) + affinities).argmax(axis=1)
    penalties = np.zeros(len(label_indices), np.float32)
    for index, examples in enumerate(negatives):
        rows = np.flatnonzero(label_indices == index)
        if len(examples):
            margins = _compute_affinity(kept.descriptors[rows], examples, weights) - affinities[rows, index]
            penalties[rows] = np.logaddexp(0, 2 * margins)
    return replace(
        kept,
        label_indices=label_indices,
        logits=kept.logits - penalties,
        logit_samples=kept.logit_samples - penalties[:, None],
    )
