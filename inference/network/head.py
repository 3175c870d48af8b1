"""What every preset's head offers, and the exemplar path that the two MaskCount presets share."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import EXEMPLAR_CROP_SIZE, NOMINAL_OBJECT_SIDE
from .backbone import Features
from .decoder import DecoderOutput
from .layers import normalize_channels, pool_boxes, resize_map
from .prototypes import KERNEL_SIZE, PrototypeExtractor

type Cells = tuple[Tensor, Tensor, Tensor]
"""The tile, row and column indices of N cells of the output maps."""

_INNER_BOX_FRACTION = 0.6


@dataclass(frozen=True)
class Reference:
    """Everything that the decoder needs from B sets of K exemplars. B is 1 at inference."""

    appearance: Tensor
    """(B, K, 9, C), the paper's F^A."""
    prototypes: list[Tensor]
    """(B, K, 9, C) after each cross-attention block."""
    vectors: dict[str, Tensor]
    """(B, K, C) per backbone level: the mean feature of each box's interior."""
    condition: Tensor
    """(B, SHAPE_WIDTH + levels): the mean shape, and how much the exemplars agree on each level."""


class Head(nn.Module):
    """The trained part that runs on cached features."""

    attention_width = 1
    """The number of random weights in one draw of the Bayesian attention."""

    def embed_features(self, features: Features) -> Tensor:
        """Return the map (B, C, H / 8, W / 8) that all labels share."""
        return features["last"]

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        """`mask` (B, 1, H / 8, W / 8) is the background probability minus 0.5, or 0 where there is none."""
        raise NotImplementedError

    def sample_score_logits(self, output: DecoderOutput, cells: Cells, quantiles: Tensor) -> Tensor:
        """Return the score logits (N, S) of `cells` under the draws `quantiles` (S, attention_width)."""
        return output.score_logits[cells][:, None].expand(-1, len(quantiles))


class PrototypeHead(Head):
    def __init__(self, level_widths: dict[str, int], width: int, *, starts_from_appearance: bool) -> None:
        super().__init__()
        self.projections = nn.ModuleDict({name: nn.Conv2d(inputs, width, 1) for name, inputs in level_widths.items()})
        self.prototype_extractor = PrototypeExtractor(width, starts_from_appearance=starts_from_appearance)

    def embed_features(self, features: Features) -> Tensor:
        """Return the paper's F: (B, C, H / 8, W / 8)."""
        finest, *others = (projection(features[name]) for name, projection in self.projections.items())
        return normalize_channels(sum((resize_map(level, finest.shape[2:]) for level in others), finest))

    def compute_reference(self, features: Features, sizes: Tensor, is_scale_known: Tensor) -> Reference:
        """`features` are those of B × K crops, each centered on a box whose width and height are `sizes` (B, K, 2)."""
        half_sizes = sizes.flatten(0, 1) / (2 * EXEMPLAR_CROP_SIZE)
        extents, leading_shape = torch.cat([-half_sizes, half_sizes], 1), sizes.shape[:2]
        embedding = self.embed_features(features)
        appearance = pool_boxes(embedding, 0.5 + extents, KERNEL_SIZE).unflatten(0, leading_shape)
        vectors = {
            name: pool_boxes(features[name], 0.5 + _INNER_BOX_FRACTION * extents, 2).mean(1).unflatten(0, leading_shape)
            for name in self.projections
        }
        flags = is_scale_known[:, None, None].expand(*leading_shape, 1)
        shapes = torch.cat([(sizes / NOMINAL_OBJECT_SIDE).log(), flags.to(sizes)], 2).to(embedding.dtype)
        tokens = F.avg_pool2d(embedding, 2).flatten(2).mT.reshape(len(sizes), -1, embedding.shape[1])
        agreement = [F.normalize(level.detach(), dim=2).mean(1).square().sum(1, True) for level in vectors.values()]
        return Reference(
            appearance=appearance,
            prototypes=self.prototype_extractor(appearance, shapes, tokens),
            vectors=vectors,
            condition=torch.cat([shapes.mean(1), *agreement], 1),
        )
