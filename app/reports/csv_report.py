"""The counts per image, and the results per group, as CSV."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...annotation.formats.spreadsheet import write_spreadsheet
from ...inference.survey.model import ImageEntry, ImageState
from ...inference.survey.spot_check import SpotCheckResult
from ...inference.survey.statistics import GroupSummary

CSV_FORMAT_VERSION = 1
_IMAGE_COLUMNS = (
    *("image", "group", "label", "count", "low", "high", "status", "checked_by"),
    *("capture_time", "latitude", "longitude", "note", "format_version"),
)
_GROUP_COLUMNS = (
    *("group", "label", "mean", "mean_low", "mean_high", "total", "total_low", "total_high"),
    *("corrected_total", "corrected_low", "corrected_high", "image_count", "checked_count", "pending_count"),
    *("first_capture_time", "last_capture_time", "format_version"),
)


def write_image_csv(path: Path, entries: Sequence[ImageEntry]) -> None:
    """Write one row per image and label. An image without a count has one row whose numbers are empty."""
    write_spreadsheet(path, _IMAGE_COLUMNS, (row for entry in entries for row in _create_image_rows(entry)))


def _create_image_rows(entry: ImageEntry) -> Iterator[tuple[object, ...]]:
    status = "unchecked" if entry.state is ImageState.AUTOMATIC else entry.state.name.lower()
    position = (
        None if value is None else round(value, 7) for value in (entry.capture.latitude, entry.capture.longitude)
    )
    details = status, entry.checked_by, entry.capture.time, *position, entry.note, CSV_FORMAT_VERSION
    for label, count in entry.counts.items():
        yield entry.name, entry.group, label, count.estimate.count, count.estimate.low, count.estimate.high, *details
    if not entry.counts:
        yield entry.name, entry.group, None, *[0 if entry.state.is_counted else None] * 3, *details


def write_group_csv(path: Path, summaries: Sequence[GroupSummary], spot_checks: Sequence[SpotCheckResult]) -> None:
    """Write one row per group and label. There is no row for all groups, which would be summed twice."""
    rows = (
        (
            *(row["group"], row["label"], row["mean"], *(row["mean_interval"] or [None] * 2)),
            *(row["total"], *row["total_interval"], row["corrected_total"], *(row["corrected_interval"] or [None] * 2)),
            *(row["image_count"], row["checked_count"], row["pending_count"]),
            *(summary.time_range or [None] * 2),
            CSV_FORMAT_VERSION,
        )
        for summary in summaries
        if summary.group is not None and (row := encode_summary(summary, spot_checks))
    )
    write_spreadsheet(path, _GROUP_COLUMNS, rows)


def encode_summary(summary: GroupSummary, spot_checks: Sequence[SpotCheckResult]) -> dict[str, Any]:
    """Return JSON values. The corrected total is that of the latest spot check that covers exactly these images."""
    scope = summary.title, summary.label, len(summary.counts)
    matches = [result for result in spot_checks if (result.scope, result.label, result.image_count) == scope]
    return {
        "group": summary.group,
        "label": summary.label,
        "mean": round(summary.mean, 2),
        "mean_interval": summary.mean_interval and [round(bound, 2) for bound in summary.mean_interval],
        "total": summary.total.count,
        "total_interval": [summary.total.low, summary.total.high],
        "corrected_total": round(matches[-1].total) if matches else None,
        "corrected_interval": [round(bound) for bound in matches[-1].interval] if matches else None,
        "image_count": len(summary.counts),
        "checked_count": summary.checked_count,
        "pending_count": summary.pending_count,
    }
