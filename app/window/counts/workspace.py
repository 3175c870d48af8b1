"""The Counts workspace: choose images and what to count, count, check and report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import override

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QDialog, QMenu, QPushButton, QWidget

from ....annotation.errors import MaskCountError
from ....annotation.exemplars import Exemplar, read_exemplars
from ....inference.count_settings import pin_exemplars
from ....inference.survey.model import ImageEntry, ImageState
from ....inference.survey.snapshot import SurveySnapshot
from ...reports.messages import format_quantity
from .. import library
from ..context import WindowContext
from ..editor.match_panel import create_match_box
from ..editor.snapshot import is_match_warning
from ..theme import create_label, escape_mnemonics, escape_tooltip
from ..widgets.controls import MessageLabel, ProgressRow, create_button
from ..widgets.layout import create_column, create_panel, create_row, set_panel_layout
from .exemplar_dialog import ExemplarDialog
from .groups_dialog import GroupsDialog
from .image_menu import ImageMenu
from .quick_check_dialog import QuickCheckDialog
from .report_button import ReportButton
from .results_view import ResultsView
from .session import SurveySession
from .settings_dialogs import DetailsDialog, PlantingDialog
from .spot_check_dialog import SpotCheckDialog

_MAX_TITLE_LENGTH = 32
_MATCH_QUESTION = (
    "Many of the counted objects look unlike your boxes, as unripe fruit would. "
    "Choose above whether to count every object of this kind, or only those that look alike."
)
_STEPS = (
    "1.  Choose the directory of your images. One subdirectory per block or row works best.",
    "2.  Draw a box around three of the objects, and press Count.",
    "3.  Spot-check a few squares, and save a report.",
)


class CountsWorkspace(QWidget):
    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self._state = context.directory_state
        self.session = SurveySession(context, self)
        self._title_label = create_label(role="title")
        self.draw_button = create_button("Draw three boxes…", self.draw_exemplars)
        self.library_button = QPushButton("Saved examples")
        self.library_menu = QMenu(self)
        self.library_button.setMenu(self.library_menu)
        self.match_box = create_match_box(context.directory_state)
        self.match_label = MessageLabel()
        self.count_button = create_button("Count", self._start_counting, is_primary=True)
        self.cancel_button = create_button("Cancel", self.session.cancel_counting)
        self._groups_button = create_button("Groups…", partial(self.edit_settings, GroupsDialog))
        self.quick_check_button = create_button(
            "Quick check…", self.open_quick_check, tooltip="Answer yes or no on the most doubtful objects."
        )
        self.spot_check_button = create_button(
            "Spot check…", self.open_spot_check, tooltip="Correct a few small squares, which corrects the total."
        )
        self.report_button = ReportButton(partial(self.edit_settings, DetailsDialog))
        self.progress_row = ProgressRow()
        self.results_view = ResultsView(context.thumbnails)
        self._create_layout()

        self.session.changed.connect(self._refresh)
        self.session.progressed.connect(self.progress_row.show_progress)
        self.library_menu.aboutToShow.connect(self._list_exemplar_sets)
        self.results_view.entry_opened.connect(self._open_entry)
        self.results_view.plantings_requested.connect(partial(self.edit_settings, PlantingDialog))
        self.results_view.gallery.customContextMenuRequested.connect(self._show_image_menu)
        self._refresh()

    @property
    def survey(self) -> SurveySnapshot | None:
        return self.session.survey

    def _create_layout(self) -> None:
        choose_button = create_button("Choose directory…", self._context.directory_requested.emit, is_primary=True)
        steps = create_column(*map(create_label, _STEPS), choose_button, spacing=14)
        steps.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._introduction = create_panel(steps)
        title_row = create_row(
            self._title_label,
            8,
            create_button("Choose directory…", self._context.directory_requested.emit),
            None,
            self._groups_button,
            self.quick_check_button,
            self.spot_check_button,
            self.report_button,
        )
        buttons = self.draw_button, self.library_button, self.match_box, self.count_button, self.cancel_button
        count_row = create_row(*buttons, 8, self.progress_row, stretched=self.progress_row)
        layout = create_column(title_row, count_row, self.match_label)
        layout.addWidget(self.results_view, 1)
        layout.addWidget(self._introduction, 1)
        layout.addStretch()
        set_panel_layout(self, layout)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self._state.flush_edits()
            self.session.invalidate()  # The editor may have pinned exemplars.
            self.session.set_active(True)

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        if not event.spontaneous():
            self.session.set_active(False)

    def draw_exemplars(self) -> ExemplarDialog:
        assert self.survey is not None
        entries = [entry for entry in self.survey.entries if not entry.state.is_left_out]
        dialog = ExemplarDialog(entries, next(iter(self.survey.labels), ""), self)

        def count_with_drawn_exemplars() -> None:
            exemplars = dialog.get_exemplars()
            self._count_with_exemplars(exemplars)
            labels = ", ".join(dict.fromkeys(exemplar.label for exemplar in exemplars))
            library.save_exemplar_set(f"{labels[:_MAX_TITLE_LENGTH]} {datetime.now():%Y-%m-%d %H.%M.%S}", exemplars)

        dialog.accepted.connect(lambda: self._run_action(count_with_drawn_exemplars))
        return self._open_dialog(dialog)

    def edit_settings[T: (GroupsDialog, DetailsDialog, PlantingDialog)](self, dialog_type: type[T]) -> T:
        assert self.survey is not None
        dialog = dialog_type(self.survey, self)
        dialog.accepted.connect(lambda: self.session.edit_settings(dialog.apply_changes))
        return self._open_dialog(dialog)

    def open_spot_check(self) -> SpotCheckDialog:
        selection = self.results_view.get_selected_entries()
        return self._open_dialog(SpotCheckDialog(self.session, selection, self._context.seed, self))

    def open_quick_check(self) -> QuickCheckDialog:
        return self._open_dialog(QuickCheckDialog(self.session, self.results_view.get_selected_entries(), self))

    def create_image_menu(self) -> ImageMenu | None:
        """Return the actions on the selected images, if any of them is readable."""
        entries = [entry for entry in self.results_view.gallery.get_selected_items() if entry.digest]
        return ImageMenu(self.session, entries, self) if entries else None

    def _open_dialog[T: QDialog](self, dialog: T) -> T:
        self.session.set_active(False)
        dialog.finished.connect(lambda: self.session.set_active(self.isVisible()))
        dialog.open()
        return dialog

    def _show_image_menu(self, position: QPoint) -> None:
        if menu := self.create_image_menu():
            menu.exec(self.results_view.gallery.viewport().mapToGlobal(position))
            menu.deleteLater()

    def _list_exemplar_sets(self) -> None:
        def count_with_set(path: Path) -> None:
            self._run_action(lambda: self._count_with_exemplars(read_exemplars(path)))

        self.library_menu.clear()
        for name, path in library.list_exemplar_sets().items():
            self.library_menu.addAction(escape_mnemonics(name), partial(count_with_set, path))
        if self.library_menu.isEmpty():
            self.library_menu.addAction("Boxes that you draw are saved here").setEnabled(False)

    def _count_with_exemplars(self, exemplars: Sequence[Exemplar]) -> None:
        assert self.survey is not None
        pin_exemplars(self.survey.directory, exemplars, replace_all=True)
        if not len(self._state.labels):  # This fixes their order, and so their colors and keys.
            labels = tuple(dict.fromkeys(exemplar.label for exemplar in exemplars if not exemplar.is_negative))
            self._state.update_project(lambda project: replace(project, labels=project.labels or labels))
        self.session.start_counting()

    def _start_counting(self) -> None:
        self._state.error_reported.emit("")
        if self.session.lacks_exemplars:
            self.draw_exemplars()
        else:
            self.session.start_counting()

    def _open_entry(self, entry: ImageEntry) -> None:
        """Checking goes on with the unchecked images that follow in the gallery."""
        if entry.state is ImageState.FAILED:
            self._state.error_reported.emit(f"{entry.name}: {entry.note}")
            return
        entries = self.results_view.gallery.items
        following = entries[entries.index(entry) + 1 :] if entry in entries else []
        self._context.check_requested.emit([entry.record, *(other.record for other in following if other.is_open)])

    def _run_action(self, action: Callable[[], object]) -> None:
        self._state.error_reported.emit("")
        try:
            action()
        except MaskCountError as error:
            self._state.error_reported.emit(str(error))

    def _refresh(self) -> None:
        survey, directory, session = self.survey, self._state.path, self.session
        entries = survey.entries if survey else []
        title = directory.name or str(directory) if directory else "Counts"
        self._title_label.setText(title if len(title) <= _MAX_TITLE_LENGTH else title[:_MAX_TITLE_LENGTH] + "…")
        self._title_label.setToolTip(escape_tooltip(str(directory or "")))
        for button in (self.draw_button, self.library_button, self.match_box, self.count_button):
            button.setEnabled(not all(entry.state.is_left_out for entry in entries))
        self.count_button.setText("Resume" if session.is_cancelled else "Count")
        self.count_button.setVisible(not session.is_counting)
        self.cancel_button.setVisible(session.is_counting)
        self._groups_button.setEnabled(bool(entries))
        self.spot_check_button.setEnabled(not session.is_busy and any(entry.is_open for entry in entries))
        self.quick_check_button.setEnabled(not session.is_busy and any(entry.measurement.doubt for entry in entries))
        # While cached counts are read, a part of the survey may be outdated.
        self.report_button.survey = survey
        self.report_button.setEnabled(
            (session.is_counting or not session.is_busy) and any(entry.state.is_counted for entry in entries)
        )
        self.match_label.show_text(_MATCH_QUESTION if any(is_match_warning(entry.note) for entry in entries) else "")
        self.results_view.setVisible(bool(entries))
        self._introduction.setVisible(not entries and not session.is_busy)
        if survey:
            self.results_view.show_survey(survey, is_counting=session.is_busy)
        if not session.is_busy:
            self.progress_row.show_text(self._describe_states(entries))

    def _describe_states(self, entries: Sequence[ImageEntry]) -> str:
        if not entries:
            return "This directory has no images." if self.survey else ""
        state_counts = Counter(entry.state for entry in entries)
        counted_count = sum(count for state, count in state_counts.items() if state.is_counted)
        texts = [f"{format_quantity(counted_count, 'image')} counted"]
        for state, text in (
            (ImageState.CHECKED, "checked by a person"),
            (ImageState.IMPORTED, "imported"),
            (ImageState.PENDING, "not counted yet"),
        ):
            if state_counts[state]:
                texts.append(f"{state_counts[state]:,} {text}")
        advice = " Draw three boxes to show what to count." if self.session.lacks_exemplars else ""
        return f"{', '.join(texts)}.{advice}"
