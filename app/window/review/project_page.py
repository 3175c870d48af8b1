"""The settings that a team shares through the project file."""

from dataclasses import replace
from typing import override

from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from ....annotation.dataset import PROJECT_FILE_NAME
from ....annotation.labels import LabelSet
from ....annotation.project import Project
from ..theme import create_label
from ..widgets.controls import create_button, create_combo_box
from ..widgets.layout import create_column, create_form, create_row, set_panel_layout
from .actions import ReviewActions
from .team_panel import TeamPanel

_COMPLETENESS_ITEMS = ("Complete if points outnumber boxes", None), ("Complete", True), ("Incomplete", False)


class ProjectPage(QWidget):
    def __init__(self, actions: ReviewActions) -> None:
        super().__init__()
        self._actions = actions
        self._state = state = actions.state
        self._filled_from = self._unedited = state.project
        self._base = state.project
        """The stored settings that saving may replace."""
        self.guidelines_field = QPlainTextEdit(tabChangesFocus=True)
        self.labels_field = QPlainTextEdit(placeholderText="One label per line", tabChangesFocus=True)
        self.labels_field.setMaximumHeight(110)
        self.rounds_box = create_combo_box("Review rounds", [("One", 1), ("Two", 2)], self._update_save_button)
        self._completeness_box = create_combo_box(
            "Files from other tools", _COMPLETENESS_ITEMS, self._update_save_button
        )
        self.save_button = create_button("Save", self.save_settings, is_primary=True)
        self._path_label = create_label(role="muted", is_wrapped=True)
        form = create_form(
            {"Review rounds until approval:": self.rounds_box, "Files from other tools are:": self._completeness_box}
        )
        settings = create_column(
            create_label("Guidelines", "heading"),
            create_label("Annotators see this text in the editor.", "muted"),
            self.guidelines_field,
            create_label("Labels", "heading"),
            self.labels_field,
            form,
            create_row(self._path_label, self.save_button, stretched=self._path_label),
            stretched=self.guidelines_field,
            spacing=6,
        )
        self.team_panel = TeamPanel(actions)
        layout = create_row(settings, self.team_panel, spacing=48)
        layout.setStretch(0, 1)
        layout.setStretch(1, 1)
        set_panel_layout(self, layout, 24)
        self._fill_fields(state.project)
        for field in (self.guidelines_field, self.labels_field):
            field.textChanged.connect(self._update_save_button)
        state.project_changed.connect(self._show_project)
        state.replaced.connect(lambda: self._fill_fields(state.project))
        state.flush_requested.connect(self.save_pending_edits)

    def save_settings(self) -> None:
        old, new = self._base, self._read_fields()
        if new == self._unedited:
            return
        changed_keys = [key for key in vars(new) if getattr(new, key) != getattr(self._unedited, key)]
        new = replace(old, **{key: getattr(new, key) for key in changed_keys})
        if self._actions.change_project("Saved the project settings", old, new):
            self._fill_fields(self._state.project)
        else:
            # The user's text stays in the fields. Saving again replaces the other user's version knowingly.
            self._base = self._state.project

    def save_pending_edits(self) -> None:
        """Save, unless an earlier attempt met another user's change, which only the Save button replaces."""
        if self._base is self._filled_from:
            self.save_settings()

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        self.save_pending_edits()

    def _read_fields(self) -> Project:
        return replace(
            self._filled_from,
            labels=tuple(LabelSet(filter(str.strip, self.labels_field.toPlainText().splitlines()))),
            guidelines=self.guidelines_field.toPlainText(),
            review_round_count=self.rounds_box.currentData(),
            external_files_complete=self._completeness_box.currentData(),
        )

    def _show_project(self) -> None:
        if not self.save_button.isEnabled():
            self._fill_fields(self._state.project)

    def _fill_fields(self, project: Project) -> None:
        self._base = self._filled_from = self._unedited = project
        self.guidelines_field.setPlainText(project.guidelines)
        self.labels_field.setPlainText("\n".join(project.labels))
        self.rounds_box.setCurrentIndex(project.review_round_count - 1)
        self._completeness_box.setCurrentIndex(
            [value for _, value in _COMPLETENESS_ITEMS].index(project.external_files_complete)
        )
        self._path_label.setText(f"Shared through {PROJECT_FILE_NAME} in “{project.directory.name}”")
        # The fields normalize line breaks and spaces, which must not count as an edit.
        self._unedited = self._read_fields()
        self._update_save_button()

    def _update_save_button(self) -> None:
        self.save_button.setEnabled(self._read_fields() != self._unedited)
