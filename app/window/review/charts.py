"""Bar charts of the statistics page."""

from collections.abc import Mapping, Sequence
from typing import override

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

type Segments = Sequence[tuple[int, str]]
"""The value and the color of each part of a bar."""

_ROW_HEIGHT = 26


class Histogram(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Mapping[str, int] = {}
        self.setFixedHeight(240)

    def set_counts(self, counts: Mapping[str, int]) -> None:
        self.counts = counts
        self.update()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        total, text_height = sum(self.counts.values()), self.fontMetrics().height() + 6
        width, baseline = self.width() / max(len(self.counts), 1), self.height() - text_height
        with QPainter(self) as painter:
            painter.fillRect(QRectF(0, baseline, self.width(), 1), self.palette().mid())
            for index, (name, count) in enumerate(self.counts.items()):
                height = (baseline - text_height) * count / max(*self.counts.values(), 1)
                x, top = index * width, baseline - height
                painter.fillRect(QRectF(x + 0.1 * width, top, 0.8 * width, height), self.palette().highlight())
                painter.drawText(QRectF(x, baseline, width, text_height), Qt.AlignmentFlag.AlignCenter, name)
                if count:
                    text = f"{count:,} ({count / total:.0%})"
                    painter.drawText(
                        QRectF(x, top - text_height, width, text_height), Qt.AlignmentFlag.AlignCenter, text
                    )


class BarList(QWidget):
    """Named horizontal bars on one scale, each followed by a caption."""

    def __init__(self) -> None:
        super().__init__()
        self.bars: Sequence[tuple[str, Segments, str]] = ()

    def set_bars(self, bars: Sequence[tuple[str, Segments, str]]) -> None:
        self.bars = bars
        self.setFixedHeight(_ROW_HEIGHT * len(bars))
        self.update()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        metrics, name_width = self.fontMetrics(), 140
        caption_width = max((metrics.horizontalAdvance(caption) for _, _, caption in self.bars), default=0) + 12
        longest = max((sum(value for value, _ in segments) for _, segments, _ in self.bars), default=0)
        scale = max(self.width() - name_width - caption_width, 0) / max(longest, 1)
        with QPainter(self) as painter:
            for index, (name, segments, caption) in enumerate(self.bars):
                x, y = float(name_width), index * _ROW_HEIGHT
                elided_name = metrics.elidedText(name, Qt.TextElideMode.ElideRight, name_width - 8)
                painter.drawText(QRectF(0, y, name_width, _ROW_HEIGHT), Qt.AlignmentFlag.AlignVCenter, elided_name)
                for value, color in segments:
                    painter.fillRect(QRectF(x, y + 5, value * scale, _ROW_HEIGHT - 10), QColor(color))
                    x += value * scale
                painter.drawText(QRectF(x + 8, y, caption_width, _ROW_HEIGHT), Qt.AlignmentFlag.AlignVCenter, caption)
