"""The counting network: a backbone, a head that depends on the exemplars, and the mask projection."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from maskcount.inference.config import EXEMPLAR_CROP_SIZE, NOMINAL_OBJECT_SIDE, ModelConfig
from maskcount.inference.network.backbone import Features, HybridBackbone
from maskcount.inference.network.decoder import Decoder, DecoderOutput
from maskcount.inference.network.layers import (
    NormalizedConvolution,
    normalize_channels,
    pool_boxes,
    resize_map,
)
from maskcount.inference.network.mask import MaskProjection
from maskcount.inference.network.prototypes import KERNEL_SIZE, SHAPE_WIDTH, PrototypeExtractor, compute_response_map
from maskcount.inference.network.resnet import ResNetStem
from maskcount.inference.network.similarity import SIMILARITY_CHANNEL_COUNT, compute_similarity_maps
from maskcount.inference.network.transformer import AdaptedLinear

_SIMILARITY_WIDTH = 32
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


class CountingHead(nn.Module):
    def __init__(self, level_widths: dict[str, int], width: int) -> None:
        super().__init__()
        self.projections = nn.ModuleDict({name: nn.Conv2d(inputs, width, 1) for name, inputs in level_widths.items()})
        self.prototype_extractor = PrototypeExtractor(width)
        # Dropping embedding channels makes the decoder rely on the exemplars instead of the training classes.
        self.dropout = nn.Dropout2d(0.2)
        self.similarity = NormalizedConvolution(SIMILARITY_CHANNEL_COUNT * len(level_widths) + 1, _SIMILARITY_WIDTH)
        self.decoder = Decoder(2 * width + _SIMILARITY_WIDTH, ResNetStem.FINE_WIDTH, SHAPE_WIDTH + len(level_widths))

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

    def forward(self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference) -> DecoderOutput:
        """`mask` (B, 1, H / 8, W / 8) is the background probability minus 0.5, or 0 where there is none."""
        maps = [
            resize_map(compute_similarity_maps(features[name], vectors), embedding.shape[2:])
            for name, vectors in reference.vectors.items()
        ]
        similarity = self.similarity(_concatenate_channels([*maps, mask.to(embedding)]))
        response = compute_response_map(embedding, reference.prototypes[-1])
        inputs = _concatenate_channels([self.dropout(embedding), response, similarity])
        output: DecoderOutput = self.decoder(inputs, features["fine"], reference.condition)
        return output


def _concatenate_channels(maps: list[Tensor]) -> Tensor:
    """Concatenate in channels-last memory order, in which convolutions are fastest."""
    return torch.cat([x.permute(0, 2, 3, 1) for x in maps], 3).permute(0, 3, 1, 2)


class CountingNetwork(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.backbone = HybridBackbone(config)
        self.head = CountingHead(self.backbone.level_widths, config.embedding_width)
        self.mask_projection = MaskProjection()


def prepare_for_inference(network: nn.Module, device: torch.device) -> None:
    """Merge adapters and batch normalization into their layers, and use half precision on CUDA."""
    network.eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, AdaptedLinear):
            module.merge_update()
        elif isinstance(module, NormalizedConvolution):
            module.merge_norm()
    network.to(device, torch.float16 if device.type == "cuda" else torch.float32)
    use_channels_last(network)


def use_channels_last(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
