import base64
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from maskcount.annotation import labelme
from maskcount.annotation.dataset import find_image_records, get_image_record
from maskcount.annotation.edits import Selection, relabel_selection
from maskcount.annotation.errors import FileError
from maskcount.annotation.model import Annotation, Answer, Comment, Square, Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.project import Completeness, Project
from maskcount.annotation.regions import Region
from maskcount.annotation.sizes import ScaleLine

POINT = {"label": "berry", "points": [[5, 6]], "shape_type": "point"}
QUADRILATERAL = [[10, 5], [20, 10], [15, 20], [5, 15]]


@pytest.fixture
def record(tmp_path, write_image):
    write_image(tmp_path / "a.jpg")
    return get_image_record(tmp_path / "a.jpg")


def create_full_annotation():
    points = Objects.from_points([[1.25, 2.5], [70, 40]], ["蓝莓", '}, {"label":'], Origin.MODEL, sizes=(4, 3))
    objects = Objects.concatenate([Objects.from_boxes([[10, 10, 20, 24]], "蓝莓"), points])
    return Annotation(
        (96, 64),
        replace(objects, is_unsure=np.array([False, True, False])),
        rejected=Objects.concatenate([Objects.from_points([[3, 3]], "a"), Objects.from_boxes([[4, 4, 9, 9]], "a")]),
        regions=(Region("row", ((0.0, 0.0), (90.0, 0.0), (90.0, 60.0)), True),),
        checked_cells=((0.0, 0.0, 32.0, 32.0),),
        comments=(Comment((4.0, 5.0), "leaf?", "ana", "2026-07-01T00:00:00+00:00"),),
        editing_seconds=12.5,
        squares=(Square((0.0, 0.0, 9.0, 9.0), ("a",)),),
        answers=(Answer((3.0, 3.0), "a", False, 0.5),),
        scale_line=ScaleLine((0.0, 0.0), (3.0, 4.0), 10.0),
    ).record_status(Status.APPROVED, finished_labels=["leaf"])


def save_again(record):
    record.write_annotation(record.read_annotation())
    return json.loads(record.annotation_path.read_bytes())


def restore_originals(container):
    return container | container.get("maskcount", {}).get("original", {})


def test_every_field_survives_a_save_by_us_and_by_labelme(record, labelme_module):
    annotation = create_full_annotation()
    record.write_annotation(annotation)
    assert record.read_annotation() == annotation
    filename = str(record.annotation_path)
    loaded = labelme_module.read_label_file(filename=filename)
    assert [shape["shape_type"] for shape in loaded.shapes] == ["rectangle", "point", "point"]
    labelme_module.write_label_file(
        filename=filename, annotation=loaded, image_height=64, image_width=96, save_image_data=True
    )
    assert record.read_annotation() == annotation


def test_an_edit_in_another_tool_voids_the_approval(record):
    record.write_annotation(create_full_annotation())
    document = json.loads(record.annotation_path.read_bytes())
    document["shapes"].pop()
    record.annotation_path.write_text(json.dumps(document))
    assert record.read_annotation().status is Status.FINISHED


@pytest.mark.parametrize(
    "shape",
    [
        POINT | {"group_id": "row 3"},
        POINT | {"group_id": 2.5, "description": 7, "locked": None, "mask": "x"},
        POINT | {"flags": {"ripe": True, "grade": 3}},
        POINT | {"flags": ["ripe"]},
        {"label": "berry", "points": [[5, 6]]},
        {"label": "berry", "points": [[5, 6], [9, 9]]},
        {"label": "leaf", "points": QUADRILATERAL},
        {"label": "leaf", "points": QUADRILATERAL, "shape_type": "cuboid", "direction": 0.4},
        {"label": "leaf", "points": QUADRILATERAL, "shape_type": "rectangle"},
        {"label": None, "points": QUADRILATERAL, "shape_type": "circle"},
        {"label": "leaf", "points": [[1, 1], [5, 5]], "shape_type": "mask", "mask": "broken"},
    ],
)
def test_labelme_opens_a_saved_file_whose_source_it_rejects(record, write_labelme, labelme_module, shape):
    write_labelme(record.annotation_path, [shape])
    with pytest.raises(labelme_module.LabelFileReadError):
        labelme_module.read_label_file(filename=str(record.annotation_path))
    saved = save_again(record)
    assert len(labelme_module.read_label_file(filename=str(record.annotation_path)).shapes) == 1
    assert restore_originals(saved["shapes"][0]).items() >= shape.items()
    assert save_again(record) == saved


def test_invalid_file_level_values_move_to_the_extension(record, write_labelme, labelme_module):
    empty_polygon = {"label": "leaf", "points": [], "shape_type": "polygon"}
    flags = {"sunny": "yes"}
    write_labelme(record.annotation_path, [empty_polygon, POINT], ("96", 64.0), "utf-8-sig", flags=flags, imageData="")
    saved = save_again(record)
    assert len(labelme_module.read_label_file(filename=str(record.annotation_path)).shapes) == 1
    assert saved["maskcount"]["original"] == {"flags": flags, "shapes": [empty_polygon]}
    assert save_again(record) == saved


def test_order_unknown_keys_and_corner_order_are_kept(record, write_labelme):
    shapes = [
        {"label": "leaf", "points": QUADRILATERAL, "shape_type": "polygon"},
        {"label": "berry", "points": [[30, 5], [10, 25]], "shape_type": "rectangle", "score": 0.5},
        {"label": "stem", "points": [[1, 1], [2, 2]], "shape_type": "line"},
        POINT | {"flags": {"ripe": True}},
    ]
    write_labelme(record.annotation_path, shapes, farm={"row": 3})
    assert record.read_annotation().objects.boxes.tolist() == [[10, 5, 30, 25], [5, 6, 5, 6]]
    saved = save_again(record)
    assert (saved["shapes"], saved["farm"]) == (shapes, {"row": 3})


