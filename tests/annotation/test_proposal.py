from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from maskcount.annotation.checks import answer_candidate, check_square
from maskcount.annotation.edits import Selection, delete_selection, remove_unconfirmed_objects
from maskcount.annotation.model import Annotation, Square, Status
from maskcount.annotation.objects import ExtentOrigin, Objects
from maskcount.annotation.project import Project
from maskcount.annotation.proposal import Proposal, accept_candidates, finish_annotation, mask_visible_candidates
from maskcount.annotation.regions import Region
from maskcount.annotation.sizes import ScaleLine, SizeRange

EMPTY = Annotation((100, 100))
POSITIONS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), unique=True, max_size=12)


def create_proposal(points, scores=0.9):
    count = len(points)
    return Proposal(
        image_size=(100, 100),
        labels=("berry",),
        object_sides=(10.0,),
        points=np.reshape(points, (-1, 2)).astype(float),
        scores=np.broadcast_to(scores, count),
        label_indices=np.zeros(count, int),
        sizes=np.full((count, 2), 10.0),
        descriptors=np.ones((count, 1)),
        score_samples=np.ones((count, 1)),
        density_maps=np.zeros((1, 4, 4)),
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"objects": Objects.from_points([21, 20], "berry")}, [1, 2]),
        ({"objects": Objects.from_points([[21, 20], [22, 20]], "leaf")}, [2]),
        ({"objects": Objects.from_boxes([65, 15, 75, 25], "berry")}, [0, 1]),
        ({"rejected": Objects.from_points([24, 20], "berry")}, [0, 2]),
        ({"checked_cells": ((0, 0, 50, 50),)}, [2]),
        ({"regions": (Region("", ((50, 0), (99, 0), (50, 99))),)}, [2]),
        ({"status": Status.FINISHED, "finished_labels": ("berry",)}, []),
        ({"status": Status.FINISHED, "finished_labels": ("leaf",)}, [0, 1, 2]),
    ],
)
def test_visible_candidates(changes, expected):
    proposal = create_proposal([[20, 20], [24, 20], [70, 20], [60, 60]], [0.9, 0.9, 0.9, 0.2])
    assert np.flatnonzero(mask_visible_candidates(replace(EMPTY, **changes), proposal)).tolist() == expected


@given(candidates=POSITIONS, points=POSITIONS, has_box=st.booleans())
@example(candidates=[(20, 20), (23, 20)], points=[], has_box=True)
def test_accepting_and_finishing_keep_the_count_on_screen(candidates, points, has_box):
    objects = [Objects.from_points(points, "berry"), Objects.from_boxes([[10, 10, 30, 30]] * has_box, "berry")]
    annotation, proposal = replace(EMPTY, objects=Objects.concatenate(objects)), create_proposal(candidates)
    expected = len(annotation.counted_objects) + mask_visible_candidates(annotation, proposal).sum()
    accepted = accept_candidates(annotation, proposal)
    assert len(accepted.counted_objects) + mask_visible_candidates(accepted, proposal).sum() == expected
    assert finish_annotation(annotation, proposal).counts == {"berry": expected}


def test_finishing_estimates_three_boxes_inside_the_image():
    finished = finish_annotation(EMPTY, create_proposal([[1, 1], [20, 20], [40, 20], [60, 20]]), labels=["leaf"])
    boxes = finished.objects[finished.objects.is_box]
    assert boxes.boxes.tolist() == [[x - 5, 15, x + 5, 25] for x in (20, 40, 60)]
    assert set(finished.objects.extent_origins) == {ExtentOrigin.PREDICTED}
    assert (finished.status, finished.counts) == (Status.FINISHED, {"berry": 4, "leaf": 0})


@pytest.mark.parametrize("row", [0, 3])
def test_object_that_a_reviewer_deleted_does_not_return_on_finishing(row):
    proposal = create_proposal([[20, 20], [40, 20], [60, 20], [80, 20]])
    finished = finish_annotation(EMPTY, proposal)
    reworked = delete_selection(finished, Selection(np.array([row]))).record_status(Status.NEEDS_REWORK)
    assert finish_annotation(reworked, proposal).counts == {"berry": 3}


def test_deleted_exemplar_of_a_draft_is_proposed_again():
    annotation = replace(EMPTY, objects=Objects.from_boxes([15, 15, 25, 25], "berry"), status=Status.DRAFT)
    annotation = delete_selection(annotation, Selection(np.array([0])))
    assert mask_visible_candidates(annotation, create_proposal([[20, 20]])).all()


def test_recount_keeps_the_points_in_checked_cells():
    proposal = create_proposal([[20, 20], [40, 20], [60, 20], [80, 20]])
    swept = replace(accept_candidates(EMPTY, proposal), status=Status.UNREVIEWED, checked_cells=((0, 0, 50, 100),))
    assert accept_candidates(remove_unconfirmed_objects(swept), proposal).counts == {"berry": 4}


@pytest.mark.parametrize(("labels", "expected"), [((), [60]), (("berry",), [60]), (("leaf",), [20, 40, 60])])
def test_square_closes_the_candidates_of_its_labels(labels, expected):
    proposal = create_proposal([[20, 20], [40, 20], [60, 20]])
    checked = check_square(EMPTY, Square((0, 0, 50, 50), labels), Objects.create_empty())
    assert proposal.points[mask_visible_candidates(checked, proposal), 0].tolist() == expected


def test_square_that_is_checked_again_has_the_new_objects():
    square, points = Square((0, 0, 50, 50)), Objects.from_points([(10, 10), (20, 30), (40, 40), (90, 90)], "berry")
    checked = check_square(check_square(replace(EMPTY, objects=points[3:]), square, points[:2]), square, points[1:3])
    assert (checked.objects, checked.squares) == (points[[3, 1, 2]], (square,))


def test_answers_become_a_point_with_its_size_and_a_rejection():
    proposal = create_proposal([[20, 20], [40, 20]], [0.3, 0.7])
    annotation = answer_candidate(EMPTY, proposal.select_objects([0]), True, 0.3, "plum")
    annotation = answer_candidate(annotation, proposal.select_objects([1]), False, 0.7)
    assert (annotation.counts, annotation.extents.tolist()) == ({"plum": 1}, [[15, 15, 25, 25]])
    assert not mask_visible_candidates(annotation, proposal).any()
    assert [(answer.is_object, answer.score) for answer in annotation.answers] == [(True, 0.3), (False, 0.7)]


@pytest.mark.parametrize(
    ("size_range", "image_line", "expected"),
    [
        (SizeRange(8), None, [False, True, True]),
        (SizeRange(0, 2.5, "cm"), None, [True, True, False]),
        (SizeRange(0, 2.5, "cm"), ScaleLine((0, 0), (0, 10), 40), [True, False, False]),
    ],
)
def test_size_range_filters_proposals_by_the_nearest_scale(tmp_path, size_range, image_line, expected):
    proposal = replace(create_proposal([[20, 20], [40, 20], [70, 20]]), sizes=np.repeat([[5.0], [10], [20]], 2, axis=1))
    project = Project(tmp_path, scale_line=ScaleLine((0, 0), (30, 40), 10, "cm"), size_ranges={"Berry": size_range})
    annotation = replace(EMPTY, scale_line=image_line)
    assert mask_visible_candidates(annotation, project.filter_proposal(proposal, annotation)).tolist() == expected
