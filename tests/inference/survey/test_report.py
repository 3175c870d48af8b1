import csv
import json
import re
import shutil
import sys
from dataclasses import replace
from datetime import datetime
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from PIL import Image

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.exemplars import write_exemplar_set
from maskcount.annotation.model import Status
from maskcount.annotation.objects import Objects
from maskcount.app.cli.main import run_command_line
from maskcount.app.reports import html_report
from maskcount.inference import model_info
from maskcount.inference.survey import spot_check
from maskcount.inference.survey.survey import Survey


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


@pytest.fixture
def run_report(capsys, monkeypatch, fakes):
    monkeypatch.setitem(sys.modules, "maskcount.inference.counter", SimpleNamespace(Counter=fakes.FakeCounter))

    def run(directory, output, *options):
        with pytest.raises(SystemExit) as exit_info:
            run_command_line(["report", str(directory), "--output", str(output), "--json", *map(str, options)])
        output, errors = capsys.readouterr()
        return exit_info.value.code, [json.loads(line) for line in output.splitlines()], errors

    return run


def test_exemplars_count_the_images_without_a_count(directory, tmp_path, run_report, fakes, setup):
    fakes.write_annotation(directory / "row 1/0.png", [(5, 5)])
    write_exemplar_set(tmp_path / "set.json", setup.exemplars)
    options = "--exemplars", tmp_path / "set.json", "--model", setup.model_path
    status, rows, _ = run_report(directory, tmp_path / "new/report.csv", *options)
    assert status == 0
    assert [(row["group"], row["mean"], row["total"]) for row in rows] == [
        ("row 1", 9, 27),
        ("row 2", 22, 66),
        (None, 15.5, 93),
    ]
    assert [row["status"] for row in read_rows(tmp_path / "new/report.csv")] == ["checked"] + ["unchecked"] * 5
    assert run_report(directory, tmp_path / "report.html")[1] == rows


def test_fine_tuned_model_needs_no_exemplars(directory, tmp_path, run_report, fakes):
    model_path = fakes.write_model(tmp_path / "tuned.safetensors", fakes.create_exemplars())
    assert run_report(directory, tmp_path / "report.html", "--model", model_path)[1][-1]["total"] == 102


def test_existing_counts_are_reported_when_the_model_is_unavailable(
    directory, tmp_path, run_report, fakes, monkeypatch
):
    monkeypatch.setattr(model_info, "SHIPPED_MODEL_PATH", tmp_path / "absent.safetensors")
    fakes.write_annotation(directory / "row 1/0.png", [(5, 5)])
    boxes = Objects.from_boxes([(10, 10, 22, 22)], "berry")
    fakes.write_annotation(directory / "row 2/0.png", [], status=Status.DRAFT, objects=boxes)
    status, rows, errors = run_report(directory, tmp_path / "report.html")
    assert (status, len(rows)) == (1, 1) and "absent.safetensors" in errors
    fakes.write_model(tmp_path / "absent.safetensors")
    status, rows, errors = run_report(directory, tmp_path / "report.html")
    assert (status, rows[1]["group"], rows[1]["image_count"]) == (0, "row 2", 1) and "4 images not counted" in errors


def test_uncounted_images_are_reported(directory, tmp_path, run_report):
    status, rows, errors = run_report(directory, tmp_path / "report.html")
    assert (status, rows) == (0, [])
    assert "6 images not counted" in errors and "Incomplete" in Page(tmp_path / "report.html").text


def test_failed_and_duplicate_images_are_listed(directory, tmp_path, run_report, count_survey):
    count_survey(Survey(directory))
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
    run_report(directory, tmp_path / "report.html", "--group-csv", tmp_path / "groups.csv")
    run_report(directory, tmp_path / "report.csv")
    page = Page(tmp_path / "report.html")
    assert not {"i", "u", "s", "script", "link"} & set(page.tags)
    assert all(text in page.text for text in ("<i>farm", '<u>"row/<s>x.png', "<script>x"))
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
    assert Survey(path.parent).entries["蓝莓.jpg"].group == "farm"


def test_spot_check_reaches_the_reports(directory, tmp_path, run_report, count_survey):
    survey = count_survey(Survey(directory))
    check = spot_check.draw_spot_check(list(survey.entries.values()), "berry")
    for index in range(len(check.cells)):
        check = check.record_hand_points(index, [check.cells[index].box[:2]])
    spot_check.save_spot_check(survey.store, check)
    rows = run_report(directory, tmp_path / "report.html")[1]
    assert [row["corrected_total"] for row in rows] == [None, None, len(check.cells)]
    assert "Spot checks" in Page(tmp_path / "report.html").text


def test_marked_images_are_full_size_and_not_counted_again(directory, tmp_path, run_report, count_survey, fakes):
    fakes.write_image(directory / "row 1/0.jpg", 4, seed=70)
    count_survey(Survey(directory))
    run_report(directory, tmp_path / "report.csv", "--marked-images", directory / "marked")
    paths = list((directory / "marked").rglob("*.jpg"))
    assert len(paths) == len(find_image_records(directory)) == 7
    with Image.open(directory / "marked/row 2/1.overlay.jpg") as image:
        assert image.size == fakes.IMAGE_SIZE


def test_large_report_stays_small(directory, tmp_path, count_survey):
    entry = count_survey(Survey(directory)).entries["row 1/0.png"]
    entries = [replace(entry, name=f"{index}.png", group=f"row {index % 20}") for index in range(6265)]
    html_report.write_html_report(tmp_path / "report.html", "farm", entries)
    page = Page(tmp_path / "report.html")
    assert len(page.urls) == html_report.MAX_PICTURE_COUNT and "details" in page.tags and "6264.png" in page.text
    assert (tmp_path / "report.html").stat().st_size < 2_500_000


def test_bad_arguments(directory, tmp_path, run_report):
    assert run_report(directory, tmp_path / "report.pdf")[0] == 2
    status, _, errors = run_report(tmp_path / "absent", tmp_path / "report.csv")
    assert status == 1 and "absent: not a directory" in errors
