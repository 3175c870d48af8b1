"""Dataset statistics as in table 1 and figure 8 of the MaskCount paper, and the progress of annotation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...annotation.index import ImageSummary
from ...annotation.model import Status
from ...annotation.project import Project
from .workflow import get_annotator

COUNT_RANGE_STARTS = (0, 10, 25, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class DatasetStatistics:
    """Sizes and counts cover the images that are completely annotated, since a draft's count is partial."""

    image_count: int
    complete_image_count: int
    mean_image_size: tuple[float, ...] | None
    total_count: int
    mean_count: float | None
    min_count: int | None
    max_count: int | None
    box_pixel_ratio: float | None
    """The mean over images of (mean box area / image area)."""
    count_histogram: dict[str, int]
    """Count range -> number of images."""
    label_counts: dict[str, int]
    status_counts: dict[str, int]
    annotator_progress: dict[str, dict[str, int]]
    """Assignee, or else annotator -> status -> number of images."""


def compute_statistics(summaries: Sequence[ImageSummary], project: Project) -> DatasetStatistics:
    complete = [item for item in summaries if item.completeness.is_complete]
    counts = [item.total_count for item in complete]
    ratios = [item.box_pixel_ratio for item in complete if item.box_pixel_ratio is not None]
    label_counts: Counter[str] = Counter()
    for item in complete:
        label_counts.update(item.counts)
    progress: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for item in summaries:
        if name := project.get_assignee(item.record, item.image_digest) or get_annotator(item):
            progress[name][item.status.value] += 1
    status_counts = Counter(item.status for item in summaries)
    return DatasetStatistics(
        image_count=len(summaries),
        complete_image_count=len(complete),
        mean_image_size=tuple(np.mean([item.image_size for item in complete], axis=0).tolist()) if complete else None,
        total_count=sum(counts),
        mean_count=float(np.mean(counts)) if counts else None,
        min_count=min(counts, default=None),
        max_count=max(counts, default=None),
        box_pixel_ratio=float(np.mean(ratios)) if ratios else None,
        count_histogram=compute_count_histogram(counts),
        label_counts=dict(label_counts.most_common()),
        status_counts={status.value: status_counts[status] for status in Status},
        annotator_progress={name: dict(progress[name]) for name in sorted(progress)},
    )


def compute_count_histogram(counts: Sequence[int]) -> dict[str, int]:
    starts = COUNT_RANGE_STARTS
    names = [*(f"{starts[index]}–{stop - 1}" for index, stop in enumerate(starts[1:])), f"{starts[-1]}+"]
    return dict(zip(names, np.histogram(counts, [*starts, np.inf])[0].tolist(), strict=True))


def format_statistics(statistics: DatasetStatistics) -> dict[str, str]:
    """Return the columns of table 1 as text."""
    size, ratio, mean_count = statistics.mean_image_size, statistics.box_pixel_ratio, statistics.mean_count
    return {
        "Annotated images": f"{statistics.complete_image_count:,} of {statistics.image_count:,}",
        "Mean resolution": "{:.0f}×{:.0f}".format(*size) if size else "–",
        "Objects": f"{statistics.total_count:,}",
        "Mean per image": "–" if mean_count is None else f"{mean_count:,.1f}",
        "Range per image": "–" if mean_count is None else f"{statistics.min_count:,}–{statistics.max_count:,}",
        "Box pixel ratio": "–" if ratio is None else f"{ratio * 1000:.2f}‰",
    }
