import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import pytest

from maskcount.annotation.checks import check_square, exclude_annotation
from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.errors import FileError
from maskcount.annotation.exemplars import encode_exemplars
from maskcount.annotation.locks import FileLock
from maskcount.annotation.model import Square, Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.project import update_project
from maskcount.annotation.serialization import encode_value
from maskcount.annotation.sizes import ScaleLine
from maskcount.annotation.store import edit_annotation_file
from maskcount.inference.count_settings import pin_exemplars
from maskcount.inference.migration import open_directory
from maskcount.inference.survey import counting
from maskcount.inference.survey.migration import import_counts_database
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.settings import SURVEY_SECTION, PickedPlant, Planting

WHOLE_IMAGE = (0, 0, 240, 180)


def get_counts(survey, label="berry"):
    return [entry.counts[label].estimate.count if label in entry.counts else None for entry in survey.entries]


def get_totals(survey):
    return [(row.group, row.total.count, row.total.low, row.total.high) for row in survey.summaries]


def write_external_file(image_path, labels, shape_type="point"):
    vertices = [[[20 * index + 5, 5], [20 * index + 15, 15]] for index in range(len(labels))]
    shapes = [
        {"label": label, "shape_type": shape_type, "points": points[: 1 if shape_type == "point" else 2]}
        for label, points in zip(labels, vertices, strict=True)
    ]
    image_path.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": image_path.name}))


def write_square(image_path, box, points, label="berry"):
    edit = partial(check_square, square=Square(box, (label,)), objects=Objects.from_points(points, label))
    edit_annotation_file(get_image_record(image_path), edit)


def exclude_image(image_path):
    edit_annotation_file(get_image_record(image_path), partial(exclude_annotation, reason="blurred"), can_defer=True)


def test_counting_writes_nothing_into_the_directory(pinned_directory, read_survey):
    paths = sorted(pinned_directory.rglob("*"))
    assert get_counts(read_survey(pinned_directory)) == [10, 12, 14, 20, 22, 24]
    assert sorted(pinned_directory.rglob("*")) == paths


def test_cached_measurements_give_the_same_results(pinned_directory, read_survey, fakes, monkeypatch):
    path = pinned_directory / "row 2/1.png"
    write_square(path, (0, 0, 120, 180), fakes.write_image(path, 30, 1, missed_count=9))
    update_project(pinned_directory, lambda project: replace(project, scale_line=ScaleLine((0, 0), (9, 0), 3)))
    expected, measured_results = read_survey(pinned_directory), []
    measure = counting.measure_result
    monkeypatch.setattr(counting, "measure_result", lambda *values: measured_results.append(0) or measure(*values))
    actual = read_survey(pinned_directory)
    assert encode_value([e.measurement for e in actual.entries]) == encode_value(
        [e.measurement for e in expected.entries]
    )
    assert len(measured_results) == 1 and get_totals(actual) == get_totals(expected) and actual.exemplars


def test_images_are_pending_until_something_says_what_to_count(directory, read_survey, fakes):
    assert {entry.state for entry in read_survey(directory).entries} == {ImageState.PENDING}
    fakes.write_annotation(directory / "row 1/0.png", fakes.write_image(directory / "row 1/0.png", 10, 10))
    survey = read_survey(directory)
    assert get_counts(survey) == [10, 12, 14, 20, 22, 24]
    assert (survey.entries[0].state, survey.entries[0].checked_by) == (ImageState.CHECKED, "Ana")


def test_finished_images_correct_the_others(pinned_directory, read_survey, fakes):
    for seed in range(9):
        path = pinned_directory / f"row 3/{seed}.png"
        points = fakes.write_image(path, 40, 50 + seed, missed_count=10)
        if seed < 4:
            fakes.write_annotation(path, points)
    summary = read_survey(pinned_directory).summaries[2]
    assert summary.uncorrected_total.count == 4 * 40 + 5 * 30
    assert summary.total.count == pytest.approx(360, rel=0.03) and summary.total.low <= 360 <= summary.total.high


