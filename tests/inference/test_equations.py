"""Each equation of the two papers' networks against an independent calculation."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, signal, special, stats
from torchvision.ops import roi_align

from maskcount.inference.network.bayesian_attention import BayesianChannelAttention, compute_weibull_gamma_divergence
from maskcount.inference.network.layers import pool_boxes
from maskcount.inference.network.mask import MaskProjection
from maskcount.inference.network.prototypes import CrossAttentionBlock, compute_response_map
from maskcount.inference.network.similarity import compute_similarity_maps, solve_discriminant


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def apply_linear(layer, x):
    return x @ layer.weight.numpy().T + layer.bias.numpy()


def standardize(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def compute_attention(module, queries, context):
    query, (key, value) = apply_linear(module.query, queries), np.hsplit(apply_linear(module.key_value, context), 2)
    heads = [
        special.softmax(query[:, start : start + 32] @ key[:, start : start + 32].T / math.sqrt(32), axis=1)
        @ value[:, start : start + 32]
        for start in (0, 32)
    ]
    return apply_linear(module.output, np.hstack(heads))


def test_cross_attention_block_follows_equations_2_to_4():
    block, inputs = CrossAttentionBlock(64), [torch.randn(1, count, 64) for count in (9, 18, 30)]
    queries, appearance, tokens = (tensor[0].numpy() for tensor in inputs)
    queries = compute_attention(block.appearance_attention, standardize(queries), appearance) + queries
    queries = compute_attention(block.image_attention, standardize(queries), tokens) + queries
    hidden = apply_linear(block.feed_forward[1], standardize(queries))
    expected = apply_linear(block.feed_forward[3], hidden * stats.norm.cdf(hidden)) + queries
    np.testing.assert_allclose(block(*inputs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("set_count", [1, 2])
def test_response_map_is_the_maximum_depthwise_correlation(set_count):
    embedding, prototypes = torch.randn(2, 3, 6, 7), torch.randn(set_count, 4, 9, 3)
    response = compute_response_map(embedding, prototypes)
    for view, channel in np.ndindex(2, 3):
        kernels = prototypes[view % set_count, :, :, channel].reshape(4, 3, 3).numpy()
        correlations = [signal.correlate2d(embedding[view, channel].numpy(), kernel, "same") for kernel in kernels]
        np.testing.assert_allclose(response[view, channel], np.max(correlations, axis=0) / 9, atol=1e-6)


def test_box_pooling_equals_roi_align():
    maps, boxes = torch.randn(2, 5, 20, 20), torch.tensor([[0.2, 0.3, 0.6, 0.5], [0.4, 0.1, 0.9, 0.8]])
    expected = roi_align(maps, list(boxes[:, None] * 20), 3, 1.0, 2, aligned=True)
    torch.testing.assert_close(pool_boxes(maps, boxes, 3), expected.flatten(2).mT, atol=1e-5, rtol=0)


def test_mask_is_a_sigmoid_of_the_patch_text_cosine():
    tokens, word = torch.randn(3, 5, 512), torch.nn.functional.normalize(torch.randn(512), dim=0)
    projected = standardize(tokens.numpy())  # The untrained linear layer is the identity.
    cosines = projected @ word.numpy() / np.linalg.norm(projected, axis=2)
    expected = special.expit((cosines - np.median(cosines)) / 0.07 + 1)
    np.testing.assert_allclose(MaskProjection().compute_mask(tokens, word), expected, atol=1e-5)


@pytest.mark.parametrize(("shape", "scale", "alpha", "beta"), [(1, 0.7, 1, 1), (5, 2.0, 2, 0.5), (0.99, 0.3, 1.5, 3)])
def test_closed_form_divergence_equals_numerical_integration(shape, scale, alpha, beta):
    weibull, gamma = stats.weibull_min(shape, scale=scale), stats.gamma(alpha, scale=1 / beta)
    expected = integrate.quad(lambda x: weibull.pdf(x) * (weibull.logpdf(x) - gamma.logpdf(x)), 0, weibull.isf(1e-12))[
        0
    ]
    actual = compute_weibull_gamma_divergence(torch.tensor(scale), shape, alpha, beta)
    assert actual.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [1.0, 5.0])
def test_attention_weights_follow_equation_6_and_the_weibull_distribution(shape):
    attention, x = BayesianChannelAttention(8, shape).eval(), torch.randn(1, 8, 4, 4)
    activations = apply_linear(attention.layers[2], apply_linear(attention.layers[0], x.numpy().mean((2, 3))).clip(0))
    scales = attention(x)
    distribution = stats.weibull_min(shape, scale=scales[0].numpy())
    np.testing.assert_allclose(distribution.mean(), np.logaddexp(0, activations[0]), atol=1e-3)
    quantiles = torch.linspace(0.05, 0.95, 8)
    np.testing.assert_allclose(
        attention.compute_weights(scales, quantiles)[0], special.expit(distribution.ppf(quantiles)), atol=1e-5
    )
    draws = special.expit(distribution.rvs((100_000, 8), random_state=0))
    np.testing.assert_allclose(attention.select_weights(scales)[0], draws.mean(axis=0), atol=3e-3)


def test_discriminant_approximates_the_exact_solution():
    centered, target = torch.randn(1, 200, 16) * torch.linspace(0.5, 3, 16), torch.randn(1, 1, 16)
    covariance = centered[0].T @ centered[0] / 200
    variance = covariance.diagonal().mean()
    expected = torch.linalg.solve(covariance + variance * torch.eye(16), target[0, 0])
    torch.testing.assert_close(solve_discriminant(centered, target, variance)[0, 0], expected, atol=0.01, rtol=0)


def test_similarity_is_one_at_the_exemplar_and_finite_on_a_blank_tile():
    features = torch.nn.functional.layer_norm(torch.randn(1, 6, 6, 32), [32]).permute(0, 3, 1, 2)
    vectors = features[:, :, 2, 3][:, None]
    torch.testing.assert_close(compute_similarity_maps(features, vectors)[0, :, 2, 3], torch.ones(5), atol=1e-3, rtol=0)
    assert compute_similarity_maps(vectors.mT[..., None].expand(1, 32, 4, 4), vectors).isfinite().all()
