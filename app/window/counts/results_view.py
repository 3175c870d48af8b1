"""A survey's results for the selected group, visit and label: the totals above the images and the charts."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QTabWidget, QWidget

from ....inference.survey.groups import split_by_group, split_by_visit
from ....inference.survey.model import ImageEntry, ImageState
from ....inference.survey.snapshot import SurveySnapshot
from ....inference.survey.statistics import ALL_GROUPS_TITLE, ALL_LABELS_TITLE, GroupSummary, list_yields
from ...reports import messages
from ..theme import create_label
from ..thumbnails import ThumbnailLoader
from ..widgets.controls import ElidedLabel, create_button, create_combo_box, fill_combo_box
from ..widgets.layout import create_column, create_panel, create_row
from .chart_pages import ChartPage, MapPage, SeasonPage, SizesPage, SpreadPage
from .gallery import Gallery
from .results_table import TOTAL_COLUMNS, YIELD_COLUMNS, SummaryTable

_LEFT_OUT_FILTER = "Left out"
_FILTERS: dict[str, Callable[[ImageEntry], bool]] = {
    "All images": lambda entry: True,
    "Not checked": lambda entry: entry.state is ImageState.AUTOMATIC,
    "With a warning": lambda entry: bool(entry.note) and not entry.state.is_left_out,
    "Checked by a person": lambda entry: entry.state is ImageState.CHECKED,
    "Imported": lambda entry: entry.state is ImageState.IMPORTED,
    "Not counted yet": lambda entry: entry.state is ImageState.PENDING,
    _LEFT_OUT_FILTER: lambda entry: entry.state.is_left_out,
}
_MAX_VISIBLE_ROW_COUNT = 7


class ResultsView(QWidget):
    entry_opened = Signal(object)
    plantings_requested = Signal()

    def __init__(self, thumbnails: ThumbnailLoader) -> None:
        super().__init__()
        self._survey: SurveySnapshot | None = None
        self._counted_indices: dict[str, int] = {}
        self.group_box = create_combo_box("Group", on_change=self._show_selection)
        self.visit_box = create_combo_box("Visit", on_change=self._show_selection)
        self.label_box = create_combo_box("Object", on_change=self._show_selection)
        self.filter_box = create_combo_box("Show", on_change=self._show_selection)
        self.left_out_button = create_button("", self._show_left_out)
        self.table = SummaryTable(TOTAL_COLUMNS, "Results per group")
        self.table.row_clicked.connect(self._select_summary)
        self._explanation_label = create_label(messages.RANGE_EXPLANATION, "muted", is_wrapped=True)
        self.gallery = Gallery(thumbnails)
        self.gallery.item_activated.connect(self.entry_opened)
        self.yield_table = SummaryTable(YIELD_COLUMNS, "Yield")
        self.chart_pages: dict[str, ChartPage] = {
            "Compare": SpreadPage(),
            "Season": SeasonPage(),
            "Map": MapPage(self.entry_opened.emit),
            "Sizes": SizesPage(),
        }

        hint_label = ElidedLabel("muted")
        hint_label.setText("Click an image to check it. Right-click to move it or leave it out.")
        filter_row = create_row(self.filter_box, hint_label, stretched=hint_label)
        assumptions_label = create_label(messages.YIELD_ASSUMPTIONS, "muted", is_wrapped=True)
        plantings_button = create_button("Plants and weight…", self.plantings_requested.emit)
        yield_row = create_row(plantings_button, assumptions_label, stretched=assumptions_label)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(create_panel(create_column(filter_row, self.gallery), 6), "Images")
        for title, page in self.chart_pages.items():
            self.tabs.addTab(page, title)
        self.tabs.addTab(create_panel(create_column(yield_row, self.yield_table, stretched=self.yield_table)), "Yield")
        self.tabs.currentChanged.connect(lambda: self._show_selection())
        selection_row = create_row(self.group_box, self.visit_box, self.label_box, None, self.left_out_button)
        self.setLayout(
            create_column(selection_row, self.table, self._explanation_label, self.tabs, stretched=self.tabs)
        )

    def show_survey(self, survey: SurveySnapshot, *, is_counting: bool) -> None:
        entries = survey.entries
        # Counted images come first. While counting they are appended, so that none moves under the cursor.
        names = [*(self._counted_indices if is_counting else ()), *(entry.name for entry in entries if entry.counts)]
        self._counted_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
        self._survey = survey
        visits = map(messages.format_visit, reversed(split_by_visit(entries)))
        for box, title, texts in (
            (self.group_box, ALL_GROUPS_TITLE, split_by_group(entries)),
            (self.visit_box, "All visits", visits),
            (self.label_box, ALL_LABELS_TITLE, survey.labels),
        ):
            fill_combo_box(box, [(title, None), *((text, text) for text in texts)])
            box.setVisible(box.count() > 2)
        left_out_count = sum(entry.state.is_left_out for entry in entries)
        self.left_out_button.setText(f"⚠ {messages.format_quantity(left_out_count, 'image')} left out")
        self.left_out_button.setVisible(left_out_count > 0)
        self._show_selection()

    def get_selected_entries(self) -> list[ImageEntry]:
        """Return the images of the selected group and visit."""
        return list(filter(self._is_selected, self._survey.entries if self._survey else ()))

    def _is_selected(self, item: ImageEntry | GroupSummary) -> bool:
        group, visit = self.group_box.currentData(), self.visit_box.currentData()
        return group in (None, item.group) and visit in (None, messages.format_visit(item.visit))

    def _show_selection(self) -> None:
        survey, label = self._survey, self.label_box.currentData()
        if survey is None:
            return
        summaries = [row for row in survey.summaries if self._is_selected(row) and label in (None, row.label)]
        self.table.set_rows(summaries)
        self.table.fit_height(_MAX_VISIBLE_ROW_COUNT)
        for widget in (self.table, self._explanation_label):
            widget.setVisible(bool(summaries))
        self.yield_table.set_rows(list_yields(summaries))
        page = self.tabs.currentWidget()
        if isinstance(page, SeasonPage):
            summaries = [row for row in survey.summaries if self.group_box.currentData() in (None, row.group)]
        if isinstance(page, ChartPage):
            page.show_summaries(summaries, label or next(iter(survey.labels), ""))

        entries = self.get_selected_entries()
        items = [(f"{title} ({sum(map(matches, entries)):,})", title) for title, matches in _FILTERS.items()]
        fill_combo_box(self.filter_box, items)
        entries.sort(key=lambda entry: self._counted_indices.get(entry.name, len(self._counted_indices)))
        self.gallery.show_entries(list(filter(_FILTERS[self.filter_box.currentData()], entries)), survey.labels)

    def _select_summary(self, summary: GroupSummary) -> None:
        self.group_box.setCurrentIndex(max(self.group_box.findData(summary.group), 0))

    def _show_left_out(self) -> None:
        for widget in (self.group_box, self.visit_box, self.tabs):
            widget.setCurrentIndex(0)
        self.filter_box.setCurrentIndex(self.filter_box.findData(_LEFT_OUT_FILTER))
