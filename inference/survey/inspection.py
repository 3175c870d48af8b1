"""What is known of an image without the model: its annotation, capture metadata and fingerprint."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.duplicates import Fingerprint, compute_image_fingerprint
from ...annotation.errors import FileError
from ...annotation.labelme_extension import EXTENSION_KEY
from ...annotation.matching import estimate_object_side
from ...annotation.metadata import CaptureMetadata, read_capture_metadata
from ...annotation.model import Annotation, Status
from ..uncertainty import CountEstimate
from .model import Counts, LabelCount, decode_counts, encode_counts
from .store import CountStore

type ProgressCallback = Callable[[int, int], object]
"""Receives the completed and the total number of images. It may raise to cancel."""

THREAD_COUNT = min(os.cpu_count() or 1, 4)
_NAMESPACE = "inspections"
_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class Inspection:
    image_signature: str
    annotation_signature: str
    annotation_digest: str
    image_size: tuple[int, int]
    capture: CaptureMetadata
    fingerprint: Fingerprint | None
    """None if the image exists only inside its annotation file."""
    status: Status
    author: str
    reason: str
    """`author` and `reason` are those of the last status event."""
    is_ground_truth: bool
    has_exemplars: bool
    has_stored_estimates: bool
    """`maskcount count` wrote the file, so its shapes are the model's count."""
    counts: Counts
    """The annotation's own objects."""


def compute_annotation_digest(annotation: Annotation) -> str:
    """Return a digest of all that the model's count takes from `annotation`."""
    rejected = sorted(np.round(annotation.rejected.boxes, 2).tolist())
    content = [annotation.shapes_hash, rejected, annotation.checked_cells, annotation.is_finished]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def inspect_images(
    records: Mapping[str, ImageRecord], store: CountStore, on_progress: ProgressCallback | None = None
) -> dict[str, Inspection | FileError]:
    """Return an inspection per name in `records`. Only files that changed since the last call are read."""
    cached = store.read_values(_NAMESPACE)
    inspections: dict[str, Inspection | FileError] = {
        name: _decode_inspection(cached[name])
        for name, record in records.items()
        if name in cached
        and read_signatures(record) == (cached[name]["image_signature"], cached[name]["annotation_signature"])
    }
    stale_names = [name for name in records if name not in inspections]
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        for names in itertools.batched(stale_names, _BATCH_SIZE):
            encoded = {}
            for name, inspection in zip(
                names, executor.map(inspect_image, map(records.__getitem__, names)), strict=True
            ):
                inspections[name] = inspection
                # A failure is not cached: its cause, such as a permission, can end without a change to the file.
                encoded[name] = _encode_inspection(inspection) if isinstance(inspection, Inspection) else None
                if on_progress:
                    on_progress(len(inspections), len(records))
            store.write_values(_NAMESPACE, encoded)
    return {name: inspections[name] for name in records}


def read_signatures(record: ImageRecord) -> tuple[str, str]:
    """Return the size and modification time of the image file and of the annotation file."""
    return _read_signature(record.image_path), _read_signature(record.annotation_path)


def _read_signature(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def inspect_image(record: ImageRecord) -> Inspection | FileError:
    image_signature, annotation_signature = read_signatures(record)
    try:
        annotation = record.read_annotation()
        fingerprint = compute_image_fingerprint(record) if image_signature else None
        estimates = _read_stored_estimates(annotation, record.annotation_path)
    except FileError as error:
        return error
    return Inspection(
        image_signature=image_signature,
        annotation_signature=annotation_signature,
        annotation_digest=compute_annotation_digest(annotation),
        image_size=annotation.image_size,
        capture=read_capture_metadata(record.image_path),
        fingerprint=fingerprint,
        status=annotation.status,
        author=annotation.events[-1].author if annotation.events else "",
        reason=annotation.events[-1].reason if annotation.events else "",
        is_ground_truth=annotation.is_ground_truth(),
        has_exemplars=bool(annotation.objects.is_box.any()),
        has_stored_estimates=bool(estimates) or annotation.status is Status.UNREVIEWED,
        counts=_count_annotation(annotation, estimates),
    )


def _read_stored_estimates(annotation: Annotation, path: Path) -> dict[str, tuple[CountEstimate, float]]:
    """Return label -> (estimate, object side or 0) from the file of an unfinished count."""
    if annotation.is_finished:
        return {}
    estimates = {}
    try:
        for label, value in annotation.source.get(EXTENSION_KEY, {}).get("estimates", {}).items():
            numbers = [float(value[key]) for key in ("count", "low", "high", "variance", "bias_deviation")]
            count, low, high, variance, bias_deviation = numbers
            side = float(value.get("object_side") or 0)
            if not all(0 <= number < math.inf for number in (*numbers, side)):
                raise ValueError(f"label {label!r} has a negative or non-finite value")
            estimates[label] = CountEstimate(round(count), round(low), round(high), variance, bias_deviation), side
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise FileError(path, f"malformed `{EXTENSION_KEY}.estimates`: {type(error).__name__}: {error}") from error
    return estimates


def _count_annotation(annotation: Annotation, estimates: Mapping[str, tuple[CountEstimate, float]]) -> Counts:
    counts = {}
    for label in dict.fromkeys((*annotation.counts, *estimates)):
        objects = annotation.counted_objects[annotation.counted_objects.labels == label]
        stored, side = estimates.get(label, (None, 0))
        side = side or estimate_object_side(objects, annotation.image_size)
        if stored is None:
            counts[label] = LabelCount.create_exact(objects.centers, side)
            continue
        # The interval follows edits that were made to the shapes afterwards.
        shift = len(objects) - stored.count
        low, high = max(stored.low + shift, 0), max(stored.high + shift, 0)
        estimate = CountEstimate(len(objects), low, high, stored.variance, stored.bias_deviation)
        counts[label] = LabelCount(estimate, objects.centers, side)
    return counts


def _encode_inspection(inspection: Inspection) -> dict[str, Any]:
    capture, fingerprint = inspection.capture, inspection.fingerprint
    return {field.name: getattr(inspection, field.name) for field in fields(inspection)} | {
        "capture": [capture.time and capture.time.isoformat(), capture.latitude, capture.longitude],
        "fingerprint": None if fingerprint is None else [len(fingerprint), base64.b64encode(fingerprint.data).decode()],
        "counts": encode_counts(inspection.counts),
    }


def _decode_inspection(document: dict[str, Any]) -> Inspection:
    time, latitude, longitude = document["capture"]
    decoded: dict[str, Any] = {
        "image_size": tuple(document["image_size"]),
        "capture": CaptureMetadata(time and datetime.fromisoformat(time), latitude, longitude),
        "status": Status(document["status"]),
        "counts": decode_counts(document["counts"]),
    }
    if document["fingerprint"]:
        row_count, content = document["fingerprint"]
        decoded["fingerprint"] = np.frombuffer(base64.b64decode(content), np.uint8).reshape(row_count, -1)
    return Inspection(**document | decoded)
