import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from maskcount.annotation.dataset import find_image_records, get_image_record
from maskcount.annotation.formats.exporting import export_dataset
from maskcount.annotation.formats.importing import import_dataset
from maskcount.annotation.formats.options import ExportFormat
from maskcount.annotation.matching import match_points
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects

LABELS = st.sampled_from(["berry", "蓝莓", "<b>x & \"y'", "=1+1", "no", "a: b"])
POSITIONS = st.tuples(st.floats(0, 96), st.floats(0, 64))
SIZES = st.tuples(st.floats(2, 30), st.floats(2, 30))
POINTS = st.builds(Objects.from_points, POSITIONS, LABELS)
BOXES = st.builds(
    lambda position, size, label: Objects.from_boxes(
        np.clip([np.subtract(position, size), np.add(position, size)], 0, (96, 64)), label
    ),
    POSITIONS,
    SIZES,
    LABELS,
)
OBJECTS = st.lists(POINTS | BOXES, min_size=1, max_size=12).map(Objects.concatenate)


def read_table(directory):
    with (directory / "objects.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return Objects.concatenate(
        Objects.from_boxes([row[key] for key in ("x1", "y1", "x2", "y2")], row["label"].removeprefix("'"))
        if row["shape"] == "rectangle"
        else Objects.from_points([row["x"], row["y"]], row["label"].removeprefix("'"))
        for row in rows
    )


def transfer_objects(tmp_path, dataset_format):
    """Export and read back. Return the objects in pixels of the 96×64 source, and the directory with the images."""
    directory = tmp_path / "export"
    assert not export_dataset(tmp_path / "source", dataset_format, directory).failures
    if dataset_format == "csv":
        return read_table(directory), directory / "images"
    if dataset_format != "labelme":
        assert not import_dataset(directory, dataset_format, tmp_path / "import").failures
        directory = tmp_path / "import"
    objects = Objects.concatenate(record.read_annotation().counted_objects for record in find_image_records(directory))
    return replace(objects, boxes=objects.boxes / (6 if dataset_format == "fsc147" else 1)), directory


@pytest.mark.parametrize("dataset_format", ExportFormat)
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(objects=OBJECTS)
def test_every_object_round_trips(tmp_path, add_image, dataset_format, objects):
    for path in tmp_path.iterdir():
        shutil.rmtree(path)
    expected = add_image("a.jpg", objects).read_annotation().counted_objects
    actual, _ = transfer_objects(tmp_path, dataset_format)
    assert sorted(actual.labels) == sorted(expected.labels)
    for label in expected.label_names:
        first, second = actual[actual.labels == label], expected[expected.labels == label]
        assert len(match_points(first.centers, second.centers, 0.01)[0]) == len(second)
        # FSC-147 holds three boxes per class; further boxes become points.
        max_box_count = 3 if dataset_format == "fsc147" else len(second)
        if second.is_box.sum() <= max_box_count:
            assert first.boxes[first.is_box] == pytest.approx(second.boxes[second.is_box], abs=0.01)


@pytest.mark.parametrize("dataset_format", ExportFormat)
@pytest.mark.parametrize(("orientation", "suffix"), [*((number, ".jpg") for number in range(1, 9)), (6, ".HEIC")])
def test_point_stays_on_its_object_in_every_export(
    tmp_path, write_oriented_image, locate_spot, dataset_format, orientation, suffix
):
    write_oriented_image(tmp_path / f"source/a{suffix}", orientation)
    annotation = Annotation((96, 64), Objects.from_points([12, 8], "berry")).record_status(Status.FINISHED)
    get_image_record(tmp_path / f"source/a{suffix}").write_annotation(annotation)
    objects, directory = transfer_objects(tmp_path, dataset_format)
    with Image.open(directory / "a.jpg") as image:
        assert (image.format, image.getexif().get(274, 1)) == ("JPEG", 1)
        assert np.divide(locate_spot(image), image.height / 64) == pytest.approx([12, 8], abs=0.5)
    assert objects.centers == pytest.approx(np.array([[12, 8]]), abs=0.01)


@pytest.mark.parametrize("dataset_format", ExportFormat)
def test_similar_and_unusual_names_never_collide(tmp_path, add_image, dataset_format):
    names = ["1.jpg", "a/1.jpg", "b/1.jpg", "a/1.png", "a/1.tif", "a_1.jpg", "A/1.jpg", "train/1.jpg", "蓝莓/é <b>.jpg"]
    for index, name in enumerate(names):
        add_image(name, Objects.from_points([5 + index, 9], "berry"))
    objects, directory = transfer_objects(tmp_path, dataset_format)
    assert sorted(objects.centers[:, 0].round()) == list(range(5, 5 + len(names)))
    assert len({record.image_path.read_bytes() for record in find_image_records(directory)}) == len(names)


@pytest.mark.parametrize("dataset_format", ExportFormat)
def test_2000_objects_are_not_capped(tmp_path, add_image, dataset_format):
    add_image("a.jpg", Objects.from_points(np.random.default_rng(0).uniform(0, 64, (2000, 2)), "berry"))
    assert len(transfer_objects(tmp_path, dataset_format)[0]) == 2000


@pytest.mark.parametrize(
    ("dataset_format", "output_name"),
    [("coco", "out"), ("coco", "out.json"), ("yolo", "out"), ("cvat", "out"), ("cvat", "out.xml")],
)
def test_image_without_objects_stays_finished_with_count_0(
    tmp_path, add_image, read_directory, dataset_format, output_name
):
    add_image("a.jpg")
    add_image("row/empty.jpg", Objects.create_empty())
    export_dataset(tmp_path / "source", dataset_format, tmp_path / output_name)
    import_dataset(tmp_path / output_name, dataset_format, tmp_path / "import")
    annotations = read_directory(tmp_path / "import")
    assert {name: annotation.counts for name, annotation in annotations.items()} == {
        "a.jpg": {"berry": 3},
        "row/empty.jpg": {"berry": 0},
    }
    assert all(annotation.is_ground_truth() for annotation in annotations.values())
