"""Buttons, tabs, combo boxes, labels and a progress row."""

from collections.abc import Callable, Iterable, Sequence
from typing import override

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QPainter, QPaintEvent, QShortcut
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QLabel,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QTabBar,
    QToolButton,
    QWidget,
)

from ..theme import create_label, escape_tooltip, set_icon
from .layout import create_row

ENTER_KEYS = ("Enter", "Return")


def add_shortcut(widget: QWidget, keys: tuple[str, ...], slot: Callable[[], object], *, repeats: bool = True) -> None:
    """The shortcut is active in the whole window while `widget` is visible and enabled."""
    shortcut = QShortcut(widget)
    shortcut.setKeys([QKeySequence(key) for key in keys])
    shortcut.setAutoRepeat(repeats)
    shortcut.activated.connect(slot)


class KeyButton(QPushButton):
    """A button that shows the first of its keys. A held key presses it once."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        super().__init__(autoDefault=False)
        self._key_suffix = f"  ({keys[0]})" if keys else ""
        if keys:
            self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            add_shortcut(self, keys, self.click, repeats=False)

    def set_title(self, title: str) -> None:
        self.setText(title + self._key_suffix)


def create_button(
    text: str, on_click: Callable[[], object], *keys: str, is_primary: bool = False, tooltip: str = ""
) -> KeyButton:
    """In a dialog, Enter presses only the primary button."""
    button = KeyButton(keys)
    button.set_title(text)
    button.setToolTip(tooltip)
    button.clicked.connect(lambda: on_click())
    if is_primary:
        button.setProperty("role", "primary")
        button.setDefault(True)
    return button


def create_tool_button(tooltip: str, on_click: Callable[[], object], icon: str = "") -> QToolButton:
    """Return a flat button that leaves the keyboard focus where it is."""
    button = QToolButton(autoRaise=True)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    button.clicked.connect(lambda: on_click())
    if icon:
        set_icon(button, icon)
    return button


def create_link(text: str, on_click: Callable[[], object], tooltip: str = "") -> QToolButton:
    button = create_tool_button(tooltip, on_click)
    button.setText(text)
    button.setProperty("role", "link")
    return button


def create_tab_bar(titles: Iterable[str]) -> QTabBar:
    tabs = QTabBar(drawBase=False, elideMode=Qt.TextElideMode.ElideNone, expanding=False, usesScrollButtons=False)
    tabs.setProperty("role", "workspaces")
    tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    tabs.style().polish(tabs)  # The tabs' widths must follow the role's style.
    for title in titles:
        tabs.addTab(title)
    return tabs


def create_button_box(dialog: QDialog, accept_text: str = "OK") -> QDialogButtonBox:
    box = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
    box.button(QDialogButtonBox.StandardButton.Ok).setText(accept_text)
    box.accepted.connect(dialog.accept)
    box.rejected.connect(dialog.reject)
    return box


def create_combo_box(
    accessible_name: str, items: Sequence[tuple[str, object]] = (), on_change: Callable[[], object] | None = None
) -> QComboBox:
    """`items` are (text, data) pairs."""
    combo_box = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
    combo_box.setAccessibleName(accessible_name)
    combo_box.setMaximumWidth(280)
    fill_combo_box(combo_box, items)
    if on_change:
        combo_box.currentIndexChanged.connect(lambda: on_change())
    return combo_box


def fill_combo_box(combo_box: QComboBox, items: Sequence[tuple[str, object]]) -> None:
    """Replace the (text, data) items without a signal, keeping the selected data if it is still there."""
    selected = combo_box.currentData()
    values = [data for _, data in items]
    if values == [combo_box.itemData(index) for index in range(combo_box.count())]:
        for index, (text, _) in enumerate(items):
            combo_box.setItemText(index, text)
        return
    combo_box.blockSignals(True)
    combo_box.clear()
    for text, data in items:
        combo_box.addItem(text, data)
    combo_box.setCurrentIndex(values.index(selected) if selected in values else 0)
    combo_box.blockSignals(False)


class MessageLabel(QLabel):
    """Wrapped plain text, which is hidden while it is empty."""

    def __init__(self, role: str = "warning") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setProperty("role", role)
        self.hide()

    def show_text(self, text: str) -> None:
        self.setText(text)
        self.setVisible(bool(text))


class ElidedLabel(QLabel):
    """One line of plain text that takes any width. The tooltip has the whole text if it does not fit."""

    def __init__(self, role: str = "", mode: Qt.TextElideMode = Qt.TextElideMode.ElideRight) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self._mode = mode
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    @property
    def visible_text(self) -> str:
        return self.fontMetrics().elidedText(self.text(), self._mode, self.width())

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        self.setToolTip("" if self.visible_text == self.text() else escape_tooltip(self.text()))
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, self.visible_text)


class ProgressRow(QWidget):
    """A status text, with a progress bar before it while something runs."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = QProgressBar(textVisible=False)
        self.bar.setMaximumSize(200, 12)
        self.label = create_label(is_wrapped=True)
        self.setLayout(create_row(self.bar, self.label, stretched=self.label))
        self.bar.hide()

    def show_progress(self, text: str, completed_count: int = 0, total_count: int = 0) -> None:
        """A `total_count` of 0 shows a busy indicator."""
        self.label.setText(text)
        self.bar.setRange(0, total_count)
        self.bar.setValue(completed_count)
        self.bar.show()

    def show_text(self, text: str) -> None:
        self.label.setText(text)
        self.bar.hide()
