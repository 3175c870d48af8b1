import pytest

from maskcount.annotation.model import Status
from maskcount.annotation.project import Project
from maskcount.inference.migration import open_directory
from maskcount.inference.review.statistics import compute_count_histogram, compute_statistics, format_statistics


def test_counts_cover_complete_images_and_progress_covers_all(tmp_path, fakes):
    annotations = {
        "a": fakes.create_annotation(fakes.CENTERS),
        "b": fakes.create_annotation(fakes.CENTERS[3:6], status=Status.APPROVED),
        "c": fakes.create_annotation(status=Status.DRAFT),
        "d": fakes.create_annotation(status=Status.EXCLUDED),
        "e": fakes.create_annotation(status=Status.UNREVIEWED),
        "f": None,
    }
    records = [fakes.write_image(tmp_path, name, annotation) for name, annotation in annotations.items()]
    project = Project(tmp_path, assignments={"f.png": "li"})
    statistics = compute_statistics(list(open_directory(tmp_path, records).summaries.values()), project)
    assert (statistics.image_count, statistics.complete_image_count) == (6, 2)
    assert (statistics.total_count, statistics.mean_count, statistics.max_count) == (18, 9, 12)
    assert statistics.box_pixel_ratio == pytest.approx(16 * 16 / (320 * 240))
    assert format_statistics(statistics)["Box pixel ratio"] == "3.33‰"
    assert statistics.annotator_progress == {"li": {"new": 1}, "maria": {"finished": 1, "draft": 1}}


def test_histogram_ranges_include_their_bounds():
    histogram = compute_count_histogram([0, 9, 10, 999, 1000, 50_000])
    assert {name: count for name, count in histogram.items() if count} == {
        "0–9": 2,
        "10–24": 1,
        "500–999": 1,
        "1000+": 2,
    }


def test_empty_directory_has_no_means(tmp_path):
    assert format_statistics(compute_statistics([], Project(tmp_path)))["Mean per image"] == "–"
