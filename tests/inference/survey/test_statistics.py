from datetime import date

import numpy as np
import pytest
from scipy import stats

from maskcount.inference.survey.areas import Areas
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.settings import Planting, SurveySettings
from maskcount.inference.survey.statistics import list_yields, summarize_groups
from maskcount.inference.survey.totals import CorrectedCounts, estimate_mean
from maskcount.inference.survey.yields import calibrate_picked_plants, estimate_yield
from maskcount.inference.uncertainty import CountEstimate

EXACT_TOTAL = CountEstimate(0, 0, 0)


def summarize(entries):
    return summarize_groups(entries, {"berry": CorrectedCounts(entries, "berry")}, SurveySettings())


@pytest.fixture
def create_block(create_entry):
    """Ten images in which the model counts 100. A fifth of the first ones is checked, and has `hand_count` for 20."""

    def create(group, checked_image_count=0, hand_count=20, applied_correction=0):
        checked = Areas(hand_count, 0.8, 80, 0, 0.2, 20, hand_count, abs(hand_count - 20))
        unchecked = Areas(0, 1, 100, applied_correction)
        return [
            create_entry(f"{group}{index}", np.zeros((count, 2)), group, areas=areas)
            for index in range(10)
            for areas in [checked if index < checked_image_count else unchecked]
            for count in [areas.open_count + areas.hand_count + areas.applied_correction]
        ]

    return create


def test_exact_counts_give_the_student_interval():
    counts = np.array([31, 44, 52, 38, 47])
    mean = estimate_mean(counts, EXACT_TOTAL)
    assert mean.value == pytest.approx(42.4)
    assert mean.interval == pytest.approx(stats.t.interval(0.9, 4, 42.4, stats.sem(counts)))


def test_one_image_gives_no_interval():
    assert estimate_mean(np.array([10]), CountEstimate(10, 8, 12, 1, 1)).interval is None


def test_equal_model_counts_keep_the_interval_open():
    assert estimate_mean(np.full(4, 10), CountEstimate(40, 33, 47, 16, 0)).interval[1] > 12


@pytest.mark.parametrize("image_count", [3, 10, 100])
@pytest.mark.parametrize("bias_deviation", [0, 0.1])
def test_mean_interval_covers_the_true_mean(image_count, bias_deviation):
    generator, true_mean, covered = np.random.default_rng(0), 120, []
    for _ in range(1000):
        true_counts = generator.poisson(generator.gamma(6, true_mean / 6, image_count))
        errors = generator.normal(0, 8, image_count)
        counts = (true_counts * (1 + generator.normal(0, bias_deviation)) + errors).clip(0).round()
        low, high = estimate_mean(
            counts, CountEstimate(0, 0, 0, 64 * image_count, bias_deviation * counts.sum())
        ).interval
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
        (row.group, row.mean.value, row.total.count, row.checked_count, row.pending_count) for row in summarize(entries)
    ]
    assert rows == [("row 2", 4, 8, 1, 1), ("row 10", 4, 4, 0, 0), (None, 4, 12, 1, 1)]


def test_visits_are_never_summed(create_entry):
    entries = [
        create_entry(f"{group}{day}", np.zeros((day, 2)), group, visit=date(2026, 7, day))
        for group in "ab"
        for day in (8, 1)
    ]
    rows = [(row.group, row.visit.day, row.total.count) for row in summarize(entries)]
    assert rows == [("a", 1, 1), ("b", 1, 1), (None, 1, 2), ("a", 8, 8), ("b", 8, 8), (None, 8, 16)]


def test_checks_carry_to_an_unchecked_group_in_part(create_block):
    checked, unchecked, _ = summarize(create_block("a", 10, hand_count=26) + create_block("b"))
    assert checked.uncorrected_total.count == 1060 and checked.total.count == pytest.approx(1300, rel=0.02)
    assert 1100 < unchecked.total.count < checked.total.count
    assert unchecked.total.deviation > 2 * checked.total.deviation


def test_groups_that_disagree_keep_their_own_errors(create_block):
    first, second, _ = summarize(create_block("a", 10, hand_count=26) + create_block("b", 10, hand_count=14))
    assert (first.total.count, second.total.count) == pytest.approx((1300, 700), rel=0.04)


