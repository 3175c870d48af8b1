"""Charts on pyqtgraph, which is imported only when the first one is shown."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import QEvent, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from ....annotation.objects import FloatArray
from ..theme import escape_tooltip
from .layout import create_column

_BAR_ROW_HEIGHT = 26
_MAX_NAME_LENGTH = 24


class Chart(QWidget):
    """A subclass stores its data, calls `redraw`, and overrides `draw`."""

    def __init__(self, x_title: str = "", y_title: str = "", *, has_dates: bool = False) -> None:
        """With `has_dates`, x values are POSIX timestamps."""
        super().__init__()
        self._axis_titles = {"bottom": x_title, "left": y_title}
        self._has_dates = has_dates
        self._plot_widget: Any = None
        self._is_stale = True
        self._layout = create_column()
        self.setLayout(self._layout)
        self.setMinimumHeight(120)

    def draw(self, pg: Any, plot: Any) -> None:
        """Add items to the empty pyqtgraph.PlotItem `plot`. `pg` is the pyqtgraph module."""
        raise NotImplementedError

    def redraw(self) -> None:
        self._is_stale = not self.isVisible()
        if self._is_stale:
            return
        import pyqtgraph as pg

        if self._plot_widget is None:
            axes = {"bottom": pg.DateAxisItem()} if self._has_dates else {}
            self._plot_widget = pg.PlotWidget(background=None, axisItems=axes, enableMenu=False)
            self._plot_widget.setMouseEnabled(False, False)
            self._plot_widget.setAntialiasing(True)
            self._plot_widget.hideButtons()
            self._layout.addWidget(self._plot_widget)
            self._plot_widget.show()
            self._layout.activate()
        plot = self._plot_widget.getPlotItem()
        plot.clear()
        self._plot_widget.setBackground(self.palette().window().color())
        muted_color = self.palette().placeholderText().color()
        for name, title in self._axis_titles.items():
            axis = plot.getAxis(name)
            axis.enableAutoSIPrefix(False)
            axis.setPen(self.palette().mid().color())
            axis.setTextPen(muted_color)
            if title:
                axis.setLabel(html.escape(title), color=muted_color.name())
        self.draw(pg, plot)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        if self._is_stale:
            self.redraw()

    @override
    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self.redraw()


@dataclass(frozen=True)
class Series:
    name: str
    """The legend's text. A series without a name is not listed."""
    xs: Sequence[float]
    ys: Sequence[float]
    color: str
    lower: Sequence[float] | None = None
    """With `upper`, the ends of each value's error bar."""
    upper: Sequence[float] | None = None
    has_markers: bool = True


class LineChart(Chart):
    series: Sequence[Series] = ()

    def set_series(self, series: Sequence[Series]) -> None:
        self.series = series
        self.redraw()

    @override
    def draw(self, pg: Any, plot: Any) -> None:
        plot.addLegend(offset=(-10, 5), labelTextColor=self.palette().text().color())
        for series in self.series:
            xs, ys = np.array(series.xs, float), np.array(series.ys, float)
            plot.plot(
                xs,
                ys,
                name=html.escape(series.name) or None,
                pen=pg.mkPen(series.color, width=2),
                symbol="o" if series.has_markers else None,
                symbolSize=7,
                symbolPen=None,
                symbolBrush=series.color,
                antialias=True,
            )
            if series.lower is not None and series.upper is not None:
                plot.addItem(
                    pg.ErrorBarItem(x=xs, y=ys, bottom=ys - series.lower, top=series.upper - ys, pen=series.color)
                )


@dataclass(frozen=True)
class Bar:
    name: str
    segments: Sequence[tuple[float, str]]
    """The value and the color of each stacked part."""
    caption: str = ""


class BarChart(Chart):
    """Horizontal bars are listed from the top, and fix the chart's height."""

    def __init__(self, *, is_horizontal: bool = False) -> None:
        super().__init__()
        self.bars: Sequence[Bar] = ()
        self._is_horizontal = is_horizontal

    def set_bars(self, bars: Sequence[Bar]) -> None:
        self.bars = bars
        if self._is_horizontal:
            self.setFixedHeight(_BAR_ROW_HEIGHT * len(bars) + 6)
        self.redraw()

    @override
    def draw(self, pg: Any, plot: Any) -> None:
        longest = max((sum(value for value, _ in bar.segments) for bar in self.bars), default=0) or 1
        for index, bar in enumerate(self.bars):
            ends = np.cumsum([0, *(value for value, _ in bar.segments)])
            style = {"brushes": [color for _, color in bar.segments], "pen": pg.mkPen(None)}
            indices = np.full(len(bar.segments), index)
            caption = pg.TextItem(bar.caption, self.palette().text().color())
            if self._is_horizontal:
                item = pg.BarGraphItem(x0=ends[:-1], x1=ends[1:], y=indices, height=0.65, **style)
                caption.setAnchor((0, 0.5))
                caption.setPos(ends[-1], index)
            else:
                item = pg.BarGraphItem(y0=ends[:-1], y1=ends[1:], x=indices, width=0.8, **style)
                caption.setAnchor((0.5, 1))
                caption.setPos(index, ends[-1])
            if bar.segments:
                plot.addItem(item)
            plot.addItem(caption)
        name_axis, value_axis = ("left", "bottom") if self._is_horizontal else ("bottom", "left")
        plot.hideAxis(value_axis)
        plot.getAxis(name_axis).setTicks([[(index, _elide_name(bar.name)) for index, bar in enumerate(self.bars)]])
        plot.getAxis(name_axis).setStyle(tickLength=0)
        plot.invertY(self._is_horizontal)
        index_range = -0.5, max(len(self.bars), 1) - 0.5
        if self._is_horizontal:
            plot.getAxis(name_axis).setWidth(self.fontMetrics().averageCharWidth() * (_MAX_NAME_LENGTH + 2))
            plot.setRange(xRange=(0, 1.6 * longest), yRange=index_range, padding=0)
        else:
            plot.setRange(xRange=index_range, yRange=(0, 1.25 * longest), padding=0)


def _elide_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"


class MapChart(Chart):
    """Both axes have one scale, and the user can pan and zoom."""

    point_clicked = Signal(int)
    points: FloatArray = np.zeros((0, 2))
    _colors: Sequence[str] = ()
    _tooltips: Sequence[str] = ()

    def set_points(self, points: ArrayLike, colors: Sequence[str], tooltips: Sequence[str]) -> None:
        """`points` is (N, 2)."""
        self.points = np.reshape(points, (-1, 2))
        self._colors = colors
        self._tooltips = tooltips
        self.redraw()

    @override
    def draw(self, pg: Any, plot: Any) -> None:
        plot.setAspectLocked(True)
        plot.setMouseEnabled(True, True)
        brushes = {color: pg.mkBrush(color) for color in set(self._colors)}
        item = pg.ScatterPlotItem(
            pos=self.points,
            data=list(range(len(self.points))),
            brush=[brushes[color] for color in self._colors],
            size=14,
            pen=self.palette().mid().color(),
            hoverable=True,
            tip=lambda x, y, data: escape_tooltip(self._tooltips[data]),
        )
        item.sigClicked.connect(lambda _item, points, _event: self.point_clicked.emit(points[0].index()))
        plot.addItem(item)
        plot.enableAutoRange()
