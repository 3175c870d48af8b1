"""Every command applies the same rules to one directory."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import maskcount
from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.edits import Selection, delete_selection, rename_label
from maskcount.annotation.exemplars import write_exemplar_set
from maskcount.annotation.model import Status
from maskcount.annotation.objects import make_square_boxes
from maskcount.annotation.project import update_project
from maskcount.annotation.store import edit_annotation_file
from maskcount.inference.count_settings import pin_exemplars


@pytest.fixture
def write_foreign_image(tmp_path, count_fakes):
    """Write an image of 17 disks, and another tool's file that marks some of them."""

    def write_files(name, box_count, point_count, label="pear", **keys):
        path = tmp_path / "farm" / name
        centers = count_fakes.write_image(path, 17, seed=sum(name.encode()))
        boxes = make_square_boxes(centers[:box_count], count_fakes.OBJECT_SIDE).reshape(-1, 2, 2)
        vertex_lists = [*boxes.tolist(), *centers[box_count : box_count + point_count, None].tolist()]
        document = {"shapes": [{"label": label, "points": vertices} for vertices in vertex_lists], **keys}
        path.with_suffix(".json").write_text(json.dumps(document))
        return path.with_suffix(".json")

    return write_files


@pytest.fixture
def run_command(run_maskcount, tmp_path):
    """Return a function that runs a command on the directory and returns its status and all that it printed."""

    def run_on_directory(command, *options):
        required_options = {
            "report": ["--output", tmp_path / "report.csv"],
            "export": ["--format", "yolo", "--output", tmp_path / "exported"],
            "train": ["--from-scratch", "--output", tmp_path / "model.safetensors"],
        }
        status, rows, messages = run_maskcount(command, tmp_path / "farm", *required_options.get(command, ()), *options)
        return status, f"{rows} {messages}"

    return run_on_directory


@pytest.mark.parametrize("command", ["count", "report", "export"])
def test_complete_files_of_another_tool_have_one_count_and_one_label(
    tmp_path, write_foreign_image, read_counts, command
):
    for name, label in {"a.png": "pear", "b.png": "Pear", "card/c.png": "pear "}.items():
        write_foreign_image(name, 3, 10, label)
    (tmp_path / "farm/card").symlink_to((tmp_path / "farm/card").rename(tmp_path / "card"))
    assert read_counts(command, tmp_path / "farm") == {(name, "pear"): 13 for name in ("a.png", "b.png", "card/c.png")}


def test_exemplars_in_another_spelling_find_the_same_objects(tmp_path, write_foreign_image, run_maskcount):
    write_foreign_image("a.png", 3, 14)
    exemplar_path = write_foreign_image("../reference/b.png", 3, 0, "Pear ")
    status, rows, _ = run_maskcount("evaluate", tmp_path / "farm", "--exemplars", exemplar_path)
    assert (status, rows[0]["f1"]) == (0, 1)


@pytest.mark.parametrize("command", ["count", "report", "export", "evaluate", "check", "train"])
@pytest.mark.parametrize("shape_counts", [(3, 1), (0, 0)])
def test_file_that_may_hold_only_hints_is_named(write_foreign_image, run_command, command, shape_counts):
    if command != "train":
        write_foreign_image("a.png", 3, 14)
    write_foreign_image("hinted.png", *shape_counts)
    output = run_command(command)[1]
    assert "hinted." in output
    assert "may be incomplete" in output


@pytest.mark.parametrize("command", ["count", "report", "export", "evaluate", "check"])
def test_unusable_annotation_is_named(tmp_path, write_foreign_image, run_command, command):
    write_foreign_image("a.png", 3, 14)
    write_foreign_image("resized.png", 3, 14, imageWidth=50, imageHeight=50)
    path = write_foreign_image("images/truncated.png", 3, 14)
    (tmp_path / "farm/labels").mkdir()
    path.rename(tmp_path / "farm/labels" / path.name).write_text('{"version": "5.2.1", "sha')
    status, output = run_command(command)
    assert status == 1
    assert all(text in output for text in ("resized.json", "declared size", "truncated.json", "invalid JSON"))


