"""A scrolling grid that paints only its visible cells, whatever their number."""

from collections.abc import Callable
from typing import override

from PySide6.QtCore import QPoint, QRect, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea

from .image_view import HIGHLIGHT_COLOR

_MIN_CELL_SIDE = 92
_CELL_MARGIN = 2


class CropGrid(QAbstractScrollArea):
    current_changed = Signal()
    """The pointer or an arrow key chose another cell."""
    current_activated = Signal()
    """A click or Delete."""

    def __init__(self, get_pixmap: Callable[[int], QPixmap], is_deleted: Callable[[int], bool]) -> None:
        super().__init__()
        self._get_pixmap, self._is_deleted = get_pixmap, is_deleted
        self.cell_count, self.current_index = 0, -1
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.viewport().setMouseTracking(True)

    @property
    def _column_count(self) -> int:
        return max(self.viewport().width() // _MIN_CELL_SIDE, 1)

    @property
    def _cell_side(self) -> int:
        return max(self.viewport().width() // self._column_count, 1)

    def set_cell_count(self, cell_count: int) -> None:
        self.cell_count, self.current_index = cell_count, -1
        self._update_scroll_range()
        self.verticalScrollBar().setValue(0)
        self._set_current_index(0)
        self.viewport().update()

    def get_cell_rect(self, index: int) -> QRect:
        (row, column), side = divmod(index, self._column_count), self._cell_side
        return QRect(column * side, row * side - self.verticalScrollBar().value(), side, side)

    def _find_index(self, position: QPoint) -> int:
        row, column = (
            (position.y() + self.verticalScrollBar().value()) // self._cell_side,
            position.x() // self._cell_side,
        )
        return row * self._column_count + column if 0 <= column < self._column_count else -1

    def _set_current_index(self, index: int) -> None:
        if index != self.current_index and 0 <= index < self.cell_count:
            for changed_index in (self.current_index, index):
                self.viewport().update(self.get_cell_rect(changed_index))
            self.current_index = index
            self.current_changed.emit()

    def _update_scroll_range(self) -> None:
        row_count, bar = -(-self.cell_count // self._column_count), self.verticalScrollBar()
        bar.setRange(0, max(row_count * self._cell_side - self.viewport().height(), 0))
        bar.setPageStep(self.viewport().height())
        bar.setSingleStep(self._cell_side // 3)

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_scroll_range()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        first, last = (self._find_index(QPoint(0, y)) for y in (event.rect().top(), event.rect().bottom()))
        with QPainter(self.viewport()) as painter:
            painter.setRenderHints(QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing)
            for index in range(max(first, 0), min(last + self._column_count, self.cell_count)):
                if self.get_cell_rect(index).intersects(event.rect()):
                    self._paint_cell(painter, index)

    def _paint_cell(self, painter: QPainter, index: int) -> None:
        rect = self.get_cell_rect(index).adjusted(_CELL_MARGIN, _CELL_MARGIN, -_CELL_MARGIN, -_CELL_MARGIN)
        painter.drawPixmap(rect, self._get_pixmap(index))
        if self._is_deleted(index):
            painter.fillRect(rect, QColor(0, 0, 0, 150))
            cross = rect.adjusted(22, 22, -22, -22)
            painter.setPen(QPen(QColor("#ff5449"), 4))
            painter.drawLine(cross.topLeft(), cross.bottomRight())
            painter.drawLine(cross.topRight(), cross.bottomLeft())
        else:
            for color, width in ((QColor(0, 0, 0, 170), 5), (QColor("white"), 3)):
                painter.setPen(QPen(color, width, c=Qt.PenCapStyle.RoundCap))
                painter.drawPoint(rect.center())
        if index == self.current_index:
            painter.setPen(QPen(QColor(HIGHLIGHT_COLOR), 3))
            painter.drawRect(rect)

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._set_current_index(self._find_index(event.position().toPoint()))

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        index = self._find_index(event.position().toPoint())
        self._set_current_index(index)
        if event.button() == Qt.MouseButton.LeftButton and 0 <= index == self.current_index:
            self.current_activated.emit()

    @override
    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """Ignore the second click, which would restore the object that the first one deleted."""

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, columns = Qt.Key, self._column_count
        offsets = {
            key.Key_Left: -1,
            key.Key_A: -1,
            key.Key_Right: 1,
            key.Key_D: 1,
            key.Key_Up: -columns,
            key.Key_Down: columns,
        }
        if event.key() in offsets:
            self._set_current_index(self.current_index + offsets[key(event.key())])
            rect, bar = self.get_cell_rect(self.current_index), self.verticalScrollBar()
            bar.setValue(bar.value() + min(rect.top(), 0) + max(rect.bottom() - self.viewport().height(), 0))
        elif event.key() in (key.Key_Delete, key.Key_Backspace):
            if self.cell_count and not event.isAutoRepeat():
                self.current_activated.emit()
        else:
            super().keyPressEvent(event)
