"""The geometry of the chart beside each group's result, which the window and the HTML report both draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...inference.survey.statistics import GroupSummary

CHART_EXPLANATION = "Chart: each dot is an image, the line is the mean and the band is its likely range."
_MAX_DOT_COUNT = 60
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class ChartRow:
    """All positions are fractions of the row's width or height."""

    mean: float
    interval: tuple[float, float] | None
    dots: tuple[tuple[float, float], ...]


def choose_ticks(summaries: Sequence[GroupSummary]) -> list[int]:
    """Return round counts from 0 to at least the largest count of an image."""
    largest = max(max(max(summary.counts) for summary in summaries), 1)
    steps = (factor * 10**exponent for exponent in range(10) for factor in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= largest)
    return list(range(0, largest + step, step))


def create_chart_row(summary: GroupSummary, axis_end: int) -> ChartRow:
    """Many images are represented by evenly spaced quantiles."""
    dot_count = min(len(summary.counts), _MAX_DOT_COUNT)
    counts = np.quantile(summary.counts, np.linspace(0, 1, dot_count), method="nearest")
    dots = tuple((count / axis_end, (0.5 + index * _GOLDEN_RATIO) % 1) for index, count in enumerate(counts.tolist()))
    bounds = summary.mean_interval
    return ChartRow(summary.mean / axis_end, bounds and (bounds[0] / axis_end, min(bounds[1] / axis_end, 1)), dots)
