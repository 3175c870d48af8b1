"""How counts are phrased, so that the window and the reports agree."""

from __future__ import annotations

import math
from datetime import datetime

from ...inference.survey.model import Counts, ImageEntry, ImageState
from ...inference.survey.spot_check import SpotCheckResult
from ...inference.survey.statistics import GroupSummary
from ...inference.uncertainty import CountEstimate

STATE_TITLES = {
    ImageState.CHECKED: "Checked by a person",
    ImageState.AUTOMATIC: "Not checked",
    ImageState.PENDING: "Not counted yet",
    ImageState.FAILED: "Failed",
    ImageState.DUPLICATE: "Duplicate",
    ImageState.EXCLUDED: "Left out",
}
RANGE_EXPLANATION = (
    "A likely range holds the true value about 9 times out of 10. For the mean it allows for counting errors and for "
    "the differences between images. Only what is visible in the images is counted."
)
_MAX_LABELS_WITH_ZEROS = 3


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_mean(mean: float) -> str:
    return f"{mean:,.0f}" if mean >= 100 else f"{mean:.1f}"


def format_mean_interval(summary: GroupSummary) -> str:
    if summary.mean_interval is None:
        return "needs 2 images"
    low, high = summary.mean_interval
    return f"{low:.1f}–{high:.1f}" if summary.mean < 10 else f"{math.floor(low):,}–{math.ceil(high):,}"


def format_estimate(estimate: CountEstimate) -> str:
    """Return "412 (380–450)", or "412" for an exact count."""
    return f"{estimate.count:,}" + ("" if estimate.low == estimate.high else f" ({estimate.low:,}–{estimate.high:,})")


def format_time_range(time_range: tuple[datetime, datetime] | None) -> str:
    if time_range is None:
        return ""
    first, last = time_range
    return f"{first:%Y-%m-%d}" + ("" if first.date() == last.date() else f" to {last:%Y-%m-%d}")


def select_listed_counts(entry: ImageEntry) -> Counts:
    """Return the counts worth showing: of many labels, only those that occur in the image."""
    has_few_labels = len(entry.counts) <= _MAX_LABELS_WITH_ZEROS
    return {label: count for label, count in entry.counts.items() if count.estimate.count or has_few_labels}


def describe_counts(entry: ImageEntry) -> str:
    texts = [f"{label}: {format_estimate(count.estimate)}" for label, count in select_listed_counts(entry).items()]
    return ", ".join(texts) or ("0" if entry.state.is_counted else "")


def describe_state(entry: ImageEntry) -> str:
    return f"Checked by {entry.checked_by}" if entry.checked_by else STATE_TITLES[entry.state]


def format_corrected_total(result: SpotCheckResult) -> str:
    low, high = result.interval
    return format_estimate(CountEstimate(round(result.total), math.floor(low), math.ceil(high)))


def describe_spot_check(result: SpotCheckResult) -> str:
    return (
        f"{result.scope}, {result.label}: the corrected total is {format_corrected_total(result)}, or "
        f"{format_mean(result.total / result.image_count)} per image over "
        f"{format_quantity(result.image_count, 'image')}. It was {result.uncorrected_total:,} before. "
        f"In {format_quantity(result.cell_count, 'random square')}, a person counted {result.hand_count:,} "
        f"where MaskCount counted {result.automatic_count:,}."
    )


def format_image_count(summary: GroupSummary) -> str:
    """Return "12", or "12 of 30" while images of the group wait to be counted."""
    image_count = len(summary.counts)
    return f"{image_count:,}" + (f" of {image_count + summary.pending_count:,}" if summary.pending_count else "")
