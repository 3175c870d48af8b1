"""The trained part of the background mask (MaskCount section 3.2)."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .transformer import ClipEncoder

TEMPERATURE = 0.07
_MEDIAN_LOGIT = 1
MEDIAN_MASK = 1 / (1 + math.exp(-_MEDIAN_LOGIT))
"""The background probability of an image's median patch."""


class MaskProjection(nn.Module):
    """Aligns frozen CLIP patch tokens with the embedding of a background word."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(ClipEncoder.WIDTH), nn.Linear(ClipEncoder.WIDTH, ClipEncoder.WIDTH)
        self.linear.weight.data = torch.eye(ClipEncoder.WIDTH)
        nn.init.zeros_(self.linear.bias)

    def forward(self, tokens: Tensor, word_embeddings: Tensor) -> Tensor:
        """Patch tokens (..., N, 512) and unit word embeddings (..., 512) -> cosine similarities (..., N)."""
        return (F.normalize(self.linear(self.norm(tokens)).float(), dim=-1) * word_embeddings[..., None, :]).sum(-1)

    def compute_mask(self, tokens: Tensor, word_embeddings: Tensor) -> Tensor:
        """Patch tokens (..., H, W, 512) -> background probabilities (..., H, W).

        Eq. 1 fixes similarities only up to a constant, so they are taken relative to the image's median.
        """
        similarities = self(tokens.flatten(-3, -2), word_embeddings)
        medians = similarities.median(-1, keepdim=True).values
        return torch.sigmoid((similarities - medians) / TEMPERATURE + _MEDIAN_LOGIT).view(tokens.shape[:-1])
