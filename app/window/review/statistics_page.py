"""Dataset statistics and the progress of annotation."""

from typing import override

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGridLayout, QLabel, QWidget

from ....annotation.model import Status
from ....inference.review.statistics import compute_statistics, format_statistics
from ..directory import DirectoryState
from ..theme import STATUS_COLORS, STATUS_TITLES, create_label
from ..widgets.charts import Bar, BarChart
from ..widgets.controls import MessageLabel
from ..widgets.layout import create_column, create_scroll_area

_MAX_LABEL_COUNT = 30
_PROGRESS_ORDER = (Status.APPROVED, Status.FINISHED, *Status)


class StatisticsPage(QWidget):
    def __init__(self, state: DirectoryState) -> None:
        super().__init__()
        self._state = state
        self.value_labels: dict[str, QLabel] = {}
        figures = QGridLayout()
        for column, name in enumerate(format_statistics(compute_statistics([], state.project))):
            self.value_labels[name] = create_label(role="title")
            figures.addWidget(create_label(name, "muted"), 0, column)
            figures.addWidget(self.value_labels[name], 1, column)
        self.histogram = BarChart()
        self.histogram.setFixedHeight(240)
        self._label_bars, self._status_bars, self.annotator_bars = (BarChart(is_horizontal=True) for _ in range(3))
        self._annotator_hint = create_label("Nobody has finished or been assigned an image yet.", "muted")
        charts = QGridLayout()
        charts.setSpacing(40)
        sections: dict[str, list[QWidget]] = {
            "Images by number of objects": [self.histogram],
            "Images by status": [self._status_bars],
            "Objects by label": [self._label_bars],
            "Progress by annotator": [self._annotator_hint, self.annotator_bars],
        }
        for index, (title, widgets) in enumerate(sections.items()):
            section = create_column(create_label(title, "heading"), *widgets, None, spacing=10)
            charts.addLayout(section, *divmod(index, 2))
        charts.setColumnStretch(0, 4)
        charts.setColumnStretch(1, 3)
        charts.setRowStretch(1, 1)
        note = "Sizes and counts cover finished images. The box pixel ratio is a box's mean share of its image's area."
        self._failure_label = MessageLabel()
        header = create_column(figures, create_label(note, "muted", is_wrapped=True), self._failure_label)
        layout = create_column(header, charts, stretched=charts, spacing=28)
        figures.setVerticalSpacing(2)
        self.setLayout(create_column(create_scroll_area(layout, 24)))
        for signal in (state.summaries_changed, state.project_changed):
            signal.connect(self._update_statistics)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_statistics()

    def _update_statistics(self) -> None:
        if not self.isVisible():
            return
        statistics = compute_statistics(list(self._state.summaries.values()), self._state.project)
        for name, text in format_statistics(statistics).items():
            self.value_labels[name].setText(text)
        failures = list(self._state.failures.values())
        self._failure_label.show_text(
            f"{len(failures):,} left out as unreadable, such as {failures[0]}" if failures else ""
        )
        color = self.palette().highlight().color().name()
        image_count = statistics.complete_image_count
        self.histogram.set_bars(
            [
                Bar(name, [(count, color)], f"{count:,} ({count / image_count:.0%})" if count else "")
                for name, count in statistics.count_histogram.items()
            ]
        )
        labels = list(statistics.label_counts.items())[:_MAX_LABEL_COUNT]
        self._label_bars.set_bars([Bar(label, [(count, color)], f"{count:,}") for label, count in labels])
        statuses = [(Status(name), count) for name, count in statistics.status_counts.items()]
        self._status_bars.set_bars(
            [Bar(STATUS_TITLES[status], [(count, STATUS_COLORS[status])], f"{count:,}") for status, count in statuses]
        )
        bars = []
        for name, counts in statistics.annotator_progress.items():
            segments = [(counts.get(status, 0), STATUS_COLORS[status]) for status in dict.fromkeys(_PROGRESS_ORDER)]
            finished_count = counts.get(Status.FINISHED, 0) + counts.get(Status.APPROVED, 0)
            bars.append(Bar(name, segments, f"{finished_count:,} of {sum(counts.values()):,} finished"))
        self.annotator_bars.set_bars(bars)
        self._annotator_hint.setVisible(not bars)
