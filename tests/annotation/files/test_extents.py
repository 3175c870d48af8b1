import base64
import json
from dataclasses import replace

import numpy as np
import pytest

from maskcount.annotation import edits
from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import ExtentOrigin, Objects, Origin
from maskcount.annotation.project import Project
from maskcount.annotation.proposal import finish_annotation
from maskcount.annotation.store import edit_annotation_file

SIZE = (96, 64)
DIAMOND = [[20, 10], [30, 20], [20, 30], [10, 20]]
FIRST_ROW = edits.Selection(np.array([0]))


@pytest.fixture
def record(tmp_path, write_image):
    write_image(tmp_path / "a.jpg")
    return get_image_record(tmp_path / "a.jpg")


def create_shape(shape_type, points, label="berry", **keys):
    return {"label": label, "points": points, "shape_type": shape_type, **keys}


def read_shapes(record):
    return json.loads(record.annotation_path.read_bytes())["shapes"]


def test_extents_and_their_origins_survive_a_save_beside_plain_points(record):
    annotation = edits.add_box(Annotation(SIZE), (0, 0, 10, 20), "berry")
    annotation = edits.add_point(annotation, (30, 30), "berry", size=(8, 6))
    annotation = edits.add_point(edits.add_point(annotation, (50, 30), "berry"), (70, 30), "berry")
    record.write_annotation(edits.resize_selection(annotation, edits.Selection(np.array([2])), (44, 26, 56, 30)))
    stored = record.read_annotation()
    assert stored.extents.tolist() == [[0, 0, 10, 20], [26, 27, 34, 33], [44, 26, 56, 30], [65, 25, 75, 35]]
    assert [ExtentOrigin(value).name for value in stored.objects.extent_origins] == [
        "DRAWN",
        "PREDICTED",
        "DRAWN",
        "ASSUMED",
    ]
    assert [shape["shape_type"] for shape in read_shapes(record)] == ["rectangle", "point", "point", "point"]


def test_generated_exemplars_are_not_drawn_until_they_are_resized(record):
    predicted = Objects.from_points([(20, 20), (50, 20)], "berry", Origin.MODEL, sizes=[(8, 6), (6, 8)])
    record.write_annotation(
        finish_annotation(Annotation(SIZE, predicted.append(Objects.from_points((70, 40), "berry"))), None)
    )
    objects = record.read_annotation().objects
    assert objects.boxes.tolist() == [[16, 17, 24, 23], [47, 16, 53, 24], [66.5, 36.5, 73.5, 43.5]]
    assert objects.extent_origins.tolist() == [ExtentOrigin.PREDICTED, ExtentOrigin.PREDICTED, ExtentOrigin.ASSUMED]
    edit_annotation_file(record, lambda annotation: edits.move_selection(annotation, FIRST_ROW, (1, 0)))
    assert not record.read_annotation().objects.is_drawn_box.any()
    edit_annotation_file(record, lambda annotation: edits.resize_selection(annotation, FIRST_ROW, (15, 15, 25, 25)))
    assert record.read_annotation().objects.is_drawn_box.tolist() == [True, False, False]


def test_predicted_sizes_leave_drawn_extents_alone():
    annotation = Annotation(SIZE, Objects.from_points([(20, 20), (50, 20)], "berry"))
    annotation = edits.resize_selection(annotation, FIRST_ROW, (15, 15, 25, 25))
    fitted = edits.set_predicted_sizes(annotation, np.arange(2), np.full((2, 2), 4.0))
    assert fitted.extent_sides.tolist() == [10, 4]


@pytest.mark.parametrize(
    ("shape_type", "points"),
    [
        ("circle", [[20, 20], [26, 28]]),
        ("ellipse", [[30, 10], [10, 30]]),
        ("polygon", DIAMOND),
        ("rotation", DIAMOND),
        ("oriented_rectangle", DIAMOND),
        ("mask", [[10, 10], [30, 30]]),
    ],
)
def test_outline_of_a_counted_label_is_an_object_and_is_saved_unchanged(
    record, write_labelme, encode_image, shape_type, points
):
    mask = base64.b64encode(encode_image(np.ones((21, 21), np.uint8))).decode() if shape_type == "mask" else None
    shapes = [
        create_shape("polygon", DIAMOND, "tree"),
        create_shape(shape_type, points, mask=mask, direction=0.4),
        create_shape("point", [[60, 40]]),
        create_shape("line", [[0, 0], [9, 9]]),
    ]
    write_labelme(record.annotation_path, shapes)
    annotation = record.read_annotation()
    assert annotation.counts == {"berry": 2}
    assert annotation.extents[0].tolist() == [10, 10, 30, 30]
    edit_annotation_file(record, lambda annotation: edits.add_point(annotation, (80, 10), "berry"))
    assert read_shapes(record)[:4] == shapes
    assert record.read_annotation().counts == {"berry": 3}


