import csv
import json
import re
import shutil
from dataclasses import replace
from datetime import datetime
from html.parser import HTMLParser

import pytest
from PIL import Image

import maskcount
from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.exemplars import write_exemplar_set
from maskcount.annotation.model import Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.project import update_project
from maskcount.annotation.sizes import SCALE_CAVEAT, ScaleLine
from maskcount.app.reports import html_report
from maskcount.app.reports.messages import describe_time_left


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_first_download_is_announced(pinned_directory, tmp_path, run_report, fakes, monkeypatch):
    def download_counter(model_path, device, seed, on_download):
        on_download("backbone", 0, 88_000_000)
        return fakes.FakeCounter(model_path, device, seed, on_download)

    monkeypatch.setattr("maskcount.app.counting.load_counter", download_counter)
    status, _, messages = run_report(pinned_directory, tmp_path / "report.csv")
    assert status == 0
    assert "Downloading backbone (88 MB)" in messages


def test_exemplars_count_the_images_without_a_count(directory, tmp_path, run_report, fakes):
    fakes.write_annotation(directory / "row 1/0.png", fakes.write_image(directory / "row 1/0.png", 10, 10))
    write_exemplar_set(tmp_path / "set.json", fakes.create_exemplars())
    status, rows, _ = run_report(directory, tmp_path / "new/report.csv", "--exemplars", tmp_path / "set.json")
    assert status == 0
    assert [(row["group"], row["visit"], row["mean"], row["total"]) for row in rows] == [
        ("row 1", None, 12, 36),
        ("row 2", None, 22, 66),
        (None, None, 17, 102),
    ]
    assert [row["status"] for row in read_rows(tmp_path / "new/report.csv")] == ["checked"] + ["unchecked"] * 5


def test_finished_image_counts_the_others_unless_learning_is_off(directory, tmp_path, run_report, fakes):
    fakes.write_annotation(directory / "row 1/0.png", fakes.write_image(directory / "row 1/0.png", 10, 10))
    assert run_report(directory, tmp_path / "report.csv")[1][-1]["total"] == 102
    status, rows, errors = run_report(directory, tmp_path / "report.csv", "--no-learning")
    assert (status, rows[-1]["total"]) == (0, 10) and "5 images not counted" in errors


def test_python_interface_writes_the_report(pinned_directory, tmp_path, fake_counter):
    survey = maskcount.Survey(pinned_directory)
    maskcount.write_report(survey, tmp_path / "report.csv")
    assert survey.entries["row 2/0.png"].counts["berry"].estimate.count == 20
    assert sum(int(row["count"]) for row in read_rows(tmp_path / "report.csv")) == survey.summaries[-1].total.count


def test_match_reaches_the_counter(pinned_directory, tmp_path, run_report, fakes, monkeypatch):
    matches, propose = set(), fakes.FakeCounter.propose

    def record_match(*arguments, **options):
        matches.add(options["match"])
        return propose(*arguments, **options)

    monkeypatch.setattr(fakes.FakeCounter, "propose", record_match)
    run_report(pinned_directory, tmp_path / "report.csv", "--match", "appearance")
    assert matches == {"appearance"}


def test_fine_tuned_model_needs_no_exemplars(directory, tmp_path, run_report, fakes):
    model_path = fakes.write_model(tmp_path / "tuned.safetensors", fakes.create_exemplars())
    assert run_report(directory, tmp_path / "report.html", "--model", model_path)[1][-1]["total"] == 102


def test_annotations_are_reported_when_the_model_is_unavailable(directory, tmp_path, run_report, fakes):
    (directory / "model.safetensors").unlink()
    fakes.write_annotation(directory / "row 1/0.png", [(5, 5)])
    status, rows, errors = run_report(directory, tmp_path / "report.html")
    assert (status, len(rows)) == (1, 1) and "model.safetensors" in errors


