"""Toggles with opacity for the points and the overlays, and the image's brightness and contrast."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QGridLayout, QSlider, QWidget

from ..context import WindowContext
from ..theme import create_label
from .editor_canvas import EditorCanvas
from .overlays import OverlayController

# Name -> title, tooltip and default opacity in percent.
_LAYERS = {
    "points": ("Points", "Circles are confirmed, diamonds are proposed (T)", 100),
    "density": ("Density", "Where the counted objects are (G)", 55),
    "background": ("Background", "Darkens what the model takes for background (Shift+G)", 70),
    "uncertainty": ("Uncertainty", "Where the model is least sure (Shift+U)", 70),
}


def _create_slider(minimum: int, value: int, name: str) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setRange(minimum, 100)
    slider.setToolTip(name)
    slider.setValue(value)
    return slider


class DisplayPanel(QWidget):
    def __init__(self, context: WindowContext, canvas: EditorCanvas, overlays: OverlayController) -> None:
        super().__init__()
        self._settings = context.settings
        self._canvas = canvas
        self._overlays = overlays
        context.closing.connect(self._save_settings)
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

    def reset_tone(self) -> None:
        self.sliders["brightness"].setValue(0)
        self.sliders["contrast"].setValue(0)

    def _save_settings(self) -> None:
        for name, toggle in self.toggles.items():
            self._settings.setValue(f"layers/{name}_shown", toggle.isChecked())
            self._settings.setValue(f"layers/{name}_opacity", self.sliders[name].value())

    def _apply_layer(self, name: str, _: object = None) -> None:
        is_shown, opacity = self.toggles[name].isChecked(), self.sliders[name].value() / 100
        self.sliders[name].setEnabled(is_shown)
        if name == "points":
            self._canvas.set_points_shown(is_shown)
            self._canvas.set_layer_opacity(opacity)
        else:
            self._overlays.set_opacity(name, opacity if is_shown else 0)

    def _apply_tone(self) -> None:
        self._canvas.set_tone(self.sliders["brightness"].value() / 100, self.sliders["contrast"].value() / 100)
