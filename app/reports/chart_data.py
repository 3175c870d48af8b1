"""The data of the charts that the window and the HTML report both draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from ...annotation.objects import FloatArray
from ...inference.survey.model import ImageEntry
from ...inference.survey.sizes import SizeDistribution
from ...inference.survey.statistics import GroupSummary

COUNT_COLORS = ("#fde725", "#5ec962", "#21918c", "#3b528b", "#440154")
"""From few objects to many. The lightness falls steadily, so the order survives printing in gray."""
_GROUP_COLORS = ("#3d8fd6", "#e08a00", "#00a87c", "#cc79a7", "#d5481e", "#8a6fd6", "#8c9aa8", "#a3a32b")
"""They are legible on a light and on a dark background."""
_MAX_DOT_COUNT = 60
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_METERS_PER_DEGREE = 111_195


def get_group_color(index: int) -> str:
    return _GROUP_COLORS[index % len(_GROUP_COLORS)]


def select_latest(summaries: Sequence[GroupSummary], label: str) -> list[GroupSummary]:
    """Return the summary of each group's latest visit on which `label` is counted."""
    return list({row.group: row for row in summaries if row.label == label and row.group is not None}.values())


def pool_sizes(summaries: Sequence[GroupSummary]) -> SizeDistribution | None:
    parts = [summary.sizes for summary in summaries if summary.sizes]
    return SizeDistribution(np.concatenate([part.sizes for part in parts]), parts[0].unit) if parts else None


def spread_counts(summary: GroupSummary) -> list[tuple[float, float]]:
    """Return a count and an offset in [0, 1) per image. Many images are represented by evenly spaced quantiles."""
    quantiles = np.linspace(0, 1, min(len(summary.counts), _MAX_DOT_COUNT))
    counts = np.quantile(summary.counts, quantiles, method="nearest").tolist()
    return [(count, (0.5 + index * _GOLDEN_RATIO) % 1) for index, count in enumerate(counts)]


@dataclass(frozen=True)
class SeasonSeries:
    group: str
    color: str
    visits: list[date]
    values: list[float]
    intervals: list[tuple[float, float]]


def create_season_series(summaries: Sequence[GroupSummary], label: str, *, shows_share: bool) -> list[SeasonSeries]:
    """Return, per group, the mean per image of `label` on each dated visit, or its share of all labels in percent."""
    groups = list(dict.fromkeys(summary.group for summary in summaries if summary.group is not None))
    series = {group: SeasonSeries(group, get_group_color(index), [], [], []) for index, group in enumerate(groups)}
    for summary in summaries:
        value = summary.share and 100 * summary.share if shows_share else summary.mean.value
        if summary.label == label and summary.group is not None and summary.visit and value is not None:
            series[summary.group].visits.append(summary.visit)
            series[summary.group].values.append(value)
            series[summary.group].intervals.append((None if shows_share else summary.mean.interval) or (value, value))
    return [line for line in series.values() if line.visits]


@dataclass(frozen=True, eq=False)
class CountMap:
    entries: list[ImageEntry]
    counts: list[float]
    positions: FloatArray
    """(N, 2) meters east and north of the south-west corner."""
    colors: list[str]
    legend: list[tuple[str, str]]
    """The color and the range of counts of each class."""


def create_count_map(summaries: Sequence[GroupSummary]) -> CountMap | None:
    """Map the corrected counts of the images of `summaries`. Returns None if none of them has a position."""
    located = [
        (entry, count)
        for summary in summaries
        if summary.group is not None
        for entry, count in zip(summary.entries, summary.counts.tolist(), strict=True)
        if entry.capture.latitude is not None
    ]
    if not located:
        return None
    degrees = np.array([(entry.capture.longitude, entry.capture.latitude) for entry, _ in located], float)
    # An equirectangular projection around the first image, which also holds across the antimeridian.
    offsets = (degrees - degrees[0] + 180) % 360 - 180
    positions = offsets * (math.cos(math.radians(degrees[0, 1])), 1) * _METERS_PER_DEGREE
    counts = [round(count) for _, count in located]
    lowest = min(counts)
    step = (max(counts) - lowest) // len(COUNT_COLORS) + 1
    starts = range(lowest, max(counts) + 1, step)
    return CountMap(
        entries=[entry for entry, _ in located],
        counts=[count for _, count in located],
        positions=positions - positions.min(axis=0),
        colors=[COUNT_COLORS[(count - lowest) // step] for count in counts],
        legend=[
            (color, f"{start:,}–{start + step - 1:,}" if step > 1 else f"{start:,}")
            for color, start in zip(COUNT_COLORS, starts, strict=False)
        ],
    )


def compute_size_histogram(sizes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the bins' edges and percentages. The outer bins include the extreme 1% of sizes."""
    bin_count = min(2 + math.isqrt(len(sizes)), 24)
    low, high = np.percentile(sizes, [0.5, 99.5]).tolist()
    margin = max(0.05 * high - (high - low), 0) / 2
    counts, edges = np.histogram(sizes.clip(low, high), bin_count, (low - margin, high + margin))
    return edges, 100 * counts / len(sizes)
