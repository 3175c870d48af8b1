"""The Counts workspace: choose images and what to count with, count, check and report."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import override

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QFileDialog, QHBoxLayout, QProgressBar, QVBoxLayout, QWidget

from ....annotation.dataset import ImageRecord, find_image_records
from ....annotation.errors import MaskCountError
from ....inference.survey.counting import CountSetup
from ....inference.survey.model import ImageEntry, ImageState
from ....inference.survey.statistics import list_labels
from ....inference.survey.survey import Survey
from ...reports.messages import format_quantity
from ..context import WindowContext
from ..theme import create_label, escape_tooltip
from .exemplar_dialog import ExemplarDialog
from .groups_dialog import GroupsDialog
from .report_button import ReportButton
from .results_view import ResultsView
from .runner import CountRunner
from .source_selector import SourceSelector
from .spot_check_dialog import SpotCheckDialog
from .task import ProgressTask
from .widgets import create_button

_REFRESH_INTERVAL_MILLISECONDS = 400
_MAX_TITLE_LENGTH = 32
_STEPS = (
    "1.  Choose the directory of your images. One subdirectory per block or row works best.",
    "2.  Draw a box around three of the objects, and press Count.",
    "3.  Click an image to check it, and save a report.",
)


class CountsWorkspace(QWidget):
    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self.survey: Survey | None = None
        self._needs_loading = True
        self._requested_setup: CountSetup | None = None
        self._edited_records: set[ImageRecord] = set()
        self._loader = ProgressTask("counts-loader", self)
        self.runner = CountRunner(context, self)
        self._refresh_timer = QTimer(self, singleShot=True, interval=_REFRESH_INTERVAL_MILLISECONDS)
        self._create_widgets()

        self._refresh_timer.timeout.connect(self._refresh)
        self.runner.result_added.connect(self._schedule_refresh)
        self.runner.progressed.connect(self._show_progress)
        self.runner.finished.connect(lambda: self._run_action(self._count_edited_images))
        self.runner.failed.connect(self._show_error)
        self.source_selector.activated.connect(self._refresh)
        self.results_view.gallery.entry_opened.connect(self._open_entry)
        self.results_view.edit_requested.connect(self._run_action)
        context.directory_changed.connect(self._reload_survey)
        self._refresh()

    def _create_widgets(self) -> None:
        self._title_label = create_label(role="title")
        self.source_selector = SourceSelector(self._context)
        self.draw_button = create_button("Draw three boxes…", self.draw_exemplars)
        self.count_button = create_button("Count", lambda: self._run_action(self._start_counting), is_primary=True)
        self.cancel_button = create_button("Cancel", lambda: self._run_action(self.runner.cancel))
        self._groups_button = create_button("Groups…", self.edit_groups)
        self.spot_check_button = create_button("Spot check…", self.open_spot_check)
        self.spot_check_button.setToolTip("Count a few small squares by hand to correct the total.")
        self.report_button = ReportButton()
        self._progress_bar = QProgressBar(textVisible=False)
        self._progress_bar.setMaximumSize(200, 12)
        self.status_label = create_label(is_wrapped=True)
        self.error_label = create_label(role="warning", is_wrapped=True)
        self.error_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.error_label.hide()
        self.results_view = ResultsView(self._context.thumbnails)
        self._introduction = self._create_introduction()

        title_row = QHBoxLayout()
        title_row.addWidget(self._title_label)
        title_row.addSpacing(8)
        title_row.addWidget(create_button("Choose directory…", self._choose_directory))
        title_row.addStretch()
        for button in (self._groups_button, self.spot_check_button, self.report_button):
            title_row.addWidget(button)
        count_row = QHBoxLayout()
        self._source_label = create_label("Count with")
        for widget in (
            self._source_label,
            self.source_selector,
            self.draw_button,
            self.count_button,
            self.cancel_button,
        ):
            count_row.addWidget(widget)
        count_row.addSpacing(8)
        count_row.addWidget(self._progress_bar)
        count_row.addWidget(self.status_label, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(14, 10, 14, 0)
        layout.addLayout(title_row)
        layout.addLayout(count_row)
        layout.addWidget(self.error_label)
        layout.addWidget(self.results_view, 1)
        layout.addWidget(self._introduction, 1)
        layout.addStretch()

    def _create_introduction(self) -> QWidget:
        introduction = QWidget()
        layout = QVBoxLayout(introduction)
        layout.setAlignment(Qt.AlignmentFlag.AlignCenter)
        layout.setSpacing(14)
        for step in _STEPS:
            layout.addWidget(create_label(step))
        layout.addWidget(create_button("Choose directory…", self._choose_directory, is_primary=True))
        return introduction

    def shut_down(self) -> None:
        for dialog in self.findChildren(QDialog):
            dialog.reject()
        self.runner.cancel()
        self._refresh_timer.stop()
        self._loader.shut_down()
        self.report_button.task.shut_down()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._context.flush_edits()
        if self._needs_loading:
            self._reload_survey()
        elif self.survey and not event.spontaneous():
            self._run_action(self._read_changes)

    def _choose_directory(self) -> None:
        start_directory = self._context.directory.parent if self._context.directory else Path.home()
        if name := QFileDialog.getExistingDirectory(self, "Choose the directory of images", str(start_directory)):
            self._run_action(lambda: self._context.open_path(Path(name)))

    def _reload_survey(self) -> None:
        """Read the context's directory in the background, once this workspace is shown."""
        directory, records = self._context.directory, list(self._context.records)
        self.runner.cancel()
        self._loader.cancel()
        self.error_label.hide()
        self.survey, self._requested_setup, self._needs_loading = None, None, not self.isVisible()
        if directory and self.isVisible():
            self._loader.start(
                lambda on_progress: Survey(directory, records, on_progress=on_progress),
                lambda completed, total: self._show_progress(
                    f"Reading images: {completed:,} of {len(records):,}", completed, total
                ),
                self._set_survey,
                self._show_error,
            )
            self._show_progress("Reading images…", 0, 0)
        self._refresh()

    def _set_survey(self, survey: Survey) -> None:
        self.survey = survey
        self.source_selector.list_sources(survey)
        self._run_action(self._count_with_requested_setup)

    def _read_changes(self) -> None:
        """Take in what was done in other workspaces, and count again the images that were edited but not finished."""
        survey = self.survey
        assert survey is not None
        counted = {entry.record for entry in survey.entries.values() if entry.state.is_counted}
        if not survey.refresh_annotations():
            self._reload_survey()
            return
        self.source_selector.list_sources(survey, self.source_selector.currentText())
        self._edited_records |= counted.intersection(survey.list_pending_records())
        self._count_edited_images()

    def _count_edited_images(self) -> None:
        survey = self.survey
        if not (self._edited_records and survey and survey.setup) or self.runner.is_running:
            return
        outdated = [record for record in survey.list_pending_records() if record in self._edited_records]
        self._edited_records.clear()
        if outdated and survey.setup.is_current():
            self.source_selector.activate_setup(survey.setup)
            self.runner.start(survey, outdated)

    def _start_counting(self) -> None:
        if self.source_selector.currentIndex() < 0:
            self.draw_exemplars()
            return
        assert self.survey is not None
        setup, directory = self.source_selector.create_setup(), self.survey.directory
        # Images may have been copied into the directory since it was opened.
        is_recursive = any(record.annotation_path.parent != directory for record in self._context.records)
        records = find_image_records(directory, recursive=is_recursive)
        if records != self._context.records:
            self._context.set_records(directory, records)
        elif not self.survey.refresh_annotations():
            self._reload_survey()
        self._requested_setup = setup
        self._count_with_requested_setup()

    def _count_with_requested_setup(self) -> None:
        survey, setup = self.survey, self._requested_setup
        if survey is None or setup is None:
            return
        self._requested_setup = None
        survey.select_setup(setup)
        self.source_selector.list_sources(survey)
        self.source_selector.activate_setup(setup)
        if records := survey.list_pending_records(self._context.seed):
            self.runner.start(survey, records)
        else:
            self._context.post_message("Every image is already counted with these examples, or checked by a person.")

    def draw_exemplars(self) -> ExemplarDialog:
        assert self.survey is not None
        entries = [entry for entry in self.survey.entries.values() if not entry.state.is_left_out]
        dialog = ExemplarDialog(entries, next(iter(list_labels(entries)), ""), self)
        return self._open_dialog(dialog, lambda: self._count_with_drawn_exemplars(dialog))

    def _count_with_drawn_exemplars(self, dialog: ExemplarDialog) -> None:
        assert self.survey is not None
        exemplars = dialog.get_exemplars()
        labels = ", ".join(dict.fromkeys(exemplar.label for exemplar in exemplars))
        name = f"{labels[:_MAX_TITLE_LENGTH]} {datetime.now():%Y-%m-%d %H.%M.%S}"
        self._context.save_exemplar_set(name, exemplars)
        self.source_selector.list_sources(self.survey, self.source_selector.get_exemplar_title(name))
        self._start_counting()

    def edit_groups(self) -> GroupsDialog:
        assert self.survey is not None
        dialog = GroupsDialog(self.survey, self)
        return self._open_dialog(dialog, dialog.apply_changes)

    def open_spot_check(self) -> SpotCheckDialog:
        assert self.survey is not None
        dialog = SpotCheckDialog(self.survey, self.results_view.group_box.currentData(), self._context.seed, self)
        dialog.rejected.connect(self._refresh)
        return self._open_dialog(dialog, self._refresh)

    def _open_dialog[T: QDialog](self, dialog: T, on_accepted: Callable[[], object]) -> T:
        dialog.accepted.connect(lambda: self._run_action(on_accepted))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()
        return dialog

    def _open_entry(self, entry: ImageEntry) -> None:
        assert self.survey is not None
        if entry.state is ImageState.FAILED:
            self._show_error(f"{entry.name}: {entry.note}")
            return
        if self.survey.setup:
            self.source_selector.activate_setup(self.survey.setup)
        self._context.open_in_editor(entry.record)

    def _run_action(self, action: Callable[[], object]) -> None:
        self.error_label.hide()
        try:
            action()
        except MaskCountError as error:
            self._show_error(str(error))
        else:
            self._refresh()

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self.error_label.show()
        self._refresh()

    def _show_progress(self, description: str, completed_count: int, total_count: int) -> None:
        self.status_label.setText(description)
        self._progress_bar.setMaximum(total_count)
        self._progress_bar.setValue(completed_count)

    def _schedule_refresh(self) -> None:
        if not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def _refresh(self) -> None:
        survey, directory, is_counting = self.survey, self._context.directory, self.runner.is_running
        states = [entry.state for entry in survey.entries.values()] if survey else []
        can_count = not is_counting and not all(state.is_left_out for state in states)
        title = directory.name or str(directory) if directory else "Counts"
        self._title_label.setText(title if len(title) <= _MAX_TITLE_LENGTH else title[:_MAX_TITLE_LENGTH] + "…")
        self._title_label.setToolTip(escape_tooltip(str(directory or "")))
        has_sources = self.source_selector.count() > 0
        self.source_selector.setVisible(has_sources)
        self._source_label.setVisible(has_sources)
        for widget in (self.source_selector, self.draw_button, self.count_button):
            widget.setEnabled(can_count)
        is_same_setup = bool(survey and survey.setup and survey.setup.title == self.source_selector.currentText())
        is_resumable = is_same_setup and ImageState.PENDING in states and ImageState.AUTOMATIC in states
        self.count_button.setText("Resume" if is_resumable else "Count")
        self.count_button.setVisible(not is_counting)
        self.cancel_button.setVisible(is_counting)
        self._progress_bar.setVisible(is_counting or self._loader.is_running)
        self._groups_button.setEnabled(bool(states))
        self.spot_check_button.setEnabled(ImageState.AUTOMATIC in states and not is_counting)
        self.report_button.survey = survey
        self.report_button.setEnabled(any(state.is_counted for state in states))
        self.results_view.setVisible(bool(states))
        self._introduction.setVisible(not states and not self._loader.is_running)
        if survey:
            self.results_view.show_survey(survey, is_counting=is_counting)
        if not is_counting and not self._loader.is_running:
            self.status_label.setText(self._describe_states(states))

    def _describe_states(self, states: list[ImageState]) -> str:
        if not states:
            return "This directory has no images." if self.survey else ""
        pending_count, checked_count = states.count(ImageState.PENDING), states.count(ImageState.CHECKED)
        counted_count = checked_count + states.count(ImageState.AUTOMATIC)
        if pending_count and self.source_selector.currentIndex() < 0:
            return f"{format_quantity(pending_count, 'image')} to count. Draw three boxes to show what to count."
        text = f"{format_quantity(counted_count, 'image')} counted, {checked_count:,} checked by a person."
        return f"{text} {pending_count:,} still to count." if pending_count else text
