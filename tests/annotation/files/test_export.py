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
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.errors import FileError, OperationCancelledError
from maskcount.annotation.formats.density import compute_density_map
from maskcount.annotation.formats.exporting import export_dataset
from maskcount.annotation.formats.options import ExportOptions
from maskcount.annotation.formats.transfer import Omission
from maskcount.annotation.model import Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.project import Project, write_project
from maskcount.annotation.regions import Region

EXPORT_AND_WAIT = """
import sys
from maskcount.annotation.formats.exporting import export_dataset
def wait_for_kill(completed, total):
    if completed == total:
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
    write_project(Project(tmp_path / "source", external_files_complete=False))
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
    pixels, source_pixels = (np.asarray(Image.open(tmp_path / name)) for name in ("out/images/a.png", "source/a.png"))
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


def test_pycocotools_loads_the_export(tmp_path, add_image, export):
    add_image("a.jpg")
    add_image("b.jpg", Objects.from_points([0, 0], "蓝莓"))
    export("coco", split_weights=(1, 0, 0))
    dataset = COCO(str(tmp_path / "out/annotations/instances_train.json"))
    annotations = dataset.loadAnns(dataset.getAnnIds())
    assert [annotation["bbox_estimated"] for annotation in annotations] == [False, True, True, True]
    assert (annotations[0]["bbox"], annotations[0]["area"]) == ([10, 10, 10, 14], 140)
    assert (annotations[1]["keypoints"], annotations[1]["area"]) == ([40, 30, 2], 140)
    assert annotations[3]["bbox"][:2] == [0, 0]
    assert dataset.cats[annotations[3]["category_id"]]["name"] == "蓝莓"
    assert all((tmp_path / "out/images" / image["file_name"]).is_file() for image in dataset.imgs.values())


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


def test_nothing_is_written_without_a_finished_image(tmp_path, add_image, export):
    add_image("a.jpg", status=Status.DRAFT)
    result = export("coco")
    assert result.omissions == [Omission("a.jpg", "not finished")]
    assert (result.failures[0].cause, list_names(tmp_path)) == ("no finished image to export", ["source"])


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
