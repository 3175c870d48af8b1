"""From the response map to density, object centers and sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import NOMINAL_OBJECT_SIDE, OUTPUT_STRIDE
from .bayesian_attention import BayesianChannelAttention
from .layers import NormalizedConvolution, ResidualBlock, resize_map

HIDDEN_WIDTH = 32
_WIDTH, _CONTEXT_WIDTH = 64, 128
_CENTER, _CONFIDENCE, _DENSITY, _LOG_SIDE, _OFFSET_X, _OFFSET_Y = range(6)
_MIN_PEAK_LOGIT = -3.5


@dataclass(frozen=True)
class DecoderOutput:
    """Maps at OUTPUT_STRIDE, each (B, H, W) unless noted."""

    center_logits: Tensor
    """Its local maxima are the candidates."""
    score_logits: Tensor
    """At a local maximum, the log odds that it is the one detection of an object."""
    density: Tensor
    log_sides: Tensor
    """log(object side / NOMINAL_OBJECT_SIDE)."""
    offsets: Tensor
    """(B, 2, H, W) from a cell's center to the object's, in cells."""
    hidden: Tensor
    """(B, C, H, W), the input of the Bayesian attention."""
    attention_scales: Tensor
    """(B, C)."""

    @classmethod
    def from_density(cls, density: Tensor, object_side: float, hidden: Tensor, scales: Tensor) -> DecoderOutput:
        """For a network that predicts only density: a peak's score is the mass within an object's extent."""
        window = max(int(object_side / OUTPUT_STRIDE) // 2 * 2 + 1, 3)
        values = density.detach().float().clamp(min=0)[:, None]
        masses = F.avg_pool2d(values, window, 1, window // 2)[:, 0] * window**2
        smoothing_window = window // 6 * 2 + 1
        for _ in range(2):
            values = F.avg_pool2d(values, smoothing_window, 1, smoothing_window // 2)
        return cls(
            center_logits=(values[:, 0] * window**2 + 1e-9).log() - 1,
            score_logits=masses.logit(eps=0.01),
            density=density,
            log_sides=torch.full_like(masses, math.log(object_side / NOMINAL_OBJECT_SIDE)),
            offsets=masses.new_zeros(len(masses), 2, *masses.shape[1:]),
            hidden=hidden,
            attention_scales=scales,
        )

    def mask_peaks(self) -> Tensor:
        logits = self.center_logits.detach()
        return (F.max_pool2d(logits, 3, 1, 1) == logits) & (logits > _MIN_PEAK_LOGIT)


class Decoder(nn.Module):
    def __init__(self, input_width: int, fine_width: int, condition_width: int) -> None:
        super().__init__()
        self.fusion = NormalizedConvolution(input_width, _WIDTH, 1)
        self.conditioning = nn.Sequential(nn.Linear(condition_width, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, 2 * _WIDTH))
        self.first_block = ResidualBlock(_WIDTH, _WIDTH)
        self.context = nn.Sequential(
            NormalizedConvolution(_WIDTH, _CONTEXT_WIDTH, stride=2),
            ResidualBlock(_CONTEXT_WIDTH, _CONTEXT_WIDTH, dilation=2),
            nn.Conv2d(_CONTEXT_WIDTH, _WIDTH, 1),
        )
        self.second_block = ResidualBlock(_WIDTH, _WIDTH)
        self.reduction = nn.Conv2d(_WIDTH, HIDDEN_WIDTH, 1)
        self.fine_projection = nn.Conv2d(fine_width, HIDDEN_WIDTH, 1)
        self.refinement = nn.Sequential(*(NormalizedConvolution(HIDDEN_WIDTH, HIDDEN_WIDTH) for _ in range(2)))
        self.attention = BayesianChannelAttention(HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, 6)
        self.output.bias.data = torch.tensor([-4.0, 0.0, -4.0, 0.0, 0.0, 0.0])

    def forward(self, inputs: Tensor, fine_features: Tensor, condition: Tensor) -> DecoderOutput:
        """`inputs` is at stride 8, `fine_features` at stride 4, and `condition` is (B or 1, condition_width)."""
        gain, bias = self.conditioning(condition)[..., None, None].chunk(2, 1)
        x = self.first_block(self.fusion(inputs) * (1 + gain) + bias)
        x = self.second_block(x + resize_map(self.context(x), x.shape[2:]))
        x = resize_map(self.reduction(x), fine_features.shape[2:])
        hidden = self.refinement(x + self.fine_projection(fine_features))
        scales = self.attention(hidden)
        # Float32, because half precision would round neighboring logits to equal values and so duplicate peaks.
        with torch.autocast(hidden.device.type, enabled=False):
            weights = self.attention.select_weights(scales)[:, None] * self.output.weight.float()
            maps = (hidden.flatten(2).mT.float() @ weights.mT + self.output.bias.float()).mT.contiguous()
        maps = maps.unflatten(2, hidden.shape[2:])
        return DecoderOutput(
            center_logits=maps[:, _CENTER],
            score_logits=maps[:, _CENTER].detach() + maps[:, _CONFIDENCE],
            density=F.softplus(maps[:, _DENSITY]) / 10,
            log_sides=maps[:, _LOG_SIDE],
            offsets=maps[:, _OFFSET_X : _OFFSET_Y + 1],
            hidden=hidden,
            attention_scales=scales,
        )

    def sample_score_logits(self, hidden: Tensor, scales: Tensor, quantiles: Tensor) -> Tensor:
        """Candidates' hidden vectors and attention scales (N, C), quantiles (S, C) -> score logits (N, S)."""
        weight, bias = (tensor[[_CENTER, _CONFIDENCE]].float().sum(0) for tensor in self.output.parameters())
        return (self.attention.compute_weights(scales[:, None], quantiles) * (hidden * weight)[:, None]).sum(2) + bias
