import csv
import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from maskcount import export_dataset
from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.edits import set_predicted_sizes
from maskcount.annotation.errors import FileError, OperationCancelledError
from maskcount.annotation.formats.density import compute_density_map
from maskcount.annotation.formats.options import SPLIT_NAMES, ExportOptions
from maskcount.annotation.formats.transfer import Omission
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import ExtentOrigin, Objects, Origin
from maskcount.annotation.project import update_project
from maskcount.annotation.regions import Region
from maskcount.annotation.sizes import SCALE_CAVEAT, ScaleLine
from maskcount.app.exporting import preview_export

EXPORT_AND_WAIT = """
import sys
from pathlib import Path
from maskcount import export_dataset
def wait_for_kill(completed, total):
    if any(Path(sys.argv[2]).parent.rglob("*.maskcount-export/images/*")):
        print(flush=True)
        input()
export_dataset(sys.argv[1], "coco", sys.argv[2], on_progress=wait_for_kill)
"""


@pytest.fixture
def export(tmp_path):
    def run(dataset_format, name="out", **options):
        return export_dataset(tmp_path / "source", dataset_format, tmp_path / name, ExportOptions(**options))

    return run


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_status_selects_the_images(tmp_path, add_image, export, write_image, write_labelme):
    for status in set(Status) - {Status.NEW, Status.EXTERNAL}:
        add_image(f"{status}.jpg", status=status)
    for seed, (name, shapes) in enumerate({"points": [[[1, 1]]], "boxes": [[[1, 1], [9, 9]]], "new": None}.items()):
        write_image(tmp_path / f"source/{name}.jpg", seed=100 + seed)
        if shapes:
            write_labelme(tmp_path / f"source/{name}.json", shapes)

    def list_exported(name, **options):
        result = export("labelme", name, **options)
        assert result.image_count + len(result.omissions) == 9
        return {record.image_path.stem for record in find_image_records(tmp_path / name)}

    assert list_exported("1") == {"finished", "approved", "points"}
    assert list_exported("2", assume_finished=True) == {"finished", "approved", "points", "boxes"}
    assert list_exported("3", approved_only=True) == {"approved"}
    update_project(tmp_path / "source", lambda project: replace(project, external_files_complete=False))
    assert list_exported("4") == {"finished", "approved"}


def test_omitted_shapes_are_reported_and_excluded_pixels_are_blank(tmp_path, add_image, export):
    points = Objects.from_points([[15, 15], [40, 30], [80, 30], [-5, 3]], "berry")
    add_image(
        "a.png",
        Objects.concatenate([Objects.from_boxes([10, 10, 20, 20], "berry"), points]),
        regions=(Region("", ((64, 0), (96, 0), (96, 64), (64, 64)), True),),
        other_shapes=({"label": "leaf", "points": [[1, 1], [2, 2]], "shape_type": "line"},),
    )
    result = export("cvat")
    assert (result.object_count, [omission.shape_count for omission in result.omissions]) == (2, [1] * 4)
    pixels, source_pixels = (
        np.asarray(Image.open(tmp_path / name)) for name in ("out/images/train/a.png", "source/a.png")
    )
    assert not pixels[:, 65:].any()
    assert np.array_equal(pixels[:, :63], source_pixels[:, :63])


def test_manifest_has_checksums_and_statistics(tmp_path, add_image, export):
    add_image("a.jpg")
    add_image("b.jpg", Objects.from_points([1, 1], "leaf"))
    assert any("not finished for every label" in note for note in export("yolo").notes)
    manifest_path = tmp_path / "out/maskcount-manifest.json"
    manifest = json.loads(manifest_path.read_bytes())
    paths = [path for path in (tmp_path / "out").rglob("*") if path.is_file() and path != manifest_path]
    assert manifest["sha256"] == {
        path.relative_to(tmp_path / "out").as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths
    }
    assert manifest["statistics"]["all"]["label_counts"] == {"berry": 3, "leaf": 1}
    assert manifest["statistics"]["all"]["objects_per_image"] == {"min": 1, "mean": 2, "max": 3}


