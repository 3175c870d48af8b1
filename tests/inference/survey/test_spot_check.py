from dataclasses import replace

import numpy as np
import pytest

from maskcount.annotation.regions import mask_points_in_boxes
from maskcount.inference.survey import spot_check
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.store import CountStore


def simulate_images(create_entry, recall, spurious_rate, image_count=6):
    """Return clustered true points, and entries whose points miss some of them and add others."""
    generator = np.random.default_rng(1)
    truth, entries = {}, {}
    for name in map(str, range(image_count)):
        clusters = generator.uniform(0, (800, 600), (generator.integers(8, 25), 2))
        points = (clusters.repeat(12, axis=0) + generator.normal(0, 40, (12 * len(clusters), 2))) % (800, 600)
        spurious = generator.uniform(0, (800, 600), (round(spurious_rate * len(points)), 2))
        truth[name] = points
        entries[name] = create_entry(name, np.vstack([points[generator.random(len(points)) < recall], spurious]))
    return truth, entries


def count_by_hand(entries, truth, cell_count, seed=0):
    check = spot_check.draw_spot_check(list(entries.values()), "berry", seed)
    for index, cell in enumerate(check.cells[:cell_count]):
        points = truth[cell.image_name]
        check = check.record_hand_points(
            index, list(map(tuple, points[mask_points_in_boxes(points, [cell.box])].tolist()))
        )
    return check


@pytest.mark.parametrize(("recall", "spurious_rate"), [(0.7, 0.03), (0.97, 0.25), (0.98, 0)])
def test_corrected_total_is_unbiased_and_covered(create_entry, recall, spurious_rate):
    truth, entries = simulate_images(create_entry, recall, spurious_rate)
    true_total = sum(map(len, truth.values()))
    results = [
        spot_check.estimate_corrected_total(
            count_by_hand(entries, truth, spot_check.SUGGESTED_CELL_COUNT, seed), entries
        )
        for seed in range(300)
    ]
    lows, highs = np.transpose([result.interval for result in results])
    assert np.mean([result.total for result in results]) == pytest.approx(true_total, rel=0.015)
    assert np.mean((lows <= true_total) & (true_total <= highs)) >= 0.85
    assert np.mean(highs - lows) < 0.35 * true_total


def test_counting_every_cell_gives_the_exact_total(create_entry):
    truth, entries = simulate_images(create_entry, 0.7, 0.1, image_count=1)
    entries["edge"], truth["edge"] = create_entry("edge", [(800, 600), (-1, 0)]), np.zeros((0, 2))
    result = spot_check.estimate_corrected_total(count_by_hand(entries, truth, spot_check.MAX_CELL_COUNT), entries)
    assert (result.total, *result.interval) == (len(truth["0"]),) * 3


def test_agreement_does_not_collapse_the_interval(create_entry):
    truth, entries = simulate_images(create_entry, 1, 0)
    result = spot_check.estimate_corrected_total(count_by_hand(entries, truth, 5), entries)
    assert result.interval[0] < result.total == result.uncorrected_total < result.interval[1]


def test_lower_bound_does_not_narrow_the_interval(create_entry):
    truth, entries = simulate_images(create_entry, 1, 0, image_count=1)
    truth["0"] = truth["0"][::40]
    results = [
        spot_check.estimate_corrected_total(count_by_hand(entries, truth, 12, seed), entries) for seed in range(40)
    ]
    bounded = [result for result in results if result.total == result.hand_count]
    assert bounded and all(result.interval[1] > result.total + 5 for result in bounded)


def test_too_few_cells_give_no_result(create_entry):
    truth, entries = simulate_images(create_entry, 0.7, 0)
    assert spot_check.estimate_corrected_total(count_by_hand(entries, truth, 4), entries) is None


def test_images_that_are_checked_later_are_not_corrected_twice(create_entry):
    truth, entries = simulate_images(create_entry, 0.7, 0)
    check = count_by_hand(entries, truth, 12)
    checked = {name: create_entry(name, points, state=ImageState.CHECKED) for name, points in truth.items()}
    result = spot_check.estimate_corrected_total(check, checked)
    assert (result.total, *result.interval) == (sum(map(len, truth.values())),) * 3


def test_replaced_images_are_dropped(create_entry):
    truth, entries = simulate_images(create_entry, 0.7, 0)
    check = count_by_hand(entries, truth, 12)
    entries["0"] = replace(entries["0"], image_signature="changed")
    assert spot_check.estimate_corrected_total(check, entries).image_count == 5


def test_spot_check_survives_storage(create_entry, tmp_path):
    truth, entries = simulate_images(create_entry, 0.7, 0)
    check = count_by_hand(entries, truth, 6)
    spot_check.save_spot_check(CountStore(tmp_path), check)
    assert spot_check.load_spot_checks(CountStore(tmp_path)) == {check.key: check}
    spot_check.delete_spot_check(CountStore(tmp_path), check)
    assert not spot_check.load_spot_checks(CountStore(tmp_path))
