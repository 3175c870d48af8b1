"""MaskCount as published: CLIP masks each tile's pixels, then a frozen ResNet-50 and a density decoder."""

from __future__ import annotations

from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from ..config import NOMINAL_OBJECT_SIDE
from ..pretrained import CLIP, RESNET50, fetch_pretrained_file
from .backbone import Backbone, Features
from .decoder import DecoderOutput
from .density_peaks import decode_peaks
from .head import PrototypeHead, Reference
from .layers import NormalizedConvolution, resize_map
from .mask import MaskProjection
from .prototypes import compute_response_map
from .transformer import ClipEncoder

CLIP_INPUT_SIZE = 224
_LEVEL_WIDTHS = {"coarse": 512, "middle": 1024, "last": 2048}
# The squared error leaves mass on the background. With this offset, held-out scores add up to the true count.
_SCORE_LOGIT_OFFSET = -0.5


def _load_frozen_resnet() -> nn.Module:
    """Return timm's ResNet-50 with every tensor as a non-persistent buffer, so that no model file holds it."""
    import timm

    resnet: nn.Module = timm.create_model("resnet50", features_only=True, out_indices=(2, 3, 4))
    tensors = load_file(fetch_pretrained_file(RESNET50))
    for name, tensor in resnet.state_dict().items():
        module_name, _, attribute = name.rpartition(".")
        module = resnet.get_submodule(module_name)
        delattr(module, attribute)
        module.register_buffer(attribute, tensors[name].to(tensor.dtype), persistent=False)
        if isinstance(module, nn.BatchNorm2d):
            module.track_running_stats = False  # Otherwise loading a state adds a key for the batch counter.
    return resnet.eval()


class MaskedBackbone(Backbone):
    def __init__(self, projection: MaskProjection | None) -> None:
        super().__init__()
        self.resnet = _load_frozen_resnet()
        self.clip = ClipEncoder(fetch_pretrained_file(CLIP)) if projection else None
        self._projections = [projection] if projection else []  # A list, since the network owns and saves the module.

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, pixels: Tensor, word_embeddings: Tensor | None = None) -> Features:
        """Return ResNet-50's last three stages and `mask`, the background probability, at stride 8."""
        images, features = self.convert_pixels(pixels)
        mask = torch.full_like(images[:, :1], 0.5)
        if self.clip is not None and word_embeddings is not None:
            size = [min(length, CLIP_INPUT_SIZE) for length in images.shape[2:]]
            tokens = self.clip(F.interpolate(pixels.permute(0, 3, 1, 2).float(), size, mode="area"))[1]
            patch_mask = self._projections[0].compute_mask(tokens, word_embeddings)
            mask = resize_map(patch_mask[:, None].to(images), images.shape[2:])
            images = images * (1 - mask)
        return features | dict(zip(_LEVEL_WIDTHS, self.resnet(images), strict=True)) | {"mask": F.avg_pool2d(mask, 8)}


def _make_density_decoder(width: int, *, is_normalized: bool) -> nn.Sequential:
    def make_layers(inputs: int, outputs: int) -> list[nn.Module]:
        if is_normalized:
            return [NormalizedConvolution(inputs, outputs)]
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.LeakyReLU()]

    output = nn.Conv2d(32, 1, 1)
    nn.init.normal_(output.weight, std=0.01)
    nn.init.zeros_(output.get_parameter("bias"))
    layers = [*make_layers(width, 128), *make_layers(128, 64), nn.Upsample(scale_factor=2, mode="bilinear")]
    return nn.Sequential(*layers, *make_layers(64, 32), output, nn.LeakyReLU())


class PaperHead(PrototypeHead):
    def __init__(self, width: int, *, extracts_in_rounds: bool) -> None:
        """`extracts_in_rounds` is false for a model file without a working side, whose decoder is not normalized."""
        super().__init__(_LEVEL_WIDTHS, width, starts_from_appearance=False)
        self._extracts_in_rounds = extracts_in_rounds
        self.decoders = nn.ModuleList(
            _make_density_decoder(width, is_normalized=extracts_in_rounds) for _ in self.prototype_extractor.blocks
        )

    def decode_density(self, embedding: Tensor, prototypes: Tensor, block_index: int) -> Tensor:
        """Return the density (B, H / 4, W / 4) from the `prototypes` of one cross-attention block."""
        density: Tensor = self.decoders[block_index](compute_response_map(embedding, prototypes))[:, 0].float() / 10
        return density

    def forward(
        self, features: Features, embedding: Tensor, mask: Tensor, reference: Reference | None
    ) -> DecoderOutput:
        assert reference is not None
        object_side = NOMINAL_OBJECT_SIDE * reference.condition[0, :2].mean().exp().item()
        density = self.decode_density(embedding, reference.prototypes[-1], -1)
        return decode_peaks(density, object_side, embedding, _SCORE_LOGIT_OFFSET, in_rounds=self._extracts_in_rounds)
