"""The dialogs for the report's details and for each group's plants and weight."""

from dataclasses import replace

from PySide6.QtCore import QSize
from PySide6.QtWidgets import QDoubleSpinBox, QGridLayout, QLineEdit, QPlainTextEdit, QSpinBox, QWidget

from ....inference.survey.groups import split_by_group
from ....inference.survey.settings import Planting, SurveySettings
from ....inference.survey.snapshot import SurveySnapshot
from ..theme import create_label
from ..widgets.controls import create_button_box
from ..widgets.dialogs import Dialog
from ..widgets.layout import create_form, create_scroll_area

_PLANTING_HEADERS = ("Group", "Plants in the group", "Images per plant", "Weight of one object", "Its uncertainty")
_PLANTING_HINT = (
    "Images per plant is 2 if you photograph both sides of each plant, and 0.25 if one image shows four plants.\n\n"
    "To allow for hidden fruit, pick and count a few of the photographed plants. For each, select its images under "
    "Images, right-click and enter the count. Without picked plants the yield is of visible fruit only."
)


class DetailsDialog(Dialog):
    def __init__(self, survey: SurveySnapshot, parent: QWidget) -> None:
        super().__init__(parent, "Report details", QSize(480, 300))
        self.farm_edit = QLineEdit(survey.settings.farm)
        self.variety_edit = QLineEdit(survey.settings.variety)
        self.notes_edit = QPlainTextEdit(survey.settings.notes, tabChangesFocus=True)
        form = create_form({"Farm": self.farm_edit, "Variety": self.variety_edit, "Notes": self.notes_edit})
        self.set_rows(form, create_button_box(self, "Save"))

    def apply_changes(self, settings: SurveySettings) -> SurveySettings:
        farm, variety = self.farm_edit.text().strip(), self.variety_edit.text().strip()
        return replace(settings, farm=farm, variety=variety, notes=self.notes_edit.toPlainText().strip())


class _PlantingFields:
    def __init__(self, planting: Planting | None) -> None:
        values = planting or Planting()
        self.plant_box = QSpinBox(maximum=10**9)
        self.plant_box.setSpecialValueText("no yield")
        self.plant_box.setValue(values.plant_count if planting else 0)
        self.image_box = QDoubleSpinBox(decimals=3, minimum=0.001, maximum=1000)
        self.image_box.setValue(values.images_per_plant)
        self.weight_box = QDoubleSpinBox(decimals=3, maximum=10**6, suffix=" g")
        self.weight_box.setSpecialValueText("unknown")
        self.weight_box.setValue(values.object_grams)
        self.error_box = QDoubleSpinBox(decimals=0, maximum=100, prefix="± ", suffix=" %")
        self.error_box.setValue(values.weight_error_percent)
        self.boxes = self.plant_box, self.image_box, self.weight_box, self.error_box

    def get_planting(self) -> Planting | None:
        if not self.plant_box.value():
            return None
        return Planting(self.plant_box.value(), self.image_box.value(), self.weight_box.value(), self.error_box.value())


class PlantingDialog(Dialog):
    def __init__(self, survey: SurveySnapshot, parent: QWidget) -> None:
        super().__init__(parent, "Plants and weight", QSize(780, 420))
        self._survey = survey
        groups = split_by_group(survey.entries)
        self.fields = {group: _PlantingFields(survey.settings.plantings.get(group)) for group in groups}
        grid = QGridLayout()
        for column, header in enumerate(_PLANTING_HEADERS):
            grid.addWidget(create_label(header, "muted"), 0, column)
        for row, (group, fields) in enumerate(self.fields.items(), 1):
            grid.addWidget(create_label(group), row, 0)
            for column, box in enumerate(fields.boxes, 1):
                box.setAccessibleName(f"{group}: {_PLANTING_HEADERS[column]}")
                grid.addWidget(box, row, column)
        grid.setRowStretch(len(groups) + 1, 1)
        hint_label = create_label(_PLANTING_HINT, "muted", is_wrapped=True)
        self.set_rows(create_scroll_area(grid), hint_label, create_button_box(self, "Save"))

    def apply_changes(self, settings: SurveySettings) -> SurveySettings:
        """Only the edited groups are written, so that a colleague's changes to the others are kept."""
        entered = {group: fields.get_planting() for group, fields in self.fields.items()}
        edited = {group: new for group, new in entered.items() if new != self._survey.settings.plantings.get(group)}
        plantings = {group: planting for group, planting in {**settings.plantings, **edited}.items() if planting}
        # Naming a group keeps its planting when its subdirectory is renamed.
        return self._survey.rename_groups(replace(settings, plantings=plantings), {group: group for group in edited})
