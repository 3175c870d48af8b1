"""One label per object: each label's exemplars are negatives for the other labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maskcount.annotation.objects import FloatArray, IntArray
from maskcount.inference.candidates import Candidates

# Log odds per unit of cosine similarity between descriptors.
_SIMILARITY_GAIN = 40.0
_UNDETECTED_LOGIT = -4.0


def compute_affinity(descriptors: FloatArray, examples: FloatArray) -> FloatArray:
    """Return each descriptor's similarity (N,) to a set of examples (K, D): the mean of the best and the average."""
    similarities = descriptors.astype(np.float32) @ examples.astype(np.float32).T
    return np.asarray((similarities.max(axis=1) + similarities.mean(axis=1)) / 2)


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
    affinities = np.stack([compute_affinity(kept.descriptors, examples) for examples in positives], 1)
    label_indices = (label_logits[is_kept].clip(max=1) + _SIMILARITY_GAIN * affinities).argmax(axis=1)
    penalties = np.zeros(len(label_indices), np.float32)
    for index, examples in enumerate(negatives):
        rows = np.flatnonzero(label_indices == index)
        if len(examples):
            margins = compute_affinity(kept.descriptors[rows], examples) - affinities[rows, index]
            penalties[rows] = np.logaddexp(0, 2 * _SIMILARITY_GAIN * margins)
    return replace(
        kept,
        label_indices=label_indices,
        logits=kept.logits - penalties,
        logit_samples=kept.logit_samples - penalties[:, None],
    )
