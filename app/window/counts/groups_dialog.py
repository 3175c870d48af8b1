"""The dialog that chooses how images are grouped, and renames the groups."""

from collections import Counter
from dataclasses import replace

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QHeaderView, QRadioButton, QSpinBox, QTableWidget, QTableWidgetItem, QWidget

from ....annotation.dataset import compute_natural_sort_key
from ....inference.survey.settings import GroupBy, Grouping, SurveySettings
from ....inference.survey.snapshot import SurveySnapshot
from ..theme import create_label
from ..widgets.controls import create_button_box
from ..widgets.dialogs import Dialog
from ..widgets.layout import create_column, create_row

_TITLES = {
    GroupBy.SUBDIRECTORY: "One group per subdirectory",
    GroupBy.TIME: "A new group after a pause between pictures of",
    GroupBy.NONE: "All images in one group",
}


class GroupsDialog(Dialog):
    def __init__(self, survey: SurveySnapshot, parent: QWidget) -> None:
        super().__init__(parent, "Groups", QSize(560, 520))
        self._survey = survey
        self._groups: list[str] = []
        self.radio_buttons = {group_by: QRadioButton(title, self) for group_by, title in _TITLES.items()}
        self.radio_buttons[survey.grouping.group_by].setChecked(True)
        self.gap_box = QSpinBox(minimum=1, maximum=100_000, suffix=" min")
        self.gap_box.setAccessibleName("Pause in minutes")
        self.gap_box.setValue(survey.grouping.gap_minutes)
        self.gap_box.valueChanged.connect(self._list_groups)
        self.radio_buttons[GroupBy.TIME].setEnabled(any(entry.capture.time for entry in survey.entries))
        self.table = QTableWidget(0, 2)
        self.table.setHorizontalHeaderLabels(["Name (click to change)", "Images"])
        self.table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.table.verticalHeader().hide()
        self.table.setEditTriggers(QTableWidget.EditTrigger.AllEditTriggers)
        self._warning_label = create_label("Regrouping replaces the current groups and their names.", "warning")

        layout = create_column(create_label("A group is a block, a row or any images that you want one result for."))
        for group_by, radio_button in self.radio_buttons.items():
            radio_button.toggled.connect(self._list_groups)
            layout.addLayout(create_row(radio_button, self.gap_box if group_by is GroupBy.TIME else 0, None))
        hint = "Groups with the same name are merged. To move images, select them in the gallery and right-click."
        hint_label = create_label(hint, "muted", is_wrapped=True)
        self.set_rows(layout, self.table, hint_label, self._warning_label, create_button_box(self, "Save groups"))
        self._list_groups()

    def apply_changes(self, settings: SurveySettings) -> SurveySettings:
        self.table.setCurrentCell(-1, -1)  # Commits an open editor.
        if self._get_grouping() != self._survey.grouping:
            settings = replace(settings, grouping=self._get_grouping(), group_names=(), image_groups={})
        items = (self.table.item(row, 0) for row in range(len(self._groups)))
        names = (item.text().strip() if item else "" for item in items)
        new_names = {group: name for group, name in zip(self._groups, names, strict=True) if name}
        return self._survey.rename_groups(settings, new_names)

    def _get_grouping(self) -> Grouping:
        group_by = next(group_by for group_by, button in self.radio_buttons.items() if button.isChecked())
        is_timed = group_by is GroupBy.TIME
        return Grouping(group_by, self.gap_box.value() if is_timed else self._survey.grouping.gap_minutes)

    def _list_groups(self) -> None:
        grouping = self._get_grouping()
        is_regrouped = grouping != self._survey.grouping
        current_groups = (entry.group for entry in self._survey.entries)
        image_counts = Counter(self._survey.preview_groups(grouping).values() if is_regrouped else current_groups)
        self._groups = sorted(image_counts, key=compute_natural_sort_key)
        self.gap_box.setEnabled(grouping.group_by is GroupBy.TIME)
        self._warning_label.setVisible(is_regrouped)
        self.table.setRowCount(0)
        self.table.setRowCount(len(self._groups))
        for row, group in enumerate(self._groups):
            count_item = QTableWidgetItem(f"{image_counts[group]:,}")
            count_item.setFlags(Qt.ItemFlag.ItemIsEnabled)
            count_item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
            self.table.setItem(row, 0, QTableWidgetItem(group))
            self.table.setItem(row, 1, count_item)
