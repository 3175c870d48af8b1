"""The count of each label in large type. It is one painted widget, so that a new count needs no layout pass."""

from typing import override

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from .overlays import OverlayController
from .session import EditorSession

_ROW_HEIGHT = 70
_COMPACT_ROW_HEIGHT = 52
_MAX_SPACIOUS_ROW_COUNT = 3


class CountDisplay(QWidget):
    rename_requested = Signal(str)

    def __init__(self, session: EditorSession, overlays: OverlayController) -> None:
        super().__init__()
        self._session = session
        self._overlays = overlays
        self.rows: list[tuple[str, str, str]] = []
        """Per label: its name, its count and its prediction interval, as displayed."""
        self._active_label = ""
        self.setToolTip(
            "<p>Confirmed and proposed objects. The true count is in the range nine times out of ten.</p>"
            "<p>Click a label to use it, double-click to rename it.</p>"
        )
        session.changed.connect(self._update_rows)
        overlays.margins_changed.connect(self._update_rows)

    @property
    def _row_height(self) -> int:
        return _ROW_HEIGHT if len(self.rows) <= _MAX_SPACIOUS_ROW_COUNT else _COMPACT_ROW_HEIGHT

    def _update_rows(self) -> None:
        rows = []
        for label, count in self._session.counts.items():
            below, above = self._overlays.margins.get(label, (0, 0))
            interval = f"({max(count - below, 0):,}–{count + above:,})" if below or above else ""
            rows.append((label, f"{count:,}", interval))
        if (rows, self._session.active_label) != (self.rows, self._active_label):
            self.rows, self._active_label = rows, self._session.active_label
            self.setFixedHeight(len(rows) * self._row_height)
            self.update()

    def _get_label(self, event: QMouseEvent) -> str:
        return self.rows[min(int(event.position().y()) // self._row_height, len(self.rows) - 1)][0]

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._session.activate_label(self._get_label(event))

    @override
    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.rename_requested.emit(self._get_label(event))

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for index in range(len(self.rows)):
                rect = QRectF(1, index * self._row_height + 1, self.width() - 2, self._row_height - 5)
                self._paint_row(painter, index, rect)

    def _paint_row(self, painter: QPainter, index: int, rect: QRectF) -> None:
        (label, count, interval), palette = self.rows[index], self.palette()
        is_active = label == self._active_label and len(self.rows) > 1
        painter.setPen(QPen(palette.accent(), 2) if is_active else Qt.PenStyle.NoPen)
        painter.setBrush(palette.base())
        painter.drawRoundedRect(rect, 7, 7)
        key_rect = QRectF(rect.left() + 10, rect.center().y() - 12, 24, 24)
        painter.setPen(QColor(0, 0, 0, 90))
        painter.setBrush(QColor(self._session.get_color(label)))
        painter.drawEllipse(key_rect)
        painter.setFont(self.font())
        painter.setPen(QColor("#14171b"))
        painter.drawText(key_rect, Qt.AlignmentFlag.AlignCenter, str(index + 1) if index < 9 else "")
        text_rect = rect.adjusted(46, 3, -8, 0)
        painter.setPen(palette.placeholderText().color())
        painter.drawText(
            text_rect, self.fontMetrics().elidedText(label, Qt.TextElideMode.ElideRight, int(text_rect.width()))
        )
        large_font = self.font()
        large_font.setPixelSize(int(rect.height() * 0.52))
        large_font.setWeight(QFont.Weight.DemiBold)
        baseline = rect.bottom() - rect.height() * 0.16
        interval_left = text_rect.left() + QFontMetricsF(large_font).horizontalAdvance(count) + 8
        painter.drawText(QPointF(interval_left, baseline), interval)
        painter.setFont(large_font)
        painter.setPen(palette.text().color())
        painter.drawText(QPointF(text_rect.left(), baseline), count)
