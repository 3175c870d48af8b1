import numpy as np
import pytest
from scipy import stats

from maskcount.app.reports.chart import choose_ticks, create_chart_row
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.statistics import estimate_mean, summarize_groups
from maskcount.inference.uncertainty import CountEstimate


def test_exact_counts_give_the_student_interval():
    counts = [31, 44, 52, 38, 47]
    mean, interval = estimate_mean([CountEstimate(count, count, count, 0, 0) for count in counts])
    assert mean == pytest.approx(42.4)
    assert interval == pytest.approx(stats.t.interval(0.9, 4, 42.4, stats.sem(counts)))


def test_one_image_gives_no_interval():
    assert estimate_mean([CountEstimate(10, 8, 12, 1, 1)]) == (10, None)


def test_equal_model_counts_keep_the_interval_open():
    assert estimate_mean([CountEstimate(10, 7, 13, 4, 0)] * 4)[1][1] > 12


@pytest.mark.parametrize("image_count", [3, 10, 100])
@pytest.mark.parametrize("bias_deviation", [0, 0.1])
def test_mean_interval_covers_the_true_mean(image_count, bias_deviation):
    generator, true_mean, covered = np.random.default_rng(0), 120, []
    for _ in range(1000):
        true_counts = generator.poisson(generator.gamma(6, true_mean / 6, image_count))
        errors = generator.normal(0, 8, image_count)
        counts = (true_counts * (1 + generator.normal(0, bias_deviation)) + errors).clip(0).round().tolist()
        low, high = estimate_mean([CountEstimate(count, 0, 0, 64, bias_deviation * count) for count in counts])[1]
        covered.append(low <= true_mean <= high)
    assert 0.86 <= np.mean(covered) <= 0.95


def test_summaries_use_only_counted_images(create_entry):
    entries = [
        create_entry("a", np.zeros((4, 2)), "row 10"),
        create_entry("b", np.zeros((8, 2)), "row 2", ImageState.CHECKED),
        create_entry("c", (), "row 2"),
        create_entry("d", (), "row 2", ImageState.PENDING),
        create_entry("e", (), "row 2", ImageState.DUPLICATE),
    ]
    rows = [
        (row.group, row.mean, row.total.count, row.checked_count, row.pending_count)
        for row in summarize_groups(entries)
    ]
    assert rows == [("row 2", 4, 8, 1, 1), ("row 10", 4, 4, 0, 0), (None, 4, 12, 1, 1)]


@pytest.mark.parametrize("counts", [(0, 0), (1, 7), (999, 1001, 3)])
def test_chart_stays_inside_its_axis(create_entry, counts):
    summaries = summarize_groups([create_entry(str(index), np.zeros((count, 2))) for index, count in enumerate(counts)])
    ticks = choose_ticks(summaries)
    row = create_chart_row(summaries[0], ticks[-1])
    assert 2 <= len(ticks) <= 6
    assert all(0 <= value <= 1 for value in (row.mean, *row.interval, *np.ravel(row.dots)))
    assert [round(x * ticks[-1]) for x, _ in row.dots] == sorted(counts)
