import errno
import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from maskcount.annotation import locks
from maskcount.annotation.checks import exclude_annotation
from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.edits import add_point
from maskcount.annotation.errors import StaleFileError
from maskcount.annotation.history import EditHistory
from maskcount.annotation.index import DirectoryIndex
from maskcount.annotation.locks import ImageLock, LockedError, ReadOnlyError
from maskcount.annotation.model import Status
from maskcount.annotation.project import (
    PROJECT_FILE_NAME,
    Completeness,
    ProjectSection,
    read_project,
    read_project_data,
    update_project,
    update_project_data,
)
from maskcount.annotation.recovery import commit_write, list_deferred_writes
from maskcount.annotation.sizes import SizeRange
from maskcount.annotation.store import edit_annotation_file, replace_annotation_file


@dataclass(frozen=True)
class Farm:
    name: str = ""


FARM_SECTION = ProjectSection("farm", Farm)


@pytest.fixture
def records(tmp_path, write_image, write_labelme):
    """An approved image, another tool's hints, one with two labels, and one without a file."""
    for name in "abcd":
        write_image(tmp_path / f"{name}.jpg")
    for name, labels in {"a": ["object"] * 2, "c": ["OBJECT", "cherry"]}.items():
        shapes = [{"label": label, "points": [[5 + 20 * index, 5]]} for index, label in enumerate(labels)]
        write_labelme(tmp_path / f"{name}.json", shapes)
    write_labelme(tmp_path / "b.json", [{"label": "Object", "points": [[5, 5], [15, 15]]}])
    records = find_image_records(tmp_path)
    edit_annotation_file(records[0], lambda annotation: annotation.record_status(Status.APPROVED))
    update_project(
        tmp_path, lambda project: replace(project, labels=("object",), size_ranges={"object": SizeRange(3.0)})
    )
    return records


@pytest.fixture
def make_read_only(monkeypatch):
    """Permissions do not bind the superuser, so they are simulated."""

    def refuse_lock(_):
        raise OSError(errno.EROFS, "Read-only file system")

    def patch_permissions():
        monkeypatch.setattr(locks.FileLock, "_create_file", refuse_lock)
        monkeypatch.setattr(os, "access", lambda *_: False)

    return patch_permissions


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def add_cherry(annotation):
    return add_point(annotation, (50, 50), "cherry")


def test_merge_of_a_label_is_one_step_that_changes_no_status(tmp_path, records):
    history, index, original_files = EditHistory(), DirectoryIndex(tmp_path), read_files(tmp_path)
    assert history.rename_label(index, "object", " cherry").records == tuple(records[:3])
    index.refresh()
    summaries = index.summaries.values()
    assert [summary.counts for summary in summaries] == [{"cherry": 2}, {"cherry": 1}, {"cherry": 2}, {}]
    assert [summary.status for summary in summaries] == ["approved", "external", "external", "new"]
    assert (list(index.labels), index.labels.get_current_label("Object")) == (["cherry"], "cherry")
    assert index.project.size_ranges == {"cherry": SizeRange(3.0)}
    renamed_files = read_files(tmp_path)
    assert not history.undo().errors
    assert read_files(tmp_path) == original_files
    assert not history.redo().errors
    assert read_files(tmp_path) == renamed_files


def test_rename_changes_nothing_if_another_user_has_an_image_open(tmp_path, records):
    history = EditHistory()
    with ImageLock(records[2], "ben").hold():
        original_files = read_files(tmp_path)
        [error] = history.rename_label(DirectoryIndex(tmp_path), "object", "cherry").errors
        assert read_files(tmp_path) == original_files
    assert isinstance(error, LockedError)
    assert history.undo() is None


def test_undo_spares_a_newer_edit_and_removes_a_created_file(records):
    history = EditHistory()
    history.edit_annotations("Add", [(record, add_cherry) for record in records[2:]])
    edit_annotation_file(records[2], lambda annotation: add_point(annotation, (70, 50), "cherry"))
    [error] = history.undo().errors
    assert isinstance(error, StaleFileError)
    assert records[2].read_annotation().counts["cherry"] == 3
    assert not records[3].annotation_path.exists()


def test_change_needs_the_version_that_it_is_based_on(tmp_path, records):
    displayed = DirectoryIndex(tmp_path).read_annotation(records[2])
    edit_annotation_file(records[2], add_cherry, expected=displayed)
    with pytest.raises(StaleFileError):
        edit_annotation_file(records[2], add_cherry, expected=displayed)
    with pytest.raises(StaleFileError):
        replace_annotation_file(records[2], displayed, None)


def test_threads_lose_no_edit(records):
    def add_points(y):
        for x in range(5, 55, 10):
            edit_annotation_file(records[3], lambda annotation, x=x: add_point(annotation, (x, y), "cherry"))

    threads = [threading.Thread(target=add_points, args=[y]) for y in (5, 25, 45)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert records[3].read_annotation().counts == {"cherry": 15}


def test_blocked_lock_does_not_block_another_image(records, monkeypatch):
    is_blocked, is_released, open_path = threading.Event(), threading.Event(), Path.open
    blocked_lock = ImageLock(records[0])

    def open_after_release(path, *arguments, **options):
        if path == blocked_lock.path:
            is_blocked.set()
            assert is_released.wait(20)
        return open_path(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_after_release)
    thread = threading.Thread(target=blocked_lock.acquire)
    thread.start()
    is_blocked.wait(20)
    with ImageLock(records[1]).hold():
        assert thread.is_alive()
    is_released.set()
    thread.join()
    blocked_lock.release()


def test_work_in_a_read_only_directory_is_read_back_and_written_later(tmp_path, records, make_read_only):
    original_files, history = read_files(tmp_path), EditHistory()
    make_read_only()
    with pytest.raises(ReadOnlyError):
        edit_annotation_file(records[0], add_cherry)
    history.edit_annotations("Exclude", [(records[3], lambda old: exclude_annotation(old, "blurred"))], can_defer=True)
    history.edit_annotations("Add", [(records[1], add_cherry)], can_defer=True)
    assert not history.undo().errors
    project = FARM_SECTION.update(tmp_path, lambda _: Farm("Elm"))
    update_project_data(project, "notes", lambda _: [1])
    index = DirectoryIndex(tmp_path)
    index.refresh()
    assert [index.summaries[record].completeness for record in records[1::2]] == [
        Completeness.HINTS,
        Completeness.EXCLUDED,
    ]
    assert (FARM_SECTION.read(index.project), read_project_data(project, "notes")) == (Farm("Elm"), [1])
    assert read_files(tmp_path) == original_files
    for write in list_deferred_writes():
        commit_write(write)
    assert not list(list_deferred_writes())
    assert records[3].read_annotation().status is Status.EXCLUDED
    assert (FARM_SECTION.read(read_project(tmp_path)), read_project_data(project, "notes")) == (Farm("Elm"), [1])


def test_deferred_project_yields_to_a_colleagues_change(tmp_path, records, make_read_only):
    make_read_only()
    FARM_SECTION.update(tmp_path, lambda _: Farm("Elm"))
    (tmp_path / PROJECT_FILE_NAME).write_text('{"maskcount_project": 1, "farm": {"name": "Oak"}}')
    assert FARM_SECTION.read(read_project(tmp_path)) == Farm("Oak")
    [write] = list_deferred_writes()
    assert b"Elm" in commit_write(write).read_bytes()
    assert FARM_SECTION.read(read_project(tmp_path)) == Farm("Oak")
