from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import ExtentOrigin, Objects
from maskcount.annotation.proposal import Proposal, accept_candidates, finish_annotation, mask_visible_candidates
from maskcount.annotation.regions import Region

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