def test_each_object_has_its_own_box_with_its_source(tmp_path, add_image, export):
    generated = Objects.from_boxes([60, 10, 70, 24], "berry", Origin.MODEL)
    predicted = Objects.from_points([94, 30], "berry", sizes=[10, 14])
    adjusted = Objects.from_points([40, 30], "berry", sizes=[10, 14], extent_origin=ExtentOrigin.DRAWN)
    objects = Objects.from_boxes([10, 10, 20, 24], "berry").append(generated, predicted, adjusted)
    add_image(
        "a.jpg", objects.append(Objects.from_points([40, 50], "berry")), scale_line=ScaleLine((0, 0), (20, 0), 10)
    )
    assert "Boxes: 2 drawn, 1 predicted, 2 assumed." in export("coco", "out.json").notes
    annotations = json.loads((tmp_path / "out.json").read_bytes())["annotations"]
    assert [(item["bbox"], item["box_source"], item["bbox_estimated"]) for item in annotations] == [
        ([10, 10, 10, 14], "drawn", False),
        ([60, 10, 10, 14], "assumed", True),
        ([89, 23, 7, 14], "predicted", True),
        ([35, 23, 10, 14], "drawn", False),
        ([35, 43, 10, 14], "assumed", True),
    ]
    assert annotations[2]["keypoints"] == [94, 30, 2]
    assert SCALE_CAVEAT in export("csv", "out.csv").notes
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        sizes = [(row["size_px"], row["size"], row["unit"]) for row in csv.DictReader(file)]
    measured, unknown = ("11.832", "5.91608", "mm"), ("", "", "")
    assert sizes == [measured, unknown, measured, measured, unknown]
    export("fsc147")
    [item] = json.loads((tmp_path / "out/annotation_FSC147_384.json").read_bytes()).values()
    assert item["box_examples_estimated"] == [False, True, True]


def test_other_tools_outlines_are_exported_with_their_extents(tmp_path, export, write_image, write_labelme):
    write_image(tmp_path / "source/a.jpg")
    circle = {"label": "berry", "points": [[30, 30], [33, 34]], "shape_type": "circle"}
    write_labelme(tmp_path / "source/a.json", [circle, [[60, 30]]])
    export("coco", "out.json")
    annotations = json.loads((tmp_path / "out.json").read_bytes())["annotations"]
    assert [item["bbox"] for item in annotations if item["box_source"] == "drawn"] == [[25, 25, 10, 10]]


def fit_square_boxes(record, annotation):
    rows = np.flatnonzero(~annotation.objects.is_box)
    return set_predicted_sizes(annotation, rows, np.full((len(rows), 2), 6))


@pytest.mark.parametrize("dataset_format", ["labelme", "yolo"])
def test_fitted_boxes_reach_the_export_and_not_the_source(tmp_path, add_image, read_directory, dataset_format):
    record = add_image("a.jpg", Objects.from_points([40, 30], "berry"))
    content = record.annotation_path.read_bytes()
    result = export_dataset(tmp_path / "source", dataset_format, tmp_path / "out", fit_boxes=fit_square_boxes)
    assert result.notes[0] == "Boxes: 0 drawn, 1 predicted, 0 assumed."
    if dataset_format == "yolo":
        assert np.loadtxt(tmp_path / "out/labels/train/a.txt")[1:] * (96, 64, 96, 64) == pytest.approx([40, 30, 6, 6])
    else:
        assert read_directory(tmp_path / "out")["a.jpg"].extents.tolist() == [[37, 27, 43, 33]]
    assert record.annotation_path.read_bytes() == content


