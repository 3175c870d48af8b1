"""A survey's results: the headline table, the spot checks and the filtered gallery."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPoint, Signal
from PySide6.QtWidgets import QHBoxLayout, QInputDialog, QMenu, QSizePolicy, QVBoxLayout, QWidget

from ....inference.survey.groups import split_by_group
from ....inference.survey.model import ImageEntry, ImageState
from ....inference.survey.spot_check import estimate_corrected_totals
from ....inference.survey.statistics import ALL_GROUPS_TITLE, GroupSummary, list_labels, summarize_groups
from ....inference.survey.survey import Survey
from ...reports import messages
from ..theme import create_label, escape_mnemonics
from ..thumbnails import ThumbnailLoader
from .gallery import Gallery
from .results_table import ResultsTable
from .widgets import create_button, create_combo_box, fill_combo_box

_LEFT_OUT_FILTER = "Left out"
_FILTERS: dict[str, Callable[[ImageEntry], bool]] = {
    "All images": lambda entry: True,
    "Not checked": lambda entry: entry.state is ImageState.AUTOMATIC,
    "With a warning": lambda entry: entry.state is ImageState.AUTOMATIC and bool(entry.note),
    "Checked by a person": lambda entry: entry.state is ImageState.CHECKED,
    "Not counted yet": lambda entry: entry.state is ImageState.PENDING,
    _LEFT_OUT_FILTER: lambda entry: entry.state.is_left_out,
}
_MAX_SPOT_CHECK_LINE_COUNT = 3


class ResultsView(QWidget):
    edit_requested = Signal(object)
    """A function without arguments that changes the survey."""

    def __init__(self, thumbnails: ThumbnailLoader) -> None:
        super().__init__()
        self._survey: Survey | None = None
        self._counted_indices: dict[str, int] = {}
        self.table = ResultsTable()
        self.table.summary_clicked.connect(self._filter_by_summary)
        self._explanation_label = create_label(messages.RANGE_EXPLANATION, "muted", is_wrapped=True)
        self.spot_check_label = create_label(role="heading", is_wrapped=True)
        self.gallery = Gallery(thumbnails)
        self.gallery.customContextMenuRequested.connect(self._show_image_menu)
        self.group_box, self.filter_box = create_combo_box("Group"), create_combo_box("Show")
        self.left_out_button = create_button("", self._show_left_out)
        hint_label = create_label("Click an image to check or fix it. Right-click to move it or leave it out.", "muted")
        hint_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

        filter_row = QHBoxLayout()
        for combo_box in (self.group_box, self.filter_box):
            combo_box.currentIndexChanged.connect(self._fill_gallery)
            filter_row.addWidget(combo_box)
        filter_row.addWidget(hint_label, 1)
        filter_row.addWidget(self.left_out_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.table, self._explanation_label, self.spot_check_label):
            layout.addWidget(widget)
        layout.addSpacing(4)
        layout.addLayout(filter_row)
        layout.addWidget(self.gallery, 1)

    def show_survey(self, survey: Survey, *, is_counting: bool) -> None:
        entries = list(survey.entries.values())
        # Counted images come first. While counting they are appended, so that none moves under the cursor.
        names = [*(self._counted_indices if is_counting else ()), *(entry.name for entry in entries if entry.counts)]
        self._counted_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
        self._survey = survey
        summaries = summarize_groups(entries)
        self.table.show_summaries(summaries)
        self.table.setVisible(bool(summaries))
        self._explanation_label.setVisible(bool(summaries))
        spot_checks = estimate_corrected_totals(survey.store, survey.entries)[-_MAX_SPOT_CHECK_LINE_COUNT:]
        self.spot_check_label.setText(
            "\n".join(f"Spot check of {messages.describe_spot_check(result)}" for result in spot_checks)
        )
        self.spot_check_label.setVisible(bool(spot_checks))
        left_out_count = sum(entry.state.is_left_out for entry in entries)
        self.left_out_button.setText(f"⚠ {messages.format_quantity(left_out_count, 'image')} left out")
        self.left_out_button.setVisible(left_out_count > 0)
        fill_combo_box(self.group_box, [(ALL_GROUPS_TITLE, None), *((name, name) for name in split_by_group(entries))])
        self._fill_gallery()

    def _fill_gallery(self) -> None:
        assert self._survey is not None
        group, all_entries = self.group_box.currentData(), list(self._survey.entries.values())
        entries = [entry for entry in all_entries if group in (None, entry.group)]
        items = [(f"{title} ({sum(map(matches, entries)):,})", title) for title, matches in _FILTERS.items()]
        fill_combo_box(self.filter_box, items)
        entries.sort(key=lambda entry: self._counted_indices.get(entry.name, len(self._counted_indices)))
        self.gallery.show_entries(
            list(filter(_FILTERS[self.filter_box.currentData()], entries)), list_labels(all_entries)
        )

    def _filter_by_summary(self, summary: GroupSummary) -> None:
        self.group_box.setCurrentIndex(max(self.group_box.findData(summary.group), 0))

    def _show_left_out(self) -> None:
        self.group_box.setCurrentIndex(0)
        self.filter_box.setCurrentIndex(self.filter_box.findData(_LEFT_OUT_FILTER))

    def create_image_menu(self) -> QMenu:
        """Return the actions on the selected images."""
        assert self._survey is not None
        survey, selected = self._survey, self.gallery.get_selected_entries()
        menu = QMenu(self)
        names = [entry.name for entry in selected]
        move_menu = menu.addMenu("Move to group")
        for group in split_by_group(survey.entries.values()):
            self._add_edit_action(move_menu, escape_mnemonics(group), partial(survey.move_images, names, group))
        move_menu.addSeparator()
        move_menu.addAction("New group…", lambda: self._move_to_new_group(survey, names))
        if included := [entry.name for entry in selected if not entry.state.is_left_out]:
            self._add_edit_action(menu, "Leave out of the results", partial(survey.set_included, included, False))
        if includable := list(filter(survey.can_include, names)):
            self._add_edit_action(menu, "Include in the results", partial(survey.set_included, includable, True))
        return menu

    def _add_edit_action(self, menu: QMenu, text: str, edit: Callable[[], object]) -> None:
        menu.addAction(text, lambda: self.edit_requested.emit(edit))

    def _show_image_menu(self, position: QPoint) -> None:
        if self.gallery.get_selected_entries():
            menu = self.create_image_menu()
            menu.exec(self.gallery.viewport().mapToGlobal(position))
            menu.deleteLater()

    def _move_to_new_group(self, survey: Survey, names: list[str]) -> None:
        group, is_accepted = QInputDialog.getText(self, "New group", "Name of the group:")
        if is_accepted and group.strip():
            self.edit_requested.emit(partial(survey.move_images, names, group.strip()))
