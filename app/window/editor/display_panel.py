"""Toggles with opacity for the markers and the overlays, the markers' style, and the image's tone."""

import json
import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QCheckBox, QColorDialog, QGridLayout, QSlider, QWidget

from ....annotation.labels import get_label_key
from ..theme import create_label
from .editor import Editor
from .session import MarkerStyle

# Name -> title, tooltip and default opacity in percent.
_LAYERS = {
    "points": ("Markers", "Circles are confirmed, diamonds are proposed (T)", 100),
    "density": ("Density", "Where the counted objects are (G)", 55),
    "background": ("Mask", "The background mask: darkens what the model takes for background (Shift+G)", 70),
    "uncertainty": ("Uncertainty", "Where the model is least sure (Shift+U)", 70),
}


def _create_slider(minimum: int, value: int, name: str) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setRange(minimum, 100)
    slider.setToolTip(name)
    slider.setValue(value)
    return slider


class DisplayPanel(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self._settings = editor.context.settings
        self._session = editor.session
        style = json.loads(str(self._settings.value("editor/marker_style", "{}")))
        self._session.set_style(MarkerStyle(**style))
        editor.context.closing.connect(self._save_settings)
        self.toggles: dict[str, QCheckBox] = {}
        self.sliders: dict[str, QSlider] = {}
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setVerticalSpacing(3)
        for row, (name, (title, tooltip, opacity)) in enumerate(_LAYERS.items()):
            is_shown = name == "points" or bool(self._settings.value(f"layers/{name}_shown", False, bool))
            toggle = QCheckBox(title)
            toggle.setToolTip(tooltip)
            toggle.setChecked(is_shown)
            slider = _create_slider(10, int(str(self._settings.value(f"layers/{name}_opacity", opacity))), "Opacity")
            self.toggles[name], self.sliders[name] = toggle, slider
            toggle.toggled.connect(partial(self._apply_layer, name))
            slider.valueChanged.connect(partial(self._apply_layer, name))
            layout.addWidget(toggle, row, 0)
            layout.addWidget(slider, row, 1)
            self._apply_layer(name)
        for row, title in enumerate(("Brightness", "Contrast"), len(_LAYERS)):
            slider = self.sliders[title.lower()] = _create_slider(-100, 0, title)
            slider.valueChanged.connect(self._apply_tone)
            layout.addWidget(create_label(title), row, 0)
            layout.addWidget(slider, row, 1)
        slider = self.sliders["size"] = _create_slider(
            -100, round(100 * math.log2(self._session.style.size_factor)), "Marker size"
        )
        slider.valueChanged.connect(lambda value: self.change_style(size_factor=2 ** (value / 100)))
        layout.addWidget(create_label("Marker size"), layout.rowCount(), 0)
        layout.addWidget(slider, layout.rowCount() - 1, 1)

    def change_style(self, **values: Any) -> None:
        """`values` are fields of MarkerStyle."""
        self._session.set_style(replace(self._session.style, **values))

    def choose_label_color(self) -> None:
        label = self._session.active_label
        dialog = QColorDialog(QColor(self._session.get_color(label)), self)
        dialog.setWindowTitle(f"Color of “{label}”")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.colorSelected.connect(
            lambda color: self.change_style(colors={**self._session.style.colors, get_label_key(label): color.name()})
        )
        dialog.open()

    def reset_display(self) -> None:
        self.change_style(colors={})
        self.sliders["size"].setValue(0)
        self.sliders["brightness"].setValue(0)
        self.sliders["contrast"].setValue(0)

    def _save_settings(self) -> None:
        self._settings.setValue("editor/marker_style", json.dumps(asdict(self._session.style)))
        for name, toggle in self.toggles.items():
            self._settings.setValue(f"layers/{name}_shown", toggle.isChecked())
            self._settings.setValue(f"layers/{name}_opacity", self.sliders[name].value())

    def _apply_layer(self, name: str, _: object = None) -> None:
        is_shown, opacity = self.toggles[name].isChecked(), self.sliders[name].value() / 100
        self.sliders[name].setEnabled(is_shown)
        if name == "points":
            self._editor.canvas.set_points_shown(is_shown)
            self._editor.canvas.set_layer_opacity(opacity)
        else:
            self._editor.overlays.set_opacity(name, opacity if is_shown else 0)

    def _apply_tone(self) -> None:
        self._editor.canvas.set_tone(self.sliders["brightness"].value() / 100, self.sliders["contrast"].value() / 100)
