"""A sortable table of Python values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, override

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QFont, QPainter, QPixmap
from PySide6.QtWidgets import QHeaderView, QTableView

from ....annotation.dataset import compute_natural_sort_key
from ..theme import escape_tooltip
from .controls import add_shortcut

type _Index = QModelIndex | QPersistentModelIndex

# Looking up a Qt enum costs more than the rest of `data`.
_DISPLAY_ROLE, _TOOLTIP_ROLE = int(Qt.ItemDataRole.DisplayRole), int(Qt.ItemDataRole.ToolTipRole)
_DECORATION_ROLE, _ALIGNMENT_ROLE = int(Qt.ItemDataRole.DecorationRole), int(Qt.ItemDataRole.TextAlignmentRole)
_FONT_ROLE = int(Qt.ItemDataRole.FontRole)
_CELL_ROLES = _DISPLAY_ROLE, _TOOLTIP_ROLE, _DECORATION_ROLE, _ALIGNMENT_ROLE, _FONT_ROLE
_NUMBER_ALIGNMENT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@dataclass(frozen=True)
class Column[T]:
    title: str
    get_value: Callable[[T], Any]
    """The sort key, or None for an empty cell."""
    widest_text: str = ""
    """It determines the width. Without it, the column takes the remaining width."""
    number_format: str | Callable[[T], str] = ""
    """A format specification for the value, or a function that formats the row. Numbers are right-aligned."""
    get_color: Callable[[T], str] | None = None
    """The color of a dot before the text."""
    is_bold: Callable[[T], bool] = lambda _: False
    tooltip: str = ""
    """The header's tooltip."""

    def format_cell(self, row: T) -> str:
        if callable(self.number_format):
            return self.number_format(row)
        value = self.get_value(row)
        return "" if value is None else format(value, self.number_format)

    def get_sort_key(self, row: T) -> tuple[Any, ...]:
        """Empty cells sort last."""
        value = self.get_value(row)
        return (1,) if value is None else (0, compute_natural_sort_key(value) if isinstance(value, str) else value)


@cache
def _create_dot(color: str) -> QPixmap:
    pixmap = QPixmap(20, 20)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(color))
        painter.drawEllipse(1, 1, 18, 18)
    pixmap.setDevicePixelRatio(2)
    return pixmap


def _create_bold_font() -> QFont:
    font = QFont()
    font.setBold(True)
    return font


class _RowModel(QAbstractTableModel):
    def __init__(self, columns: Sequence[Column[Any]]) -> None:
        super().__init__()
        self.columns = columns
        self.rows: list[Any] = []

    @override
    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.rows)

    @override
    def columnCount(self, parent: _Index | None = None) -> int:
        return len(self.columns)

    @override
    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _DISPLAY_ROLE) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        column = self.columns[section]
        if role == _ALIGNMENT_ROLE and column.number_format:
            return _NUMBER_ALIGNMENT
        return {_DISPLAY_ROLE: column.title, _TOOLTIP_ROLE: column.tooltip}.get(role)

    @override
    def data(self, index: _Index, role: int = _DISPLAY_ROLE) -> Any:
        if role not in _CELL_ROLES:
            return None
        column, row = self.columns[index.column()], self.rows[index.row()]
        if role == _DECORATION_ROLE:
            return _create_dot(column.get_color(row)) if column.get_color else None
        if role == _ALIGNMENT_ROLE:
            return _NUMBER_ALIGNMENT if column.number_format else None
        if role == _FONT_ROLE:
            return _create_bold_font() if column.is_bold(row) else None
        text = column.format_cell(row)
        if role == _TOOLTIP_ROLE:
            return escape_tooltip(text) if text else None
        return text


class RowTable[T](QTableView):
    """A and D, as in the editor, or the arrow keys select the previous and the next row."""

    current_changed = Signal()
    row_clicked = Signal(object)

    def __init__(self, columns: Sequence[Column[T]], *, has_shortcuts: bool = True) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setTabKeyNavigation(False)
        self._model = _RowModel(columns)
        self._unsorted_rows: list[T] = []
        self._is_replacing_rows = False
        self.setModel(self._model)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.setSortIndicatorClearable(True)
        header.sortIndicatorChanged.connect(lambda: self.set_rows(self._unsorted_rows))
        for index, column in enumerate(columns):
            if column.widest_text:
                width = max(map(self.fontMetrics().horizontalAdvance, (column.title, column.widest_text)))
                header.resizeSection(index, width + (44 if column.get_color else 26))
            else:
                header.setSectionResizeMode(index, QHeaderView.ResizeMode.Stretch)
        self.selectionModel().currentRowChanged.connect(self._announce_current_row)
        self.clicked.connect(lambda index: self.row_clicked.emit(self.rows[index.row()]))
        if has_shortcuts:
            add_shortcut(self, ("A", "Up"), lambda: self.move_selection(-1))
            add_shortcut(self, ("D", "Down"), lambda: self.move_selection(1))

    @property
    def rows(self) -> list[T]:
        return self._model.rows

    def get_current_row(self) -> T | None:
        return self.rows[self.currentIndex().row()] if self.currentIndex().isValid() else None

    def get_selected_rows(self) -> list[T]:
        ranges = [self.selectionModel().selection().at(i) for i in range(self.selectionModel().selection().count())]
        indices = {index for selected in ranges for index in range(selected.top(), selected.bottom() + 1)}
        return [self.rows[index] for index in sorted(indices)] or list(filter(None, [self.get_current_row()]))

    def set_rows(self, rows: Sequence[T]) -> None:
        """Replace the rows. The current row stays current; if it is gone, the row now at its index is."""
        self._unsorted_rows, rows = list(rows), list(rows)
        header = self.horizontalHeader()
        if 0 <= header.sortIndicatorSection() < len(self._model.columns):
            is_descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
            rows.sort(key=self._model.columns[header.sortIndicatorSection()].get_sort_key, reverse=is_descending)
        if rows == self.rows:
            self.viewport().update()
            return
        current, index = self.get_current_row(), max(self.currentIndex().row(), 0)
        scroll_position = self.verticalScrollBar().value()
        self._is_replacing_rows = True
        self._model.beginResetModel()
        self._model.rows = rows
        self._model.endResetModel()
        self.updateGeometries()
        self.verticalScrollBar().setValue(scroll_position)
        self.select_index(rows.index(current) if current is not None and current in rows else index)
        self._is_replacing_rows = False
        if self.get_current_row() != current:
            self.current_changed.emit()

    def select_index(self, index: int) -> None:
        if self.rows:
            flags = self.selectionModel().SelectionFlag
            model_index = self._model.index(min(max(index, 0), len(self.rows) - 1), 0)
            self.selectionModel().setCurrentIndex(model_index, flags.ClearAndSelect | flags.Rows)

    def select_first(self, matches: Callable[[T], bool]) -> None:
        """Select the first row that `matches`, if there is one."""
        if (index := next((index for index, row in enumerate(self.rows) if matches(row)), None)) is not None:
            self.select_index(index)

    def move_selection(self, offset: int) -> None:
        self.select_index(self.currentIndex().row() + offset)

    def get_next_row(self) -> T | None:
        index = self.currentIndex().row() + 1
        return self.rows[index] if index < len(self.rows) else None

    def fit_height(self, max_row_count: int) -> None:
        """Fix the height to that of the rows. Half a further row shows that there are more than `max_row_count`."""
        rows_height = min(len(self.rows), max_row_count + 0.5) * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + round(rows_height) + 2 * self.frameWidth())

    def _announce_current_row(self) -> None:
        if not self._is_replacing_rows:
            self.current_changed.emit()
