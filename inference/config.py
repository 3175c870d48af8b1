"""The configuration that, with its weights, defines a model. The presets are configurations of the same modules."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

OUTPUT_STRIDE = 4
EMBEDDING_STRIDE = 8
TILE_MULTIPLE = 16
"""Every network input has sides that are multiples of this."""
EXEMPLAR_CROP_SIZE = 160
NOMINAL_OBJECT_SIDE = 32.0

_CHOICES = {
    "preset": ("default", "paper", "bayesian"),
    "prompt_type": ("top1", "top3", "leaf", "foreground"),
    "crop_mode": ("edge_aware", "plain", "resize"),
    "attention": ("bayesian", "cbam", "none"),
    "counting_loss": ("bayesian", "euclidean"),
    "block_count": range(2, 13),
    "attention_block_count": range(9),
    "adapter_rank": range(257),
    "embedding_width": range(32, 513, 32),
    "max_tile_size": range(64, 2049, TILE_MULTIPLE),
    "working_side": (0, *range(12, 97)),
    "padding": range(0, 129, EMBEDDING_STRIDE),
}

VERSION_1_SETTINGS: Mapping[str, Any] = {
    "attention_block_count": 0,
    "predicts_mask": False,
    "predicts_extents": False,
    "has_matcher": False,
    "max_scale": 1000.0,
    "min_working_side": 22.0,
    "min_quantized_tile_count": 10,
    "pads_border": True,
    "score_bias": 0.0,
}
"""The values, in a model file of format version 1, of the settings that it does not store."""


@dataclass(frozen=True)
class ModelConfig:
    preset: str = "default"
    block_count: int = 12
    """DINOv2 blocks in use."""
    adapter_rank: int = 16
    """Rank of the trained updates to DINOv2's frozen weights; 0 for none."""
    embedding_width: int = 96
    attention_block_count: int = 3
    """Blocks of attention over the image and the exemplars together."""
    use_mask: bool = True
    predicts_mask: bool = True
    """The network predicts the background mask. Otherwise CLIP does, on every image."""
    predicts_extents: bool = True
    """The network predicts each box's aspect ratio. Otherwise it is the exemplars'."""
    has_matcher: bool = True
    """A trained matcher decides on appearance, labels and negatives. Otherwise fixed distances do."""
    max_scale: float = 1.0
    """An image is enlarged beyond this factor only as far as `min_working_side` requires."""
    min_working_side: float = 20.0
    """The least side of the exemplars, in pixels of the network's input."""
    min_quantized_tile_count: int = 1
    """From this many tiles on, an x86 CPU runs the backbone's transformer with 8-bit linear layers."""
    prompt_type: str = "top1"
    use_contrastive_loss: bool = True
    crop_mode: str = "edge_aware"
    max_tile_size: int = 512
    padding: int = 32
    pads_border: bool = False
    """The outer tiles reach beyond the image by `padding`, in black."""

    working_side: int = 0
    """The object side in pixels to which an image is resized. With 0 it depends on the image or, in the papers'
    presets, the resolution is native."""

    # The `bayesian` preset.
    attention: str = "bayesian"
    weibull_shape: float = 1.0
    counting_loss: str = "bayesian"
    use_augmentation: bool = True
    object_side: float = NOMINAL_OBJECT_SIDE
    """The typical object side in the training images, which stands in for exemplars."""
    image_side: int = 0
    """The square root of a typical training image's area; 0 if unknown."""

    # Set by calibration.
    threshold: float = 0.5
    interval_scale: float = 1.0
    shared_bias: float = 0.02
    score_bias: float = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value, expected_type = getattr(self, field.name), type(field.default)
            if type(value) is not expected_type and not (expected_type is float and isinstance(value, int | float)):
                raise ValueError(f"{field.name} is {value!r}; expected {expected_type.__name__}")
            if field.name in _CHOICES and value not in _CHOICES[field.name]:
                raise ValueError(f"{field.name} is {value!r}; expected one of {_CHOICES[field.name]}")
            is_unused_bias = field.name == "score_bias" and not self.score_bias
            if expected_type is float and not (is_unused_bias or 0 < getattr(self, field.name) < 1e6):
                raise ValueError(f"{field.name} is {value!r}; expected a positive number")
        if 2 * self.tile_padding >= self.max_tile_size:
            raise ValueError(f"padding {self.padding} leaves nothing of max_tile_size {self.max_tile_size}")

    @classmethod
    def from_preset(cls, preset: str, settings: Mapping[str, Any] | None = None) -> ModelConfig:
        """Return the preset with `settings` applied. A string is parsed as JSON unless the setting is text."""
        presets = {
            "default": cls(),
            "paper": cls("paper", pads_border=True),
            "bayesian": cls("bayesian", use_mask=False, use_contrastive_loss=False, pads_border=True),
        }
        config = presets.get(preset) or cls(preset)
        changes = {}
        for name, value in (settings or {}).items():
            if name == "preset" or name not in vars(config):
                raise ValueError(f"unknown setting {name!r}")
            needs_parsing = isinstance(value, str) and not isinstance(getattr(config, name), str)
            try:
                changes[name] = json.loads(value) if needs_parsing else value
            except ValueError as error:
                raise ValueError(f"{name} is {value!r}; expected a number, true or false") from error
        return replace(config, **changes)

    @property
    def needs_exemplars(self) -> bool:
        return self.preset != "bayesian"

    @property
    def needs_clip(self) -> bool:
        """Whether counting runs CLIP even without custom background words."""
        return self.use_mask and not (self.preset == "default" and self.predicts_mask)

    @property
    def has_extents(self) -> bool:
        """Whether the network estimates each object's size."""
        return self.preset == "default"

    @property
    def max_side_ratio(self) -> float:
        """The multiple of the exemplars' side up to which estimated sizes are reliable."""
        return 3.0 if self.has_extents and self.predicts_extents else 1.5

    @property
    def rescales_to_exemplars(self) -> bool:
        return self.preset == "default"

    @property
    def tile_padding(self) -> int:
        return self.padding if self.crop_mode == "edge_aware" else 0
