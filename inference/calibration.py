"""Split conformal calibration of the prediction interval, in training and on the user's finished images."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from ..annotation.dataset import ImageRecord
from ..annotation.errors import FileError
from ..annotation.model import Annotation
from ..annotation.objects import Origin
from ..annotation.proposal import Calibration, Proposal
from ..annotation.storage import get_data_directory, read_json, write_atomically
from .model_info import compute_model_digest
from .uncertainty import CONFIDENCE_LEVEL, INTERVAL_DEVIATIONS, CountEstimate, estimate_count

_MIN_CONFORMAL_COUNT = 19
_PRIOR_DEGREES = 4
MIN_OBSERVATION_COUNT = 10
_OBSERVATION_FILE_VERSION = 1

# A person who accepts proposals unchanged reports errors of zero, so the interval shrinks by at most this factor.
_MIN_SCALE_RATIO = 0.5


def compute_standardized_error(estimate: CountEstimate, true_count: int, scale: float) -> float:
    """Return the error in uncalibrated standard deviations. `scale` is the calibration that `estimate` had."""
    return abs(true_count - estimate.count) / max(estimate.deviation / scale, 0.25)


def fit_interval_scale(standardized_errors: Sequence[float], default: float) -> float:
    """Return the scale at which the interval covers 90% of new images.

    It is the conformal quantile if there are enough errors for one, and otherwise the predictive quantile of a normal
    model whose prior is `default`.
    """
    errors = np.sort(standardized_errors)
    if len(errors) >= _MIN_CONFORMAL_COUNT:
        half_width = errors[math.ceil((len(errors) + 1) * CONFIDENCE_LEVEL) - 1]
    else:
        quantile, degrees = (1 + CONFIDENCE_LEVEL) / 2, _PRIOR_DEGREES + len(errors)
        prior_scale = default * INTERVAL_DEVIATIONS / stdtrit(_PRIOR_DEGREES, quantile)
        variance = (_PRIOR_DEGREES * prior_scale**2 + np.square(errors).sum()) / degrees
        half_width = math.sqrt(variance) * stdtrit(degrees, quantile)
    return float(max(half_width / INTERVAL_DEVIATIONS, _MIN_SCALE_RATIO * default))


def record_observations(
    model_path: Path | None, directory: Path, record: ImageRecord, proposal: Proposal, finished_annotation: Annotation
) -> None:
    """Store how far the model's original `proposal` was from the counts of the finished image."""
    objects = finished_annotation.objects
    drawn_boxes = objects[objects.is_box & (objects.origins == Origin.USER)]
    start = Annotation(finished_annotation.image_size, drawn_boxes, regions=finished_annotation.regions)
    errors = [
        compute_standardized_error(
            estimate_count(start, proposal, label), finished_annotation.counts.get(label, 0), proposal.calibration.scale
        )
        for label in proposal.labels
    ]
    path = _get_observation_path(model_path, directory)
    observations = _read_observations(path) | {str(record.image_path.resolve()): errors}
    content = json.dumps({"version": _OBSERVATION_FILE_VERSION, "observations": observations})
    write_atomically(path, content.encode(), create_parents=True)


def load_calibration(model_path: Path | None, directory: Path, default: Calibration) -> Calibration:
    """Return the calibration for images in `directory`: `default`, until enough of them are finished."""
    observations = _read_observations(_get_observation_path(model_path, directory))
    if len(observations) < MIN_OBSERVATION_COUNT:
        return default
    errors = [error for image_errors in observations.values() for error in image_errors]
    return replace(default, scale=fit_interval_scale(errors, default.scale))


def _get_observation_path(model_path: Path | None, directory: Path) -> Path:
    digest = hashlib.sha256(bytes(directory.resolve())).hexdigest()[:16]
    return get_data_directory() / "calibration" / f"{compute_model_digest(model_path)[:16]}-{digest}.json"


def _read_observations(path: Path) -> dict[str, list[float]]:
    """Return no observations if the file is absent or damaged: finishing further images rebuilds it."""
    try:
        return {name: list(map(float, errors)) for name, errors in read_json(path)["observations"].items()}
    except (AttributeError, FileError, KeyError, TypeError, ValueError):
        return {}