def test_preview_writes_nothing_and_agrees_with_the_export(tmp_path, add_image, export):
    for index in range(10):
        add_image(f"{index}.jpg")
    add_image("leaf.png", Objects.from_points([0, 0], "leaf"))
    add_image("draft.jpg", status=Status.DRAFT)
    paths = set(tmp_path.rglob("*"))
    preview = preview_export(tmp_path / "source", "coco")
    assert set(tmp_path.rglob("*")) == paths
    assert preview.result.omissions == [Omission("draft.jpg", "not finished")]
    assert {crop.label for crop in preview.crops} == {"berry", "leaf"}
    export("coco")
    statistics = json.loads((tmp_path / "out/maskcount-manifest.json").read_bytes())["statistics"]
    assert {(total.split, total.label): total.object_count for total in preview.totals if total.object_count} == {
        (split, label): count for split in SPLIT_NAMES for label, count in statistics[split]["label_counts"].items()
    }


def test_preview_crop_shows_the_fitted_box_around_its_object(tmp_path, write_oriented_image, locate_spot):
    write_oriented_image(tmp_path / "source/a.png", 6)
    annotation = Annotation((96, 64), Objects.from_points([12, 8], "berry")).record_status(Status.FINISHED)
    find_image_records(tmp_path / "source")[0].write_annotation(annotation)
    [crop] = preview_export(tmp_path / "source", "yolo", fit_boxes=fit_square_boxes).crops
    assert crop.box_source == "predicted"
    assert locate_spot(crop.pixels) == pytest.approx([64, 64], abs=7)


def test_spellings_and_former_labels_are_not_classes(tmp_path, add_image, export):
    for index, label in enumerate(["cherry", "Cherry", "cherry "]):
        add_image(f"{index}.jpg", Objects.from_points([9, 9], label), finished_labels=("object",))
    export("yolo")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {0: "cherry"}


def test_identical_and_similar_images_are_all_exported_in_one_split(add_image, export):
    for index in range(4):
        add_image(f"{index}.jpg", seed=0, size=(96, 64) if index < 2 else (192, 128))
    assert export("yolo").split_counts == {"train": 4, "val": 0, "test": 0}


def test_missing_second_approval_is_named(add_image, export):
    record = add_image("a.jpg", status=Status.APPROVED)
    record.write_annotation(replace(record.read_annotation(), status=Status.FINISHED))
    assert "only review round 1 of 2" in export("coco", approved_only=True).failures[0].cause


