import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from maskcount.annotation.errors import FileError
from maskcount.annotation.model import Status
from maskcount.annotation.project import update_project
from maskcount.inference.survey.counting import CountSetup
from maskcount.inference.survey.groups import GroupBy, Grouping
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.survey import KEPT_SETUP_COUNT, Survey


def get_counts(survey, label="berry"):
    return [entry.counts[label].estimate.count if label in entry.counts else None for entry in survey.entries.values()]


def get_groups(survey):
    return [entry.group for entry in survey.entries.values()]


def write_external_file(image_path, labels, shape_type="point"):
    vertices = [[[20 * index + 5, 5], [20 * index + 15, 15]] for index in range(len(labels))]
    shapes = [
        {"label": label, "shape_type": shape_type, "points": points[: 1 if shape_type == "point" else 2]}
        for label, points in zip(labels, vertices, strict=True)
    ]
    image_path.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": image_path.name}))


def test_counting_writes_nothing_into_the_directory(directory, count_survey):
    paths = sorted(directory.rglob("*"))
    assert get_counts(count_survey(Survey(directory))) == [10, 12, 14, 20, 22, 24]
    assert sorted(directory.rglob("*")) == paths


def test_interrupted_count_resumes(directory, count_survey):
    count_survey(Survey(directory), image_count=2)
    survey = Survey(directory)
    assert [entry.group for entry in survey.entries.values() if entry.counts] == ["row 1", "row 2"]
    assert len(survey.list_pending_records()) == 4
    assert get_counts(count_survey(survey)) == [10, 12, 14, 20, 22, 24]


def test_changed_image_invalidates_its_count(directory, count_survey, fakes):
    survey = count_survey(Survey(directory))
    fakes.write_image(directory / "row 1/1.png", 5, seed=99)
    assert not survey.refresh_annotations()
    assert get_counts(Survey(directory)) == [10, None, 14, 20, 22, 24]


def test_other_exemplars_or_model_invalidate_all_counts(directory, count_survey, setup, fakes):
    survey = count_survey(Survey(directory))
    survey.select_setup(CountSetup.create("other", setup.model_path, fakes.create_exemplars("pear")))
    assert len(survey.list_pending_records()) == 6
    survey.select_setup(setup)
    assert Survey(directory).setup.is_current() and not survey.list_pending_records()
    fakes.write_model(setup.model_path, provenance={"retrained": True})
    survey.select_setup(CountSetup.create(setup.title, setup.model_path, setup.exemplars))
    assert not setup.is_current() and len(survey.list_pending_records()) == 6


def test_old_setups_are_discarded(directory, count_survey, setup):
    survey = count_survey(Survey(directory))
    for index in range(KEPT_SETUP_COUNT):
        survey.select_setup(replace(setup, key=str(index)))
    assert len(survey.list_setups()) == KEPT_SETUP_COUNT
    assert not survey.store.read_values(f"results/{setup.key}")


def test_finished_annotation_wins(directory, count_survey, fakes):
    survey = count_survey(Survey(directory))
    fakes.write_annotation(directory / "row 1/0.png", [(5, 5), (50, 50)])
    assert survey.refresh_annotations()
    entry = count_survey(survey).entries["row 1/0.png"]
    assert (entry.state, entry.checked_by, entry.counts["berry"].estimate.high) == (ImageState.CHECKED, "Ana", 2)


def test_draft_is_counted_again_with_its_corrections(directory, count_survey, fakes):
    survey = count_survey(Survey(directory))
    record = fakes.write_annotation(directory / "row 1/0.png", [(3, 3)], status=Status.DRAFT)
    survey.refresh_annotations()
    assert survey.list_pending_records() == [record]
    assert get_counts(count_survey(survey))[0] == 11
    assert survey.entries["row 1/0.png"].state is ImageState.AUTOMATIC


def test_failed_duplicate_and_excluded_images_are_left_out(directory, count_survey, fakes):
    shutil.copy(directory / "row 1/0.png", directory / "row 1/0 - Copy.png")
    (directory / "row 1/1.png").write_bytes((directory / "row 1/1.png").read_bytes()[:2000])
    (directory / "row 1/2.json").write_text("{")
    fakes.write_annotation(directory / "row 2/0.png", [(5, 5)], status=Status.EXCLUDED)
    survey = count_survey(Survey(directory))
    left_out = {name: entry for name, entry in survey.entries.items() if entry.state.is_left_out}
    assert {name: entry.state.name for name, entry in left_out.items()} == {
        "row 1/0 - Copy.png": "DUPLICATE",
        "row 1/1.png": "FAILED",
        "row 1/2.png": "FAILED",
        "row 2/0.png": "EXCLUDED",
    }
    assert all(entry.note and not entry.counts for entry in left_out.values())
    assert list(filter(survey.can_include, left_out)) == ["row 1/0 - Copy.png"]


