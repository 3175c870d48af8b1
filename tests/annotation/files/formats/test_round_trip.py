import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from maskcount import export_dataset
from maskcount.annotation.dataset import find_image_records, get_image_record
from maskcount.annotation.formats.importing import import_dataset
from maskcount.annotation.formats.options import ExportFormat
from maskcount.annotation.matching import match_points
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import ExtentOrigin, Objects
from maskcount.annotation.platforms import IS_LINUX
from maskcount.annotation.project import read_project

FORMATS = [name for name in ExportFormat if name != "geojson"]
LABELS = st.sampled_from(["berry", "蓝莓", "<b>x & \"y'", "=1+1", "no", "a: b"])
POSITIONS = st.tuples(st.floats(0, 96), st.floats(0, 64))
SIZES = st.tuples(st.floats(2, 30), st.floats(2, 30))
POINTS = st.builds(Objects.from_points, POSITIONS, LABELS)
SIZED_POINTS = st.builds(
    Objects.from_points,
    POSITIONS,
    LABELS,
    sizes=SIZES,
    extent_origin=st.sampled_from([ExtentOrigin.PREDICTED, ExtentOrigin.DRAWN]),
)
BOXES = st.builds(
    lambda position, size, label: Objects.from_boxes(
        np.clip([np.subtract(position, size), np.add(position, size)], 0, (96, 64)), label
    ),
    POSITIONS,
    SIZES,
    LABELS,
)
OBJECTS = st.lists(POINTS | SIZED_POINTS | BOXES, min_size=1, max_size=12).map(Objects.concatenate)


def transfer_objects(tmp_path, dataset_format):
    """Export and read back. Return the objects in pixels of the 96×64 source, and the directory with the images."""
    directory = tmp_path / "export"
    assert not export_dataset(tmp_path / "source", dataset_format, directory).failures
    if dataset_format != "labelme":
        assert not import_dataset(directory, dataset_format, tmp_path / "import").failures
        directory = tmp_path / "import"
    objects = Objects.concatenate(record.read_annotation().counted_objects for record in find_image_records(directory))
    return replace(objects, boxes=objects.boxes / (6 if dataset_format == "fsc147" else 1)), directory


@pytest.mark.parametrize("dataset_format", FORMATS)
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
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
        if dataset_format != "fsc147":
            assert first.extent_origins.tolist() == second.extent_origins.tolist()
            extents = [Annotation((96, 64), table).extents[table.extent_origins > 0] for table in (first, second)]
            assert extents[0] == pytest.approx(extents[1], abs=0.01)
        # FSC-147 holds three boxes per class; further boxes become points.
        max_box_count = 3 if dataset_format == "fsc147" else len(second)
        if second.is_box.sum() <= max_box_count:
            assert first.boxes[first.is_box] == pytest.approx(second.boxes[second.is_box], abs=0.01)


@pytest.mark.parametrize("dataset_format", FORMATS)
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


@pytest.mark.parametrize("dataset_format", FORMATS)
def test_similar_and_unusual_names_never_collide(tmp_path, add_image, dataset_format):
    names = ["1.jpg", "a/1.jpg", "b/1.jpg", "a/1.png", "a/1.tif", "a_1.jpg", "train/1.jpg", "蓝莓/é & b.jpg"]
    if IS_LINUX:
        names.append("A/1.jpg")
    for index, name in enumerate(names):
        add_image(name, Objects.from_points([5 + index, 9], "berry"))
    objects, directory = transfer_objects(tmp_path, dataset_format)
    assert sorted(objects.centers[:, 0].round()) == list(range(5, 5 + len(names)))
    assert len({record.image_path.read_bytes() for record in find_image_records(directory)}) == len(names)


@pytest.mark.parametrize("dataset_format", FORMATS)
def test_2000_objects_are_not_capped(tmp_path, add_image, dataset_format):
    add_image("a.jpg", Objects.from_points(np.random.default_rng(0).uniform(0, 64, (2000, 2)), "berry"))
    assert len(transfer_objects(tmp_path, dataset_format)[0]) == 2000


@pytest.mark.parametrize(
    ("dataset_format", "output_name"),
    [("coco", "out"), ("coco", "out.json"), ("yolo", "out"), ("cvat", "out"), ("cvat", "out.xml"), ("csv", "out")],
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
    assert all(map(read_project(tmp_path / "import").is_complete, annotations.values()))


@pytest.mark.parametrize("dataset_format", ["coco", "yolo", "cvat", "csv", "fsc147"])
def test_each_label_keeps_its_count_or_stays_unknown(tmp_path, add_image, read_directory, dataset_format):
    ripe, unripe = Objects.from_points([[9, 9], [30, 9]], "ripe"), Objects.from_points([50, 50], "unripe")
    add_image("both.jpg", ripe.append(unripe))
    add_image("unknown.jpg", ripe)
    add_image("zero.jpg", ripe, finished_labels=("unripe",))
    transfer_objects(tmp_path, dataset_format)
    annotations = read_directory(tmp_path / "import")
    assert {name: annotation.counts for name, annotation in annotations.items()} == {
        "both.jpg": {"ripe": 2, "unripe": 1},
        "unknown.jpg": {"ripe": 2},
        "zero.jpg": {"ripe": 2} if dataset_format == "fsc147" else {"ripe": 2, "unripe": 0},
    }
    assert not read_project(tmp_path / "import").is_label_complete(annotations["unknown.jpg"], "unripe")


@pytest.mark.parametrize(("dataset_format", "name"), [("yolo", "estimated-boxes.json"), ("cvat", "annotations.xml")])
def test_label_is_unknown_where_an_export_does_not_record_it(tmp_path, add_image, read_directory, dataset_format, name):
    for label in ("ripe", "unripe"):
        add_image(f"{label}.jpg", Objects.from_points([9, 9], label))
    export_dataset(tmp_path / "source", dataset_format, tmp_path / "export")
    path = tmp_path / "export" / name
    path.write_text(path.read_text().replace("finished_labels", "other"))
    import_dataset(tmp_path / "export", dataset_format, tmp_path / "import")
    assert read_directory(tmp_path / "import")["ripe.jpg"].counts == {"ripe": 1}


@pytest.mark.parametrize("dataset_format", ["coco", "yolo", "cvat", "csv"])
def test_version_1_export_is_imported_with_its_points(tmp_path, write_image, read_directory, dataset_format):
    directory = shutil.copytree(Path(__file__).parent / "version1" / dataset_format, tmp_path / "source/export")
    write_image(directory / ("images/train/0.jpg" if dataset_format == "yolo" else "images/0.jpg"))
    assert not import_dataset(directory, dataset_format, tmp_path / "import").failures
    objects = read_directory(tmp_path / "import")["0.jpg"].objects
    assert objects.boxes == pytest.approx(np.array([[10, 10, 20, 24], [40, 30, 40, 30], [95, 50, 95, 50]]), abs=0.001)
    assert objects.extent_origins.tolist() == [ExtentOrigin.DRAWN, ExtentOrigin.ASSUMED, ExtentOrigin.ASSUMED]
    if dataset_format == "yolo":
        assert find_image_records(tmp_path / "source") == []  # Its manifest still marks it as an export.
