"""Tables with one row per group, visit and label: the totals, the yields and the sizes."""

from collections.abc import Callable, Sequence
from typing import override

from PySide6.QtGui import QFont

from ....inference.survey.statistics import GroupSummary
from ....inference.survey.yields import YieldEstimate
from ...reports import messages
from ..widgets.table import Column, RowTable

type _Column = Column[GroupSummary]


def _get_bold_font(_summary: GroupSummary) -> QFont:
    font = QFont()
    font.setBold(True)
    return font


def _create_number_column(
    title: str,
    widest_text: str,
    get_value: Callable[[GroupSummary], object],
    get_text: Callable[[GroupSummary], str],
    *,
    is_bold: bool = False,
) -> _Column:
    font = _get_bold_font if is_bold else None
    return Column(title, get_value, widest_text, get_text=get_text, is_number=True, get_font=font)


def _describe_yield(describe: Callable[[YieldEstimate], str]) -> Callable[[GroupSummary], str]:
    return lambda row: describe(row.yield_estimate) if row.yield_estimate else ""


_TITLE_COLUMNS: Sequence[_Column] = (
    Column(
        "Group",
        lambda row: row.title,
        "Taken 2026-07-31 09:00",
        get_font=lambda row: _get_bold_font(row) if row.group is None else None,
    ),
    Column("Visit", lambda row: row.visit, "2026-07-31", get_text=lambda row: messages.format_visit(row.visit)),
    Column("Object", lambda row: row.label, "unripe tomato"),
)
TOTAL_COLUMNS: Sequence[_Column] = (
    *_TITLE_COLUMNS,
    _create_number_column(
        "Total (likely range)",
        "888,888 (888,888–888,888)",
        lambda row: row.total.count,
        lambda row: messages.format_estimate(row.total),
        is_bold=True,
    ),
    Column("Uncorrected", lambda row: row.uncorrected_total.count, "888,888", ","),
    _create_number_column(
        "Mean per image (likely range)",
        "888.8 (needs 2 images)",
        lambda row: row.mean.value,
        lambda row: f"{messages.format_number(row.mean.value)} ({messages.format_interval(row.mean)})",
    ),
    Column("Share", lambda row: row.share, "100%", ".0%"),
    _create_number_column("Images", "888 of 888", lambda row: len(row.counts), messages.format_image_count),
    Column("Checked", messages.describe_checks),
)
YIELD_COLUMNS: Sequence[_Column] = (
    *_TITLE_COLUMNS,
    _create_number_column(
        "Number (likely range)",
        "888,000 (888,000–8,888,000)",
        lambda row: row.yield_estimate and row.yield_estimate.object_count.value,
        _describe_yield(lambda estimate: messages.format_yield(estimate.object_count)),
        is_bold=True,
    ),
    _create_number_column(
        "Kilograms (likely range)",
        "888,000 (888,000–888,000)",
        lambda row: row.yield_estimate and row.yield_estimate.kilograms and row.yield_estimate.kilograms.value,
        _describe_yield(lambda estimate: messages.format_yield(estimate.kilograms)),
        is_bold=True,
    ),
    Column("Basis", _describe_yield(messages.describe_yield_basis)),
    Column("Sources of error", _describe_yield(messages.describe_yield_errors)),
)
SIZE_COLUMNS: Sequence[_Column] = (
    *_TITLE_COLUMNS,
    _create_number_column(
        "Median size",
        "8,888.8 mm",
        lambda row: row.sizes and row.sizes.median,
        lambda row: messages.format_median_size(row.sizes) if row.sizes else "",
        is_bold=True,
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
