"""Tables with one row per group, visit and label: the totals, the yields and the sizes."""

from collections.abc import Callable, Sequence
from typing import override

from ....inference.survey.statistics import GroupSummary
from ....inference.survey.yields import YieldEstimate
from ...reports import messages
from ..widgets.table import Column, RowTable

type _Column = Column[GroupSummary]


def _describe_yield(describe: Callable[[YieldEstimate], str]) -> Callable[[GroupSummary], str]:
    return lambda row: describe(row.yield_estimate) if row.yield_estimate else ""


_TITLE_COLUMNS: Sequence[_Column] = (
    Column("Group", lambda row: row.title, "Taken 2026-07-31 09:00", is_bold=lambda row: row.group is None),
    Column("Visit", lambda row: messages.format_visit(row.visit), "2026-07-31"),
    Column("Object", lambda row: row.label, "unripe tomato"),
)
TOTAL_COLUMNS: Sequence[_Column] = (
    *_TITLE_COLUMNS,
    Column(
        "Total (likely range)",
        lambda row: row.total.count,
        "888,888 (888,888–888,888)",
        lambda row: messages.format_estimate(row.total),
        is_bold=lambda _: True,
    ),
    Column("Uncorrected", lambda row: row.uncorrected_total.count, "888,888", ","),
    Column(
        "Mean per image (likely range)",
        lambda row: row.mean.value,
        "888.8 (needs 2 images)",
        lambda row: f"{messages.format_number(row.mean.value)} ({messages.format_interval(row.mean)})",
    ),
    Column("Share", lambda row: row.share, "100%", ".0%"),
    Column("Images", lambda row: len(row.counts), "888 of 888", messages.format_image_count),
    Column("Checked", messages.describe_checks),
)
YIELD_COLUMNS: Sequence[_Column] = (
    *_TITLE_COLUMNS,
    Column(
        "Number (likely range)",
        lambda row: row.yield_estimate and row.yield_estimate.object_count.value,
        "888,000 (888,000–8,888,000)",
        _describe_yield(lambda estimate: messages.format_yield(estimate.object_count)),
        is_bold=lambda _: True,
    ),
    Column(
        "Kilograms (likely range)",
        lambda row: row.yield_estimate and row.yield_estimate.kilograms and row.yield_estimate.kilograms.value,
        "888,000 (888,000–888,000)",
        _describe_yield(lambda estimate: messages.format_yield(estimate.kilograms)),
        is_bold=lambda _: True,
    ),
    Column("Basis", _describe_yield(messages.describe_yield_basis)),
    Column("Sources of error", _describe_yield(messages.describe_yield_errors)),
)
SIZE_COLUMNS: Sequence[_Column] = (
    *_TITLE_COLUMNS,
    Column(
        "Median size",
        lambda row: row.sizes and row.sizes.median,
        "8,888.8 mm",
        lambda row: messages.format_median_size(row.sizes) if row.sizes else "",
        is_bold=lambda _: True,
    ),
    Column("Middle 80%", lambda row: row.sizes and messages.format_size_range(row.sizes)),
)


class SummaryTable(RowTable[GroupSummary]):
    def __init__(self, columns: Sequence[_Column], accessible_name: str) -> None:
        super().__init__(columns, has_shortcuts=False)
        self.setSelectionMode(RowTable.SelectionMode.NoSelection)
        self.setAlternatingRowColors(True)
        self.setAccessibleName(accessible_name)

    @override
    def set_rows(self, rows: Sequence[GroupSummary]) -> None:
        """The latest visit comes first, led by its rows for all groups, where they are visible without scrolling."""
        super().set_rows(
            sorted(rows, key=lambda row: (-row.visit.toordinal() if row.visit else 0, row.group is not None))
        )
        self.clearSelection()
