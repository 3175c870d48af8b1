"""The mean count per image and the total, per group and label. All intervals are 90%."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from scipy.special import stdtrit

from ..uncertainty import CONFIDENCE_LEVEL, INTERVAL_DEVIATIONS, CountEstimate, sum_estimates
from .groups import split_by_group
from .model import ImageEntry, ImageState

ALL_GROUPS_TITLE = "All groups"


@dataclass(frozen=True)
class GroupSummary:
    group: str | None
    """None for all images together."""
    label: str
    counts: tuple[int, ...]
    """One per image in which `label` is counted."""
    checked_count: int
    pending_count: int
    mean: float
    mean_interval: tuple[float, float] | None
    """None for a single image, which says nothing about the spread."""
    total: CountEstimate
    time_range: tuple[datetime, datetime] | None

    @property
    def title(self) -> str:
        return ALL_GROUPS_TITLE if self.group is None else self.group


def compute_student_quantile(sample_count: int) -> float:
    """Return the half-width of a 90% interval of a mean, in estimated standard errors."""
    return float(stdtrit(sample_count - 1, (1 + CONFIDENCE_LEVEL) / 2))


def estimate_mean(estimates: Sequence[CountEstimate]) -> tuple[float, tuple[float, float] | None]:
    """Return the mean count per image, and an interval for the mean of the area that the images sample.

    The spread of the counts already contains the errors that are independent between images, so their variance is
    only its lower bound. The shared bias does not average out, and is added in quadrature.
    """
    rows = np.array([(estimate.count, estimate.variance, estimate.bias_deviation) for estimate in estimates], float)
    mean, error_variance, bias_deviation = rows.mean(axis=0).tolist()
    if len(rows) < 2:
        return mean, None
    standard_error = math.sqrt(max(rows[:, 0].var(ddof=1), error_variance) / len(rows))
    half_width = math.hypot(compute_student_quantile(len(rows)) * standard_error, INTERVAL_DEVIATIONS * bias_deviation)
    return mean, (max(mean - half_width, 0), mean + half_width)


def list_labels(entries: Sequence[ImageEntry]) -> list[str]:
    return list(dict.fromkeys(label for entry in entries for label in entry.counts))


def summarize_groups(entries: Sequence[ImageEntry]) -> list[GroupSummary]:
    """Return, label by label, a summary per group with counts and, if there are several, one for all together."""
    groups = split_by_group(entries)
    summaries = []
    for label in list_labels(entries):
        rows = [row for group, members in groups.items() if (row := _summarize_group(group, label, members))]
        overall = _summarize_group(None, label, entries) if len(rows) > 1 else None
        summaries += [*rows, overall] if overall else rows
    return summaries


def _summarize_group(group: str | None, label: str, entries: Sequence[ImageEntry]) -> GroupSummary | None:
    counted = [entry for entry in entries if label in entry.counts]
    if not counted:
        return None
    estimates = [entry.counts[label].estimate for entry in counted]
    times = [entry.capture.time for entry in counted if entry.capture.time]
    mean, mean_interval = estimate_mean(estimates)
    return GroupSummary(
        group=group,
        label=label,
        counts=tuple(estimate.count for estimate in estimates),
        checked_count=sum(entry.state is ImageState.CHECKED for entry in counted),
        pending_count=sum(entry.state is ImageState.PENDING for entry in entries),
        mean=mean,
        mean_interval=mean_interval,
        total=sum_estimates(estimates),
        time_range=(min(times), max(times)) if times else None,
    )