def test_group_that_is_checked_square_by_square_is_exact(pinned_directory, read_survey, fakes):
    for seed in range(3):
        path = pinned_directory / f"row 3/{seed}.png"
        points = fakes.write_image(path, 26, 50 + seed, missed_count=seed)
        for box in ((0, 0, 120, 180), (120, 0, 240, 180)):
            write_square(path, box, points)
    summary = read_survey(pinned_directory).summaries[2]
    assert (summary.total.count, summary.total.low, summary.total.high, summary.square_count) == (78, 78, 78, 6)


def test_square_of_another_label_corrects_nothing(pinned_directory, read_survey):
    expected = get_totals(read_survey(pinned_directory))
    write_square(pinned_directory / "row 1/0.png", WHOLE_IMAGE, [], "pear")
    assert get_totals(read_survey(pinned_directory))[:3] == expected


def test_renamed_copy_with_another_user_gives_the_same_results(
    pinned_directory, read_survey, fakes, tmp_path, monkeypatch
):
    directory = pinned_directory
    write_square(
        directory / "row 1/0.png", (0, 0, 120, 180), fakes.write_image(directory / "row 1/0.png", 30, 1, missed_count=9)
    )
    exclude_image(directory / "row 1/1.png")
    survey = read_survey(directory)
    settings = replace(
        survey.settings, plantings={"row 1": Planting(50)}, image_groups={survey.entries[5].digest: "row 1"}
    )
    SURVEY_SECTION.update(directory, lambda _: survey.rename_groups(settings, {"row 1": "North"}))
    expected = read_survey(directory)
    assert [row.group for row in expected.summaries] == ["North", "row 2", None]
    assert expected.summaries[0].total.count > expected.summaries[0].uncorrected_total.count

    copy = shutil.copytree(directory, tmp_path / "elsewhere/orchard", copy_function=shutil.copyfile)
    (copy / "row 1").rename(copy / "first row")
    for name in ("MASKCOUNT_DATA_DIRECTORY", "MASKCOUNT_CACHE_DIRECTORY"):
        monkeypatch.setenv(name, str(tmp_path / name))
    actual = read_survey(copy)
    assert get_totals(actual) == get_totals(expected)
    assert actual.summaries[0].yield_estimate == expected.summaries[0].yield_estimate is not None


