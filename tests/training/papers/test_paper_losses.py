"""The targets and losses of the papers' presets against independent calculations."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats

from maskcount.training.papers import losses
from maskcount.training.papers.views import Truth

RNG = np.random.default_rng(0)


def make_truth(centers, extent=((-500, -500), (500, 500)), side=12):
    return Truth(torch.tensor(centers).view(1, -1, 2).float(), torch.tensor([extent]).float(), torch.tensor([side]))


@pytest.mark.parametrize(
    ("center", "image_left", "expected_count"),
    [((30, 20), -500, 1), ((0, 20), -500, 0.5), ((-30, 20), -500, 0), ((0, 20), 0, 1), ((17, 20), 16, 1)],
)
def test_target_counts_an_object_in_part_only_where_the_view_cuts_it(center, image_left, expected_count):
    target = losses.compute_density_target(make_truth([center], ((image_left, -500), (500, 500))), 16)
    assert target.sum() == pytest.approx(expected_count, abs=1e-4)


def test_target_peaks_in_the_cell_of_the_center():
    target = losses.compute_density_target(make_truth([(30, 10)]), 16)[0]
    assert divmod(int(target.argmax()), 16) == (2, 7)


def test_density_loss_is_squared_error_per_object():
    expected = torch.full((1, 2, 2), 0.5)
    assert losses.compute_density_loss(expected + 0.1, expected) == pytest.approx(4 * 0.01 / (2 + 1))
    assert losses.compute_density_loss(expected, 0 * expected) == pytest.approx(1)


def test_negative_density_is_free_on_the_background_but_not_on_an_object():
    density, expected = torch.tensor([[[-1.0, 0.02, -0.5, 0.3]]]), torch.tensor([[[0, 0, 0.5, 0.5]]])
    assert losses.compute_density_loss(density, expected) == pytest.approx((0.02**2 + 1 + 0.2**2) / 2)
    assert losses.compute_background_mass(density, expected) == pytest.approx(0.02 / 2)


def test_bayesian_loss_is_equation_5_with_a_background_class():
    density, centers, counts = RNG.random((16, 16)) / 50, np.array([[20.0, 25.0], [33.0, 30.0]]), np.zeros(3)
    for row, column in np.ndindex(density.shape):
        distances = np.linalg.norm(centers - (4 * column + 2, 4 * row + 2), axis=1) / 12
        likelihoods = stats.norm.pdf(
            [*distances, losses.BACKGROUND_MARGIN - distances.min()], 0, losses.POSTERIOR_SIGMA
        )
        counts += likelihoods / likelihoods.sum() * density[row, column]
    actual = losses.compute_bayesian_loss(torch.tensor(density).float()[None], make_truth(centers))
    assert actual == pytest.approx(np.abs(counts - [1, 1, 0]).sum() / (2 + 1), rel=1e-3)


def test_bayesian_loss_ignores_padding_and_penalizes_all_mass_in_an_empty_view():
    density, crowded, empty = torch.rand(2, 16, 16) / 50, make_truth([(20, 25), (33, 30)]), make_truth([])
    assert losses.compute_bayesian_loss(density[1:], empty) == pytest.approx(density[1].sum().item())
    total = (3 * losses.compute_bayesian_loss(density[:1], crowded) + density[1].sum()).item()
    assert losses.compute_bayesian_loss(density, Truth.concatenate([crowded, empty])) == pytest.approx(total / 4, 1e-4)


def test_contrastive_loss_is_equation_5():
    appearance, background = RNG.normal(size=(3, 64)), RNG.normal(size=(4, 64))
    terms = [
        math.log(1 - special.expit(a @ b / np.linalg.norm(a) / np.linalg.norm(b) / 0.07) + 1e-6)
        for a in appearance
        for b in background
    ]
    actual = losses.compute_contrastive_loss(torch.tensor(appearance)[None], torch.tensor(background)[None])
    assert actual == pytest.approx(-np.mean(terms), rel=1e-4)


def test_background_features_come_only_from_weighted_cells():
    embedding, weights = torch.arange(16.0).view(1, 1, 4, 4), torch.zeros(1, 4, 4)
    weights[0, 1, 2] = weights[0, 3, 0] = 1
    torch.manual_seed(0)
    assert set(losses.sample_background_features(embedding, weights, 50).flatten().tolist()) == {6, 12}
