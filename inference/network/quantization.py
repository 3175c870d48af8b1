"""8-bit linear layers for x86 processors, on which they are about twice as fast as float32."""

from __future__ import annotations

import copy
import os

import torch
from torch import Tensor, nn

from .transformer import AdaptedLinear

# AVX2 adds pairs of products in 16 bits, which 8-bit weights would overflow.
_MAX_WEIGHT = 63


def supports_quantization(device: torch.device) -> bool:
    """Without AVX2, oneDNN falls back to a reference kernel that is thousands of times slower than float32."""
    max_instruction_set = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and max_instruction_set.upper() not in ("SSE41", "AVX")
    )


class QuantizedLinear(nn.Module):
    """Weights have one scale per output. Inputs have one scale per call, taken from their range."""

    def __init__(self, layer: AdaptedLinear) -> None:
        super().__init__()
        ranges = torch.maximum(layer.weight.amax(1), -layer.weight.amin(1))
        self._scales, self._bias = ranges.clamp(min=1e-12) / _MAX_WEIGHT, layer.bias
        self._zero_points = torch.zeros(len(self._scales), dtype=torch.long)
        weight = (layer.weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed_weight = torch.ops.onednn.qlinear_prepack(weight, None)

    def forward(self, x: Tensor) -> Tensor:
        low, high = min(x.amin().item(), 0), max(x.amax().item(), 1e-6)
        scale = (high - low) / 254
        zero_point = round(-low / scale)
        levels = torch.add(torch.tensor(zero_point + 0.5), x, alpha=1 / scale).to(torch.uint8)
        weights = self._packed_weight, self._scales, self._zero_points, self._bias
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            levels, scale, zero_point, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        return output


def quantize_transformers[M: nn.Module](module: M) -> M:
    """Return a copy of `module`, whose adapters are merged, with 8-bit transformer layers and shared tensors."""
    module = copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, AdaptedLinear):
                setattr(parent, name, QuantizedLinear(child))
    return module
