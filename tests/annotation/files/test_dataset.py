import base64
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskcount.annotation.dataset import find_image_records, get_image_record, pair_files
from maskcount.annotation.errors import FileError
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects


def test_renamed_pair_opens_and_saves_under_its_new_name(tmp_path, write_image, write_labelme):
    write_image(tmp_path / "a.jpg", (50, 50))
    write_image(tmp_path / "b.jpg")
    record = get_image_record(write_labelme(tmp_path / "b.json", [[[1, 2]]], imagePath="a.jpg"))
    assert record.image_path == tmp_path / "b.jpg"
    record.write_annotation(record.read_annotation())
    assert json.loads((tmp_path / "b.json").read_bytes())["imagePath"] == "b.jpg"
    assert get_image_record(tmp_path / "a.jpg").read_annotation().status is Status.NEW


@pytest.mark.parametrize("step", [1, -1])
def test_images_with_one_stem_keep_their_annotations_as_more_arrive(tmp_path, write_image, step):
    names = ["a/1.jpg", "b/1.jpg", "a/1.png", "a/1.bmp", "a/1.jpg.png", "a/1.png.jpg"][::step]
    for name in names:
        write_image(tmp_path / name)
        get_image_record(tmp_path / name).write_annotation(Annotation((96, 64), Objects.from_points([1, 1], name)))
    records = find_image_records(tmp_path)
    assert [record.read_annotation().objects.labels[0] for record in records] == sorted(names)
    assert [get_image_record(record.annotation_path) for record in records] == records


@given(
    image_names=st.sets(st.from_regex(r"[aA](\.jpg|\.png|\.JPG){1,2}", fullmatch=True), max_size=6),
    json_names=st.sets(st.sampled_from(["a.json", "a.jpg.json", "a.png.json"])),
)
def test_annotation_names_never_collide_on_a_case_insensitive_file_system(image_names, json_names):
    pairs = pair_files(Path("absent"), image_names, image_names | json_names)
    assert len({name.lower() for name in pairs.values()}) == len(image_names)


@pytest.mark.parametrize(
    ("image_name", "annotation_name", "declared_path"),
    [
        ("images/1.jpg", "labels/1.json", r"..\images\1.jpg"),
        ("蓝莓/é.jpg", "蓝莓/é.json", "é.jpg"),
        ("IMG.JPG", "IMG.JSON", "IMG.JPG"),
        ("1.jpg", "first.json", r"C:\Users\ana\1.jpg"),
    ],
)
def test_annotation_is_found(tmp_path, write_image, write_labelme, image_name, annotation_name, declared_path):
    write_image(tmp_path / image_name)
    write_labelme(tmp_path / annotation_name, [[[1, 2]]], encoding="utf-8-sig", imagePath=declared_path)
    [record] = find_image_records(tmp_path)
    assert record == get_image_record(tmp_path / annotation_name)
    assert (record.image_path, record.read_annotation().counts) == (tmp_path / image_name, {"berry": 1})


def test_embedded_images_with_one_declared_name_are_all_found(tmp_path, write_labelme, encode_image):
    for value in (1, 2):
        image_data = base64.b64encode(encode_image(np.full((64, 96, 3), value, np.uint8))).decode()
        write_labelme(tmp_path / f"{value}.json", imagePath="image.jpg", imageData=image_data)
    assert [record.read_pixels().max() for record in find_image_records(tmp_path)] == [1, 2]


def test_scan_skips_system_files_overlays_and_exports(tmp_path, write_image):
    for name in ["b.jpg", "a/c.jpg", "._b.jpg", "__MACOSX/b.jpg", "$RECYCLE.BIN/b.jpg", "b.overlay.jpg", "out/b.jpg"]:
        write_image(tmp_path / name)
    for name in ["Thumbs.db", ".DS_Store", "desktop.ini", "._b.json", "notes.json", "out/maskcount-manifest.json"]:
        (tmp_path / name).write_text("[]")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    assert [record.image_path for record in find_image_records(tmp_path)] == [tmp_path / "a/c.jpg", tmp_path / "b.jpg"]
    assert [record.image_path.name for record in find_image_records(tmp_path, recursive=False)] == ["b.jpg"]
    assert len(find_image_records(tmp_path / "out")) == 1


def test_unreadable_subdirectory_fails_alone(tmp_path, write_image, monkeypatch):
    write_image(tmp_path / "a.jpg")
    (tmp_path / "private").mkdir()
    scan_directory = os.scandir

    def refuse_private(path):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied")
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", refuse_private)
    readable, unreadable = find_image_records(tmp_path)
    assert readable.read_annotation().image_size == (96, 64)
    with pytest.raises(FileError, match="private: cannot read"):
        unreadable.read_annotation()


def test_missing_path_and_missing_image_are_named(tmp_path, write_labelme):
    with pytest.raises(FileError, match="absent: no such file"):
        find_image_records(tmp_path / "absent")
    with pytest.raises(FileError, match=r"its image 'a\.jpg' does not exist"):
        find_image_records(write_labelme(tmp_path / "a.json"))
