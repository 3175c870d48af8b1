"""The headline per group and label, with a chart."""

from collections.abc import Sequence
from typing import Any, override

from PySide6.QtCore import QAbstractTableModel, QLineF, QModelIndex, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QPainter, QPen
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from ....inference.survey.statistics import GroupSummary
from ...reports import messages
from ...reports.chart import CHART_EXPLANATION, choose_ticks, create_chart_row
from ..theme import escape_tooltip
from .gallery import Index

_HEADERS = (
    "Group",
    "Object",
    "Mean per image",
    "Likely range",
    "",
    "Total (likely range)",
    "Images",
    "Checked",
    "Taken",
)
_MEAN_COLUMN, _CHART_COLUMN, _TIME_COLUMN = 2, 4, 8
_CHART_MARGIN = 24
_MAX_COLUMN_WIDTH = 260
_MAX_VISIBLE_ROW_COUNT = 6


class _SummaryModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.summaries: Sequence[GroupSummary] = ()
        self.ticks = [0, 1]

    @override
    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.summaries)

    @override
    def columnCount(self, parent: Index | None = None) -> int:
        return len(_HEADERS)

    @override
    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _get_alignment(section)
        return _HEADERS[section] if role == Qt.ItemDataRole.DisplayRole and section < len(_HEADERS) else None

    @override
    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        summary, column = self.summaries[index.row()], index.column()
        match role:
            case Qt.ItemDataRole.DisplayRole:
                return (
                    summary.title,
                    summary.label,
                    messages.format_mean(summary.mean),
                    messages.format_mean_interval(summary),
                    "",
                    messages.format_estimate(summary.total),
                    messages.format_image_count(summary),
                    f"{summary.checked_count:,}",
                    messages.format_time_range(summary.time_range),
                )[column]
            case Qt.ItemDataRole.TextAlignmentRole:
                return _get_alignment(column)
            case Qt.ItemDataRole.FontRole if column == _MEAN_COLUMN or summary.group is None:
                font = QFont()
                font.setBold(True)
                font.setPointSizeF(font.pointSizeF() * (1.45 if column == _MEAN_COLUMN else 1))
                return font
            case Qt.ItemDataRole.ToolTipRole if column == _CHART_COLUMN:
                return escape_tooltip(CHART_EXPLANATION)
        return None


def _get_alignment(column: int) -> Qt.AlignmentFlag:
    is_number = _MEAN_COLUMN <= column < _TIME_COLUMN
    return (Qt.AlignmentFlag.AlignRight if is_number else Qt.AlignmentFlag.AlignLeft) | Qt.AlignmentFlag.AlignVCenter


def _map_to_chart(rect: QRect, fraction: float) -> float:
    return rect.left() + _CHART_MARGIN + fraction * (rect.width() - 2 * _CHART_MARGIN)


class _ChartDelegate(QStyledItemDelegate):
    def __init__(self, model: _SummaryModel, parent: QTableView) -> None:
        super().__init__(parent)
        self._model = model

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        rect, ticks = option.rect, self._model.ticks
        row = create_chart_row(self._model.summaries[index.row()], ticks[-1])
        painter.save()
        painter.setPen(option.palette.mid().color())
        for tick in ticks:
            x = _map_to_chart(rect, tick / ticks[-1])
            painter.drawLine(QLineF(x, rect.top(), x, rect.bottom() + 1))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        band_color, dot_color = QColor(option.palette.link().color()), QColor(option.palette.text().color())
        band_color.setAlpha(80)
        dot_color.setAlpha(120)
        if row.interval:
            left, right = (_map_to_chart(rect, bound) for bound in row.interval)
            painter.fillRect(QRectF(left, rect.top() + 7, right - left, rect.height() - 14), band_color)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(dot_color)
        for x, y in row.dots:
            painter.drawEllipse(QPointF(_map_to_chart(rect, x), rect.top() + 10 + y * (rect.height() - 20)), 2, 2)
        painter.setPen(QPen(option.palette.link().color(), 3))
        x = _map_to_chart(rect, row.mean)
        painter.drawLine(QLineF(x, rect.top() + 5, x, rect.bottom() - 4))
        painter.restore()


class _AxisHeader(QHeaderView):
    """Paints the chart's axis labels."""

    def __init__(self, model: _SummaryModel, parent: QTableView) -> None:
        super().__init__(Qt.Orientation.Horizontal, parent)
        self._model = model

    @override
    def paintSection(self, painter: QPainter, rect: QRect, logicalIndex: int) -> None:
        painter.save()
        super().paintSection(painter, rect, logicalIndex)
        painter.restore()
        if logicalIndex == _CHART_COLUMN:
            ticks = self._model.ticks
            painter.setPen(self.palette().placeholderText().color())
            for tick in ticks if rect.width() > 50 * len(ticks) else (ticks[0], ticks[-1]):
                area = QRectF(_map_to_chart(rect, tick / ticks[-1]) - 50, rect.top(), 100, rect.height())
                painter.drawText(area, Qt.AlignmentFlag.AlignCenter, f"{tick:,}")


class ResultsTable(QTableView):
    summary_clicked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._model = _SummaryModel()
        self.setModel(self._model)
        self.setHorizontalHeader(header := _AxisHeader(self._model, self))
        self.setItemDelegateForColumn(_CHART_COLUMN, _ChartDelegate(self._model, self))
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setShowGrid(False)
        self.setStyleSheet("QTableView::item, QHeaderView::section { padding: 3px 8px; }")
        self.setWordWrap(False)
        self.setAlternatingRowColors(True)
        self.setAccessibleName("Results per group")
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(2 * self.fontMetrics().height() + 2)
        header.setSectionResizeMode(_CHART_COLUMN, QHeaderView.ResizeMode.Stretch)
        self.clicked.connect(self._emit_clicked_summary)

    def show_summaries(self, summaries: Sequence[GroupSummary]) -> None:
        """The rows for all groups come first, where they are visible without scrolling."""
        summaries = sorted(summaries, key=lambda summary: summary.group is not None)
        self._model.beginResetModel()
        self._model.summaries, self._model.ticks = summaries, choose_ticks(summaries) if summaries else [0, 1]
        self._model.endResetModel()
        self.setColumnHidden(_TIME_COLUMN, not any(summary.time_range for summary in summaries))
        header = self.horizontalHeader()
        for column in set(range(len(_HEADERS))) - {_CHART_COLUMN}:
            width = max(self.sizeHintForColumn(column), header.sectionSizeHint(column)) + 4
            self.setColumnWidth(column, min(width, _MAX_COLUMN_WIDTH))
        # Half a row shows that there are more.
        row_count = min(len(summaries), _MAX_VISIBLE_ROW_COUNT + 0.5)
        rows_height = round(row_count * self.verticalHeader().defaultSectionSize())
        self.setFixedHeight(header.sizeHint().height() + rows_height + 2 * self.frameWidth())

    def _emit_clicked_summary(self, index: QModelIndex) -> None:
        self.summary_clicked.emit(self._model.summaries[index.row()])
