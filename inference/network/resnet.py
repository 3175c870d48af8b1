"""The first stages of ResNet-18, which supply fine detail."""

from __future__ import annotations

from pathlib import Path
from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from .layers import NormalizedConvolution, ResidualBlock
from .transformer import TensorReader


class ResNetStem(nn.Module):
    FINE_WIDTH, COARSE_WIDTH = 64, 128

    def __init__(self, *, has_third_stage: bool = False) -> None:
        """The third stage keeps stride 8."""
        super().__init__()
        self.entry = NormalizedConvolution(3, 64, 7, stride=2)
        self.stages = nn.ModuleList(
            [
                nn.Sequential(ResidualBlock(64, 64), ResidualBlock(64, 64)),
                nn.Sequential(ResidualBlock(64, 128, stride=2), ResidualBlock(128, 128)),
            ]
        )
        if has_third_stage:
            self.stages.append(nn.Sequential(ResidualBlock(128, 256), ResidualBlock(256, 256)))

    def load_pretrained(self, path: Path) -> None:
        """Load timm's ResNet-18 weights, the starting point of training."""
        reader, state = TensorReader(path), self.state_dict()
        renames = {
            "entry.convolution": "conv1",
            "entry.norm": "bn1",
            "stages.0": "layer1",
            "stages.1": "layer2",
            "stages.2": "layer3",
            "first.convolution": "conv1",
            "first.norm": "bn1",
            "second.convolution": "conv2",
            "second.norm": "bn2",
            "shortcut.convolution": "downsample.0",
            "shortcut.norm": "downsample.1",
        }
        for name, tensor in state.items():
            for old, new in renames.items():
                name = name.replace(old, new)
            tensor.copy_(reader.read_tensor(name))

    def train(self, mode: bool = True) -> Self:
        """Keep the batch statistics frozen, since tiles and exemplar crops would not share them."""
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Normalized images (B, 3, H, W) -> the maps of the first two stages, at strides 4 and 8."""
        fine = self.stages[0](F.max_pool2d(self.entry(images), 3, 2, 1))
        return [fine, self.stages[1](fine)]
