"""Small building blocks."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class NormalizedConvolution(nn.Module):
    """A convolution, batch normalization and, optionally, ReLU."""

    def __init__(
        self, inputs: int, outputs: int, size: int = 3, *, stride: int = 1, dilation: int = 1, has_relu: bool = True
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2 * dilation, dilation, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.has_relu = has_relu

    def merge_norm(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.convolution, self.norm = fuse_conv_bn_eval(self.convolution, self.norm), nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.convolution(x))
        return F.relu(x, inplace=True) if self.has_relu else x


class ResidualBlock(nn.Module):
    """ResNet's basic block."""

    def __init__(self, inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.first = NormalizedConvolution(inputs, outputs, stride=stride, dilation=dilation)
        self.second = NormalizedConvolution(outputs, outputs, has_relu=False)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs or stride != 1:
            self.shortcut = NormalizedConvolution(inputs, outputs, 1, stride=stride, has_relu=False)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.second(self.first(x)) + self.shortcut(x)
        return output.relu_()


def normalize_channels(x: Tensor) -> Tensor:
    """Standardize each position of (B, C, H, W) over its channels."""
    with torch.autocast(x.device.type, enabled=False):  # Autocast would return float32.
        return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)


def resize_map(x: Tensor, size: tuple[int, ...]) -> Tensor:
    if x.shape[2:] == size:
        return x
    with torch.autocast(x.device.type, enabled=False):
        return F.interpolate(x, size, mode="bilinear")


def pool_boxes(maps: Tensor, boxes: Tensor, size: int) -> Tensor:
    """RoIAlign with 2×2 samples per bin: maps (N, C, H, W), one box each (N, 4) in 0..1 -> (N, size², C)."""
    steps = (torch.arange(2 * size, device=boxes.device) + 0.5) / (2 * size)
    x, y = (boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[:, :, None] * steps).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1) * 2 - 1
    samples = F.grid_sample(maps.float(), grid, align_corners=False)
    return F.avg_pool2d(samples, 2).flatten(2).mT.to(maps.dtype)
