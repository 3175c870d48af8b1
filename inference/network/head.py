"""What every preset's head offers, and the exemplar path that the two MaskCount presets share."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import EXEMPLAR_CROP_SIZE, NOMINAL_OBJECT_SIDE, OUTPUT_STRIDE
from .backbone import Features
from .decoder import DecoderOutput
from .layers import normalize_channels, pool_boxes, resize_map
from .matcher import ExemplarMatcher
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
    patches: Tensor
    """(B, K, 9, C) from the backbone's last level."""
    shapes: Tensor
    """(B, K, SHAPE_WIDTH)."""
    condition: Tensor
    """(B, SHAPE_WIDTH + levels): the mean shape, and how much the exemplars agree on each level."""


def gather_vectors(features: Features, level: Tensor, cells: Cells) -> Tensor:
    """Return the vectors (N, C) at `cells` of a map `level` that spans the same tiles as `features`, at any stride."""
    height, width = features["color"].shape[2:]
    tiles, rows, columns = cells
    return level[tiles, :, rows * level.shape[2] // height, columns * level.shape[3] // width].float()


class Head(nn.Module):
    """The trained part that runs on cached features."""

    attention_width = 1
    """The number of random weights in one draw of the Bayesian attention."""

    def __init__(self) -> None:
        super().__init__()
        self.matcher: ExemplarMatcher | None = None

    def embed_features(self, features: Features) -> Tensor:
        """Return the map (B, C, H / 8, W / 8) that all labels share."""
        return features["last"]

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        """`mask` (B, 1, H / 8, W / 8) is the background probability minus 0.5, or 0 where there is none."""
        raise NotImplementedError

    def describe_parts(self, features: Features, embedding: Tensor, cells: Cells) -> list[Tensor]:
        """Return learned, generic and color features (N, C) at `cells`."""
        red, green, blue = (gather_vectors(features, F.avg_pool2d(features["color"], 3, 1, 1), cells) + 16).log().T
        # On a circle, the dot product of two colors falls with their distance.
        angles = torch.stack([2.0 * (red - green), 2.0 * (blue - green), 0.3 * (red + green + blue)], 1)
        color = torch.cat([angles.cos(), angles.sin()], 1)
        return [gather_vectors(features, embedding, cells), gather_vectors(features, features["last"], cells), color]

    def describe_cells(self, features: Features, embedding: Tensor, cells: Cells) -> Tensor:
        """Return unit appearance vectors (N, D) at `cells`, in which every part weighs the same."""
        parts = self.describe_parts(features, embedding, cells)
        return F.normalize(torch.cat([F.normalize(part, dim=1) for part in parts], 1), dim=1)

    def describe_crops(self, features: Features) -> Tensor:
        """Return the appearance vectors (K, D) at the centers of K exemplar crops."""
        indices = torch.arange(len(features["color"]), device=features["color"].device)
        centers = torch.full_like(indices, EXEMPLAR_CROP_SIZE // OUTPUT_STRIDE // 2)
        return self.describe_cells(features, self.embed_features(features), (indices, centers, centers))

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
            patches=pool_boxes(features["last"], 0.5 + extents, KERNEL_SIZE).unflatten(0, leading_shape),
            shapes=shapes,
            condition=torch.cat([shapes.mean(1), *agreement], 1),
        )
