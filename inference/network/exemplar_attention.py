"""Attention over a tile's patches and the exemplars together, so that each patch is judged against both."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .prototypes import KERNEL_SIZE, SHAPE_WIDTH, MultiHeadAttention

_WIDTH = 192


class _JointBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The only source of positions, so that the result does not depend on the tile's size.
        self.neighborhood = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, groups=_WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)
        self.attention = MultiHeadAttention(_WIDTH, head_width=48)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH), nn.GELU(), nn.Linear(3 * _WIDTH, _WIDTH)
        )

    def forward(self, patches: Tensor, exemplars: Tensor) -> tuple[Tensor, Tensor]:
        """Update `patches` (B, C, H, W) and `exemplars` (B, T, C)."""
        patches = patches + self.neighborhood(patches)
        tokens = torch.cat([exemplars, patches.flatten(2).mT], 1)
        normalized = self.norm(tokens)
        tokens = tokens + self.attention(normalized, normalized)
        tokens = tokens + self.feed_forward(tokens)
        token_count = exemplars.shape[1]
        return tokens[:, token_count:].mT.unflatten(2, patches.shape[2:]), tokens[:, :token_count]


class ExemplarAttention(nn.Module):
    def __init__(self, feature_width: int, state_width: int, block_count: int) -> None:
        super().__init__()
        # Dropping feature channels makes the blocks compare features instead of recognizing the training classes.
        self.dropout = nn.Dropout(0.15)
        self.feature_projection = nn.Linear(feature_width, _WIDTH)
        self.state_projection = nn.Conv2d(state_width, _WIDTH, 2, stride=2)
        self.shape_projection = nn.Linear(SHAPE_WIDTH, _WIDTH)
        self.bin_embeddings = nn.Parameter(0.5 * torch.randn(KERNEL_SIZE**2, _WIDTH))
        self.blocks = nn.ModuleList(_JointBlock() for _ in range(block_count))
        self.norm = nn.LayerNorm(_WIDTH)
        self.output = nn.Linear(_WIDTH, 4 * state_width)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, state: Tensor, features: Tensor, exemplar_features: Tensor, shapes: Tensor) -> Tensor:
        """Return an update of the decoder's `state` (B, C, H / 8, W / 8).

        `features` is (B, F, H / 16, W / 16), `exemplar_features` (B or 1, K, 9, F) and `shapes` (B or 1, K, 3).
        """
        gains = self.dropout(features.new_ones(len(features), 1, 1, features.shape[1]))
        patches = self.feature_projection(features.permute(0, 2, 3, 1) * gains).permute(0, 3, 1, 2)
        patches = patches + self.state_projection(state)
        exemplars = self.feature_projection(exemplar_features * gains)
        exemplars = (exemplars + self.shape_projection(shapes)[:, :, None] + self.bin_embeddings).flatten(1, 2)
        for block in self.blocks:
            patches, exemplars = block(patches, exemplars)
        return F.pixel_shuffle(self.output(self.norm(patches.permute(0, 2, 3, 1))).permute(0, 3, 1, 2), 2)