def test_geojson_has_map_coordinates_and_sizes(tmp_path, add_image, export):
    record = add_image("field.tif", Objects.from_points([40, 30], "palm", sizes=[4, 9]), status=Status.UNREVIEWED)
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0)),
        (33922, "d", 6, (0, 0, 0, 499_980, 5_000_015, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    ]
    tifffile.imwrite(record.image_path, record.read_pixels(), extratags=tags)
    add_image("photograph.jpg")
    result = export("geojson", "out.geojson")
    assert result.omissions == [Omission("photograph.jpg", "neither a GeoTIFF nor beside a world file")]
    [feature] = json.loads((tmp_path / "out.geojson").read_bytes())["features"]
    assert feature["geometry"]["coordinates"] == pytest.approx([15, 45.153477], abs=1e-6)
    expected = {"map_x": 500_000, "map_y": 5_000_000, "epsg": 32633, "status": "unreviewed", "unit": "m"}
    assert feature["properties"].items() >= expected.items()
    assert feature["properties"]["size"] == pytest.approx(3, rel=0.001)


def test_yolo_values_are_in_range_and_points_are_kept(tmp_path, add_image, export):
    add_image("a.jpg", Objects.from_points([[0, 0], [96, 64], [50, 30]], "no"))
    result = export("yolo", split_weights=(1, 0, 0))
    rows = np.loadtxt(tmp_path / "out/labels/train/a.txt")
    assert rows.shape == (3, 5) and rows.min() >= 0 and rows.max() <= 1 and rows[:, 3:].all()
    configuration = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert configuration == {"train": "images/train", "val": "images/train", "names": {0: "no"}}
    assert "data.yaml uses the train images for val." in result.notes


@pytest.mark.parametrize(("tile_size", "image_count", "width"), [(None, 1, 768), (100, 2, 384)])
def test_fsc147_meets_the_loaders_requirements(tmp_path, add_image, export, tile_size, image_count, width):
    points = Objects.from_points([[0, 0], [100, 50], [200, 100], [150, 20]], "green pear")
    add_image(
        "a b.png", Objects.concatenate([Objects.from_boxes([10, 10, 20, 30], "green pear"), points]), size=(200, 100)
    )
    add_image("empty.jpg", Objects.create_empty())
    assert export("fsc147", tile_size=tile_size).omissions[0].image == "empty.jpg"
    directory = tmp_path / "out"
    items = json.loads((directory / "annotation_FSC147_384.json").read_bytes())
    assert (len(items), sum(len(item["points"]) for item in items.values())) == (image_count, 5)
    assert list(items) in json.loads((directory / "Train_Test_Val_FSC_147.json").read_bytes()).values()
    assert (directory / "ImageClasses_FSC147.txt").read_text().splitlines() == [f"{name}\tgreen pear" for name in items]
    first_box = next(iter(items.values()))["box_examples_coordinates"][0]
    assert first_box == [[38.4, 38.4], [38.4, 115.2], [76.8, 115.2], [76.8, 38.4]]
    for name, item in items.items():
        assert " " not in name and np.shape(item["box_examples_coordinates"]) == (3, 4, 2)
        assert Image.open(directory / "images_384_VarV2" / name).size == (width, 384)
        for variant, shape in (("384", (384, width)), ("512_512_object", (512, 512))):
            density = np.load(directory / f"gt_density_map_adaptive_{variant}_VarV2" / name.replace(".jpg", ".npy"))
            assert (density.dtype, density.shape) == (np.float32, shape)
            assert density.sum() == pytest.approx(len(item["points"]), rel=1e-4)


@given(st.lists(st.tuples(st.floats(0, 40), st.floats(0, 30)), max_size=20), st.floats(0, 100))
def test_density_map_sums_to_the_count(points, sigma):
    density = compute_density_map(np.reshape(points, (-1, 2)), (40, 30), sigma)
    assert density.sum() == pytest.approx(len(points), rel=1e-4)


def test_density_map_has_the_requested_center_and_width():
    density = compute_density_map(np.array([[40.0, 30.0]]), (80, 60), (2, 5))
    for axis, center, sigma in ((0, 40, 2), (1, 30, 5)):
        profile = density.sum(axis=axis)
        assert np.sqrt(profile @ (np.arange(len(profile)) + 0.5 - center) ** 2) == pytest.approx(sigma, rel=0.01)


def test_csv_keeps_formulas_as_text_and_lists_empty_images(tmp_path, add_image, export):
    add_image("=1+1.jpg", Objects.from_points([1, 2], "@x"))
    add_image("empty.jpg", Objects.create_empty())
    export("csv", "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["image"], row["label"], row["x"]) for row in csv.DictReader(file)]
    assert rows == [("'=1+1.jpg", "'@x", "1.0"), ("empty.jpg", "", "")]


def test_labelme_export_keeps_unknown_keys_and_opens_in_labelme(tmp_path, add_image, export, labelme_module):
    record = add_image("IMG.HEIC", status=Status.APPROVED)
    record.write_annotation(replace(record.read_annotation(), source={"farm": "north"}))
    export("labelme")
    loaded = labelme_module.read_label_file(filename=str(tmp_path / "out/IMG.json"))
    assert (loaded.image_path, loaded.other_data["farm"]) == ("IMG.jpg", "north")
    assert find_image_records(tmp_path / "out")[0].read_annotation() == record.read_annotation()


def test_bad_inputs_fail_alone(tmp_path, add_image, export):
    add_image("good.jpg")
    add_image("broken.jpg").annotation_path.write_text("{")
    truncated_path = add_image("truncated.jpg").image_path
    truncated_path.write_bytes(truncated_path.read_bytes()[:-300])
    result = export("coco")
    assert (result.image_count, [error.path.name for error in result.failures]) == (1, ["broken.json", "truncated.jpg"])


@pytest.mark.parametrize(
    "content",
    ['{"shapes": [{"label": "be', '{"shapes": [], "imagePath": "../images/b.jpg", "imageWidth": 9, "imageHeight": 9}'],
)
def test_bad_file_in_another_directory_is_named(tmp_path, add_image, export, write_image, content):
    add_image("good.jpg")
    write_image(tmp_path / "source/images/b.jpg", seed=9)
    (tmp_path / "source/labels").mkdir()
    (tmp_path / "source/labels/b.json").write_text(content)
    result = export("coco")
    assert ([error.path.name for error in result.failures], result.omissions) == (["b.json"], [])


@pytest.mark.parametrize("name", ["out", "out.json"])
def test_second_export_to_one_output_is_refused(tmp_path, add_image, export, name):
    for index in range(4):
        add_image(f"{index}.jpg")
    refusals = []

    def start_second_export(completed, total):
        if any(tmp_path.glob("*.maskcount-export/*")):
            with pytest.raises(FileError, match="another export is writing") as refusal:
                export("coco", name)
            refusals.append(refusal)

    export_dataset(tmp_path / "source", "coco", tmp_path / name, on_progress=start_second_export)
    assert refusals
    assert len(list(tmp_path.glob("out*/**/*.jpg"))) == 4


def test_nothing_is_written_without_a_finished_image(tmp_path, add_image, export):
    add_image("a.jpg", status=Status.DRAFT)
    result = export("coco")
    assert result.omissions == [Omission("a.jpg", "not finished")]
    assert result.failures[0].cause == "no finished image to export (not finished: 1)"
    assert list_names(tmp_path) == ["source"]


@pytest.mark.parametrize("name", ["source", "source/out", "source/out.json"])
def test_existing_output_is_never_overwritten_or_exported_again(tmp_path, add_image, export, name):
    add_image("a.jpg")
    if name != "source":
        export("coco", name)
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(FileError, match="already exists"):
        export("coco", name)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == contents
    assert len(find_image_records(tmp_path / "source")) == 1


@pytest.mark.parametrize("output_exists", [False, True])
def test_killed_export_leaves_no_output_and_can_be_repeated(tmp_path, add_image, export, output_exists):
    add_image("a.jpg")
    if output_exists:
        (tmp_path / "out").mkdir()
    command = [sys.executable, "-c", EXPORT_AND_WAIT, tmp_path / "source", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
        process.wait()
    assert not list(tmp_path.glob("out/[!.]*"))
    assert export("coco").image_count == 1
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(("method_name", "code"), [("open", errno.ENOSPC), ("mkdir", errno.EROFS)])
def test_full_or_read_only_disk_leaves_no_output(tmp_path, add_image, export, monkeypatch, method_name, code):
    add_image("a.jpg")
    method = getattr(Path, method_name)

    def fail_in_staging(path, *arguments, **options):
        if ".maskcount-export" in str(path):
            raise OSError(code, os.strerror(code))
        return method(path, *arguments, **options)

    monkeypatch.setattr(Path, method_name, fail_in_staging)
    with pytest.raises(FileError, match=f"out: cannot write: {os.strerror(code)}"):
        export("yolo")
    assert list_names(tmp_path) == ["source"]


def test_vanished_output_directory_fails_the_export(tmp_path, add_image):
    add_image("a.jpg")
    with pytest.raises(FileError, match="cannot write"):
        export_dataset(
            tmp_path / "source",
            "coco",
            tmp_path / "card/out",
            on_progress=lambda *_: shutil.rmtree(tmp_path / "card", ignore_errors=True),
        )
    assert list_names(tmp_path) == ["source"]


def test_cancelled_export_leaves_no_output(tmp_path, add_image):
    add_image("a.jpg")
    with pytest.raises(OperationCancelledError):
        export_dataset(tmp_path / "source", "coco", tmp_path / "out", is_cancelled=lambda: any(tmp_path.glob(".*/*")))
    assert list_names(tmp_path) == ["source"]
