"""The results as rows of named values, for the CSV files, GeoJSON and `report --json`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...annotation.formats.spreadsheet import write_spreadsheet
from ...annotation.georeference import encode_geojson
from ...annotation.storage import write_atomically
from ...inference.survey.sizes import choose_size_unit, summarize_sizes
from ...inference.survey.snapshot import SurveySnapshot
from ...inference.survey.statistics import GroupSummary
from ...inference.survey.totals import Estimate
from .messages import describe_yield_basis

type Row = dict[str, Any]

IMAGE_CSV_VERSION = 1
GROUP_CSV_VERSION = 2
_REPEATED_COLUMNS = (
    *("corrected_total", "corrected_low", "corrected_high", "yield_count", "yield_count_low", "yield_count_high"),
    *("yield_kg", "yield_kg_low", "yield_kg_high", "yield_basis"),
)
"""The columns of the group's row that the rows of its images repeat, with the prefix `group_`."""
_IMAGE_COLUMNS = (
    *("image", "group", "label", "count", "low", "high", "status", "checked_by", "capture_time", "latitude"),
    *("longitude", "note", "format_version", "visit", "corrected_count", "size_median", "size_unit"),
    *(f"group_{column}" for column in _REPEATED_COLUMNS),
)
_GROUP_COLUMNS = (
    *("group", "visit", "label", "corrected_total", "corrected_low", "corrected_high", "total", "total_low"),
    *("total_high", "corrected_mean", "corrected_mean_low", "corrected_mean_high", "mean", "mean_low", "mean_high"),
    *("share", "image_count", "checked_count", "imported_count", "square_count", "pending_count"),
    *_REPEATED_COLUMNS[3:],
    *("size_p10", "size_median", "size_p90", "size_unit", "first_capture_time", "last_capture_time"),
    *("farm", "variety", "format_version"),
)


def encode_summary(summary: GroupSummary) -> Row:
    """Return JSON values. A key that ends in `_interval` has the low and the high bound, or None."""
    total, uncorrected, estimate = summary.total, summary.uncorrected_total, summary.yield_estimate
    sizes = [round(size, 4) for size in summary.sizes.percentiles] if summary.sizes else [None] * 3
    return {
        "group": summary.group,
        "visit": summary.visit and summary.visit.isoformat(),
        "label": summary.label,
        "corrected_total": total.count,
        "corrected_interval": [total.low, total.high],
        "total": uncorrected.count,
        "total_interval": [uncorrected.low, uncorrected.high],
        **_encode_estimate("corrected_mean", summary.mean, 2),
        **_encode_estimate("mean", summary.uncorrected_mean, 2),
        "share": summary.share and round(summary.share, 4),
        "image_count": len(summary.counts),
        "checked_count": summary.checked_count,
        "imported_count": summary.imported_count,
        "square_count": summary.square_count,
        "pending_count": summary.pending_count,
        **_encode_estimate("yield_count", estimate.object_count if estimate else None, None),
        **_encode_estimate("yield_kg", estimate.kilograms if estimate else None, 2),
        "yield_basis": estimate and describe_yield_basis(estimate),
        **dict(zip(("size_p10", "size_median", "size_p90"), sizes, strict=True)),
        "size_unit": summary.sizes and summary.sizes.unit,
    }


def _encode_estimate(key: str, estimate: Estimate | None, digit_count: int | None) -> Row:
    interval = estimate and estimate.interval and [round(bound, digit_count) for bound in estimate.interval]
    return {key: estimate and round(estimate.value, digit_count), f"{key}_interval": interval}


def _create_group_row(summary: GroupSummary) -> Row:
    row = encode_summary(summary)
    for key in [key for key in row if key.endswith("_interval")]:
        prefix = key.removesuffix("interval")
        row[f"{prefix}low"], row[f"{prefix}high"] = row.pop(key) or (None, None)
    row["first_capture_time"], row["last_capture_time"] = summary.time_range or (None, None)
    return row


def write_group_csv(survey: SurveySnapshot, path: Path) -> None:
    """Write one row per group, visit and label. There is no row for all groups, which would be summed twice."""
    constants = {"farm": survey.settings.farm, "variety": survey.settings.variety, "format_version": GROUP_CSV_VERSION}
    rows = (_create_group_row(summary) | constants for summary in survey.summaries if summary.group is not None)
    write_spreadsheet(path, _GROUP_COLUMNS, ([row[column] for column in _GROUP_COLUMNS] for row in rows))


def _create_image_rows(survey: SurveySnapshot) -> Iterator[Row]:
    """Yield one row per image and label. An image without a count has one row whose numbers are absent."""
    unit = choose_size_unit(survey.entries)
    label_values: dict[tuple[str, str], Row] = {}
    for summary in survey.summaries:
        if summary.group is not None:
            group_row = _create_group_row(summary)
            repeated = {f"group_{column}": group_row[column] for column in _REPEATED_COLUMNS}
            for entry, count in zip(summary.entries, summary.counts.tolist(), strict=True):
                label_values[entry.name, summary.label] = {"corrected_count": round(count, 3), **repeated}
    for entry in survey.entries:
        latitude, longitude = entry.capture.latitude, entry.capture.longitude
        row = {
            "image": entry.name,
            "group": entry.group,
            "visit": entry.visit and entry.visit.isoformat(),
            "status": entry.state.value,
            "checked_by": entry.checked_by,
            "capture_time": entry.capture.time and entry.capture.time.isoformat(" ", "seconds"),
            "latitude": latitude and round(latitude, 7),
            "longitude": longitude and round(longitude, 7),
            "note": entry.note,
            "format_version": IMAGE_CSV_VERSION,
        }
        for label, count in entry.counts.items():
            sizes = summarize_sizes([entry], label, unit)
            yield {
                **row,
                "label": label,
                "count": count.estimate.count,
                "low": count.estimate.low,
                "high": count.estimate.high,
                "size_median": sizes and round(sizes.median, 4),
                "size_unit": sizes and sizes.unit,
                **label_values[entry.name, label],
            }
        if not entry.counts:
            yield row | dict.fromkeys(
                ("count", "low", "high", "corrected_count"), 0 if entry.state.is_counted else None
            )


def write_image_csv(survey: SurveySnapshot, path: Path) -> None:
    rows = ([row.get(column) for column in _IMAGE_COLUMNS] for row in _create_image_rows(survey))
    write_spreadsheet(path, _IMAGE_COLUMNS, rows)


def write_geojson(survey: SurveySnapshot, path: Path) -> None:
    """Write a point per label of each counted image that has a position, with its CSV row as the properties."""
    rows = (row for row in _create_image_rows(survey) if row["latitude"] is not None and row["count"] is not None)
    write_atomically(path, encode_geojson(((row["longitude"], row["latitude"]), row) for row in rows))
