"""A simulated annotator who corrects a proposal until it is perfect, or answers questions about it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..annotation.edits import Selection, add_point, delete_selection
from ..annotation.matching import match_points
from ..annotation.model import Annotation
from ..annotation.objects import IntArray, Objects, Origin
from ..annotation.proposal import find_claimed_candidates, mask_visible_candidates
from ..inference.learner import apply_decisions
from ..inference.questions import answer_question, rank_questions
from .evaluation import Prediction


def find_errors(prediction: Prediction, annotation: Annotation, shown: Objects) -> tuple[Objects, IntArray]:
    """Return the true objects that are missing, and the spurious rows of `annotation.objects` followed by `shown`."""
    objects, missing, spurious = Objects.concatenate([annotation.objects, shown]), [], []
    for label in prediction.labels:
        expected, radius = prediction.get_true_points(label), prediction.get_match_radius(label)
        for origin in Origin.USER, Origin.MODEL:  # What the annotator placed is right, so it is matched first.
            rows = np.flatnonzero((objects.labels == label) & (np.where(objects.is_box, 0, objects.origins) == origin))
            expected_rows, matched_rows = match_points(expected, objects.centers[rows], radius)
            expected = np.delete(expected, expected_rows, axis=0)
        missing.append(Objects.from_points(expected, label))
        spurious.append(np.delete(rows, matched_rows))
    return Objects.concatenate(missing), np.concatenate(spurious)


def simulate_corrections(prediction: Prediction, seed: int, *, use_rescoring: bool) -> int:
    """Fix one random error per click with the editor's operations until none is left. Return the number of clicks.

    Errors that rescoring introduces are fixed and counted like any other.
    """
    rng, annotation, proposal = np.random.default_rng(seed), prediction.start, prediction.proposal
    click_count = 0
    while True:
        shown = proposal.select_objects(mask_visible_candidates(annotation, proposal))
        missing, spurious = find_errors(prediction, annotation, shown)
        if not len(missing) + len(spurious):
            return click_count
        index = int(rng.integers(len(missing) + len(spurious)))
        if index < len(missing):
            label = missing.labels[index]
            annotation = add_point(annotation, missing.centers[index], label, proposal.get_object_side(label), shown)
        elif (row := int(spurious[index - len(missing)])) < len(annotation.objects):
            annotation = delete_selection(annotation, Selection(rows=np.array([row])))
        else:
            annotation = delete_selection(annotation, Selection(proposed=shown[[row - len(annotation.objects)]]))
        click_count += 1
        if use_rescoring:
            proposal = apply_decisions(prediction.proposal, annotation)


def simulate_answers(prediction: Prediction, answer_count: int) -> Prediction:
    """Return the prediction after `answer_count` true answers, each to the question that then ranks first."""
    annotation, proposal, truth = prediction.start, prediction.proposal, prediction.truth.counted_objects
    true_labels = dict(zip(find_claimed_candidates(proposal, truth).tolist(), truth.labels.tolist(), strict=True))
    for _ in range(answer_count):
        for row in rank_questions(annotation, proposal, 1).tolist():
            annotation = answer_question(annotation, proposal, row, true_labels.get(row))
            proposal = apply_decisions(prediction.proposal, annotation)
    return replace(prediction, start=annotation, proposal=proposal)
