"""Missing, spurious and misplaced points, from the disagreement between an annotation and the model's proposal."""

from __future__ import annotations

import numpy as np

from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.model import Annotation
from maskcount.annotation.proposal import Proposal, find_claimed_candidates, mask_open_candidates
from maskcount.annotation.review.findings import Finding, FindingKind, remove_dismissed
from maskcount.annotation.review.image_checks import create_object_finding


def check_against_proposal(record: ImageRecord, annotation: Annotation, proposal: Proposal) -> list[Finding]:
    claimed = find_claimed_candidates(proposal, annotation.objects)
    support = np.append(proposal.scores, 0)[claimed]
    findings = [
        create_object_finding(
            record, annotation, row, FindingKind.SPURIOUS, 0.5 * (1 - support[row]), "the model sees no object here"
        )
        for row in np.flatnonzero(support < proposal.threshold / 2).tolist()
    ]
    is_open = mask_open_candidates(Annotation(annotation.image_size, annotation.objects), proposal)
    findings += [
        Finding(
            record,
            FindingKind.MISSING,
            float(proposal.scores[row]),
            "unmarked",
            proposal.point_labels[row],
            tuple(proposal.points[row].tolist()),
        )
        for row in np.flatnonzero(is_open & (proposal.scores >= proposal.threshold))
    ]
    return remove_dismissed(annotation, findings)
