import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from maskcount.annotation import index as index_module
from maskcount.annotation.checks import check_square, exclude_annotation, restore_annotation
from maskcount.annotation.content_cache import ContentCache
from maskcount.annotation.dataset import find_image_records, find_records, get_image_record
from maskcount.annotation.edits import add_point
from maskcount.annotation.index import DirectoryIndex
from maskcount.annotation.model import Annotation, Square, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.project import Completeness, update_project
from maskcount.annotation.signatures import compute_image_digest
from maskcount.annotation.store import edit_annotation_file


def load_index(directory):
    index = DirectoryIndex(directory)
    index.refresh()
    return index


def list_names(directory):
    index = DirectoryIndex(directory)
    return list(map(index.get_name, index.records))


def list_duplicates(directory):
    index = load_index(directory)
    return {index.get_name(copy): index.get_name(original) for copy, original in index.find_duplicates().items()}


def write_points(image_path, label, count=2):
    points = Objects.from_points([(10 * index + 5, 5) for index in range(count)], label)
    get_image_record(image_path).write_annotation(Annotation((96, 64), points).record_status(Status.FINISHED))


def test_images_are_in_natural_order(tmp_path, write_image):
    names = ["Block 2/img 9.jpg", "Block 2/IMG 10.jpg", "block 3/a.jpg", "Block 10/a.jpg"]
    for name in names:
        write_image(tmp_path / name)
    assert list_names(tmp_path) == names


def test_linked_directory_is_scanned_once(tmp_path, write_image):
    for name in ["farm/z/a.jpg", "card/b.jpg", "unrelated.jpg"]:
        write_image(tmp_path / name)
    links = {"farm/card": "card", "farm/same card": "card", "farm/alias": "farm/z", "card/back": "farm", "farm/up": "."}
    for name, target in links.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    assert list_names(tmp_path / "farm") == ["card/b.jpg", "z/a.jpg"]


def test_many_paths_list_their_directory_once(tmp_path, write_image, monkeypatch):
    paths = [tmp_path / f"{number}.jpg" for number in range(5)]
    for path in paths:
        write_image(path)
    expected, listed_paths, scan_directory = find_image_records(tmp_path), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed_paths.append(path) or scan_directory(path))
    *records, failure = find_records([*paths, paths[0], tmp_path / "absent.jpg"])
    assert (records, listed_paths, failure.path.name) == (expected, [tmp_path], "absent.jpg")


def test_unusable_annotations_are_named(tmp_path, write_image, write_labelme):
    for name in "abcd":
        write_image(tmp_path / f"images/{name}.jpg")
    write_labelme(tmp_path / "labels/a.json", size=(50, 50), imagePath="../images/a.jpg")
    write_labelme(tmp_path / "labels/c.json", imagePath="../moved/c.jpg")
    (tmp_path / "labels/b.json").write_text('{"version": "5')
    (tmp_path / "labels/other name.json").write_text('{"shapes": [')
    (tmp_path / "labels/d.json").write_text('{"exposure": 3}')
    index = load_index(tmp_path)
    causes = {error.path.name: error.cause for error in index.failures.values()}
    assert causes.keys() == {"a.json", "b.json", "c.json", "other name.json"}
    assert "declared size 50×50" in causes["a.json"]
    assert "invalid JSON" in causes["b.json"]
    assert "'../moved/c.jpg' does not exist" in causes["c.json"]
    assert [summary.name for summary in index.summaries.values()] == ["images/c.jpg", "images/d.jpg"]


