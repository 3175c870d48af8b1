"""Each loss against an independent calculation."""

import math

import numpy as np
import pytest
import torch

from maskcount.inference.network.decoder import DecoderOutput
from maskcount.training import losses
from maskcount.training.targets import DENSITY, HAS_SIZE, HEAT, OFFSET_X, OFFSET_Y, OWNER, make_targets

RNG = np.random.default_rng(0)


def test_mask_loss_is_equation_1_averaged_over_positives():
    similarities = RNG.uniform(-1, 1, 6)
    denominator = sum(math.exp(value / 0.07) for value in similarities[:5])
    expected = np.mean([-math.log(math.exp(similarities[index] / 0.07) / denominator) for index in (0, 3)])
    is_background, is_valid = torch.tensor([[1, 0, 0, 1, 0, 1]]).bool(), torch.tensor([[1, 1, 1, 1, 1, 0]]).bool()
    assert losses.compute_mask_loss(torch.tensor(similarities)[None], is_background, is_valid) == pytest.approx(
        expected
    )


def test_focal_loss_follows_centernet():
    actual = losses.compute_focal_loss(torch.logit(torch.tensor([0.8, 0.3])), torch.tensor([1.0, 0.5]))
    np.testing.assert_allclose(actual, [-(0.2**2) * math.log(0.8), -(0.5**4) * 0.3**2 * math.log(0.7)], rtol=1e-5)


def test_only_the_highest_peak_near_an_object_is_positive():
    logits, owners = torch.full((1, 3, 12), -9.0), torch.zeros(1, 3, 12)
    logits[0, 1, [1, 4, 9]], owners[0, :, :6] = torch.tensor([1.0, 2.0, 0.5]), 1
    loss = losses.compute_peak_loss(DecoderOutput(logits, logits, *[None] * 5), owners)
    np.testing.assert_allclose(loss[0, 1, [1, 4, 9]], np.logaddexp(0, [1, -2, 0.5]), rtol=1e-5)
    assert loss.count_nonzero() == 3


def test_targets_sum_to_the_count_and_locate_each_center():
    boxes = np.array([[-9, -9, 11, 11], [30, 20, 57, 47], [40, 20, 66, 47.0]])
    targets = make_targets(boxes, np.array([True, True, False]), (64, 48), 12)
    rows, columns = np.nonzero(targets[HEAT] == 1)
    centers = np.c_[columns + targets[OFFSET_X, rows, columns], rows + targets[OFFSET_Y, rows, columns]] * 4 + 2
    assert targets[DENSITY].sum() == pytest.approx(3)
    np.testing.assert_allclose(centers, (boxes[:, :2] + boxes[:, 2:]) / 2)
    assert targets[[OWNER, HAS_SIZE]][:, rows, columns].tolist() == [[1, 2, 3], [1, 1, 0]]
