"""A simulated annotator who corrects a proposal until it is perfect."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maskcount.annotation.matching import match_points
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects
from maskcount.annotation.proposal import Proposal, mask_visible_candidates
from maskcount.inference.rescoring import rescore_proposal
from maskcount.training.evaluation import Prediction


def find_errors(prediction: Prediction, annotation: Annotation, proposal: Proposal) -> tuple[Objects, Objects]:
    """Return the true objects that are missing and the visible proposed points that are spurious."""
    missing, spurious = [], []
    visible = proposal.select_objects(mask_visible_candidates(annotation, proposal))
    for label in prediction.labels:
        expected, radius = prediction.get_true_points(label), prediction.get_match_radius(label)
        confirmed = annotation.objects.centers[annotation.objects.labels == label]
        expected = np.delete(expected, match_points(expected, confirmed, radius)[0], axis=0)
        proposed = visible[visible.labels == label]
        expected_rows, proposed_rows = match_points(expected, proposed.centers, radius)
        missing.append(Objects.from_points(np.delete(expected, expected_rows, axis=0), label))
        spurious.append(proposed[np.delete(np.arange(len(proposed)), proposed_rows)])
    return Objects.concatenate(missing), Objects.concatenate(spurious)


def simulate_corrections(prediction: Prediction, seed: int, *, use_rescoring: bool) -> int:
    """Fix one random error per click until none is left, and return the number of clicks.

    Errors that rescoring introduces are fixed and counted like any other.
    """
    rng, annotation, proposal = np.random.default_rng(seed), prediction.start, prediction.proposal
    click_count = 0
    while True:
        missing, spurious = find_errors(prediction, annotation, proposal)
        if not len(missing) + len(spurious):
            return click_count
        index = int(rng.integers(len(missing) + len(spurious)))
        if index < len(missing):
            annotation = replace(annotation, objects=Objects.concatenate([annotation.objects, missing[[index]]]))
        else:
            rejected = Objects.concatenate([annotation.rejected, spurious[[index - len(missing)]]])
            annotation = replace(annotation, rejected=rejected)
        click_count += 1
        if use_rescoring:
            proposal = rescore_proposal(prediction.proposal, annotation, current=proposal)
