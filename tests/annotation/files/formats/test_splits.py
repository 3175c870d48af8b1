import errno
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from maskcount import export_dataset
from maskcount.annotation.formats.options import ExportOptions
from maskcount.annotation.formats.split_history import import_split_history
from maskcount.annotation.formats.splits import distribute_scenes, get_scene_name
from maskcount.annotation.locks import FileLock
from maskcount.inference.migration import open_directory


@pytest.fixture
def export_splits(tmp_path):
    def export(seed=0, source="source", weights=(2, 1, 1)):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        export_dataset(tmp_path / source, "csv", tmp_path / "out", ExportOptions(seed=seed, split_weights=weights))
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
    assert Counter(splits.values()) == {"train": 30, "val": 15, "test": 15}
    assert export_splits(seed=1) != splits
    for index in range(10):
        add_image(f"0 copy of {index}.jpg", seed=index)
        add_image(f"new{index}.jpg")
    shutil.copytree(tmp_path / "source", tmp_path / "moved")
    assert export_splits(source="moved").items() >= splits.items()


def test_five_tiles_of_two_photographs_are_mostly_train(add_image, export_splits):
    for name in ("IMGP8608_11", "IMGP8608_19", "IMGP8611_17", "IMGP8611_22", "IMGP8611_29"):
        add_image(f"{name}.jpg")
    assert Counter(export_splits(weights=(80, 10, 10)).values()) == {"train": 3, "val": 2}


@given(
    st.lists(st.tuples(st.integers(1, 9), st.floats(0, 1)), min_size=1, max_size=40),
    st.booleans(),
    st.sampled_from([(80, 10, 10), (70, 20, 10), (1, 1, 1), (9, 1, 0), (1, 0, 1), (1, 0, 9)]),
)
def test_shares_are_met_to_within_one_scene(scenes, has_single_images, weights):
    sizes = [1 if has_single_images else size for size, _ in scenes]
    fractions = ExportOptions(split_weights=weights).split_fractions
    splits = distribute_scenes(sizes, [position for _, position in scenes], [""] * len(scenes), fractions)
    assert "train" in splits
    assert ("val" in splits) == (len(scenes) > 1 and weights[1] > 0)
    for name, fraction in fractions.items():
        count = sum(size for size, split in zip(sizes, splits, strict=True) if split == name)
        assert abs(count - fraction * sum(sizes)) <= (1.5 * max(sizes) if fraction else 0)


def test_growing_dataset_keeps_its_splits_and_shares(tmp_path, add_image, export_splits):
    splits = {}
    for index in range(10):
        add_image(f"row/{index}.jpg")
        previous_splits, splits = splits, export_splits(weights=(80, 10, 10))
        assert splits.items() >= previous_splits.items()
    assert Counter(splits.values()) == {"train": 8, "val": 1, "test": 1}
    (tmp_path / "source/row").rename(tmp_path / "source/block")
    assert export_splits(weights=(80, 10, 10)) == {name.replace("row", "block"): splits[name] for name in splits}


def test_read_only_directory_is_exported_and_keeps_its_splits(tmp_path, add_image, export_splits, monkeypatch):
    create_file = FileLock._create_file

    def create_file_outside_source(lock):
        if lock.path.is_relative_to(tmp_path / "source"):
            raise OSError(errno.EROFS, "Read-only file system")
        return create_file(lock)

    monkeypatch.setattr(FileLock, "_create_file", create_file_outside_source)
    for index in range(4):
        add_image(f"{index}.jpg")
    splits = export_splits()
    for index in range(8):
        add_image(f"new{index}.jpg")
    assert export_splits().items() >= splits.items()
    assert not list((tmp_path / "source").glob("maskcount*"))


def test_train_is_filled_when_its_images_are_gone(tmp_path, add_image, export_splits):
    for index in range(4):
        add_image(f"{index}.jpg")
    for name, split in export_splits().items():
        if split == "train":
            (tmp_path / "source" / name).with_suffix(".json").unlink()
    assert sorted(export_splits().values()) == ["train", "val"]


def test_version_1_splits_survive_a_move(tmp_path, add_image, export_splits):
    for index in range(5):
        add_image(f"{index}.jpg")
    [history_path] = (Path(__file__).parent / "version1/splits").iterdir()
    import_split_history(open_directory(tmp_path / "source"), history_path)
    for index in range(20):
        add_image(f"new{index}.jpg")
    (tmp_path / "source").rename(tmp_path / "moved")
    splits = export_splits(seed=3, source="moved", weights=(1, 1, 1))
    assert splits.items() >= json.loads(history_path.read_bytes())["splits"].items()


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
