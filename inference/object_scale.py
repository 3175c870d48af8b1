"""The object side that a model without exemplars assumes in an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

from ..annotation.exemplars import Exemplar
from .config import ModelConfig
from .network.model import CountingNetwork
from .source_image import SourceImage


def select_object_side(
    network: CountingNetwork, config: ModelConfig, image: SourceImage, exemplars: Sequence[Exemplar]
) -> float:
    """Return the side in pixels of `image`. `exemplars` are the boxes in it, if any."""
    if not config.working_side:
        return config.object_side
    if sides := [exemplar.source_side for exemplar in exemplars if not exemplar.is_negative]:
        return median(sides)
    return config.object_side * math.sqrt(math.prod(image.size)) / config.image_side