def test_error_that_answers_have_corrected_is_not_corrected_again(create_block):
    checked = create_block("a", 10, hand_count=16)
    unanswered = summarize(checked + create_block("b"))[1]
    answered = summarize(checked + create_block("b", applied_correction=-20))[1]
    assert 800 < unanswered.total.count < 900
    assert answered.total.count == 800


def test_corrected_interval_covers_the_true_total(create_entry):
    generator, covered = np.random.default_rng(0), []
    for _ in range(150):
        rates = np.exp(generator.normal(0, 0.15) + generator.normal(0, 0.1, 24))
        false_counts = generator.binomial([[10], [40]], 1 - 0.9 * np.minimum(rates, 1))
        missed_counts = generator.poisson([[10], [40]] * (np.maximum(rates, 1) - 0.9))
        hand_counts, open_counts = [[10], [40]] - false_counts + missed_counts
        entries = [
            create_entry(str(index), np.zeros((40 + count, 2)), areas=Areas(count, 0.8, 40, 0, 0.2, 10, count, errors))
            for index, (count, errors) in enumerate(zip(hand_counts, false_counts[0] + missed_counts[0], strict=True))
        ]
        total = CorrectedCounts(entries, "berry").estimate_total(entries)
        covered.append(total.low <= hand_counts.sum() + open_counts.sum() <= total.high)
    assert 0.85 <= np.mean(covered) <= 0.96


def test_yield_multiplies_out_and_names_each_source_of_error():
    counts, total = np.array([10.0, 14, 20, 16, 12, 18]), CountEstimate(90, 80, 100, 9, 4)
    planting = Planting(100, images_per_plant=2, object_grams=200)
    visible = estimate_yield(counts, total, planting, None, None)
    assert (visible.object_count.value, visible.kilograms.value) == (3000, 600)
    assert list(visible.relative_errors) == ["counting", "choice of plants", "weight"]
    picked = estimate_yield(counts, total, planting, calibrate_picked_plants([50, 70], [24, 36], None), None)
    assert picked.object_count.value == 6000 and picked.relative_errors["hidden objects"] > 0.1
    assert picked.relative_errors["counting"] < visible.relative_errors["counting"]


def test_yields_of_labels_are_summed_per_group_and_visit(create_entry):
    entries = [create_entry(name, np.zeros((count, 2))) for name, count in (("a", 10), ("b", 30))]
    for entry in entries:
        entry.counts["unripe"] = entry.counts["berry"]
    corrections = {label: CorrectedCounts(entries, label) for label in ("berry", "unripe")}
    rows = list_yields(summarize_groups(entries, corrections, SurveySettings(plantings={"block": Planting(10)})))
    assert [(row.label, row.yield_estimate.object_count.value) for row in rows] == [
        ("All objects", 400),
        ("berry", 200),
        ("unripe", 200),
    ]
    assert rows[1].share == 0.5


def test_yield_of_a_group_that_is_photographed_and_checked_in_full_is_exact():
    estimate = estimate_yield(np.array([10.0, 14]), EXACT_TOTAL, Planting(2), None, None)
    assert estimate.object_count.interval == (24, 24)
    assert estimate_yield(np.array([10.0]), EXACT_TOTAL, Planting(2), None, None).object_count.interval is None


@pytest.mark.parametrize("picked_count", [2, 6])
def test_yield_interval_covers_the_true_weight(picked_count):
    generator, covered = np.random.default_rng(0), []
    for _ in range(600):
        sides = generator.poisson(generator.gamma(6, 5, (300, 1)), (300, 2))
        plant_totals = (sides.sum(axis=1) * 1.6 * generator.lognormal(0, 0.2, 300)).round()
        counts = sides[:15] * generator.normal(1, 0.08)
        calibration = calibrate_picked_plants(plant_totals[:picked_count], counts[:picked_count].sum(axis=1), None)
        total = CountEstimate(0, 0, 0, 0, 0.08 * counts.sum())
        low, high = estimate_yield(counts.ravel(), total, Planting(300, 2, 1000), calibration, None).kilograms.interval
        covered.append(low <= plant_totals.sum() * generator.normal(1, 0.06) <= high)
    assert 0.87 <= np.mean(covered) <= 0.97
