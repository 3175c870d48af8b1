"""The pages that chart the selected results: the spread, the season, the map and the sizes."""

from collections.abc import Callable, Sequence
from datetime import datetime, time
from typing import Any, override

import numpy as np
from PySide6.QtWidgets import QWidget

from ....inference.survey.model import ImageEntry
from ....inference.survey.statistics import GroupSummary
from ...reports import chart_data, messages
from ..theme import create_label
from ..widgets.charts import Chart, LineChart, MapChart, Series
from ..widgets.layout import create_column, create_row, set_panel_layout
from .results_table import SIZE_COLUMNS, SummaryTable


class ChartPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.caption_label = create_label(role="muted", is_wrapped=True)

    def show_summaries(self, summaries: Sequence[GroupSummary], label: str) -> None:
        """`summaries` are those of the selected groups and visits, and `label` is the one to chart."""
        raise NotImplementedError


class _SpreadChart(Chart):
    summaries: Sequence[GroupSummary] = ()

    @override
    def draw(self, pg: Any, plot: Any) -> None:
        mean_color, band_color = self.palette().link().color(), self.palette().link().color()
        band_color.setAlpha(80)
        for index, summary in enumerate(self.summaries):
            low, high = summary.mean.interval or (0, 0)
            counts, offsets = np.transpose(chart_data.spread_counts(summary))
            plot.addItem(
                pg.BarGraphItem(x=[index], width=0.6, y0=[low], y1=[high], brush=band_color, pen=pg.mkPen(None))
            )
            plot.addItem(pg.ScatterPlotItem(index + 0.4 * (offsets - 0.5), counts, size=5, brush=self.palette().text()))
            plot.plot([index - 0.35, index + 0.35], [summary.mean.value] * 2, pen=pg.mkPen(mean_color, width=3))
        titles = [f"{summary.title}\n{messages.format_visit(summary.visit)}" for summary in self.summaries]
        plot.getAxis("bottom").setTicks([list(enumerate(titles))])
        plot.getAxis("bottom").setHeight(3 * self.fontMetrics().height())


class SpreadPage(ChartPage):
    def __init__(self) -> None:
        super().__init__()
        self.chart = _SpreadChart(y_title="Count per image")
        set_panel_layout(self, create_column(self.caption_label, self.chart, stretched=self.chart))

    @override
    def show_summaries(self, summaries: Sequence[GroupSummary], label: str) -> None:
        self.chart.summaries = chart_data.select_latest(summaries, label)
        self.chart.redraw()
        self.caption_label.setText(f"{label}. {messages.SPREAD_EXPLANATION}")


class SeasonPage(ChartPage):
    def __init__(self) -> None:
        super().__init__()
        self.mean_chart = LineChart(y_title="Mean per image", has_dates=True)
        self.share_chart = LineChart(y_title="Percent of all objects", has_dates=True)
        row = create_row(self.mean_chart, self.share_chart)
        set_panel_layout(self, create_column(self.caption_label, row, stretched=row))

    @override
    def show_summaries(self, summaries: Sequence[GroupSummary], label: str) -> None:
        for chart in (self.mean_chart, self.share_chart):
            lines = chart_data.create_season_series(summaries, label, shows_share=chart is self.share_chart)
            chart.set_series(list(map(_convert_series, lines)))
            chart.setVisible(bool(lines) or chart is self.mean_chart)
        caption = f"{label}, on each visit. The bars are likely ranges."
        if not self.mean_chart.series:
            caption = "The images have no capture date. Select them and right-click to set one."
        self.caption_label.setText(caption)


def _convert_series(line: chart_data.SeasonSeries) -> Series:
    timestamps = [datetime.combine(visit, time()).astimezone().timestamp() for visit in line.visits]
    lower, upper = zip(*line.intervals, strict=True)
    return Series(line.group, timestamps, line.values, line.color, lower, upper)


class MapPage(ChartPage):
    def __init__(self, open_entry: Callable[[ImageEntry], object]) -> None:
        super().__init__()
        self._entries: Sequence[ImageEntry] = ()
        self.chart = MapChart("Meters east", "Meters north")
        self.chart.point_clicked.connect(lambda index: open_entry(self._entries[index]))
        self._legend_labels = [create_label() for _ in chart_data.COUNT_COLORS]
        header = create_row(self.caption_label, *self._legend_labels, stretched=self.caption_label)
        set_panel_layout(self, create_column(header, self.chart, stretched=self.chart))

    @override
    def show_summaries(self, summaries: Sequence[GroupSummary], label: str) -> None:
        count_map = chart_data.create_count_map(chart_data.select_latest(summaries, label))
        legend = dict(count_map.legend if count_map else ())
        for legend_label, color in zip(self._legend_labels, chart_data.COUNT_COLORS, strict=True):
            legend_label.setText(legend.get(color, ""))
            legend_label.setStyleSheet(f"border: none; border-left: 14px solid {color}; padding: 0 4px;")
            legend_label.setVisible(color in legend)
        if count_map is None:
            self.chart.set_points([], [], [])
            self.caption_label.setText("The images have no GPS position.")
            return
        self._entries = count_map.entries
        tooltips = [f"{entry.name}\n{messages.describe_counts(entry)}" for entry in count_map.entries]
        self.chart.set_points(count_map.positions, count_map.colors, tooltips)
        self.caption_label.setText(f"{label} per image, on each group's latest visit. Click a dot to check its image.")


class SizesPage(ChartPage):
    def __init__(self) -> None:
        super().__init__()
        self.table = SummaryTable(SIZE_COLUMNS, "Sizes")
        self.chart = LineChart("Size", "Percent of the objects")
        row = create_row(self.table, self.chart)
        set_panel_layout(self, create_column(self.caption_label, row, stretched=row))

    @override
    def show_summaries(self, summaries: Sequence[GroupSummary], label: str) -> None:
        self.table.set_rows([summary for summary in summaries if summary.sizes])
        series, caption = [], "No object has a measured size."
        for index, other_label in enumerate(dict.fromkeys(summary.label for summary in summaries)):
            if distribution := chart_data.pool_sizes(chart_data.select_latest(summaries, other_label)):
                edges, percentages = chart_data.compute_size_histogram(distribution.sizes)
                heights = np.pad(percentages.repeat(2), 1).tolist()
                name, color = f"{other_label} ({distribution.unit})", chart_data.get_group_color(index)
                series.append(Series(name, edges.repeat(2).tolist(), heights, color, has_markers=False))
                caption = f"{messages.describe_sizes(distribution.unit)} The chart shows each group's latest visit."
        self.chart.set_series(series)
        self.caption_label.setText(caption)
