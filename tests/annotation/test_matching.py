import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskcount.annotation.matching import MatchCounts, count_matches, estimate_object_side, match_points
from maskcount.annotation.objects import Objects

POINTS = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=6)


def search_best_matching(first, second, radius):
    """Return (-size, total distance) of the best matching, by trying every one."""
    if not first:
        return 0, 0
    outcomes = [search_best_matching(first[1:], second, radius)]
    for index, point in enumerate(second):
        if (distance := math.dist(first[0], point)) <= radius:
            negative_size, total = search_best_matching(first[1:], second[:index] + second[index + 1 :], radius)
            outcomes.append((negative_size - 1, total + distance))
    return min(outcomes)


@given(POINTS, POINTS, st.sampled_from([0.5, 2, 3.5, 6]))
def test_matching_agrees_with_exhaustive_search(first, second, radius):
    rows, columns = match_points(np.reshape(first, (-1, 2)), np.reshape(second, (-1, 2)), radius)
    negative_size, total = search_best_matching(first, second, radius)
    assert len(set(rows)) == len(set(columns)) == len(rows) == -negative_size
    distances = [math.dist(first[row], second[column]) for row, column in zip(rows, columns, strict=True)]
    assert sum(distances) == pytest.approx(total, abs=radius / 100)


def test_long_chain_is_matched_fully_although_nearest_neighbors_would_not_be():
    first = np.column_stack([np.arange(300.0), np.zeros(300)])
    assert count_matches(first, first + np.array([0.95, 0]), 1).matched_count == 300


def test_pooled_measures():
    counts = MatchCounts(4, 5, 3) + MatchCounts(6, 3, 3)
    assert (counts.precision, counts.recall, counts.f1, counts.error_count) == (0.6, 0.75, 12 / 18, 6)
    assert MatchCounts().f1 == 1


def test_object_side_comes_from_boxes_or_else_from_spacing():
    points = Objects.from_points([[0, 0], [12, 0], [24, 0]], "berry")
    boxes = Objects.from_boxes([[0, 0, 4, 16], [0, 0, 10, 10], [5, 5, 5, 9]], "berry")
    assert estimate_object_side(Objects.concatenate([points, boxes]), (1000, 500)) == 9
    assert estimate_object_side(points, (1000, 500)) == 12
    assert estimate_object_side(points[:1], (1000, 500)) == 40
