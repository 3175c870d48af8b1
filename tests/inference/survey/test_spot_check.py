from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskcount.annotation.regions import Region, mask_points_in_boxes
from maskcount.inference.survey.areas import Areas, measure_open_share
from maskcount.inference.survey.spot_check import count_required_squares, draw_squares
from maskcount.inference.survey.totals import CorrectedCounts

SIZE = (800, 600)


def create_points(count, seed=0):
    return np.random.default_rng(seed).random((count, 2)) * SIZE


@settings(max_examples=15)
@given(st.integers(0, 300), st.integers(0, 300), st.integers(0, 9))
def test_squares_cover_the_unchecked_area_once_whatever_the_counts_become(create_entry, count, new_count, seed):
    checked = [square.box for square in islice(draw_squares([create_entry("a", create_points(count))], seed), 3)]
    remaining = [square.box for square in draw_squares([create_entry("a", create_points(new_count, 1), cells=checked)])]
    probes = create_points(200, 2)
    assert (sum(mask_points_in_boxes(probes, [box]).astype(int) for box in checked + remaining) == 1).all()


@pytest.mark.parametrize("count", [16, 60, 400])
def test_squares_have_about_ten_objects(create_entry, count):
    entries = [create_entry(str(seed), create_points(count, seed)) for seed in range(20)]
    counts = [
        mask_points_in_boxes(square.entry.points, [square.box]).sum() for square in islice(draw_squares(entries), 30)
    ]
    assert max(counts) <= 14 and 7 <= np.mean(counts) <= 13


def test_images_take_turns_in_proportion_to_their_counts(create_entry):
    entries = [create_entry("dense", create_points(450)), create_entry("sparse", create_points(100))]
    names = [square.entry.name for square in islice(draw_squares(entries), 20)]
    assert 4 <= names.count("sparse") <= 6


def test_excluded_region_and_checked_cells_are_not_open():
    region = Region("sky", ((0, 0), (800, 0), (800, 300), (0, 300)), is_excluded=True)
    assert measure_open_share((0, 0, *SIZE), SIZE, [(0, 0, 200, 600)], [region]) == pytest.approx(0.375)
    assert measure_open_share((0, 0, *SIZE), SIZE, [(0, 300, 800 / 3, 600), (800 / 3, 300, 800, 600)], [region]) == 0


def test_finer_precision_takes_more_squares(create_entry):
    checked = create_entry("checked", create_points(100), areas=Areas(10, 0.9, 90, 0, 0.1, 10, 10))
    entries = [checked, *(create_entry(str(seed), create_points(100, seed)) for seed in range(20))]
    squares, corrected = list(islice(draw_squares(entries), 100)), CorrectedCounts(entries, "berry")
    loose, medium, fine, impossible = (
        count_required_squares(corrected, entries, squares, precision) for precision in (0.5, 0.1, 0.05, 0.001)
    )
    assert loose == 0 < medium < fine and impossible is None
