"""The score threshold, as a slider over the histogram of the candidates' scores."""

from typing import override

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from ....annotation.objects import FloatArray

_BIN_COUNT = 40
_MARGIN = 7


class ThresholdSlider(QWidget):
    threshold_changed = Signal(float)
    reset_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._threshold = 0.5
        self._heights = np.zeros(_BIN_COUNT)
        self.setFixedHeight(58)
        self.setCursor(Qt.CursorShape.SizeHorCursor)
        self.setToolTip("<p>Drag left for more points and right for fewer. Double-click to reset.</p>")

    def set_scores(self, scores: FloatArray, threshold: float) -> None:
        # The square root keeps the bins near the threshold visible beside the many scores near 0.
        heights = np.sqrt(np.histogram(scores, _BIN_COUNT, (0, 1))[0])
        self._heights, self._threshold = heights / max(heights.max(), 1), threshold
        self.update()

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._threshold = min(max((event.position().x() - _MARGIN) / (self.width() - 2 * _MARGIN), 0.01), 0.99)
        self.update()
        self.threshold_changed.emit(self._threshold)

    @override
    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.reset_requested.emit()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        palette, width, baseline = self.palette(), self.width() - 2 * _MARGIN, self.height() - _MARGIN - 1
        with QPainter(self) as painter:
            for index, height in enumerate(self._heights * (baseline - 2)):
                bar = QRectF(_MARGIN + index * width / _BIN_COUNT, baseline - height, width / _BIN_COUNT - 1, height)
                is_shown = (index + 0.5) / _BIN_COUNT >= self._threshold
                painter.fillRect(bar, palette.accent() if is_shown else palette.mid())
            painter.fillRect(QRectF(_MARGIN, baseline, width, 2), palette.mid())
            if self.isEnabled():
                x = _MARGIN + self._threshold * width
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(QPen(palette.text(), 1.5))
                painter.setBrush(palette.base())
                painter.drawLine(QPointF(x, 0), QPointF(x, baseline))
                painter.drawEllipse(QPointF(x, baseline + 1), 6, 6)
