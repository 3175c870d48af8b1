"""The part of the network that does not depend on the exemplars. Its output is cached per tile."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import OUTPUT_STRIDE, TILE_MULTIPLE, ModelConfig
from ..pretrained import DINO, fetch_pretrained_file
from .layers import normalize_channels, resize_map
from .resnet import ResNetStem
from .transformer import DinoEncoder

type Features = dict[str, Tensor]
"""Maps (B, C, H / stride, W / stride) by name."""


def concatenate_features(parts: list[Features]) -> Features:
    return parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


class Backbone(nn.Module):
    """`forward` takes uint8 pixels (B, H, W, 3) and the unit embeddings (B or 1, 512) of their background words."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor([123.675, 116.28, 103.53]).view(3, 1, 1), persistent=False)
        self.deviation = nn.Buffer(torch.tensor([58.395, 57.12, 57.375]).view(3, 1, 1), persistent=False)

    def convert_pixels(self, pixels: Tensor) -> tuple[Tensor, Features]:
        """Return normalized images (B, 3, H, W), and the `color` feature at stride 4 that every backbone supplies."""
        images = pixels.permute(0, 3, 1, 2).to(self.mean.dtype)
        return (images - self.mean) / self.deviation, {"color": F.avg_pool2d(images, OUTPUT_STRIDE)}


class HybridBackbone(Backbone):
    """DINOv2 matches unseen classes; ResNet-18's first stages separate neighboring objects."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dino = DinoEncoder(fetch_pretrained_file(DINO), config.block_count, config.adapter_rank)
        self.resnet = ResNetStem()
        self.level_widths = {"coarse": ResNetStem.COARSE_WIDTH, "middle": DinoEncoder.WIDTH, "last": DinoEncoder.WIDTH}

    def forward(self, pixels: Tensor, word_embeddings: Tensor | None = None) -> Features:
        """Return `fine` at stride 4, `coarse` at 8, and `middle` and `last` at 16."""
        images, features = self.convert_pixels(pixels)
        fine, coarse = self.resnet(images)
        dino_size = tuple(length // TILE_MULTIPLE * DinoEncoder.PATCH_SIZE for length in images.shape[2:])
        middle, last = self.dino(resize_map(images, dino_size))
        levels = {"fine": fine, "coarse": coarse, "middle": middle, "last": last}
        return features | {name: normalize_channels(level.to(fine.dtype)) for name, level in levels.items()}
