"""Light and dark themes, label colors, icons, and widgets that show users' text verbatim."""

import html
import itertools
from datetime import datetime
from functools import cache
from importlib import resources

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAction, QColor, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QAbstractButton, QApplication, QLabel, QMessageBox, QWidget

from ...annotation.model import Status
from ...annotation.project import Completeness

THEME_NAMES = ("system", "light", "dark")

STATUS_TITLES = {
    Status.NEW: "New",
    Status.EXTERNAL: "Imported",
    Status.UNREVIEWED: "Unreviewed",
    Status.DRAFT: "Draft",
    Status.FINISHED: "Finished",
    Status.APPROVED: "Approved",
    Status.NEEDS_REWORK: "Needs rework",
    Status.EXCLUDED: "Excluded",
}
STATUS_COLORS = {
    Status.NEW: "#8b929c",
    Status.EXTERNAL: "#a583d9",
    Status.UNREVIEWED: "#cc79a7",
    Status.DRAFT: "#e69f00",
    Status.FINISHED: "#1fa87c",
    Status.APPROVED: "#3d9be9",
    Status.NEEDS_REWORK: "#e8622c",
    Status.EXCLUDED: "#6b7078",
}

_Role = QPalette.ColorRole
# Roles -> the light and the dark color.
_PALETTE = {
    (_Role.Window,): ("#f3f4f6", "#23262b"),
    (_Role.Base, _Role.ToolTipBase): ("#ffffff", "#1b1d21"),
    (_Role.AlternateBase,): ("#e9ebef", "#2c3036"),
    (_Role.Button, _Role.Light): ("#fbfbfc", "#353a41"),
    (_Role.WindowText, _Role.Text, _Role.ButtonText, _Role.ToolTipText): ("#1c2026", "#e6e8eb"),
    (_Role.PlaceholderText,): ("#626a75", "#9aa1ab"),
    (_Role.Mid, _Role.Midlight, _Role.Dark): ("#ccd0d7", "#434952"),
    (_Role.Highlight, _Role.Accent): ("#1769c4", "#2f7ddb"),
    (_Role.Link,): ("#1769c4", "#6fb1ff"),
    (_Role.HighlightedText,): ("#ffffff", "#ffffff"),
}
_STYLE_SHEET = """
QToolBar { border: none; spacing: 2px; padding: 3px; background: palette(window); }
QToolBar::separator { background: palette(mid); width: 1px; margin: 5px 6px; }
QToolBar QToolButton { border: none; border-radius: 5px; padding: 5px; }
QToolBar QToolButton:hover { background: palette(alternate-base); }
QToolBar QToolButton:checked { background: palette(mid); }
QPushButton[role="primary"] {
    background: palette(highlight); color: white; border: none; border-radius: 5px; padding: 8px 16px; font-weight: 600;
}
QPushButton[role="primary"]:disabled { background: palette(mid); color: palette(placeholder-text); }
QToolButton[role="link"] { color: palette(link); border: none; padding: 0 0 0 6px; }
QCheckBox::indicator:unchecked {
    width: 12px; height: 12px; border: 1px solid palette(placeholder-text); border-radius: 2px;
}
QTableView::item, QHeaderView::section { padding-left: 6px; padding-right: 6px; }
QDialogButtonBox { dialogbuttonbox-buttons-have-icons: 0; }
QLabel[role="title"] { font-size: 20pt; font-weight: 600; }
QLabel[role="heading"] { font-weight: 600; }
QLabel[role="muted"] { color: palette(placeholder-text); }
QLabel[role="warning"], QFrame[role="warning"] { background: rgba(230, 159, 0, 60); border-radius: 4px; }
QLabel[role="warning"] { padding: 6px; }
QTabBar[role="workspaces"]::tab { padding: 6px 16px; border: none; border-bottom: 2px solid transparent; }
QTabBar[role="workspaces"]::tab:selected { border-bottom-color: palette(highlight); }
QTabBar[role="workspaces"]::tab:!selected { color: palette(placeholder-text); }
"""
_ICON_PROPERTY = "icon_name"


def get_status_title(status: Status, completeness: Completeness) -> str:
    return "May be incomplete" if status is Status.EXTERNAL and not completeness.is_complete else STATUS_TITLES[status]


def apply_theme(name: str) -> None:
    """Apply one of THEME_NAMES to the application. Widgets opt into a style with the `role` property."""
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    is_dark = name == "dark" or (name == "system" and application.styleHints().colorScheme() == Qt.ColorScheme.Dark)
    palette = QPalette()
    for roles, colors in _PALETTE.items():
        for role in roles:
            palette.setColor(role, QColor(colors[is_dark]))
    for role in (_Role.WindowText, _Role.Text, _Role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor("#6d747e" if is_dark else "#a0a6af"))
    if not application.styleSheet():
        application.setStyle("Fusion")
    application.setPalette(palette)
    application.setStyleSheet(_STYLE_SHEET)
    for window in application.topLevelWidgets():
        for child in window.findChildren(QObject):
            if isinstance(child, QAction | QAbstractButton) and child.property(_ICON_PROPERTY):
                set_icon(child, child.property(_ICON_PROPERTY))


@cache
def load_icon(name: str, color: str = "#000000") -> QIcon:
    """Return resources/icons/`name`.svg, with `color` as its `currentColor`."""
    source = resources.files("maskcount").joinpath("resources", "icons", f"{name}.svg").read_bytes()
    renderer = QSvgRenderer(source.replace(b"currentColor", color.encode()))
    icon = QIcon()
    for side, mode in itertools.product((20, 40, 80), (QIcon.Mode.Normal, QIcon.Mode.Disabled)):
        pixmap = QPixmap(side, side)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            painter.setOpacity(1 if mode is QIcon.Mode.Normal else 0.3)
            renderer.render(painter)
        icon.addPixmap(pixmap, mode)
    return icon


def set_icon(target: QAction | QAbstractButton, name: str) -> None:
    """Give `target` an icon that follows the theme."""
    target.setProperty(_ICON_PROPERTY, name)
    target.setIcon(load_icon(name, QApplication.palette().color(_Role.WindowText).name()))


def create_label(text: str = "", role: str = "", *, is_wrapped: bool = False) -> QLabel:
    """Return a label that never interprets markup. `role` is "", "title", "heading", "muted" or "warning"."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=is_wrapped)
    label.setProperty("role", role)
    return label


def format_time(iso_time: str) -> str:
    """Return the local time of an ISO 8601 text, or the text itself if it is malformed."""
    try:
        return datetime.fromisoformat(iso_time).astimezone().strftime("%Y-%m-%d %H:%M")
    except ValueError, OverflowError, OSError:
        return iso_time


def escape_tooltip(text: str) -> str:
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>"


def escape_mnemonics(text: str) -> str:
    """Return `text` for a menu item or button, where `&` would mark a mnemonic."""
    return text.replace("&", "&&")


def show_message(parent: QWidget | None, title: str, text: str) -> QMessageBox:
    """Show `text` verbatim in a message box, without blocking the caller."""
    box = QMessageBox(QMessageBox.Icon.Information, title, text, QMessageBox.StandardButton.Ok, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()
    return box
