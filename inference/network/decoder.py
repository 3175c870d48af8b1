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
STATE_WIDTH = 64
_CONTEXT_WIDTH = 128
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
    log_sizes: Tensor
    """(B, 2, H, W) log(object width / NOMINAL_OBJECT_SIDE), and the same for the height."""
    offsets: Tensor
    """(B, 2, H, W) from a cell's center to the object's, in cells."""
    hidden: Tensor
    """(B, C, H, W), the input of the Bayesian attention."""
    attention_scales: Tensor
    """(B, C)."""
    background_logits: Tensor | None = None
    """(B, H / 2, W / 2), if the network predicts the mask."""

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
            log_sizes=masses.new_full((len(masses), 2, *masses.shape[1:]), math.log(object_side / NOMINAL_OBJECT_SIDE)),
            offsets=masses.new_zeros(len(masses), 2, *masses.shape[1:]),
            hidden=hidden,
            attention_scales=scales,
        )

    @property
    def sizes(self) -> Tensor:
        """(B, 2, H, W) widths and heights in pixels."""
        return self.log_sizes.clamp(-3, 3).exp() * NOMINAL_OBJECT_SIDE

    def mask_peaks(self) -> Tensor:
        logits = self.center_logits.detach()
        return (F.max_pool2d(logits, 3, 1, 1) == logits) & (logits > _MIN_PEAK_LOGIT)


class Decoder(nn.Module):
    def __init__(self, input_width: int, fine_width: int, condition_width: int, *, predicts_extents: bool) -> None:
        super().__init__()
        self.fusion = NormalizedConvolution(input_width, STATE_WIDTH, 1)
        self.conditioning = nn.Sequential(
            nn.Linear(condition_width, STATE_WIDTH), nn.GELU(), nn.Linear(STATE_WIDTH, 2 * STATE_WIDTH)
        )
        self.first_block = ResidualBlock(STATE_WIDTH, STATE_WIDTH)
        self.context = nn.Sequential(
            NormalizedConvolution(STATE_WIDTH, _CONTEXT_WIDTH, stride=2),
            ResidualBlock(_CONTEXT_WIDTH, _CONTEXT_WIDTH, dilation=2),
            nn.Conv2d(_CONTEXT_WIDTH, STATE_WIDTH, 1),
        )
        self.second_block = ResidualBlock(STATE_WIDTH, STATE_WIDTH)
        self.reduction = nn.Conv2d(STATE_WIDTH, HIDDEN_WIDTH, 1)
        self.fine_projection = nn.Conv2d(fine_width, HIDDEN_WIDTH, 1)
        self.refinement = nn.Sequential(*(NormalizedConvolution(HIDDEN_WIDTH, HIDDEN_WIDTH) for _ in range(2)))
        self.attention = BayesianChannelAttention(HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, 6)
        self.output.bias.data = torch.tensor([-4.0, 0.0, -4.0, 0.0, 0.0, 0.0])
        self.extent_predictor = None
        if predicts_extents:
            extent_output = nn.Conv2d(STATE_WIDTH, 2, 1)
            for parameter in extent_output.parameters():
                nn.init.zeros_(parameter)
            self.extent_predictor = nn.Sequential(ResidualBlock(STATE_WIDTH, STATE_WIDTH, dilation=2), extent_output)

    def fuse_inputs(self, inputs: Tensor, condition: Tensor) -> Tensor:
        """Return the state (B, STATE_WIDTH, H / 8, W / 8). `condition` is (B or 1, condition_width)."""
        gain, bias = self.conditioning(condition)[..., None, None].chunk(2, 1)
        state: Tensor = self.first_block(self.fusion(inputs) * (1 + gain) + bias)
        return state

    def forward(self, state: Tensor, fine_features: Tensor, condition: Tensor) -> DecoderOutput:
        """`state` is at stride 8 and `fine_features` at stride 4."""
        state = self.second_block(state + resize_map(self.context(state), state.shape[2:]))
        upsampled = resize_map(self.reduction(state), fine_features.shape[2:])
        hidden = self.refinement(upsampled + self.fine_projection(fine_features))
        scales = self.attention(hidden)
        # Float32, because half precision would round neighboring logits to equal values and so duplicate peaks.
        with torch.autocast(hidden.device.type, enabled=False):
            weights = self.attention.select_weights(scales)[:, None] * self.output.weight.float()
            maps = (hidden.flatten(2).mT.float() @ weights.mT + self.output.bias.float()).mT.contiguous()
        maps = maps.unflatten(2, hidden.shape[2:])
        log_shapes = condition[:, :2, None, None].float()  # The exemplars' aspect ratio is the starting point.
        log_sizes = maps[:, _LOG_SIDE, None] + log_shapes - log_shapes.mean(1, keepdim=True)
        if self.extent_predictor is not None:
            log_sizes = log_sizes + resize_map(self.extent_predictor(state).float(), hidden.shape[2:])
        return DecoderOutput(
            center_logits=maps[:, _CENTER],
            score_logits=maps[:, _CENTER].detach() + maps[:, _CONFIDENCE],
            density=F.softplus(maps[:, _DENSITY]) / 10,
            log_sizes=log_sizes,
            offsets=maps[:, _OFFSET_X : _OFFSET_Y + 1],
            hidden=hidden,
            attention_scales=scales,
        )

    def sample_score_logits(self, hidden: Tensor, scales: Tensor, quantiles: Tensor) -> Tensor:
        """Candidates' hidden vectors and attention scales (N, C), quantiles (S, C) -> score logits (N, S)."""
        weight, bias = (tensor[[_CENTER, _CONFIDENCE]].float().sum(0) for tensor in self.output.parameters())
        return (self.attention.compute_weights(scales[:, None], quantiles) * (hidden * weight)[:, None]).sum(2) + bias
