"""The configuration that, with its weights, defines a model."""

from __future__ import annotations

from dataclasses import dataclass

OUTPUT_STRIDE = 4
EMBEDDING_STRIDE = 8
TILE_MULTIPLE = 16
"""Every network input has sides that are multiples of this."""
EXEMPLAR_CROP_SIZE = 160
NOMINAL_OBJECT_SIDE = 32.0


@dataclass(frozen=True)
class ModelConfig:
    preset: str = "default"
    block_count: int = 12
    """DINOv2 blocks in use."""
    adapter_rank: int = 16
    """Rank of the trained updates to DINOv2's frozen weights; 0 for none."""
    embedding_width: int = 96
    use_mask: bool = True
    max_tile_size: int = 512
    padding: int = 32
    threshold: float = 0.5
    interval_scale: float = 1.0
    shared_bias: float = 0.1
