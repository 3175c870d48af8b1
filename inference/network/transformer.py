"""One vision transformer for DINOv2 and CLIP.

Importing timm or open_clip doubles the start-up time of `maskcount count`, so inference uses this module, and the tests
compare it with both libraries. Pretrained tensors are non-persistent buffers: a model file holds only what was trained.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ...annotation.errors import FileError

_HEAD_WIDTH = 64


class TensorReader:
    """Reads single float32 tensors from a pretrained safetensors file."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = safe_open(path, "pt")
        except (SafetensorError, OSError) as error:
            raise FileError(path, f"damaged pretrained model ({error}); run `maskcount download`") from error

    def read_tensor(self, name: str) -> Tensor:
        tensor: Tensor = self._file.get_tensor(name)
        return tensor.float()

    def read_layer(self, prefix: str) -> tuple[Tensor, Tensor]:
        return self.read_tensor(f"{prefix}weight"), self.read_tensor(f"{prefix}bias")


class FrozenLayer(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight: Tensor = nn.Buffer(weight, persistent=False)
        self.bias = nn.Buffer(bias, persistent=False)


class FrozenLayerNorm(FrozenLayer):
    def __init__(self, weight: Tensor, bias: Tensor, epsilon: float) -> None:
        super().__init__(weight, bias)
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


class AdaptedLinear(FrozenLayer):
    """A frozen linear layer plus a trained low-rank update (LoRA), scaled per output by `gain`."""

    def __init__(self, weight: Tensor, bias: Tensor, rank: int = 0, gain: Tensor | None = None) -> None:
        super().__init__(*((weight, bias) if gain is None else (weight * gain[:, None], bias * gain)))
        self.has_update = rank > 0
        if self.has_update:
            self.gain = nn.Buffer(torch.ones(len(weight)) if gain is None else gain, persistent=False)
            self.down = nn.Parameter(torch.randn(rank, weight.shape[1]) * weight.shape[1] ** -0.5)
            self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def compute_weight(self) -> Tensor:
        return self.weight + (self.up * self.gain[:, None]) @ self.down if self.has_update else self.weight

    def merge_update(self) -> None:
        self.weight, self.has_update = self.compute_weight().detach(), False

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.compute_weight(), self.bias)


