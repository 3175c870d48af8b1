from dataclasses import replace

import numpy as np

from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects
from maskcount.inference.rescoring import rescore_proposal


def test_deleting_lowers_only_similar_candidates(make_proposal):
    proposal = make_proposal([0.75] * 12, kinds=[0] * 6 + [1] * 6)
    annotation = Annotation(proposal.image_size, rejected=Objects.from_points(proposal.points[:3], "berry"))
    scores = rescore_proposal(proposal, annotation).scores
    assert (scores[3:6] < proposal.threshold).all()
    assert (scores[6:] > proposal.threshold).all()


def test_adding_raises_similar_candidates(make_proposal):
    proposal = make_proposal([0.3] * 12, kinds=[0] * 6 + [1] * 6)
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[:3] + 2, "berry"))
    scores = rescore_proposal(proposal, annotation).scores
    assert (scores[3:6] > proposal.threshold).all()
    assert (scores[6:] < proposal.threshold).all()


def test_checked_worked_and_protected_areas_keep_their_scores(make_proposal):
    proposal = make_proposal([0.75] * 8, kinds=[0] * 6 + [1] * 2)
    proposal.points[1] = proposal.points[0] + 12
    annotation = Annotation(
        proposal.image_size,
        rejected=Objects.from_points(proposal.points[0], "berry"),
        checked_cells=((200, 0, 300, 99),),
    )
    current = replace(proposal, scores=np.full(8, 0.7))
    scores = rescore_proposal(proposal, annotation, current=current, protected_boxes=[(300, 0, 400, 99)]).scores
    assert scores[1:4].tolist() == [0.7] * 3
    assert scores[4] < 0.7


def test_relabelling_spreads_to_similar_candidates(make_proposal):
    proposal = make_proposal([0.9] * 6, kinds=[0, 0, 0, 1, 1, 1], labels=("ripe", "unripe"))
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[[0, 3]], ["ripe", "unripe"]))
    assert rescore_proposal(proposal, annotation).point_labels[[1, 2, 4, 5]].tolist() == ["ripe"] * 2 + ["unripe"] * 2


def test_no_edit_changes_nothing(make_proposal):
    proposal = make_proposal([0.9, 0.2])
    assert rescore_proposal(proposal, Annotation(proposal.image_size)) is proposal
