import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from maskcount.annotation.dataset import find_image_records, get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.inference.model_info import read_model_info
from maskcount.training.synthetic.demo import generate_berry_bush


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    for seed in range(3):
        pixels, objects = generate_berry_bush(seed)
        height, width = pixels.shape[:2]
        start = [width // 2 - 128, height // 2 - 128]
        objects = replace(objects, boxes=objects.boxes - start * 2)
        objects = objects[((objects.centers > 0) & (objects.centers < 256)).all(axis=1)]
        Image.fromarray(pixels[start[1] :, start[0] :][:256, :256]).save(directory / f"{seed}.jpg")
        annotation = Annotation((256, 256), objects).record_status(Status.FINISHED)
        get_image_record(directory / f"{seed}.jpg").write_annotation(annotation)
    return directory


def test_export_import_and_retraining_are_one_path(source, tmp_path, run_maskcount):
    status, [exported], _ = run_maskcount(
        "export", source, "--format", "yolo", "--output", tmp_path / "yolo", "--split", "1,0,0"
    )
    assert (status, exported["image_count"], exported["train"]) == (0, 3, 3)
    status, [imported], _ = run_maskcount(
        "import", tmp_path / "yolo", "--format", "yolo", "--output", tmp_path / "import"
    )
    assert (status, imported["object_count"]) == (0, exported["object_count"])
    for original, copy in zip(find_image_records(source), find_image_records(tmp_path / "import"), strict=True):
        assert copy.read_annotation().counts == original.read_annotation().counts
    model_path = tmp_path / "model.safetensors"
    status, _, errors = run_maskcount("train", tmp_path / "import", "--output", model_path, "--max-minutes", "0.05")
    assert status == 0, errors
    assert set(read_model_info(model_path).labels) == {"ripe", "unripe"}


def test_preview_prints_totals_and_saves_crops(source, tmp_path, run_maskcount):
    arguments = ("export", source, "--format", "coco", "--output", tmp_path / "out")
    status, rows, errors = run_maskcount(*arguments, "--preview-image", tmp_path / "crops.png")
    assert (status, [path.name for path in tmp_path.iterdir()]) == (0, ["crops.png"])
    assert "Would export 3 images (train 2, val 1, test 0)" in errors
    assert sum(row["object_count"] for row in rows) == run_maskcount(*arguments)[1][0]["object_count"]
    assert run_maskcount(*arguments, "--preview-image", tmp_path / "crops.png")[0] == 2


def test_fit_boxes_gives_boxes_to_an_image_with_only_points(write_bush, tmp_path, run_maskcount):
    record, objects = write_bush(tmp_path / "source/a.jpg", size=(192, 160), has_annotation=False)
    record.write_annotation(
        Annotation((192, 160), Objects.from_points(objects.centers, "berry"), status=Status.EXTERNAL)
    )
    arguments = ("export", tmp_path / "source", "--format", "coco", "--fit-boxes", "--output", tmp_path / "out.json")
    assert run_maskcount(*arguments)[0] == 0
    annotations = json.loads((tmp_path / "out.json").read_bytes())["annotations"]
    assert [annotation["box_source"] for annotation in annotations] == ["predicted"] * len(objects)
    sides = np.sqrt([annotation["area"] for annotation in annotations])
    assert np.median(sides) == pytest.approx(np.median(objects.sides), rel=0.5)


def test_failed_input_gives_status_1_and_the_rest_is_exported(source, tmp_path, run_maskcount):
    shutil.copytree(source, tmp_path / "copy")
    (tmp_path / "copy/1.json").write_text("{")
    status, [row], errors = run_maskcount(
        "export", tmp_path / "copy", "--format", "csv", "--output", tmp_path / "out.csv"
    )
    assert (status, row["image_count"]) == (1, 2)
    assert f"error: {tmp_path / 'copy/1.json'}: invalid JSON" in errors


@pytest.mark.parametrize(
    "options",
    [["--format", "voc"], ["--format", "coco", "--split", "nan,1,1"], ["--format", "coco", "--tile-size", 99]],
)
def test_usage_error_gives_status_2(source, tmp_path, run_maskcount, options):
    assert run_maskcount("export", source, "--output", tmp_path / "out", *options)[0] == 2


def test_missing_dataset_gives_one_line(tmp_path, run_maskcount):
    outcome = run_maskcount("import", tmp_path / "absent", "--format", "coco", "--output", tmp_path / "out")
    assert outcome == (1, [], f"error: {tmp_path / 'absent'}: no such file or directory\n")