class TransformerBlock(nn.Module):
    def __init__(
        self, norms: list[FrozenLayerNorm], linears: list[AdaptedLinear], activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = norms
        self.query_key_value, self.attention_output, self.expansion, self.contraction = linears
        self.activation = activation

    def attend(self, x: Tensor, *, is_query_query: bool = False) -> Tensor:
        heads = self.query_key_value(self.attention_norm(x)).unflatten(2, (3, -1, _HEAD_WIDTH))
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(query, query if is_query_query else key, value)
        output: Tensor = self.attention_output(attended.transpose(1, 2).flatten(2))
        return output

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        update: Tensor = self.contraction(self.activation(self.expansion(self.feed_forward_norm(x))))
        return x + update


class PatchEmbedding(FrozenLayer):
    """Images (B, 3, H, W) -> the class token and the patch tokens (B, 1 + patches, C), with positions."""

    def __init__(self, weight: Tensor, bias: Tensor, class_token: Tensor, positions: Tensor) -> None:
        super().__init__(weight, bias)
        grid_size = round((len(positions) - 1) ** 0.5)
        self.class_token = nn.Buffer(class_token.flatten() + positions[0], persistent=False)
        self.positions = nn.Buffer(positions[1:].T.reshape(1, -1, grid_size, grid_size), persistent=False)
        self._resampled_positions: dict[tuple[int, ...], Tensor] = {}

    def _resample_positions(self, grid_size: tuple[int, ...]) -> Tensor:
        if grid_size not in self._resampled_positions:
            if len(self._resampled_positions) > 16:
                self._resampled_positions.clear()
            with torch.inference_mode(False):  # Training may reuse the result.
                # On the CPU, so that no other backend needs to support antialiased resizing.
                positions = F.interpolate(self.positions.cpu().float(), grid_size, mode="bicubic", antialias=True)
                self._resampled_positions[grid_size] = positions.flatten(2).mT.contiguous().to(self.positions.device)
        return self._resampled_positions[grid_size]

    def forward(self, images: Tensor) -> Tensor:
        patches = F.conv2d(images, self.weight, self.bias, stride=self.weight.shape[2])
        tokens = patches.flatten(2).mT + self._resample_positions(tuple(patches.shape[2:])).to(patches)
        return torch.cat([self.class_token.to(tokens).expand(len(tokens), 1, -1), tokens], 1)


class DinoEncoder(nn.Module):
    PATCH_SIZE, WIDTH = 14, 384

    def __init__(self, path: Path, block_count: int, adapter_rank: int) -> None:
        super().__init__()
        reader = TensorReader(path)
        self.embedding = PatchEmbedding(
            *reader.read_layer("patch_embed.proj."), reader.read_tensor("cls_token"), reader.read_tensor("pos_embed")[0]
        )
        self.norm = FrozenLayerNorm(*reader.read_layer("norm."), 1e-6)
        self.blocks = nn.ModuleList()
        for prefix in (f"blocks.{index}." for index in range(block_count)):
            norms = [FrozenLayerNorm(*reader.read_layer(prefix + name), 1e-6) for name in ("norm1.", "norm2.")]
            first_gain, second_gain = (reader.read_tensor(prefix + name) for name in ("ls1.gamma", "ls2.gamma"))
            gains = {"attn.qkv.": None, "attn.proj.": first_gain, "mlp.fc1.": None, "mlp.fc2.": second_gain}
            linears = [AdaptedLinear(*reader.read_layer(prefix + name), adapter_rank, gains[name]) for name in gains]
            self.blocks.append(TransformerBlock(norms, linears, F.gelu))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Normalized images (B, 3, H, W) -> maps (B, 384, H / 14, W / 14) after the middle and the last block."""
        x, maps = self.embedding(images), []
        for depth, block in enumerate(self.blocks, 1):
            x = block(x)
            if depth in ((len(self.blocks) + 1) // 2, len(self.blocks)):
                maps.append(self.norm(x[:, 1:]).mT.unflatten(2, (images.shape[2] // self.PATCH_SIZE, -1)))
        return maps


def _apply_quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


class ClipEncoder(nn.Module):
    PATCH_SIZE, WIDTH = 16, 512

    def __init__(self, path: Path) -> None:
        super().__init__()
        reader = TensorReader(path)
        weight = reader.read_tensor("visual.conv1.weight")
        class_token, positions = map(reader.read_tensor, ("visual.class_embedding", "visual.positional_embedding"))
        self.embedding = PatchEmbedding(weight, torch.zeros(len(weight)), class_token, positions)
        self.input_norm = FrozenLayerNorm(*reader.read_layer("visual.ln_pre."), 1e-5)
        self.output_norm = FrozenLayerNorm(*reader.read_layer("visual.ln_post."), 1e-5)
        self.mean = nn.Buffer(torch.tensor([122.771, 116.746, 104.094]).view(3, 1, 1), persistent=False)
        self.deviation = nn.Buffer(torch.tensor([68.501, 66.632, 70.323]).view(3, 1, 1), persistent=False)
        self.projection = nn.Buffer(reader.read_tensor("visual.proj"), persistent=False)
        blocks = []
        for prefix in (f"visual.transformer.resblocks.{index}." for index in range(12)):
            norms = [FrozenLayerNorm(*reader.read_layer(prefix + name), 1e-5) for name in ("ln_1.", "ln_2.")]
            names = ("attn.in_proj_", "attn.out_proj.", "mlp.c_fc.", "mlp.c_proj.")
            linears = [AdaptedLinear(*reader.read_layer(prefix + name)) for name in names]
            blocks.append(TransformerBlock(norms, linears, _apply_quick_gelu))
        self.blocks, self.last_block = nn.Sequential(*blocks[:-1]), blocks[-1]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Images (B, 3, H, W) in 0..255 -> image embeddings (B, 512) and patch tokens (B, H / 16, W / 16, 512).

        Raw patch tokens localize badly, so they take query-query attention in the last block, without its residual
        and feed-forward network (ClearCLIP).
        """
        x = self.blocks(self.input_norm(self.embedding((images.to(self.mean) - self.mean) / self.deviation)))
        tokens = torch.cat([self.last_block(x)[:, :1], self.last_block.attend(x, is_query_query=True)[:, 1:]], 1)
        tokens = self.output_norm(tokens) @ self.projection
        return tokens[:, 0], tokens[:, 1:].unflatten(1, (images.shape[2] // self.PATCH_SIZE, -1))
