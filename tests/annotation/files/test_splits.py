import json
import shutil
from collections import Counter

import pytest
from PIL import Image

from maskcount.annotation.formats.exporting import export_dataset
from maskcount.annotation.formats.options import ExportOptions
from maskcount.annotation.formats.splits import get_scene_name


@pytest.fixture
def export_splits(tmp_path):
    def export(seed=0, source="source"):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        export_dataset(tmp_path / source, "csv", tmp_path / "out", ExportOptions(seed=seed, split_weights=(2, 1, 1)))
        manifest = json.loads((tmp_path / "out/maskcount-manifest.json").read_bytes())
        return {sample["source"]: sample["split"] for sample in manifest["samples"]}

    return export


def encode_capture_time(minute, second):
    exif = Image.Exif()
    exif[306] = f"2026:07:01 10:{minute:02}:{second:02}"
    return exif.tobytes()


def test_splits_are_seeded_proportional_and_stable_in_another_directory(tmp_path, add_image, export_splits):
    for index in range(60):
        add_image(f"{index}.jpg")
    splits = export_splits()
    assert Counter(splits.values()) == pytest.approx({"train": 30, "val": 15, "test": 15}, abs=8)
    assert export_splits(seed=1) != splits
    for index in range(10):
        add_image(f"0 copy of {index}.jpg", seed=index)
        add_image(f"new{index}.jpg")
    shutil.copytree(tmp_path / "source", tmp_path / "moved")
    assert export_splits(source="moved").items() >= splits.items()


def test_duplicates_tiles_and_bursts_stay_together(add_image, export_splits):
    scenes = [
        [
            f"{index}.jpg",
            f"x/{index}.png",
            f"t{index}_x0_y0.jpg",
            f"t{index}_x0_y512.jpg",
            f"u{index}.jpg",
            f"v{index}.jpg",
        ]
        for index in range(8)
    ]
    for index, names in enumerate(scenes):
        add_image(names[0], seed=1000 + index)
        add_image(names[1], seed=1000 + index, size=(192, 128))
        add_image(names[2])
        add_image(names[3])
        add_image(names[4], exif=encode_capture_time(index, 0))
        add_image(names[5], exif=encode_capture_time(index, 1))
    splits = export_splits()
    assert all(splits[names[index]] == splits[names[index + 1]] for names in scenes for index in (0, 2, 4))
    assert len(set(splits.values())) == 3


def test_earlier_frame_added_later_joins_the_existing_split(add_image, export_splits):
    for index in range(8):
        add_image(f"b{index}.jpg", exif=encode_capture_time(index, 1))
    splits = export_splits()
    for index in range(8):
        add_image(f"a{index}.jpg", exif=encode_capture_time(index, 0))
    assert export_splits() == splits | {name.replace("b", "a"): split for name, split in splits.items()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("row/IMGP8608_11.jpg", "row/IMGP8608"),
        ("DSC_1355_12kv2r4k_2.jpg", "DSC_1355_12kv2r4k"),
        ("field_tile_3.png", "field"),
        ("field-r2-c10.png", "field"),
        ("a_jpg.rf.0f3a.jpg", "a_jpg"),
        ("IMG_1355.jpg", "IMG_1355"),
        ("IMG_20260701_12.jpg", "IMG_20260701_12"),
        ("wheat_crop_2.jpg", "wheat_crop_2"),
        ("orchard_12.jpg", "orchard_12"),
    ],
)
def test_scene_name(name, expected):
    assert get_scene_name(name) == expected
