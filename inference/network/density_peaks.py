"""Scored points from a density map, for the presets that predict nothing else."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import OUTPUT_STRIDE
from .decoder import DecoderOutput

# In object sides.
_WINDOW_RADIUS = 0.55
_SMOOTHING_SIGMA = 0.15
_ROUND_SPACING = 0.7
_MIN_SPACING = 0.25

# Part of an object's mass lies outside its window, so a mass of 0.38 has even odds.
_SCORE_LOGIT_OFFSET = 0.5
_ROUND_COUNT = 5
_MIN_MASS, _MAX_MASS = 0.02, 0.99


def _filter_map(values: Tensor, kernel: Tensor) -> Tensor:
    """Convolve (B, H, W) with the odd-length `kernel` along both axes."""
    radius = len(kernel) // 2
    rows = F.conv2d(values[:, None], kernel.view(1, 1, 1, -1), padding=(0, radius))
    return F.conv2d(rows, kernel.view(1, 1, -1, 1), padding=(radius, 0))[:, 0]


def _dilate_map(values: Tensor, radius: int) -> Tensor:
    rows = F.max_pool2d(values, (1, 2 * radius + 1), 1, (0, radius))
    return F.max_pool2d(rows, (2 * radius + 1, 1), 1, (radius, 0))


def _make_distances(object_side: float, device: torch.device) -> Tensor:
    """Return each kernel tap's distance from the center, in cells."""
    radius = math.ceil(_WINDOW_RADIUS * object_side / OUTPUT_STRIDE)
    return torch.arange(-radius, radius + 1, device=device).abs().float()


def _make_window(object_side: float, device: torch.device) -> Tensor:
    return (_WINDOW_RADIUS * object_side / OUTPUT_STRIDE + 0.5 - _make_distances(object_side, device)).clamp(0, 1)


def compute_window_masses(density: Tensor, object_side: float) -> Tensor:
    """Return the mass within an object's extent around each cell of `density` (B, H, W)."""
    return _filter_map(density, _make_window(object_side, density.device))


def extract_peak_masses(density: Tensor, object_side: float) -> Tensor:
    """Return a map (B, H, W) that holds each peak's mass and is 0 elsewhere.

    In each round, every peak takes at most one unit of mass from its window. Overlapping objects form one blob, and
    its remaining mass gives further peaks in the next round, so that the points add up to about the integral.
    """
    side = object_side / OUTPUT_STRIDE
    window = _make_window(object_side, density.device)
    gaussian = torch.exp(-(_make_distances(object_side, density.device) / (_SMOOTHING_SIGMA * side)).square() / 2)
    residual = density.detach().float().clamp(min=0)
    peak_masses = torch.zeros_like(residual)
    # Of two equal heights in one window, only one may be a peak.
    tie_breaker = torch.linspace(1, 1.01, residual[0].numel(), device=density.device).view_as(residual[0])
    for _ in range(_ROUND_COUNT):
        is_free = _dilate_map(peak_masses, max(math.ceil(_MIN_SPACING * side) - 1, 1)) == 0
        heights = _filter_map(residual, gaussian) * is_free * tie_breaker
        masses = _filter_map(residual, window)
        is_peak = (heights == _dilate_map(heights, max(int(_ROUND_SPACING * side), 1))) & (heights > 0)
        is_peak &= masses > _MIN_MASS
        peak_masses += is_peak * masses.clamp(max=_MAX_MASS)
        residual = residual * (1 - _filter_map(is_peak / masses.clamp(min=1), window)).clamp(min=0)
    return peak_masses


def decode_peaks(density: Tensor, object_side: float, hidden: Tensor, *, in_rounds: bool) -> DecoderOutput:
    """Return the decoder's output for `density` (B, H, W), whose objects have `object_side` pixels.

    `in_rounds` is false for a model file without a working side, whose threshold was calibrated on one peak per blob.
    """
    output = DecoderOutput.from_density(density, object_side, hidden, density.new_zeros(0))
    if not in_rounds:
        return output
    logits = extract_peak_masses(density, object_side).logit(eps=1e-6) + _SCORE_LOGIT_OFFSET
    return replace(output, center_logits=logits, score_logits=logits)
