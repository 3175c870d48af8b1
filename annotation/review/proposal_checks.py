"""Missing, spurious, misplaced and duplicate points, from the disagreement between an annotation and a proposal."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.proposal import Proposal, find_claimed_candidates, mask_open_candidates
from maskcount.annotation.review.findings import Finding, FindingKind, remove_dismissed
from maskcount.annotation.review.image_checks import MIN_SCORE, create_object_finding, find_close_pairs
from maskcount.annotation.review.object_edits import estimate_row_sides

MAX_MOVE = 3.0


def check_against_proposal(record: ImageRecord, annotation: Annotation, proposal: Proposal) -> list[Finding]:
    """Return the findings of an annotation that claims to be complete. `proposal` comes from its exemplars alone."""
    objects, sides = annotation.objects, estimate_row_sides(annotation)
    claimed = np.full(len(objects), -1)
    claimed[objects.is_distinct] = find_claimed_candidates(proposal, objects[objects.is_distinct])
    support = np.append(proposal.scores, 0)[claimed]
    findings = []
    is_tested = annotation.is_counted & ~objects.is_box & np.isin(objects.labels, proposal.labels)
    is_tested &= ((objects.centers >= 0) & (objects.centers <= annotation.image_size)).all(axis=1)
    for row, twin_row, finding in find_close_pairs(record, annotation, sides):
        findings.append(finding)
        is_tested[[row, twin_row]] = False
    rows = np.flatnonzero(is_tested & (support < proposal.threshold / 2))
    spurious = [
        create_object_finding(
            record,
            annotation,
            row,
            FindingKind.SPURIOUS,
            (1 - support[row]) * (support >= proposal.threshold).mean() * 0.8,
            "the model sees no object here",
        )
        for row in rows.tolist()
    ]
    is_open = mask_open_candidates(replace(annotation, status=Status.DRAFT, checked_cells=()), proposal)
    missing = [
        Finding(
            record,
            FindingKind.MISSING,
            float(proposal.scores[row]),
            "the model sees an unmarked object here",
            proposal.point_labels[row],
            tuple(proposal.points[row].tolist()),
        )
        for row in np.flatnonzero(is_open & (proposal.scores >= proposal.threshold))
    ]
    return remove_dismissed(annotation, [item for item in findings + spurious + missing if item.score >= MIN_SCORE])
