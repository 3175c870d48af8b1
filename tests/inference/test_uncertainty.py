import math
from dataclasses import replace

import numpy as np
import pytest

from maskcount.annotation.model import Annotation
from maskcount.annotation.proposal import Calibration, finish_annotation
from maskcount.inference.calibration import fit_interval_scale
from maskcount.inference.uncertainty import (
    CountEstimate,
    compute_uncertainty_map,
    estimate_count,
    rank_uncertain_spots,
    sum_estimates,
)


def test_variance_sums_each_draw_first(make_proposal):
    samples = np.tile([0.9, 0.9, 0.1, 0.1], (10, 1))  # The draws count 10, 10, 0 and 0 objects.
    proposal = make_proposal([0.8] * 10, score_samples=samples, calibration=Calibration(2.0, 0.1))
    estimate = estimate_count(Annotation(proposal.image_size), proposal, "berry")
    assert estimate.variance == pytest.approx(2**2 * (25 + 10 * 0.8 * 0.2 + (8 - 10) ** 2))
    assert estimate.bias_deviation == pytest.approx(2 * 0.1 * 8)
    assert (estimate.count, estimate.low, estimate.high) == (10, 0, 10 + round(1.645 * estimate.deviation))


def test_score_bias_widens_the_interval_only_for_doubtful_candidates(make_proposal):
    proposals = [make_proposal([score] * 50, calibration=Calibration(2.0, 0.0, 0.5)) for score in (0.99, 0.7)]
    deviations = [estimate_count(Annotation(item.image_size), item, "berry").bias_deviation for item in proposals]
    assert deviations == pytest.approx([50 * 0.99 * 0.01, 50 * 0.7 * 0.3], rel=1e-4)


def test_interval_narrows_with_checking_and_collapses_when_finished(make_proposal):
    proposal = make_proposal([0.6, 0.4] * 30, density_maps=np.full((1, 10, 600), 0.02, np.float32))
    annotation = Annotation(proposal.image_size)
    half_checked = replace(annotation, checked_cells=((0, 0, 3000, 100),))
    states = annotation, half_checked, finish_annotation(annotation, proposal)
    widths = [(estimate := estimate_count(state, proposal, "berry")).high - estimate.low for state in states]
    assert widths[0] > widths[1] > widths[2] == 0
    uncertainty = compute_uncertainty_map(half_checked, proposal)
    assert uncertainty[:, :440].max() == 0 < uncertainty[:, 460:].max()


def test_total_keeps_the_shared_bias():
    total = sum_estimates([CountEstimate(100, 80, 120, 25.0, 10.0)] * 100)
    assert total.high - total.count == round(1.6449 * math.sqrt(100 * 25 + 1000**2))


def test_spots_are_ordered_by_uncertainty(make_proposal):
    proposal = make_proposal([0.99, 0.8, 0.5, 0.1])
    spots = rank_uncertain_spots(Annotation(proposal.image_size), proposal)
    np.testing.assert_allclose(spots, proposal.points[[2, 1, 3]], atol=4)


def test_conformal_scale_covers_ninety_percent():
    rng = np.random.default_rng(0)
    coverages = [
        (np.abs(3 * rng.standard_t(4, 200)) <= 1.645 * fit_interval_scale(np.abs(3 * rng.standard_t(4, 39)), 1)).mean()
        for _ in range(200)
    ]
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.015)


def test_finished_images_lower_the_prior_of_a_new_class():
    errors = [0.5, 1.0, 0.2, 0.8, 1.4]
    assert fit_interval_scale([], 2.0, is_new_class=True) == pytest.approx(2.0)
    assert fit_interval_scale(errors, 2.0, is_new_class=True) == pytest.approx(fit_interval_scale(errors, 1.2))


def test_few_errors_move_the_scale_from_its_default():
    rng = np.random.default_rng(0)
    assert fit_interval_scale([], 2.0) == pytest.approx(2.0)
    scales = [np.median([fit_interval_scale(np.abs(rng.normal(0, d, 5)), 2.0) for _ in range(50)]) for d in (1, 4)]
    assert 1 < scales[0] < 1.6
    assert 3 < scales[1] < 4.5