def test_checked_copy_of_a_duplicate_is_kept(directory, fakes):
    shutil.copy(directory / "row 1/0.png", directory / "row 2/copy.png")
    fakes.write_annotation(directory / "row 2/copy.png", [(5, 5)])
    assert Survey(directory).entries["row 1/0.png"].note == "Same picture as row 2/copy.png."


def test_user_decides_what_is_included(directory, count_survey):
    shutil.copy(directory / "row 1/0.png", directory / "row 2/copy.png")
    survey = Survey(directory)
    survey.set_included(["row 2/copy.png"], True)
    survey.set_included(["row 1/1.png"], False)
    assert get_counts(count_survey(Survey(directory))) == [10, None, 14, 20, 22, 24, 10]
    survey.set_included(["row 1/1.png"], True)
    assert survey.entries["row 1/1.png"].state is ImageState.PENDING


def test_other_tools_files(directory):
    write_external_file(directory / "row 1/0.png", ["ripe", "ripe", "unripe"])
    write_external_file(directory / "row 1/1.png", ["ripe"])
    write_external_file(directory / "row 1/2.png", ["ripe"] * 3, "rectangle")
    write_external_file(directory / "row 2/2.png", ["pear"])
    assert get_counts(Survey(directory), "unripe") == [1, 0, None, None, None, None]
    assert get_counts(Survey(directory, assume_finished=True), "ripe")[:4] == [2, 1, 3, None]
    update_project(directory, lambda project: replace(project, external_files_complete=False))
    assert get_counts(Survey(directory), "ripe") == [None] * 6


def test_label_that_nobody_looked_for_is_not_zero(directory, count_survey, fakes):
    fakes.write_annotation(directory / "row 1/0.png", [(5, 5)], "pear")
    write_external_file(directory / "row 1/1.png", ["pear"])
    assert get_counts(count_survey(Survey(directory)))[:3] == [None, None, 14]


def test_finished_empty_image_counts_as_zero(directory, count_survey, fakes):
    fakes.write_annotation(directory / "row 1/0.png", [])
    assert get_counts(count_survey(Survey(directory)))[0] == 0


def test_output_of_count_keeps_its_intervals_and_groups(directory, tmp_path, fakes):
    estimate = {"count": 3, "low": 2, "high": 6, "variance": 1.5, "bias_deviation": 0.3}
    source = {"maskcount": {"estimates": {"berry": estimate}}}
    record = fakes.write_annotation(directory / "row 2/0.png", np.ones((4, 2)), status=Status.UNREVIEWED, source=source)
    (tmp_path / "output/row 2").mkdir(parents=True)
    replace(record, annotation_path=tmp_path / "output/row 2/0.json").write_annotation(record.read_annotation())
    for _ in ("read", "cached"):
        [entry] = Survey(tmp_path / "output").entries.values()
        stored = entry.counts["berry"].estimate
        assert (entry.name, entry.group, entry.state) == ("row 2/0.png", "row 2", ImageState.AUTOMATIC)
        assert (stored.count, stored.low, stored.high, stored.variance) == (4, 3, 7, 1.5)


def test_malformed_estimates_fail_one_image(directory, fakes):
    source = {"maskcount": {"estimates": {"berry": {"count": "many"}}}}
    fakes.write_annotation(directory / "row 1/0.png", [], status=Status.UNREVIEWED, source=source)
    assert "0.json: malformed `maskcount.estimates`" in Survey(directory).entries["row 1/0.png"].note


def test_group_edits_are_stored(directory, fakes):
    survey = Survey(directory)
    survey.move_images(["row 1/0.png"], "row 2")
    survey.rename_groups({"row 1": "row 2", "row 2": "row 1"})
    fakes.write_image(directory / "row 2/3.png", 1, seed=50)
    assert get_groups(Survey(directory)) == ["row 1", "row 2", "row 2", *["row 1"] * 4]
    survey.set_grouping(Grouping(GroupBy.NONE, 5))
    assert set(get_groups(Survey(directory))) == {"farm"}


def test_newer_or_damaged_store_is_refused(directory):
    path = Survey(directory).store.path
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(FileError, match="version 99"):
        Survey(directory)
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(FileError, match=path.name):
        Survey(directory)
