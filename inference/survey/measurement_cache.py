"""Measurements on disk, so that an unchanged directory is reported without reading every proposal again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...annotation.content_cache import ContentCache
from ...annotation.objects import Box
from ...annotation.regions import Region
from ...annotation.serialization import decode_value, encode_value
from ...annotation.sizes import Scale
from ..uncertainty import CountEstimate
from .areas import Areas
from .model import LabelCount, Measurement

_NAMESPACE = "measurements-2"


def read_measurements(keys: Sequence[str]) -> dict[str, Measurement]:
    return {key: _decode_measurement(value) for key, value in ContentCache(_NAMESPACE).read(keys).items()}


def write_measurements(measurements: Mapping[str, Measurement]) -> None:
    ContentCache(_NAMESPACE).write(encode_value(measurements))


def _decode_measurement(value: Mapping[str, Any]) -> Measurement:
    counts = {
        label: LabelCount(
            CountEstimate(**count["estimate"]),
            np.reshape(count["points"], (-1, 2)),
            np.array(count["sizes"]),
            count["object_side"],
            Areas(**count["areas"]),
        )
        for label, count in value["counts"].items()
    }
    return replace(
        Measurement(**value),
        counts=counts,
        checked_cells=decode_value(tuple[Box, ...], value["checked_cells"], "checked_cells"),
        regions=decode_value(tuple[Region, ...], value["regions"], "regions"),
        scale=decode_value(Scale | None, value["scale"], "scale"),
    )
