"""Exemplar prototypes and the response map (MaskCount section 3.3)."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

KERNEL_SIZE = 3
SHAPE_WIDTH = 3
"""An exemplar's log width, log height, and whether the image is known to be at the exemplar's scale."""


class MultiHeadAttention(nn.Module):
    def __init__(self, width: int, head_width: int = 32) -> None:
        super().__init__()
        self.head_width = head_width
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, queries: Tensor, context: Tensor) -> Tensor:
        inputs = self.query(queries), *self.key_value(context).chunk(2, 2)
        query, key, value = (x.unflatten(2, (-1, self.head_width)).transpose(1, 2) for x in inputs)
        output: Tensor = self.output(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return output


class CrossAttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.appearance_norm, self.appearance_attention = nn.LayerNorm(width), MultiHeadAttention(width)
        self.image_norm, self.image_attention = nn.LayerNorm(width), MultiHeadAttention(width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, queries: Tensor, appearance: Tensor, image_tokens: Tensor) -> Tensor:
        queries = queries + self.appearance_attention(self.appearance_norm(queries), appearance)  # Eq. 2
        queries = queries + self.image_attention(self.image_norm(queries), image_tokens)  # Eq. 3
        return torch.add(queries, self.feed_forward(queries))  # Eq. 4


class PrototypeExtractor(nn.Module):
    def __init__(self, width: int, *, starts_from_appearance: bool) -> None:
        """The paper starts the queries from the shape alone. Adding the appearance keeps each exemplar's identity."""
        super().__init__()
        self.starts_from_appearance = starts_from_appearance
        self.shape_encoder = nn.Sequential(
            nn.Linear(SHAPE_WIDTH, 64),
            nn.ReLU(),
            nn.Linear(64, width),
            nn.ReLU(),
            nn.Linear(width, KERNEL_SIZE**2 * width),
        )
        self.blocks = nn.ModuleList(CrossAttentionBlock(width) for _ in range(3))

    def forward(self, appearance: Tensor, shapes: Tensor, image_tokens: Tensor) -> list[Tensor]:
        """Appearance (B, K, 9, C), shapes (B, K, 3), tokens (B, T, C) -> prototypes (B, K, 9, C) after each block."""
        context = appearance.flatten(1, 2)
        queries, prototypes = (
            self.shape_encoder(shapes).reshape(context.shape) + self.starts_from_appearance * context,
            [],
        )
        for block in self.blocks:
            queries = block(queries, context, image_tokens)
            prototypes.append(F.layer_norm(queries, queries.shape[2:]).reshape(appearance.shape))
        return prototypes


def compute_response_map(embedding: Tensor, prototypes: Tensor) -> Tensor:
    """Correlate (B, C, H, W) depthwise with prototypes (B or 1, K, 9, C) and take the maximum over exemplars."""
    group_count = len(prototypes) * embedding.shape[1]
    channels = embedding.reshape(-1, group_count, *embedding.shape[2:])
    kernels = (prototypes / KERNEL_SIZE**2).permute(1, 0, 3, 2).reshape(-1, group_count, 1, KERNEL_SIZE, KERNEL_SIZE)
    response = None
    for kernel in kernels:
        correlation = F.conv2d(channels, kernel, padding=KERNEL_SIZE // 2, groups=group_count)
        response = correlation if response is None else torch.maximum(response, correlation)
    assert response is not None
    return response.reshape(embedding.shape)
