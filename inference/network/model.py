"""The counting network: a backbone, a head that depends on the exemplars, and the mask projection."""

from __future__ import annotations

import torch
from torch import nn

from ..config import ModelConfig
from .backbone import HybridBackbone
from .bayesian_preset import BayesianBackbone, BayesianHead
from .default_head import DefaultHead
from .head import Head
from .layers import NormalizedConvolution
from .mask import MaskProjection
from .paper_preset import MaskedBackbone, PaperHead
from .transformer import AdaptedLinear


class CountingNetwork(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.backbone: HybridBackbone | MaskedBackbone | BayesianBackbone
        self.head: Head
        self.mask_projection = MaskProjection()
        if config.preset == "paper":
            projection = self.mask_projection if config.use_mask else None
            self.backbone = MaskedBackbone(projection, keeps_contrast=bool(config.working_side))
            self.head = PaperHead(config.embedding_width, extracts_in_rounds=bool(config.working_side))
        elif config.preset == "bayesian":
            self.backbone, self.head = BayesianBackbone(config), BayesianHead(config)
        else:
            self.backbone = HybridBackbone(config)
            self.head = DefaultHead(self.backbone.level_widths, config)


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
