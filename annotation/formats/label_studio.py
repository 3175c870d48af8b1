"""Label Studio's JSON and JSON-MIN exports (import only). Coordinates are percentages of the image size."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from ..dataset import is_image_name
from ..errors import FileError
from ..limits import MAX_DATASET_FILE_BYTES
from ..objects import DEFAULT_LABEL, list_corners
from ..storage import parse_json, read_bytes
from .entries import (
    CoordinateFrame,
    Entry,
    Row,
    bound_ellipse,
    bound_vertices,
    create_objects,
    parse_coordinates,
    parse_entry,
    parse_image_size,
)

_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
_REGION_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})


def is_label_studio_file(path: Path) -> bool:
    """An export is a list of tasks. A cloud storage holds one task or annotation per file."""
    content = read_bytes(path, MAX_DATASET_FILE_BYTES)
    return re.match(rb"[^{]*\[", content[:100]) is not None or b'"from_name"' in content


def read_file(path: Path) -> Iterator[Entry | FileError]:
    document = parse_json(read_bytes(path, MAX_DATASET_FILE_BYTES), path)
    for index, task in enumerate(document if isinstance(document, list) else [document], 1):
        yield parse_entry(path, f"task {index}", _parse_task, task)


def _parse_task(path: Path, task: Any) -> Entry:
    if "result" in task and "task" in task:
        task = {"data": task["task"]["data"], "annotations": [task]}
    omitted_counts: Counter[str] = Counter()
    if "data" in task:
        annotations = [item for item in task.get("annotations", task.get("completions", [])) if _is_submitted(item)]
        annotations.sort(key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at") or "")))
        regions = _merge_results(annotations[-1]["result"]) if annotations else []
        for item in annotations[:-1]:
            omitted_counts["of an earlier annotation of the same task"] += len(_merge_results(item["result"]))
        is_annotated = bool(annotations)
    else:
        regions = [
            item
            for value in task.values()
            if isinstance(value, list)
            for item in value
            if isinstance(item, dict) and _REGION_KEYS & item.keys()
        ]
        is_annotated = bool(regions)
    image_size = parse_image_size(*(regions[0].get(f"original_{key}") if regions else 0 for key in ("width", "height")))
    rows = [_parse_region(region, image_size) for region in regions if "x" in region or "points" in region]
    incomplete_reason = "" if is_annotated else "the task has no submitted annotation"
    if len(rows) < len(regions):
        incomplete_reason = "it has brush or vector regions"
        omitted_counts["a brush or vector region, which may cover several objects"] = len(regions) - len(rows)
    name = _get_image_name(task.get("data", task))
    return Entry(
        path,
        name,
        create_objects(rows),
        CoordinateFrame.NORMALIZED,
        image_size,
        incomplete_reason=incomplete_reason,
        has_distinct_objects=False,
        omitted_counts=omitted_counts,
        fallback_name=_UPLOAD_PREFIX.sub("", name),
    )


def _is_submitted(annotation: Any) -> bool:
    return not (annotation.get("was_cancelled") or annotation.get("skipped"))


def _merge_results(results: Any) -> list[dict[str, Any]]:
    """Return one dictionary per region. A region's shape, labels and choices are results with one `id`."""
    regions: dict[object, dict[str, Any]] = {}
    for index, result in enumerate(results):
        if _REGION_KEYS & result.get("value", {}).keys():
            regions.setdefault(result.get("id") or index, {}).update(result | result["value"])
    return list(regions.values())


def _parse_region(region: dict[str, Any], image_size: tuple[int, int]) -> Row:
    """Return the region in fractions of the image size."""
    labels = [value for key, value in region.items() if key.endswith("labels") and value and isinstance(value, list)]
    label = str(labels[0][0]) if labels else DEFAULT_LABEL
    if "points" in region:
        return Row(label, bound_vertices(parse_coordinates(region["points"], 2) / 100))
    degrees = float(region.get("rotation") or 0)
    if degrees and 0 in image_size:
        raise ValueError("a rotated region needs `original_width` and `original_height`")
    scale = np.maximum(image_size, 1)  # A rotation is defined in pixels.

    def parse_pixels(*keys: str) -> list[float]:
        return list(parse_coordinates([[region[key] for key in keys]], 2)[0] / 100 * scale)

    x, y = parse_pixels("x", "y")
    if "radiusX" in region:
        radius_x, radius_y = parse_pixels("radiusX", "radiusY")
        box = bound_ellipse(x, y, radius_x, radius_y, degrees)
    elif "height" in region:
        width, height = parse_pixels("width", "height")
        box = bound_vertices(list_corners((x, y, x + width, y + height)), degrees, (x, y))
    else:
        box = [x, y, x, y]
    return Row(label, list(box / np.tile(scale, 2)))


def _get_image_name(data: Any) -> str:
    """Return the path in the task's image address. The address is never fetched."""
    for value in [data.get("image"), *data.values()]:
        if isinstance(value, str):
            address = urlsplit(value)
            local_paths = parse_qs(address.query).get("d")  # A local storage: /data/local-files/?d=row/1.jpg
            name = f"/{local_paths[0]}" if local_paths else unquote(address.path)
            if is_image_name(name):
                return name
    raise ValueError("not a Label Studio task: none of its `data` values names an image file")
