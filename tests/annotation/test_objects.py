import numpy as np
import pytest

from maskcount.annotation.objects import Objects, find_central_points, make_square_boxes


def test_corners_are_sorted_and_geometry_is_derived():
    objects = Objects.from_boxes([[10, 8, 2, 6]], "berry")
    assert (objects.boxes.tolist(), objects.centers.tolist()) == ([[2, 6, 10, 8]], [[6, 7]])
    assert objects.sides.tolist() == [4]
    assert make_square_boxes(objects.centers, objects.sides).tolist() == [[4, 5, 8, 9]]


def test_concatenation_and_indexing_keep_every_column():
    boxes, points = Objects.from_boxes([0, 0, 4, 4], "b"), Objects.from_points([[1, 1], [2, 2]], ["a", "b"])
    table = Objects.concatenate([boxes, points])
    assert (table[:1], table[~table.is_box], table.label_names) == (boxes, points, ("b", "a"))
    assert table[[1]] != table[[2]]
    assert len(Objects.concatenate([])) == 0


@pytest.mark.parametrize(
    ("points", "label", "expected"),
    [
        ([[20, 10]], "berry", [False]),
        ([[29, 10]], "berry", [False]),
        ([[20, 16]], "berry", [True]),
        ([[20, 10]], "leaf", [True]),
        ([[24, 10], [21, 10]], "berry", [True, False]),
    ],
)
def test_box_absorbs_its_nearest_point_of_the_same_label(points, label, expected):
    table = Objects.concatenate([Objects.from_boxes([0, 0, 40, 20], "berry"), Objects.from_points(points, label)])
    assert np.array_equal(table.is_distinct, [True, *expected])


@pytest.mark.parametrize("object_count", [4, 20_000])
def test_box_and_point_per_object_compare_only_neighbors(object_count):
    centers = np.column_stack([np.full(object_count, 50), 10 * np.arange(object_count)])
    boxes = make_square_boxes(centers, 8)
    assert np.array_equal(find_central_points(boxes, centers + 1), [np.arange(object_count)] * 2)
    table = Objects.from_boxes(boxes, "berry").append(Objects.from_points(centers + 1, "berry"))
    assert np.array_equal(table.is_distinct, table.is_box)


def test_scaling_includes_extents():
    objects = Objects.from_points((10, 10), "berry", sizes=(4, 6)).scale_by(np.array([2, 0.5]))
    assert (objects.centers.tolist(), objects.sizes.tolist()) == ([[20, 5]], [[8, 3]])