def test_other_tools_example_files_lose_nothing(shared_directory, tmp_path, labelme_module):
    shutil.copytree(shared_directory / "labelme_files", tmp_path / "copy", copy_function=shutil.copyfile)
    records = find_image_records(tmp_path / "copy")
    assert {record.annotation_path for record in records} == set(tmp_path.rglob("*.json"))
    for record in records:
        record.annotation_path.parent.chmod(0o755)
        expected = json.loads(record.annotation_path.read_bytes())
        for shape in expected["shapes"]:
            if shape["shape_type"] == "rectangle" and len(shape["points"]) == 4:
                shape["points"] = [np.min(shape["points"], 0).tolist(), np.max(shape["points"], 0).tolist()]
        assert record.read_pixels().shape == (expected["imageHeight"], expected["imageWidth"], 3)
        saved = save_again(record)
        assert saved.pop("maskcount")["status"] == "external"
        assert saved == expected
        labelme_module.read_label_file(filename=str(record.annotation_path))


def test_labels_that_look_the_same_are_one_label(record, write_labelme):
    labels = ["poire é", " poire é ", "poire\xa0é", "poire e\u0301", "\uff30OIRE É"]
    write_labelme(record.annotation_path, [POINT | {"label": label} for label in labels])
    assert record.read_annotation().counts == {"poire é": 5}
    assert [restore_originals(shape)["label"] for shape in save_again(record)["shapes"]] == labels
    assert record.read_annotation().counts == {"poire é": 5}


def test_relabelling_every_shape_of_a_finished_image_leaves_one_label(record):
    finished = Annotation((96, 64), Objects.from_points([[5, 5], [25, 5]], "object")).record_status(Status.FINISHED)
    relabelled = finished
    for row in (0, 1):
        relabelled = relabel_selection(relabelled, Selection(np.array([row])), "cherry")
    assert (relabelled.counts, relabelled.finished_labels) == ({"cherry": 2}, ("cherry",))
    record.write_annotation(finished)
    record.annotation_path.write_text(
        record.annotation_path.read_text().replace('"label": "object"', '"label": "cherry"')
    )
    assert record.read_annotation().counts == {"cherry": 2}


@pytest.mark.parametrize("keys", [{}, {"version": 1}, {"version": 1, "status": "external"}])
def test_file_with_a_scripts_answers_is_not_complete(record, write_labelme, tmp_path, keys):
    write_labelme(record.annotation_path, [POINT], maskcount={"rejected": [POINT | {"points": [[40, 6]]}], **keys})
    annotation = record.read_annotation()
    assert annotation.rejected.centers.tolist() == [[40, 6]]
    assert Project(tmp_path).get_completeness(annotation) is Completeness.INCOMPLETE


def test_2000_objects_are_all_read(record):
    points = np.random.default_rng(0).uniform(0, 64, (2000, 2))
    record.write_annotation(Annotation((96, 64), Objects.from_points(points, "berry")))
    assert np.array_equal(record.read_annotation().objects.centers, points)
    assert record.annotation_path.read_text().count("\n") > 2000


def test_embedded_image_takes_precedence(record, write_labelme, encode_image):
    pixels = np.full((10, 20, 3), 7, np.uint8)
    write_labelme(record.annotation_path, size=(20, 10), imageData=base64.b64encode(encode_image(pixels)).decode())
    assert np.array_equal(record.read_pixels(record.read_annotation()), pixels)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": (100, 64)}, "declared size 100×64 differs from the image's 96×64"),
        ({"shapes": [POINT | {"label": "蓝莓"}], "encoding": "gbk"}, "encoding is not UTF-8"),
        ({"shapes": [POINT, [[float("nan"), 1]]]}, "shape 1 has invalid `points`"),
        ({"shapes": [[[1, 1], [2, 2], [3, 3]]]}, r"shape 0 \(rectangle\) has invalid `points`"),
        ({"shapes": [POINT | {"label": None}]}, "`label` None"),
        ({"maskcount": {"version": 2}}, "update MaskCount"),
        ({"imageData": "a"}, "not base64"),
        ({"shapes": [POINT] * 4}, "4 shapes exceed the limit of 3"),
    ],
)
def test_bad_file_is_named_and_left_untouched(record, write_labelme, monkeypatch, options, cause):
    monkeypatch.setattr(labelme, "MAX_SHAPE_COUNT", 3)
    content = write_labelme(record.annotation_path, **options).read_bytes()
    with pytest.raises(FileError, match=rf"a\.json: .*{cause}"):
        record.read_annotation()
    assert record.annotation_path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b'{"shapes": [', b"[" * 100_000, b"\0" * 64])
def test_broken_json_is_named(record, content):
    record.annotation_path.write_bytes(content)
    with pytest.raises(FileError, match=r"a\.json: invalid JSON"):
        record.read_annotation()


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_mutated_file_is_refused_or_saved_so_that_labelme_opens_it(record, labelme_module, mutate_json, data):
    polygon = {"label": "leaf", "points": QUADRILATERAL[:3], "shape_type": "polygon", "group_id": 1, "mask": None}
    document = json.loads(record.encode_annotation(replace(create_full_annotation(), other_shapes=(polygon,))))
    record.annotation_path.write_text(json.dumps(mutate_json(document, data)))
    try:
        annotation = record.read_annotation()
    except FileError:
        return
    record.write_annotation(annotation)
    assert record.read_annotation().objects == annotation.objects
    labelme_module.read_label_file(filename=str(record.annotation_path))
