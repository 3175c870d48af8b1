from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects
from maskcount.annotation.proposal import Match, accept_candidates
from maskcount.inference.descriptors import COLOR_WIDTH
from maskcount.inference.examples import Examples, collect_examples
from maskcount.inference.learner import DIRECTORY_PRIOR, Learner, apply_decisions
from maskcount.inference.questions import answer_question, find_other_match_candidates, is_worth_asking, rank_questions


@pytest.fixture(params=["features", "color"])
def make_kinds(request, make_proposal):
    """Like `make_proposal`, with kinds that differ in only one part of a wide descriptor."""

    def build_proposal(scores, kinds, **changes):
        width = 32 + COLOR_WIDTH
        varying_column, fixed_column = (0, -1) if request.param == "features" else (32, 0)
        descriptors = np.eye(width)[varying_column + np.array(kinds)] + np.eye(width)[fixed_column]
        return make_proposal(scores, descriptors=descriptors / np.sqrt(2), **changes)

    return build_proposal


def mask_shown(proposal):
    return proposal.scores >= proposal.threshold


def test_deleting_lowers_only_similar_candidates(make_kinds):
    proposal = make_kinds([0.75] * 20, [0] * 10 + [1] * 10)
    annotation = Annotation(proposal.image_size, rejected=Objects.from_points(proposal.points[:3], "berry"))
    corrected = apply_decisions(proposal, annotation)
    assert not mask_shown(corrected)[3:10].any()
    assert corrected.scores[10:].min() > corrected.scores[3:10].max() + 0.1


def test_one_deletion_hides_no_other_point(make_kinds):
    proposal = make_kinds([0.55] * 20, [0] * 10 + [1] * 10)
    annotation = Annotation(proposal.image_size, rejected=Objects.from_points(proposal.points[:1], "berry"))
    assert mask_shown(apply_decisions(proposal, annotation))[1:].all()


def test_answers_raise_only_similar_candidates(make_kinds):
    proposal = make_kinds([0.25] * 10 + [0.1] * 10, [0] * 10 + [1] * 10)
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[:3], "berry"))
    assert mask_shown(apply_decisions(proposal, annotation))[3:].tolist() == [True] * 7 + [False] * 10


def test_clicking_every_miss_adds_no_point(make_proposal):
    proposal = make_proposal([0.9] * 9 + [0.2] * 14 + [0.3] * 40)
    clicks = proposal.points[9:23] + 2
    clicks[0] = proposal.points[9]
    annotation = Annotation(proposal.image_size, Objects.from_points(clicks, "berry"))
    assert accept_candidates(annotation, apply_decisions(proposal, annotation)).counts == {"berry": 23}


def test_no_point_appears_beside_an_edit(make_proposal):
    proposal = make_proposal([0.3] * 12)
    proposal.points[3] = proposal.points[2] + 12
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[:3], "berry"))
    assert mask_shown(apply_decisions(proposal, annotation))[3:].tolist() == [False] + [True] * 8


def test_relabelling_spreads_to_similar_candidates_only(make_kinds):
    proposal = make_kinds([0.9] * 9, [0] * 6 + [1] * 3, labels=("unripe", "ripe"))
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[[0, 6]], ["unripe", "ripe"]))
    assert apply_decisions(proposal, annotation).point_labels.tolist() == ["unripe"] * 6 + ["ripe"] * 3


def test_no_edit_changes_nothing_and_a_zero_score_stays(make_proposal):
    proposal = make_proposal([0.2, 0.2, 0.2, 0.0])
    assert apply_decisions(proposal, Annotation(proposal.image_size)) is proposal
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[:2], "berry"))
    assert apply_decisions(proposal, annotation).scores[3] == 0
    assert rank_questions(annotation, proposal).tolist() == [2]


def test_leaving_out_an_image_approximates_a_refit(make_kinds):
    proposal = make_kinds([0.5] * 12, [0] * 6 + [1] * 6)
    parts = [
        collect_examples(
            proposal, Annotation(proposal.image_size, Objects.from_points(proposal.points[rows], "berry")), ["berry"]
        )
        for rows in (np.s_[:5], np.s_[:4], np.s_[3:])
    ]
    learner = Learner(Examples.concatenate(parts), ("berry",), DIRECTORY_PRIOR)
    expected = Learner(Examples.concatenate(parts[:2]), ("berry",), DIRECTORY_PRIOR).correct_proposal(proposal).scores
    np.testing.assert_allclose(learner.correct_held_out_scores(proposal, 2).scores, expected, atol=0.08)
    assert np.abs(learner.correct_proposal(proposal).scores - expected).max() > 0.15


def test_fit_converges_from_confidently_wrong_scores(make_proposal):
    proposal = make_proposal([0.003] * 200)
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[::2], "berry"))
    learner = Learner(collect_examples(proposal, annotation, ["berry"]), ("berry",), DIRECTORY_PRIOR)
    np.testing.assert_allclose(learner.correct_proposal(proposal).scores, 0.5, atol=0.12)


def test_subsampling_keeps_the_share_of_objects(make_proposal):
    rng = np.random.default_rng(0)
    proposal = make_proposal(rng.uniform(0.6, 0.99, 4000))
    annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[rng.random(4000) < 0.8], "berry"))
    examples = collect_examples(proposal, annotation, ["berry"]).subsample(600)
    assert examples.is_object.mean() < 0.65
    assert np.average(examples.is_object, weights=examples.weights) == pytest.approx(0.8, abs=0.04)


def test_questions_start_with_the_most_doubtful_and_end(make_proposal):
    proposal = make_proposal([0.99, 0.8, 0.55, 0.3, 0.02])
    annotation = Annotation(proposal.image_size)
    assert rank_questions(annotation, proposal).tolist() == [2, 3, 1, 4, 0]
    assert is_worth_asking(annotation, proposal)
    annotation = answer_question(answer_question(annotation, proposal, 2, None), proposal, 3, "berry")
    assert rank_questions(annotation, proposal, 2).tolist() == [1, 4]
    assert (annotation.counts, len(annotation.rejected)) == ({"berry": 1}, 1)
    assert not is_worth_asking(annotation, proposal)


def test_other_match_is_reported_only_if_it_differs_much(make_proposal):
    kind_scores = np.full(12, 0.9)
    for different_count, expected_count in (2, 0), (5, 5):
        appearance_scores = np.where(np.arange(12) < different_count, 0.1, 0.9)
        for proposal in (
            make_proposal(kind_scores, other_match_scores=appearance_scores),
            make_proposal(appearance_scores, other_match_scores=kind_scores, match=Match.APPEARANCE),
        ):
            rows = find_other_match_candidates(Annotation(proposal.image_size), proposal)
            assert rows.tolist() == list(range(expected_count))


def test_order_of_edits_has_no_effect(make_proposal):
    rng = np.random.default_rng(0)
    proposal = make_proposal(rng.random(30), kinds=rng.integers(4, size=30).tolist())

    @given(st.lists(st.integers(0, 29), unique=True, max_size=12))
    def check_order(rows):
        annotation = Annotation(proposal.image_size, Objects.from_points(proposal.points[rows], "berry"))
        reordered = replace(annotation, objects=annotation.objects[::-1])
        scores = apply_decisions(proposal, annotation).scores
        np.testing.assert_array_equal(scores, apply_decisions(proposal, reordered).scores)
        assert ((scores >= 0) & (scores <= 1)).all()

    check_order()
