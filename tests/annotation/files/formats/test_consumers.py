"""The exports, as Ultralytics, Datumaro and pycocotools load them in an environment of their own."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from maskcount import ExportOptions, Objects, export_dataset
from maskcount.annotation.objects import ExtentOrigin

CONSUMER_DIRECTORY = Path(__file__).parents[3] / "consumers"
INTERPRETER_PATH = CONSUMER_DIRECTORY / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
READER_FORMATS = {"ultralytics": "yolo", "datumaro-cvat": "cvat", "datumaro-coco": "coco", "pycocotools": "coco"}
NAMES = [
    *("1.jpg", "1.png", "images/1.jpg", "row/images/2.jpg", "labels/1.jpg", "classes.jpg", "a.b c.JPG"),
    *("train/1.jpg", "val/1.jpg", "test/1.jpg", "蓝莓/é [1].jpg", "empty.jpg"),
]


def create_objects(index):
    drawn = Objects.from_points([70, 40], "no", sizes=[6, 9], extent_origin=ExtentOrigin.DRAWN)
    predicted = Objects.from_points([[30 + index, 30], [94, 2]], "蓝莓", sizes=[[8, 12], [10, 10]])
    return Objects.from_boxes([10, 10, 20, 24], "no").append(drawn, predicted, Objects.from_points([50, 50], "no"))


def list_expected_objects(index, dataset_format):
    assumed_box = [50, 50, 50, 50] if dataset_format == "cvat" else [46, 44.25, 54, 55.75]
    return [
        ["no", 10, 10, 20, 24],
        ["no", *assumed_box],
        ["no", 67, 35.5, 73, 44.5],
        ["蓝莓", 26 + index, 24, 34 + index, 36],
        ["蓝莓", 89, 0, 96, 7],
    ]


@pytest.mark.skipif(not INTERPRETER_PATH.exists(), reason="run `uv sync --project tests/consumers` first")
def test_consumers_load_every_object_on_its_image(tmp_path, add_image):
    indices = {}
    for index, name in enumerate(NAMES):
        record = add_image(name, Objects.create_empty() if name == "empty.jpg" else create_objects(index))
        indices[record.image_path.read_bytes()] = index
    for dataset_format in set(READER_FORMATS.values()):
        export_dataset(
            tmp_path / "source", dataset_format, tmp_path / dataset_format, ExportOptions(split_weights=(2, 1, 1))
        )
    manifest = json.loads((tmp_path / "yolo/maskcount-manifest.json").read_bytes())
    splits = {sample["source"]: sample["split"] for sample in manifest["samples"]}

    command = [INTERPRETER_PATH, "-E", CONSUMER_DIRECTORY / "load_exports.py", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stderr
    loaded = json.loads((tmp_path / "loaded.json").read_bytes())
    for reader, dataset_format in READER_FORMATS.items():
        images = sorted(loaded[reader], key=lambda image: indices[Path(image["path"]).read_bytes()])
        assert [indices[Path(image["path"]).read_bytes()] for image in images] == list(range(len(NAMES))), reader
        for index, (name, image) in enumerate(zip(NAMES, images, strict=True)):
            actual = sorted(image["objects"])
            expected = [] if name == "empty.jpg" else list_expected_objects(index, dataset_format)
            assert (image["split"], [row[0] for row in actual]) == (splits[name], [row[0] for row in expected]), reader
            np.testing.assert_allclose([row[1:] for row in actual], [row[1:] for row in expected], atol=0.01)