def test_nine_circles_and_a_point_are_ten_objects(record, write_labelme, tmp_path):
    circles = [create_shape("circle", [[x, 10], [x + 4, 10]]) for x in range(5, 95, 10)]
    write_labelme(record.annotation_path, [*circles, [[50, 40]]])
    assert record.read_annotation().counts == {"berry": 10}
    # They stay objects without the point.
    edit_annotation_file(record, lambda stored: edits.delete_selection(stored, edits.Selection(np.array([9]))))
    assert record.read_annotation().counts == {"berry": 9}
    assert Project(tmp_path).is_complete(record.read_annotation())


def test_file_of_only_outlines_counts_them_but_not_a_large_area(record, write_labelme):
    tray = create_shape("polygon", [[0, 0], [90, 0], [90, 60]], "tray")
    write_labelme(record.annotation_path, [tray, create_shape("polygon", DIAMOND)])
    assert record.read_annotation().counts == {"berry": 1}


def test_box_outline_and_point_on_one_object_count_once(record, write_labelme):
    write_labelme(record.annotation_path, [[[10, 10], [30, 30]], create_shape("polygon", DIAMOND), [[21, 20]]])
    assert record.read_annotation().counts == {"berry": 1}


def test_grouped_polygons_are_one_object_that_moves_and_is_deleted_whole(record, write_labelme):
    parts = [create_shape("polygon", np.add(DIAMOND, (x, 0)).tolist(), group_id=1) for x in (0, 25)]
    write_labelme(record.annotation_path, parts)
    assert record.read_annotation().extents.tolist() == [[10, 10, 55, 30]]
    edit_annotation_file(record, lambda annotation: edits.move_selection(annotation, FIRST_ROW, (0, 5)))
    assert read_shapes(record) == [part | {"points": np.add(part["points"], (0, 5)).tolist()} for part in parts]
    edit_annotation_file(record, lambda annotation: edits.delete_selection(annotation, FIRST_ROW))
    assert read_shapes(record) == []


def test_resized_outline_becomes_a_point_that_keeps_the_original(record, write_labelme):
    write_labelme(record.annotation_path, [create_shape("circle", [[20, 20], [30, 20]])])
    edit_annotation_file(record, lambda annotation: edits.resize_selection(annotation, FIRST_ROW, (10, 10, 30, 40)))
    assert record.read_annotation().extents.tolist() == [[10, 10, 30, 40]]
    assert read_shapes(record)[0]["maskcount"]["original"] == {"shape_type": "circle", "points": [[20, 20], [30, 20]]}


def test_outline_counts_as_soon_as_its_label_gets_a_point(record, write_labelme, tmp_path):
    write_labelme(record.annotation_path, [create_shape("polygon", DIAMOND, "leaf"), [[60, 40]]])
    annotation = replace(record.read_annotation(), status=Status.DRAFT)
    edited = edits.apply_edit(annotation, edits.add_point(annotation, (80, 10), "Leaf"), Project(tmp_path))
    record.write_annotation(edited)
    assert edited.counts == record.read_annotation().counts == {"Leaf": 2, "berry": 1}


def test_outline_drawn_without_the_exif_orientation_moves_to_the_upright_image(
    record, write_labelme, write_oriented_image
):
    x, y = write_oriented_image(record.image_path, 6)
    write_labelme(record.annotation_path, [create_shape("circle", [[x, y], [x + 4, y]])], size=(64, 96))
    record.write_annotation(record.read_annotation())
    assert record.read_annotation().extents.tolist() == [[8, 4, 16, 12]]
