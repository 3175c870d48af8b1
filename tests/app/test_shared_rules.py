"""Every command applies the same rules to one directory."""

import json

import pytest

from maskcount.annotation.objects import make_square_boxes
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