def test_file_that_may_hold_only_hints_is_named(pinned_directory, tmp_path, run_report, fakes):
    boxes = Objects.from_boxes([(x, 0, x + 8, 8) for x in (0, 20, 40)], "berry")
    objects = boxes.append(Objects.from_points([(70, 4)], "berry"))
    fakes.write_annotation(pinned_directory / "row 1/0.png", [], status=Status.EXTERNAL, objects=objects)
    assert "0.json: another tool's file" in run_report(pinned_directory, tmp_path / "report.csv")[2]
    assert read_rows(tmp_path / "report.csv")[0]["status"] == "unchecked"
    run_report(pinned_directory, tmp_path / "report.csv", "--assume-finished")
    assert [read_rows(tmp_path / "report.csv")[0][key] for key in ("status", "count")] == ["imported", "4"]


def test_uncounted_images_are_reported(directory, tmp_path, run_report):
    status, rows, errors = run_report(directory, tmp_path / "report.html")
    assert (status, rows) == (0, [])
    assert "6 images not counted" in errors and "Incomplete" in Page(tmp_path / "report.html").text


def test_failed_and_duplicate_images_are_listed(pinned_directory, tmp_path, run_report):
    directory = pinned_directory
    (directory / "broken.jpg").write_text("no image")
    shutil.copy(directory / "row 1/0.png", directory / "row 2/copy.png")
    status, rows, errors = run_report(directory, tmp_path / "report.html")
    assert (status, rows[-1]["total"]) == (1, 102)
    assert "broken.jpg: not an image" in errors
    assert re.search("Left out.*broken.jpg.*Same picture as row 1/0.png", Page(tmp_path / "report.html").text, re.S)


def test_users_text_stays_text(tmp_path, run_report, fakes):
    directory = tmp_path / "<i>farm"
    for seed, (name, label) in enumerate([('<u>"row/<s>x.png', "<script>x"), ("=1+1.png", "=2+2")]):
        fakes.write_annotation(directory / name, fakes.write_image(directory / name, 3, seed), label)
    run_report(directory, tmp_path / "report.html", "--group-csv", tmp_path / "groups.csv", "--notes", "<s>note")
    run_report(directory, tmp_path / "report.csv")
    page = Page(tmp_path / "report.html")
    assert not {"i", "u", "s", "script", "link"} & set(page.tags)
    assert all(text in page.text for text in ("<i>farm", '<u>"row/<s>x.png', "<script>x", "<s>note"))
    assert len(page.urls) == 2 and all(url.startswith("data:image/jpeg;base64,") for url in page.urls)
    assert ("'=1+1.png", "'=2+2") in [(row["image"], row["label"]) for row in read_rows(tmp_path / "report.csv")]
    assert "'=2+2" in [row["label"] for row in read_rows(tmp_path / "groups.csv")]


def test_csv_has_capture_time_and_position(tmp_path, run_report, fakes):
    path = tmp_path / "farm/蓝莓.jpg"
    fakes.write_annotation(path, fakes.write_image(path, 3, 0, datetime(2026, 7, 31, 9, 5)))
    run_report(path.parent, tmp_path / "report.csv", "--gap-minutes", 5)
    [row] = read_rows(tmp_path / "report.csv")
    assert (row["image"], row["group"], row["count"], row["checked_by"]) == (
        "蓝莓.jpg",
        "Taken 2026-07-31 09:05",
        "3",
        "Ana",
    )
    assert (row["capture_time"], row["latitude"], row["longitude"]) == ("2026-07-31 09:05:00", "-33.5", "19.25")