def test_subdirectory_with_its_own_project_has_one_count(tmp_path, write_foreign_image, read_counts, count_fakes):
    write_foreign_image("a.png", 3, 14)
    count_fakes.write_image(tmp_path / "farm/east/b.png", 9, seed=1)
    pin_exemplars(tmp_path / "farm/east", count_fakes.create_exemplars("plum"))
    assert read_counts("count", tmp_path / "farm") == read_counts("report", tmp_path / "farm")


@pytest.fixture
def read_intervals(run_maskcount, read_table):
    """Return a function that gives (file name, label) -> count, low and high, on which `count` and `report` agree."""

    def run_commands(directory, *options):
        status, rows, messages = run_maskcount("count", directory, *options)
        assert status == 0, messages
        counted = {(Path(row["image"]).name, row["label"]): (row["count"], *row["interval"]) for row in rows}
        assert counted == {
            (row["image"], row["label"]): tuple(int(row[key]) for key in ("count", "low", "high"))
            for row in read_table("report", directory, *options)
        }
        return counted

    return run_commands


@pytest.fixture
def output_directory(tmp_path, write_foreign_image, count_fakes, run_maskcount):
    """The output of `count` for a complete image, one with three boxes and one without a file."""
    write_foreign_image("a.png", 3, 14)
    write_foreign_image("b.png", 3, 0)
    count_fakes.write_image(tmp_path / "farm/c.png", 9, seed=1)
    run_maskcount("count", tmp_path / "farm", "--match", "appearance", "--output-directory", tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def halve_counts(count_fakes, monkeypatch):
    """Make the counter miss every other object, unless it matches by appearance."""
    propose = count_fakes.FakeCounter.propose

    def propose_half(*arguments, **options):
        proposal = propose(*arguments, **options)
        is_found = (np.arange(len(proposal)) % 2 == 0) | (options["match"] == "appearance")
        columns = ("points", "scores", "label_indices", "sizes", "descriptors", "score_samples")
        return replace(proposal, **{name: getattr(proposal, name)[is_found] for name in columns})

    monkeypatch.setattr(count_fakes.FakeCounter, "propose", propose_half)


@pytest.mark.usefixtures("halve_counts")
def test_output_directory_keeps_its_counts_until_an_image_is_finished(output_directory, read_intervals):
    expected = read_intervals(output_directory)
    assert [count for count, _, _ in expected.values()] == [17, 17, 9]
    assert expected["c.png", "pear"][2] > 9
    record = get_image_record(output_directory / "c.json")
    edit_annotation_file(record, partial(delete_selection, selection=Selection(np.array([0]))))
    assert read_intervals(output_directory)["c.png", "pear"][0] == 8
    assert read_intervals(output_directory, "--match", "kind")["c.png", "pear"][0] == 4
    edit_annotation_file(get_image_record(output_directory / "b.json"), lambda old: old.record_status(Status.FINISHED))
    assert read_intervals(output_directory)["c.png", "pear"][0] == 4


@pytest.mark.usefixtures("halve_counts")
def test_output_inside_its_input_is_counted_again_only_with_the_input(tmp_path, count_fakes, read_table, run_maskcount):
    directory = tmp_path / "farm"
    count_fakes.write_annotation(directory / "a.png", count_fakes.write_image(directory / "a.png", 8, seed=0))
    for name in "bc":
        count_fakes.write_image(directory / f"{name}.png", 8, seed=ord(name))
    run_maskcount("count", directory, "--match", "appearance", "--output-directory", directory / "out")
    for path, expected in {directory / "out": ["8", "8", "8"], directory: ["8", "4", "4"]}.items():
        assert [row["count"] for row in read_table("report", path)] == expected


def test_point_that_another_tool_deletes_stays_deleted(output_directory, read_intervals):
    document = json.loads((output_directory / "c.json").read_text())
    del document["shapes"][:2]
    document["shapes"][0]["points"][0][0] += 2
    (output_directory / "c.json").write_text(json.dumps(document))
    assert read_intervals(output_directory, "--match", "kind")["c.png", "pear"][0] == 7


@pytest.mark.parametrize("command", ["count", "report"])
def test_output_whose_images_were_moved_is_named(tmp_path, output_directory, run_maskcount, command):
    (tmp_path / "farm").rename(tmp_path / "orchard")
    options = ("--output", tmp_path / "report.csv") if command == "report" else ()
    status, _, errors = run_maskcount(command, output_directory, *options)
    assert (status, "its image '../farm/c.png' does not exist" in errors) == (1, True)


def test_broken_project_fails_only_its_directory(tmp_path, write_foreign_image, run_maskcount):
    paths = [write_foreign_image(f"{name}/a.png", 3, 0).parent for name in ("east", "west")]
    (paths[0] / "maskcount-project.json").write_text("{")
    status, rows, errors = run_maskcount("count", *paths)
    assert (status, [row["count"] for row in rows], "invalid JSON" in errors) == (1, [17], True)


def test_stored_count_follows_a_new_spelling_or_name(output_directory, read_intervals):
    expected = read_intervals(output_directory)["c.png", "pear"]
    update_project(output_directory, lambda project: replace(project, labels=("Pear",)))
    assert read_intervals(output_directory)["c.png", "Pear"] == expected
    for path in output_directory.glob("?.json"):
        edit_annotation_file(get_image_record(path), partial(rename_label, old_label="pear", new_label="plum"))
    renamed = read_intervals(output_directory)
    assert (len(renamed), renamed["c.png", "plum"]) == (3, expected)


def test_stored_count_does_not_pass_to_a_new_photograph(tmp_path, output_directory, read_intervals, count_fakes):
    count_fakes.write_image(tmp_path / "farm/c.png", 5, seed=2)
    assert read_intervals(output_directory)["c.png", "pear"][0] == 5


def test_finished_image_gets_another_label_only_from_the_exemplars_option(tmp_path, read_intervals, count_fakes):
    directory = tmp_path / "farm"
    centers = count_fakes.write_image(directory / "a.png", 9, seed=1, missed_count=2)
    count_fakes.write_annotation(directory / "a.png", centers[:2], "plum")
    pin_exemplars(directory, count_fakes.create_exemplars("wasp"))
    assert read_intervals(directory) == {("a.png", "plum"): (2, 2, 2)}
    write_exemplar_set(tmp_path / "set.json", count_fakes.create_exemplars("wasp"))
    counts = read_intervals(directory, "--exemplars", tmp_path / "set.json")
    assert (counts["a.png", "plum"], counts["a.png", "wasp"][0]) == ((2, 2, 2), 7)


def test_assume_finished_gives_one_count(tmp_path, write_foreign_image, read_intervals, count_fakes):
    write_foreign_image("a.png", 17, 0)
    write_foreign_image("b.png", 0, 0)
    count_fakes.write_image(tmp_path / "farm/c.png", 9, seed=1)
    counts = read_intervals(tmp_path / "farm", "--assume-finished")
    assert (counts["a.png", "pear"], counts["b.png", "pear"]) == ((17, 17, 17), (0, 0, 0))


def test_python_interface_checks_a_directory(tmp_path, write_foreign_image, count_fakes):
    write_foreign_image("a.png", 3, 13)
    assert not maskcount.check_directory(tmp_path / "farm").findings
    [finding] = maskcount.check_directory(str(tmp_path / "farm"), maskcount.app.counting.load_counter).findings
    assert finding.kind == "missing"


def test_calibrated_interval_is_the_same_everywhere(tmp_path, write_foreign_image, read_intervals, count_fakes):
    path = tmp_path / "farm/new.png"
    count_fakes.write_image(path, 40, seed=1)
    intervals = []
    for names in ("a", "bcdef"):
        for name in names:
            write_foreign_image(f"{name}.png", 3, 14)
        intervals.append(read_intervals(path.parent)["new.png", "pear"])
        estimate = maskcount.count_image(path).estimate_count("pear")
        assert (estimate.count, estimate.low, estimate.high) == intervals[-1]
    assert intervals[1][2] < intervals[0][2]
