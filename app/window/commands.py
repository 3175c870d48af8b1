"""Menu commands as data, and the shortcut sheet that is generated from the menus."""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QDialog, QMenu, QTextBrowser, QVBoxLayout, QWidget

from .theme import set_icon

_GESTURES = {
    "Add a point, or confirm a proposed one": "Click",
    "Delete a point or a box": "Right-click",
    "Draw an exemplar box": "Drag",
    "Move a point, or resize a box by a corner or (O) an edge": "Drag it",
    "Select in a box": "Shift+drag",
    "Pan": "Right-drag, two fingers, arrows",
    "Zoom": "Wheel, pinch",
    "Hide the markers": "Hold H",
    "Choose a label, and give it to the hovered object or the selection": "1 to 9",
}


@dataclass(frozen=True)
class Command:
    title: str
    callback: Callable[..., object]
    """Called without arguments, or with the new state if `is_checkable`."""
    shortcuts: tuple[str, ...] = ()
    icon: str = ""
    is_checkable: bool = False

    def create_action(self, parent: QObject) -> QAction:
        action = QAction(self.title, parent, checkable=self.is_checkable)
        action.setShortcuts([QKeySequence(shortcut) for shortcut in self.shortcuts])
        if self.shortcuts:
            action.setToolTip(f"{action.toolTip()} ({_format_shortcut(action.shortcut())})")
        if self.icon:
            set_icon(action, self.icon)
            action.setIconVisibleInMenu(False)
        action.triggered.connect(lambda: self.callback(action.isChecked()) if self.is_checkable else self.callback())
        return action


def fill_menu(menu: QMenu, entries: Iterable[Command | QAction | None]) -> QMenu:
    """Append `entries` to `menu`, with a separator for each None."""
    for entry in entries:
        if entry is None:
            menu.addSeparator()
        else:
            menu.addAction(entry.create_action(menu) if isinstance(entry, Command) else entry)
    return menu


def _format_shortcut(shortcut: QKeySequence) -> str:
    return shortcut.toString(QKeySequence.SequenceFormat.NativeText).replace("Return", "Enter")


def show_shortcut_sheet(parent: QWidget, menus: Iterable[QMenu]) -> QDialog:
    sections = {"Mouse and trackpad": _GESTURES}
    for menu in menus:
        sections[menu.title().replace("&", "")] = {
            action.text().replace("&", "").rstrip("…"): ", ".join(
                dict.fromkeys(map(_format_shortcut, action.shortcuts()[:2]))
            )
            for action in menu.actions()
            if action.shortcuts()
        }
    columns: list[list[str]] = [[], [], []]
    for title, rows in sections.items():
        if rows:
            min(columns, key=len).extend(
                [
                    f"<tr><td colspan=2><h3><br>{html.escape(title)}</h3></td></tr>",
                    *(
                        f"<tr><td>{html.escape(name)}</td><td><b>{html.escape(keys)}</b></td></tr>"
                        for name, keys in rows.items()
                    ),
                ]
            )
    cells = "".join(f"<td><table cellpadding=3>{''.join(column)}</table></td>" for column in columns)
    dialog = QDialog(parent)
    dialog.setWindowTitle("Keyboard shortcuts")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    browser = QTextBrowser()
    browser.setHtml(f"<table width=100% cellspacing=12><tr>{cells}</tr></table>")
    QVBoxLayout(dialog).addWidget(browser)
    dialog.resize(1180, 760)
    dialog.show()
    return dialog