def test_every_output_has_the_best_total_per_visit_and_the_yield(pinned_directory, tmp_path, run_report, fakes):
    for seed in range(8):
        path = pinned_directory / f"North/{seed}.jpg"
        points = fakes.write_image(path, 40, 50 + seed, datetime(2026, 7, 1 + seed // 4 * 7), missed_count=10)
        if seed < 3:
            fakes.write_annotation(path, points)
    options = "--plants", 100, "--object-grams", 50, "--farm", "Elgin", "--variety", "Duke"
    outputs = "--group-csv", tmp_path / "groups.csv", "--geojson", tmp_path / "map.geojson"
    run_report(pinned_directory, tmp_path / "report.html", *options)
    _, rows, errors = run_report(pinned_directory, tmp_path / "images.csv", *options, *outputs)
    first, second = (row for row in rows if row["group"] == "North")
    assert [(row["visit"], row["total"]) for row in (first, second)] == [("2026-07-01", 150), ("2026-07-08", 120)]
    best = second["corrected_total"]
    assert 135 < best <= 160 and second["yield_kg"] == pytest.approx(best / 4 * 100 * 0.05, rel=0.01)

    group_row = read_rows(tmp_path / "groups.csv")[-1]
    expected = ["2026-07-08", str(best), "visible fruit only", "Elgin"]
    assert [group_row[key] for key in ("visit", "corrected_total", "yield_basis", "farm")] == expected
    image_rows = [row for row in read_rows(tmp_path / "images.csv") if row["visit"] == "2026-07-08"]
    assert round(sum(float(row["corrected_count"]) for row in image_rows)) == best
    assert {row["group_corrected_total"] for row in image_rows} == {str(best)}
    page = Page(tmp_path / "report.html")
    low, high = second["corrected_interval"]
    assert all(
        text in page.text for text in (f"{best} ({low}–{high})", "Duke", "visible fruit only", "Season", "North")
    )
    assert page.tags.count("polyline") == 1 and "↑ North" in page.text
    features = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert len(features) == 8 and "6 images without a GPS position" in errors
    assert features[0]["geometry"]["coordinates"] == pytest.approx([19.25, -33.5 - 50 / 3600])
    assert features[0]["properties"]["count"] == 40


def test_sizes_follow_the_scale(pinned_directory, tmp_path, run_report):
    [*_, row] = run_report(pinned_directory, tmp_path / "report.html")[1]
    assert (row["size_median"], row["size_unit"]) == (12, "px")
    update_project(pinned_directory, lambda project: replace(project, scale_line=ScaleLine((0, 0), (100, 0), 50)))
    [*_, row] = run_report(pinned_directory, tmp_path / "report.html")[1]
    assert (row["size_median"], row["size_unit"]) == (6, "mm")
    assert SCALE_CAVEAT in Page(tmp_path / "report.html").text


def test_marked_images_are_full_size_and_not_counted_again(pinned_directory, tmp_path, run_report, fakes):
    directory = pinned_directory
    fakes.write_image(directory / "row 1/0.jpg", 4, seed=70)
    run_report(directory, tmp_path / "report.csv", "--marked-images", directory / "marked")
    paths = list((directory / "marked").rglob("*.jpg"))
    assert len(paths) == len(find_image_records(directory)) == 7
    with Image.open(directory / "marked/row 2/1.overlay.jpg") as image:
        assert image.size == fakes.IMAGE_SIZE


def test_large_report_stays_small(pinned_directory, tmp_path, read_survey):
    survey = read_survey(pinned_directory)
    entry, survey = survey.entries[0], replace(survey)
    vars(survey)["entries"] = [replace(entry, name=f"{index}.png", group=f"row {index % 20}") for index in range(6265)]
    html_report.write_html_report(survey, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert len(page.urls) == html_report.MAX_PICTURE_COUNT + 1 and "details" in page.tags and "6264.png" in page.text
    assert (tmp_path / "report.html").stat().st_size < 2_500_000


@pytest.mark.parametrize(
    "options",
    [
        ("--group-csv", "report.csv"),
        ("--group-csv", "farm/../Report.csv"),
        ("--geojson", "farm/row 1/0.json"),
        ("--geojson", "farm/maskcount-project.json"),
        ("--geojson", "set.json", "--exemplars", "set.json"),
        ("--object-grams", 5),
        ("--plants", 0),
        ("--plants", 5, "--images-per-plant", "nan"),
    ],
)
def test_conflicting_options_are_a_usage_error(directory, tmp_path, run_report, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    assert run_report(directory, tmp_path / "report.csv", *options)[0] == 2
    assert not (tmp_path / "report.csv").exists()


def test_bad_arguments(directory, tmp_path, run_report):
    assert run_report(directory, tmp_path / "report.pdf")[0] == 2
    status, _, errors = run_report(tmp_path / "absent", tmp_path / "report.csv")
    assert status == 1 and "absent: not a directory" in errors


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "5 seconds"), (70, "1 minute"), (600, "10 minutes"), (9100, "3 hours")]
)
def test_time_left(seconds, expected):
    assert describe_time_left(seconds) == f"about {expected} left"