def test_undecodable_image_becomes_a_failure(tmp_path, write_image):
    write_image(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    index = load_index(tmp_path)
    assert index.load_pictures() == index.summaries == {}
    assert [error.path.name for error in index.failures.values()] == ["a.png"]


def test_refresh_adopts_what_changed(tmp_path, write_image):
    for name in "abc":
        write_image(tmp_path / f"{name}.jpg")
    (tmp_path / "c.json").write_text("{")
    index = load_index(tmp_path)
    failures = index.failures
    write_points(tmp_path / "a.jpg", "pear")
    (tmp_path / "b.jpg").unlink()
    write_image(tmp_path / "added/d.jpg")
    index.refresh()
    assert ([record.image_path.stem for record in index.summaries], index.failures) == (["a", "d"], failures)
    assert index.summaries[index.records[0]].counts == {"pear": 2}


def test_renamed_directory_is_not_read_again_and_a_copy_has_the_same_keys(tmp_path, write_image, monkeypatch):
    write_image(tmp_path / "old/a.jpg")
    write_points(tmp_path / "old/a.jpg", "pear")
    index = load_index(tmp_path / "old")
    [summary], _ = index.summaries.values(), index.load_pictures()
    shutil.copytree(tmp_path / "old", tmp_path / "copy")
    monkeypatch.setattr(index_module, "compute_image_fingerprint", None)
    assert len(load_index(tmp_path / "copy").load_pictures()) == 1
    monkeypatch.setattr(index_module, "_summarize_image", None)
    for directory in (tmp_path / "copy", (tmp_path / "old").rename(tmp_path / "new")):
        [other] = load_index(directory).summaries.values()
        assert replace(other, record=summary.record) == summary


def test_corrupt_cache_is_empty_and_recovers():
    cache = ContentCache("values", list[int])
    cache.write({"a": [1]})
    cache.path.write_bytes(b"not a database" * 100)
    assert cache.read(["a"]) == {}
    cache.write({"a": [2]})
    assert cache.read(["a", "b"]) == {"a": [2]}


def test_small_change_in_a_large_uncompressed_image_changes_its_digest(tmp_path):
    pixels, digests = np.zeros((900, 900, 3), np.uint8), set()
    for value in (0, 1):
        pixels[333, 333] = value
        Image.fromarray(pixels).save(tmp_path / "a.bmp")
        digests.add(compute_image_digest(tmp_path / "a.bmp"))
    assert len(digests) == 2


def test_spellings_of_a_label_are_one_across_files(tmp_path, write_image):
    for name, label in zip("abcd", ["POIRE é", "Poire é", "Poire e\u0301 ", "poire é"], strict=True):
        write_image(tmp_path / f"{name}.jpg")
        write_points(tmp_path / f"{name}.jpg", label)
    index = load_index(tmp_path)
    assert [summary.counts for summary in index.summaries.values()] == [{"Poire é": 2}] * 4
    update_project(tmp_path, lambda project: replace(project, labels=("poire É",)))
    index.refresh()
    assert [index.read_annotation(record).counts for record in index.records] == [{"poire É": 2}] * 4


def test_subdirectory_with_its_own_project_is_judged_alike_from_above(tmp_path, write_image, write_labelme):
    for name in ("own", "silent"):
        write_image(tmp_path / name / "a.jpg")
        write_labelme(tmp_path / name / "a.json")
    update_project(tmp_path / "own", lambda project: replace(project, external_files_complete=False))
    update_project(tmp_path / "silent", lambda project: project)
    update_project(tmp_path, lambda project: replace(project, external_files_complete=True))
    directories = (tmp_path, tmp_path / "own", tmp_path / "silent")
    states = [summary.completeness for path in directories for summary in load_index(path).summaries.values()]
    assert states == [Completeness.INCOMPLETE, Completeness.IMPORTED] * 2


def test_only_identical_pictures_are_duplicates(tmp_path, write_image):
    trap = write_image(tmp_path / "day 0.png", (1280, 960)).copy()
    for day in (1, 2):
        trap[100 * day, 200] ^= 255
        Image.fromarray(trap).save(tmp_path / f"day {day}.png", compress_level=1)
    shutil.copy(tmp_path / "day 1.png", tmp_path / "day 1 - Copy.png")
    Image.fromarray(trap).save(tmp_path / "day 2 again.bmp")
    assert list_duplicates(tmp_path) == {"day 1 - Copy.png": "day 1.png", "day 2 again.bmp": "day 2.png"}


def test_copies_that_are_annotated_for_different_labels_all_count(tmp_path, write_image):
    for name, label in {"a": None, "ripe": "ripe", "ripe 2": "Ripe", "unripe": "unripe"}.items():
        write_image(tmp_path / f"{name}.jpg")
        if label:
            write_points(tmp_path / f"{name}.jpg", label)
    assert list_duplicates(tmp_path) == {"a.jpg": "ripe.jpg", "ripe 2.jpg": "ripe.jpg"}


@pytest.mark.parametrize("size", [(96, 64), (64, 64)])
@pytest.mark.parametrize(
    "edit",
    [
        lambda annotation: exclude_annotation(annotation, "blurred"),
        lambda annotation: check_square(annotation, Square((0, 0, 20, 20)), Objects.from_points((5, 5), "pear")),
    ],
)
def test_check_stays_with_its_picture(tmp_path, write_image, edit, size):
    write_image(tmp_path / "IMG_0.jpg")
    record = get_image_record(tmp_path / "IMG_0.jpg")
    edit_annotation_file(record, edit)
    checked = record.read_annotation()
    write_image(record.image_path, comment=b"geotagged")
    assert record.read_annotation() == checked != Annotation((96, 64))
    write_image(record.image_path, size, seed=1)
    assert record.read_annotation() == Annotation(size)
    edit_annotation_file(record, lambda annotation: add_point(annotation, (9, 9), "plum"))
    stored = record.read_annotation()
    assert (stored.counts, stored.get_extension("superseded")["maskcount"]["status"]) == ({"plum": 1}, checked.status)


def test_restored_image_has_its_former_completeness(tmp_path, write_image, write_labelme):
    write_image(tmp_path / "a.jpg")
    record = get_image_record(write_labelme(tmp_path / "a.json", [[[5, 5]], [[25, 5]]]))
    edit_annotation_file(record, lambda annotation: add_point(annotation, (50, 50), "berry"))
    edit_annotation_file(record, lambda annotation: exclude_annotation(annotation, "blurred"))
    assert load_index(tmp_path).summaries[record].completeness is Completeness.EXCLUDED
    edit_annotation_file(record, restore_annotation)
    assert load_index(tmp_path).summaries[record].completeness is Completeness.IMPORTED


def test_images_that_arrive_in_an_empty_directory_are_found(tmp_path, write_image):
    index = load_index(tmp_path)
    write_image(tmp_path / "a.jpg")
    index.refresh()
    assert [record.image_path.name for record in index.summaries] == ["a.jpg"]
