"""Menu commands as data, and the shortcut sheet that is generated from the menus."""

import html
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PySide6.QtCore import QObject, QSize
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QTextBrowser, QWidget

from .theme import set_icon
from .widgets.dialogs import Dialog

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
    """Called without arguments, or with the new state if it is checkable."""
    shortcuts: tuple[str, ...] = ()
    icon: str = ""
    is_checked: bool | None = None
    """The initial state of a checkable command."""

    def create_action(self, parent: QObject) -> QAction:
        action = QAction(self.title, parent, checkable=self.is_checked is not None, checked=bool(self.is_checked))
        action.setShortcuts([QKeySequence(shortcut) for shortcut in self.shortcuts])
        if self.shortcuts:
            action.setToolTip(f"{action.toolTip()} ({_format_shortcut(action.shortcut())})")
        if self.icon:
            set_icon(action, self.icon)
            action.setIconVisibleInMenu(False)
        action.triggered.connect(
            lambda: self.callback() if self.is_checked is None else self.callback(action.isChecked())
        )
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


def show_shortcut_sheet(parent: QWidget, menus: Iterable[QMenu]) -> None:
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
    dialog = Dialog(parent, "Keyboard shortcuts", QSize(1180, 760))
    browser = QTextBrowser()
    browser.setHtml(f"<table width=100% cellspacing=12><tr>{cells}</tr></table>")
    dialog.set_rows(browser)
    dialog.show()
