import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from maskcount.annotation.regions import (
    Region,
    mask_included_points,
    mask_points_in_boxes,
    mask_points_in_polygon,
    rasterize_regions,
)

ROW = Region("row", ((0, 0), (60, 0), (60, 40), (0, 40)))
POST = Region("post", ((20, 0), (40, 0), (40, 40), (20, 40)), is_excluded=True)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=3, max_size=8))
def test_polygon_test_agrees_with_opencv(vertices):
    points = np.random.default_rng(0).uniform(0, 50, (40, 2))
    expected = [cv2.pointPolygonTest(np.float32(vertices), point, False) > 0 for point in points.tolist()]
    assert mask_points_in_polygon(points, vertices).tolist() == expected


def test_exclusion_wins_in_any_order():
    points = np.array([[10, 10], [30, 10], [70, 10]])
    assert mask_included_points(points, [POST, ROW]).tolist() == [True, False, False]
    assert mask_included_points(points, [POST]).tolist() == [True, False, True]
    assert mask_included_points(points, []).all()
    assert rasterize_regions([POST, ROW], (80, 40), (40, 20))[5, [5, 15, 35]].tolist() == [1, 0, 0]


def test_point_on_a_shared_edge_is_in_one_box():
    point = np.array([[10, 5]])
    assert [mask_points_in_boxes(point, [box])[0] for box in [(0, 0, 10, 10), (10, 0, 20, 10)]] == [False, True]
