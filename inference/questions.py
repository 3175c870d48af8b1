"""What to ask the user: the most informative candidates, and whether the exemplars are ambiguous."""

from __future__ import annotations

import numpy as np

from ..annotation.checks import answer_candidate
from ..annotation.model import Annotation
from ..annotation.objects import FloatArray, IntArray
from ..annotation.proposal import Match, Proposal, mask_open_candidates

QUESTION_COUNT = 20
# An answer is worth asking for while the next ones correct at least this share of the candidates that they concern.
_MIN_CORRECTION_RATE = 0.1
_LOOKAHEAD_COUNT = 5
# The two matches differ much if at least this many objects, and this share of all, belong to only one of them.
_MIN_DIFFERENCE_COUNT = 3
_MIN_DIFFERENCE_SHARE = 0.25


def _compute_doubts(proposal: Proposal) -> FloatArray:
    """Return the probability (N,) that each candidate is wrongly shown or wrongly hidden."""
    errors: FloatArray = proposal.scores - (proposal.scores >= proposal.threshold)
    return np.abs(errors)


def rank_questions(annotation: Annotation, proposal: Proposal, count: int = QUESTION_COUNT) -> IntArray:
    """Return the rows of up to `count` undecided candidates, the most informative first."""
    rows = np.flatnonzero(mask_open_candidates(annotation, proposal) & (proposal.scores > 0))
    return rows[np.argsort(-_compute_doubts(proposal)[rows], kind="stable")[:count]]


def is_worth_asking(annotation: Annotation, proposal: Proposal) -> bool:
    """Return whether the next answers are likely to correct the count."""
    doubts = _compute_doubts(proposal)[rank_questions(annotation, proposal, _LOOKAHEAD_COUNT)]
    return bool(doubts.sum() >= _MIN_CORRECTION_RATE * _LOOKAHEAD_COUNT)


def answer_question(annotation: Annotation, proposal: Proposal, row: int, label: str | None) -> Annotation:
    """Confirm the candidate `row` as `label`, or reject it if `label` is None."""
    candidate = proposal.select_objects(np.array([row]))
    return answer_candidate(annotation, candidate, label is not None, float(proposal.scores[row]), label)


def find_other_match_candidates(annotation: Annotation, proposal: Proposal) -> IntArray:
    """Return the rows that `Match.KIND` counts and `Match.APPEARANCE` does not; none unless the two differ much."""
    if proposal.other_match_scores is None:
        return np.zeros(0, np.intp)
    kind_scores, appearance_scores = proposal.scores, proposal.other_match_scores
    if proposal.match is Match.APPEARANCE:
        kind_scores, appearance_scores = appearance_scores, kind_scores
    is_counted = mask_open_candidates(annotation, proposal) & (kind_scores >= proposal.threshold)
    # A candidate that merely crosses the threshold is doubtful under both, not of another appearance.
    is_different = (appearance_scores < proposal.threshold) & (2 * appearance_scores < kind_scores)
    rows = np.flatnonzero(is_counted & is_different)
    total_count = is_counted.sum() + len(annotation.counted_objects)
    return rows if len(rows) >= max(_MIN_DIFFERENCE_COUNT, _MIN_DIFFERENCE_SHARE * total_count) else rows[:0]
