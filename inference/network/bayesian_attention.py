"""Channel attention with Weibull weights and a Gamma prior (Bayesian counting, section 3.2)."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_EULER_CONSTANT = 0.5772156649015329
_QUADRATURE_POINT_COUNT = 32


def compute_weibull_gamma_divergence(scale: Tensor, shape: float, alpha: float, beta: float) -> Tensor:
    """Return KL(Weibull(shape, scale) || Gamma(alpha, rate beta)) per element, in closed form."""
    constant = _EULER_CONSTANT * (alpha / shape - 1) + math.log(shape) - 1 - alpha * math.log(beta) + math.lgamma(alpha)
    return constant - alpha * scale.log() + beta * scale * math.gamma(1 + 1 / shape)


class BayesianChannelAttention(nn.Module):
    def __init__(self, width: int, shape: float = 1.0, prior: tuple[float, float] = (1.0, 1.0)) -> None:
        super().__init__()
        self.shape, self.prior = shape, prior
        self.layers = nn.Sequential(nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width))

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> Weibull scales (B, C). Softplus replaces the paper's ReLU, whose zero has no logarithm."""
        activations = self.layers(x.mean((2, 3)))  # Eq. 6
        return (F.softplus(activations.float()) + 1e-4) / math.gamma(1 + 1 / self.shape)

    def compute_weights(self, scales: Tensor, quantiles: Tensor) -> Tensor:
        """Return the attention weights at uniform `quantiles`, which broadcast against `scales`."""
        return torch.sigmoid(scales * (-torch.log1p(-quantiles)) ** (1 / self.shape))

    def select_weights(self, scales: Tensor) -> Tensor:
        """Return one random draw in training, and otherwise the mean weights by midpoint quadrature."""
        if self.training:
            return self.compute_weights(scales, torch.rand_like(scales))
        quantiles = (torch.arange(_QUADRATURE_POINT_COUNT, device=scales.device) + 0.5) / _QUADRATURE_POINT_COUNT
        return self.compute_weights(scales[..., None], quantiles).mean(-1)

    def compute_divergence(self, scales: Tensor) -> Tensor:
        return compute_weibull_gamma_divergence(scales, self.shape, *self.prior).mean()
