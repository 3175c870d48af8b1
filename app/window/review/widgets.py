"""Buttons with keys, and layout helpers."""

from collections.abc import Callable
from datetime import datetime

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QLayout, QPushButton, QSplitter, QVBoxLayout, QWidget

ENTER_KEYS = ("Enter", "Return")


def add_shortcut(widget: QWidget, keys: tuple[str, ...], slot: Callable[[], object], *, repeats: bool = True) -> None:
    """The shortcut is active in the whole window while `widget` is visible and enabled."""
    shortcut = QShortcut(widget)
    shortcut.setKeys([QKeySequence(key) for key in keys])
    shortcut.setAutoRepeat(repeats)
    shortcut.activated.connect(slot)


class KeyButton(QPushButton):
    """A button that shows its key. A held key presses it once."""

    def __init__(self, title: str, slot: Callable[[], object], *keys: str, is_primary: bool = False) -> None:
        super().__init__()
        self._key_suffix = f"  ({keys[0]})" if keys else ""
        self.set_title(title)
        self.clicked.connect(lambda: slot())
        if is_primary:
            self.setProperty("role", "primary")
        if keys:
            self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            add_shortcut(self, keys, self.click, repeats=False)

    def set_title(self, title: str) -> None:
        self.setText(title + self._key_suffix)


def _fill_layout[T: QBoxLayout](layout: T, items: tuple[QWidget | QLayout | None, ...], stretched: QWidget | None) -> T:
    layout.setContentsMargins(0, 0, 0, 0)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item, int(item is stretched))
    return layout


def create_row(*items: QWidget | QLayout | None, stretched: QWidget | None = None) -> QHBoxLayout:
    """None adds stretchable space."""
    return _fill_layout(QHBoxLayout(), items, stretched)


def create_column(*items: QWidget | QLayout | None, stretched: QWidget | None = None) -> QVBoxLayout:
    """None adds stretchable space."""
    return _fill_layout(QVBoxLayout(), items, stretched)


def create_panel(layout: QLayout, margin: int = 8) -> QWidget:
    panel = QWidget()
    layout.setContentsMargins(margin, margin, margin, margin)
    panel.setLayout(layout)
    return panel


def set_split_layout(page: QWidget, panels: dict[QLayout, int]) -> None:
    """Lay out `page` as resizable panels with the given initial widths. The widest takes further space."""
    splitter = QSplitter(childrenCollapsible=False)
    for index, (layout, width) in enumerate(panels.items()):
        splitter.addWidget(create_panel(layout))
        splitter.setStretchFactor(index, int(width == max(panels.values())))
    splitter.setSizes(list(panels.values()))
    page.setLayout(create_column(splitter))


def format_time(iso_time: str) -> str:
    try:
        return datetime.fromisoformat(iso_time).astimezone().strftime("%Y-%m-%d %H:%M")
    except ValueError, OverflowError, OSError:
        return iso_time
