"""MaskCount as published: CLIP masks each tile's pixels, then a frozen ResNet-50 and a density decoder."""

from __future__ import annotations

from itertools import pairwise

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..config import NOMINAL_OBJECT_SIDE
from ..pretrained import CLIP, RESNET50, fetch_pretrained_file
from .backbone import Backbone, Features
from .decoder import DecoderOutput
from .density_peaks import decode_peaks
from .head import PrototypeHead, Reference
from .layers import NormalizedConvolution, resize_map
from .mask import MEDIAN_MASK, MaskProjection
from .prototypes import compute_response_map
from .transformer import ClipEncoder

CLIP_INPUT_SIZE = 224
_MAX_GAIN = 1.5
_LEVEL_WIDTHS = {"coarse": 512, "middle": 1024, "last": 2048}


def _load_frozen_resnet() -> nn.Module:
    """Return timm's ResNet-50 with merged normalization. Its tensors are buffers that no model file holds."""
    import timm

    resnet: nn.Module = timm.create_model("resnet50", features_only=True, out_indices=(2, 3, 4)).eval()
    tensors = load_file(fetch_pretrained_file(RESNET50))
    resnet.load_state_dict({name: tensors[name] for name in resnet.state_dict()})
    for (_, convolution), (name, norm) in pairwise(list(resnet.named_modules())):
        if isinstance(norm, nn.BatchNorm2d):
            for attribute, tensor in fuse_conv_bn_eval(convolution, norm).state_dict().items():
                delattr(convolution, attribute)
                convolution.register_buffer(attribute, tensor, persistent=False)
            resnet.set_submodule(name, nn.Identity())
    return resnet


class MaskedBackbone(Backbone):
    def __init__(self, projection: MaskProjection | None, *, keeps_contrast: bool) -> None:
        """With `keeps_contrast`, the mask leaves the median patch as it is. Otherwise it dims nearly every patch."""
        super().__init__()
        self._gain = 1 / (1 - MEDIAN_MASK) if keeps_contrast or not projection else 1
        self.resnet = _load_frozen_resnet()
        self.clip = ClipEncoder(fetch_pretrained_file(CLIP)) if projection else None
        self._projections = [projection] if projection else []  # A list, since the network owns and saves the module.

    @torch.no_grad()
    def compute_mask(self, pixels: Tensor, word_embeddings: Tensor | None) -> Tensor:
        """Return the background probabilities (B, 1, H, W), which are constant without CLIP or `word_embeddings`."""
        images = pixels.permute(0, 3, 1, 2).float()
        if self.clip is None or word_embeddings is None:
            return torch.full_like(images[:, :1], MEDIAN_MASK)
        size = [min(length, CLIP_INPUT_SIZE) for length in images.shape[2:]]
        tokens = self.clip(F.interpolate(images, size, mode="area"))[1]
        return resize_map(self._projections[0].compute_mask(tokens, word_embeddings)[:, None], images.shape[2:])

    @torch.no_grad()
    def encode_masked_pixels(self, pixels: Tensor, mask: Tensor) -> Features:
        """Return ResNet-50's last three stages, and `mask` at stride 8."""
        images, features = self.convert_pixels(pixels)
        levels = self.resnet(images * (self._gain * (1 - mask)).clamp(max=_MAX_GAIN).to(images))
        return features | dict(zip(_LEVEL_WIDTHS, levels, strict=True)) | {"mask": F.avg_pool2d(mask, 8)}

    def forward(self, pixels: Tensor, word_embeddings: Tensor | None = None) -> Features:
        return self.encode_masked_pixels(pixels, self.compute_mask(pixels, word_embeddings))


def _make_density_decoder(width: int, *, is_normalized: bool) -> nn.Sequential:
    def make_layers(inputs: int, outputs: int) -> list[nn.Module]:
        if is_normalized:
            return [NormalizedConvolution(inputs, outputs)]
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.LeakyReLU()]

    output = nn.Conv2d(32, 1, 1)
    nn.init.normal_(output.weight, std=0.01)
    nn.init.zeros_(output.get_parameter("bias"))
    layers = [*make_layers(width, 128), *make_layers(128, 64), nn.Upsample(scale_factor=2, mode="bilinear")]
    return nn.Sequential(*layers, *make_layers(64, 32), output, nn.Identity() if is_normalized else nn.LeakyReLU())


class PaperHead(PrototypeHead):
    def __init__(self, width: int, *, extracts_in_rounds: bool) -> None:
        """`extracts_in_rounds` is false for a model file without a working side, whose decoder is not normalized."""
        super().__init__(_LEVEL_WIDTHS, width, starts_from_appearance=False)
        self._extracts_in_rounds = extracts_in_rounds
        self.decoders = nn.ModuleList(
            _make_density_decoder(width, is_normalized=extracts_in_rounds) for _ in self.prototype_extractor.blocks
        )

    def decode_density(self, embedding: Tensor, prototypes: Tensor, block_index: int) -> Tensor:
        """Return the density (B, H / 4, W / 4), before clipping at 0, from one cross-attention block's `prototypes`."""
        density: Tensor = self.decoders[block_index](compute_response_map(embedding, prototypes))[:, 0].float() / 10
        return density

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        assert reference is not None
        object_side = NOMINAL_OBJECT_SIDE * reference.condition[0, :2].mean().exp().item()
        density = self.decode_density(embedding, reference.prototypes[-1], -1)
        density = density.relu() if self._extracts_in_rounds else density
        return decode_peaks(density, object_side, embedding, in_rounds=self._extracts_in_rounds)
