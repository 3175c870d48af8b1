"""The count of each label in large type. It is one painted widget, so that a new count needs no layout pass."""

from typing import override

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from .editor import Editor

_ROW_HEIGHT = 70
_COMPACT_ROW_HEIGHT = 52
_TOTAL_HEIGHT = 24
_MAX_SPACIOUS_ROW_COUNT = 3


class CountDisplay(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self._session = editor.session
        self.total = ""
        """The count over all labels, if there are several."""
        self.rows: list[tuple[str, str, str]] = []
        """Per label: its name, its count and its prediction interval, as displayed."""
        self._shown: object = None
        self.setToolTip(
            "<p>Confirmed and proposed objects. The true count is in the range nine times out of ten.</p>"
            "<p>Click a label to use it, double-click to rename it.</p>"
        )
        for signal in (editor.proposer.state_changed, editor.session.changed, editor.overlays.margins_changed):
            signal.connect(self._update_rows)

    @property
    def _row_height(self) -> int:
        return _ROW_HEIGHT if len(self.rows) <= _MAX_SPACIOUS_ROW_COUNT else _COMPACT_ROW_HEIGHT

    def _update_rows(self) -> None:
        session, counts = self._session, self._session.counts
        is_counting = self._editor.proposer.is_running and (session.snapshot is None or session.snapshot.result is None)
        self.rows = [
            (label, "", "counting…")
            if is_counting
            else (label, f"{count:,}", self._editor.overlays.format_interval(label, count))
            for label, count in counts.items()
        ]
        self.total = "" if len(counts) == 1 else "…" if is_counting else f"{sum(counts.values()):,}"
        shown = self.rows, session.active_label, session.style
        if shown != self._shown:
            self._shown = shown
            self.setFixedHeight(len(self.rows) * self._row_height + (_TOTAL_HEIGHT if self.total else 0))
            self.update()

    def _get_label(self, event: QMouseEvent) -> str:
        return self.rows[min(int(event.position().y()) // self._row_height, len(self.rows) - 1)][0]

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._session.activate_label(self._get_label(event))

    @override
    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._editor.labels.rename_label(self._get_label(event))

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for index in range(len(self.rows)):
                rect = QRectF(1, index * self._row_height + 1, self.width() - 2, self._row_height - 5)
                self._paint_row(painter, index, rect)
            if self.total:
                font = self.font()
                font.setWeight(QFont.Weight.DemiBold)
                painter.setFont(font)
                rect = QRectF(47, self.height() - _TOTAL_HEIGHT, self.width() - 47, _TOTAL_HEIGHT)
                painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, f"Total  {self.total}")

    def _paint_row(self, painter: QPainter, index: int, rect: QRectF) -> None:
        (label, count, interval), palette = self.rows[index], self.palette()
        is_active = label == self._session.active_label and len(self.rows) > 1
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
        interval_left = text_rect.left() + QFontMetricsF(large_font).horizontalAdvance(count) + (8 if count else 0)
        painter.drawText(QPointF(interval_left, baseline), interval)
        painter.setFont(large_font)
        painter.setPen(palette.text().color())
        painter.drawText(QPointF(text_rect.left(), baseline), count)