def test_read_only_directory_is_counted_checked_and_reported(directory, read_survey, fakes, monkeypatch):
    def refuse_lock(_):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions do not bind the superuser, so they are simulated.
    monkeypatch.setattr(FileLock, "_create_file", refuse_lock)
    monkeypatch.setattr(os, "access", lambda *_: False)
    contents = {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}
    pin_exemplars(directory, fakes.create_exemplars())
    exclude_image(directory / "row 1/0.png")
    assert get_counts(read_survey(directory)) == [None, 12, 14, 20, 22, 24]
    assert {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")} == contents


def test_group_name_stays_when_one_of_its_images_moves_to_another_subdirectory(directory, read_survey, fakes):
    survey = read_survey(directory)
    SURVEY_SECTION.update(directory, lambda settings: survey.rename_groups(settings, {"row 1": "North"}))
    (directory / "row 1/0.png").rename(directory / "row 2/moved.png")
    fakes.write_image(directory / "row 1/new.png", 1, seed=50)
    assert [entry.group for entry in read_survey(directory).entries] == ["North"] * 3 + ["row 2"] * 4


def test_new_photograph_at_an_excluded_path_is_counted(pinned_directory, read_survey, fakes):
    exclude_image(pinned_directory / "row 1/0.png")
    assert read_survey(pinned_directory).entries[0].state is ImageState.EXCLUDED
    fakes.write_image(pinned_directory / "row 1/0.png", 5, seed=99)
    assert get_counts(read_survey(pinned_directory))[0] == 5


def test_failed_duplicate_and_excluded_images_are_left_out(pinned_directory, read_survey):
    directory = pinned_directory
    shutil.copy(directory / "row 1/0.png", directory / "row 1/0 - Copy.png")
    (directory / "row 1/1.png").write_bytes((directory / "row 1/1.png").read_bytes()[:2000])
    (directory / "row 1/2.json").write_text("{")
    exclude_image(directory / "row 2/0.png")
    left_out = [entry for entry in read_survey(directory).entries if entry.state.is_left_out]
    assert {entry.name: entry.state for entry in left_out} == {
        "row 1/0 - Copy.png": "duplicate",
        "row 1/1.png": "failed",
        "row 1/2.png": "failed",
        "row 2/0.png": "excluded",
    }
    assert all(entry.note and not entry.counts for entry in left_out)


def test_every_day_of_one_sticky_trap_counts(pinned_directory, read_survey, fakes):
    for day in range(1, 9):
        fakes.write_image(pinned_directory / f"trap/{day}.jpg", 30 + day, 70, datetime(2026, 7, day))
    rows = [row for row in read_survey(pinned_directory).summaries if row.group == "trap"]
    assert [(row.visit.day, row.total.count) for row in rows] == [(day, 30 + day) for day in range(1, 9)]


def test_other_tools_files(directory, read_survey):
    write_external_file(directory / "row 1/0.png", ["ripe", "ripe", "unripe"])
    write_external_file(directory / "row 1/1.png", ["ripe"])
    write_external_file(directory / "row 1/2.png", ["ripe"] * 3, "rectangle")
    write_external_file(directory / "row 2/0.png", [])
    write_external_file(directory / "row 2/2.png", ["pear"])
    survey = read_survey(directory, is_counted=False)
    assert get_counts(survey, "unripe") == [1, 0, None, None, None, None]
    assert [entry.state for entry in survey.entries[:4]] == ["imported", "imported", "pending", "pending"]
    assert all("may be incomplete" in entry.note for entry in survey.entries[2:4])
    assert get_counts(read_survey(directory, is_counted=False, assume_finished=True), "ripe")[:3] == [2, 1, 3]
    update_project(directory, lambda project: replace(project, external_files_complete=False))
    assert get_counts(read_survey(directory, is_counted=False), "ripe") == [None] * 6


def test_spellings_of_a_label_share_one_row(directory, read_survey):
    for index, label in enumerate(("pear", "Pear", "pear ")):
        write_external_file(directory / f"row 1/{index}.png", [label] * (index + 1))
    [summary] = read_survey(directory, is_counted=False).summaries
    assert (summary.label, summary.mean.value) == ("pear", 2)


def test_label_that_nobody_looked_for_is_not_zero(pinned_directory, read_survey, fakes):
    fakes.write_annotation(pinned_directory / "row 1/0.png", [(5, 5)], "pear")
    write_external_file(pinned_directory / "row 1/1.png", ["pear"])
    assert get_counts(read_survey(pinned_directory))[:3] == [None, None, 14]


def test_finished_empty_image_counts_as_zero(pinned_directory, read_survey, fakes):
    fakes.write_annotation(pinned_directory / "row 1/0.png", [])
    assert get_counts(read_survey(pinned_directory))[0] == 0


def test_output_of_count_keeps_its_intervals_and_groups(directory, read_survey, tmp_path, fakes):
    estimate = {"count": 3, "low": 2, "high": 6, "variance": 1.5, "bias_deviation": 0.3}
    objects = Objects.from_points(np.arange(8).reshape(4, 2) * 20, "berry", Origin.MODEL)
    fields = {
        "status": Status.UNREVIEWED,
        "objects": objects,
        "source": {"maskcount": {"estimates": {"berry": estimate}}},
    }
    record = fakes.write_annotation(directory / "row 2/0.png", [], **fields)
    (tmp_path / "output/row 2").mkdir(parents=True)
    replace(record, annotation_path=tmp_path / "output/row 2/0.json").write_annotation(record.read_annotation())
    [entry] = read_survey(tmp_path / "output").entries
    stored = entry.counts["berry"].estimate
    assert (entry.name, entry.group, entry.state, entry.is_open) == ("row 2/0.png", "row 2", ImageState.AUTOMATIC, True)
    assert (stored.count, stored.low, stored.high, stored.variance) == (4, 3, 7, 1.5)


def test_output_of_count_beside_its_image_is_counted_again_if_possible(directory, read_survey, fakes):
    objects = Objects.from_points([(3, 3)], "berry", Origin.MODEL)
    fakes.write_annotation(directory / "row 1/0.png", [], status=Status.UNREVIEWED, objects=objects)
    assert get_counts(read_survey(directory))[0] == 1
    pin_exemplars(directory, fakes.create_exemplars())
    assert get_counts(read_survey(directory))[0] == 10


def test_malformed_estimates_fail_one_image(directory, read_survey, fakes):
    source = {"maskcount": {"estimates": {"berry": {"count": "many", "low": 1, "high": 2}}}}
    fakes.write_annotation(directory / "row 1/0.png", [], status=Status.UNREVIEWED, source=source)
    assert "0.json: `maskcount.estimates.berry.count`" in read_survey(directory).entries[0].note


def test_picked_plants_calibrate_only_their_group(pinned_directory, read_survey):
    survey = read_survey(pinned_directory)
    plants = tuple(PickedPlant((entry.digest,), 2 * entry.object_count) for entry in survey.entries[:2])
    plantings = dict.fromkeys(("row 1", "row 2"), Planting(100))
    first, second, overall = replace(
        survey, settings=replace(survey.settings, plantings=plantings, picked_plants=plants)
    ).summaries
    assert (first.yield_estimate.object_count.value, second.yield_estimate.object_count.value) == (2400, 2200)
    assert second.yield_estimate.calibration is None and overall.yield_estimate is None


@pytest.mark.parametrize("section", [{"plantings": {"a": {"plant_count": 0}}}, {"image_visits": {"a": "soon"}}, []])
def test_invalid_settings_are_refused_by_name(directory, read_survey, section):
    update_project(directory, lambda project: replace(project, source={"survey": section}))
    with pytest.raises(FileError, match=r"maskcount-project\.json: `survey"):
        read_survey(directory)


def write_counts_database(path, values, version=1):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE entries (namespace, key, value, PRIMARY KEY (namespace, key))")
        connection.execute(f"PRAGMA user_version = {version}")
        for namespace, items in values.items():
            rows = [(namespace, json.dumps(key), json.dumps(value)) for key, value in items.items()]
            connection.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
    return path


def test_counts_database_is_imported(directory, read_survey, fakes, tmp_path):
    shutil.copy(directory / "row 2/2.png", directory / "row 2/copy.png")
    points = fakes.write_image(directory / "row 1/0.png", 11, 10, missed_count=1)
    exemplar_box = Objects.from_boxes([(*points[1] - 5, *points[1] + 7)], "berry")
    fakes.write_annotation(directory / "row 1/0.png", [], status=Status.DRAFT, objects=exemplar_box)
    status = (directory / "row 1/0.png").stat()
    cells = [
        {"image_name": "row 1/0.png", "box": WHOLE_IMAGE, "probability": 0.2, "hand_points": points.tolist()},
        {"image_name": "row 1/2.png", "box": WHOLE_IMAGE, "probability": 0.2, "hand_points": []},
        {"image_name": "row 2/0.png", "box": WHOLE_IMAGE, "probability": 0.2, "hand_points": None},
    ]
    signatures = {"row 1/0.png": f"{status.st_size}:{status.st_mtime_ns}", "row 1/2.png": "replaced", "row 2/0.png": ""}
    values = {
        "settings": {"grouping": ["subdirectory", 3]},
        "group_names": {"row 1": "North", "row 2": "row 2"},
        "image_groups": {"row 2/1.png": "North"},
        "inclusions": {"row 1/1.png": False, "row 2/copy.png": True, "deleted.png": False},
        "spot_checks": {"key": {"label": "berry", "image_signatures": signatures, "cells": cells}},
        "setups": {"key": {"title": "", "model_path": None, "exemplars": encode_exemplars(fakes.create_exemplars())}},
    }
    path = write_counts_database(tmp_path / "counts.sqlite", values)
    for _ in ("first import", "repeated import"):
        import_counts_database(open_directory(directory), path)
        survey = read_survey(directory)
        assert get_counts(survey) == [11, None, 14, 20, 22, 24, 24]
        assert [entry.group for entry in survey.entries] == ["North"] * 3 + ["row 2", "North", "row 2", "row 2"]


def test_newer_or_damaged_counts_database_is_refused(directory, tmp_path):
    path = write_counts_database(tmp_path / "counts.sqlite", {}, version=99)
    with pytest.raises(FileError, match="version is 99"):
        import_counts_database(open_directory(directory), path)
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(FileError, match=path.name):
        import_counts_database(open_directory(directory), path)
