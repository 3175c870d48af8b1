import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskcount.annotation.dataset import ImageRecord, find_image_records
from maskcount.annotation.errors import FileError
from maskcount.annotation.project import (
    PROJECT_FILE_NAME,
    Project,
    apply_project_change,
    read_project,
    update_project,
)
from maskcount.inference.migration import open_directory
from maskcount.inference.review.assignments import assign_images, distribute_images


def create_summaries(directory, count):
    records = [ImageRecord(directory / f"row/{index}.jpg", directory / f"row/{index}.json") for index in range(count)]
    return [SimpleNamespace(record=record, image_digest=record.image_path.stem) for record in records]


def read_assignees(directory):
    index = open_directory(directory)
    return {item.name: index.project.get_assignee(item.record, item.image_digest) for item in index.summaries.values()}


def test_reading_creates_no_file(tmp_path):
    assert read_project(tmp_path) == Project(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_subdirectory_uses_the_parent_project(tmp_path):
    (tmp_path / "row").mkdir()
    [summary] = create_summaries(tmp_path, 1)
    update_project(tmp_path, lambda project: assign_images(replace(project, guidelines="é\n<b>"), [summary], "li"))
    project = update_project(tmp_path / "row", lambda project: replace(project, labels=("ripe",)))
    assert project == read_project(tmp_path)
    assert (project.guidelines, project.assignments) == ("é\n<b>", {"row/0.jpg": "li"})
    assert find_image_records(tmp_path) == []


def test_file_saved_by_a_windows_editor_keeps_unknown_keys(tmp_path):
    path = tmp_path / PROJECT_FILE_NAME
    path.write_text('{"maskcount_project": 1,\r\n"labels": ["é"], "owner": "x"}', "utf-8-sig")
    assert update_project(tmp_path, lambda project: project).labels == ("é",)
    assert json.loads(path.read_bytes())["owner"] == "x"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("maskcount_project", 2),
        ("labels", "ripe"),
        ("guidelines", None),
        ("assignments", {"a.jpg": 1}),
        ("review_round_count", 3),
        ("external_files_complete", "yes"),
        ("qualifications", [{}]),
    ],
)
def test_invalid_value_is_named_and_the_file_is_kept(tmp_path, key, value):
    content = json.dumps({"maskcount_project": 1, key: value})
    (tmp_path / PROJECT_FILE_NAME).write_text(content)
    with pytest.raises(FileError, match=key):
        update_project(tmp_path, lambda project: project)
    assert (tmp_path / PROJECT_FILE_NAME).read_text() == content


def test_changes_merge_unless_they_concern_one_setting(tmp_path):
    base, (first, second) = read_project(tmp_path), create_summaries(tmp_path, 2)
    annas = assign_images(replace(base, guidelines="Anna's"), [first], "li")
    apply_project_change(base, annas)
    merged = apply_project_change(base, assign_images(replace(base, labels=("ripe",)), [second], "jo"))
    assert (merged.guidelines, merged.labels, len(merged.assignments)) == ("Anna's", ("ripe",), 2)
    with pytest.raises(FileError, match="another user has changed `guidelines`"):
        apply_project_change(base, replace(base, guidelines="Ben's"))
    assert apply_project_change(annas, base) == replace(
        base, labels=("ripe",), assignments={"row/1.jpg": "jo"}, assigned_digests={"row/1.jpg": "1"}
    )


@given(st.integers(0, 40), st.integers(1, 8), st.integers(0, 10))
def test_distribution_is_complete_balanced_and_keeps_assignments(image_count, annotator_count, assigned_count):
    summaries, names = (
        create_summaries(Path("/data"), image_count),
        [f"user{index}" for index in range(annotator_count)],
    )
    project = distribute_images(
        assign_images(Project(Path("/data")), summaries[:assigned_count], "user0"), summaries, names
    )
    assignees = [project.get_assignee(summary.record, summary.image_digest) for summary in summaries]
    assert set(assignees) <= set(names)
    assert set(assignees[:assigned_count]) <= {"user0"}
    loads = Counter(assignees)
    assert max(loads[name] for name in names) <= max(min(loads[name] for name in names) + 1, assigned_count)


@pytest.mark.parametrize("is_version_1", [False, True])
def test_assignments_follow_renamed_subdirectories_and_files(tmp_path, fakes, is_version_1):
    for name in ("1/a", "1/b", "2/a"):
        fakes.write_image(tmp_path, name)
    fakes.write_image(tmp_path, "2/copy", seed=list(b"2/a"))
    first, second, third, _ = open_directory(tmp_path).summaries.values()
    update_project(
        tmp_path, lambda project: assign_images(assign_images(project, [first, second], "li"), [third], "jo")
    )
    if is_version_1:
        update_project(tmp_path, lambda project: replace(project, assigned_digests={}))
        open_directory(tmp_path)
    (tmp_path / "1/b.png").rename(tmp_path / "1/c.png")
    (tmp_path / "2").rename(tmp_path / "3")
    (tmp_path / "1").rename(tmp_path / "2")
    assignees = read_assignees(tmp_path)
    assert [assignees[name] for name in ("2/a.png", "2/c.png", "3/a.png", "3/copy.png")] == ["li", "li", "jo", None]
    summaries = list(open_directory(tmp_path).summaries.values())
    update_project(tmp_path, lambda project: assign_images(project, summaries[1:3], None))
    assert list(read_assignees(tmp_path).values()) == ["li", None, None, None]
