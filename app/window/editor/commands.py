"""The editor's menus, toolbar and keys. They follow labelme's where it has them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup
from PySide6.QtWidgets import QMenu, QToolBar, QToolButton

from ....annotation import edits
from ....annotation.model import Annotation, Status
from ..commands import Command, fill_menu
from .editor import Editor
from .labelme_launcher import find_labelme_command, start_labelme
from .session import LABEL_KEY_COUNT, Tool
from .side_panel import SidePanel
from .spot_navigator import SpotNavigator

_TOOL_COMMANDS = {
    Tool.POINT: ("&Points", "P"),
    Tool.BOX: ("Exemplar &Box", "B", "Ctrl+R"),
    Tool.NEGATIVE: ("“&Not This” Box", "N"),
    Tool.SELECT: ("Box &Selection", "S", "Ctrl+J"),
    Tool.LASSO: ("&Lasso Selection", "L"),
    Tool.ERASE: ("&Erase Brush", "E"),
    Tool.INCLUDE: ("&Include Region", "R", "Ctrl+N"),
    Tool.EXCLUDE: ("E&xclude Region", "Shift+R"),
    Tool.COMMENT: ("&Comment", "K"),
    Tool.SCALE: ("Scale L&ine", "Shift+S"),
}
# Icon name -> the text beside the icon.
_TOOLBAR_GROUPS = (
    {"previous": "", "next": ""},
    {"undo": "", "redo": ""},
    {"point": "Points", "box": "Exemplar", "negative": "Not this", "erase": "Erase", "include": "Region"},
    {"uncertain": "Quick check", "sweep": "Sweep"},
    {"extents": "Boxes", "fit": ""},
)


class EditorCommands:
    def __init__(self, editor: Editor, side_panel: SidePanel) -> None:
        self._editor = editor
        self._canvas = canvas = editor.canvas
        self._session = editor.session
        self._side_panel = side_panel
        self._spot_navigator = SpotNavigator(editor.session, canvas.focus_point)
        self.actions: dict[str, QAction] = {}
        """Icon name -> action, for the commands that have one."""
        self.menus = [
            self._create_menu("&Edit", self._list_edit_commands()),
            self._create_menu("&Tools", self._list_tool_commands()),
            self._create_menu("&Image", self._list_image_commands()),
            self._create_menu("&View", self._list_view_commands()),
        ]
        self.menus[1].addMenu(self._side_panel.set_menu)
        tool_group = QActionGroup(canvas)
        for tool in Tool:
            self.actions[tool.value].setCheckable(True)
            tool_group.addAction(self.actions[tool.value])
        for index in range(LABEL_KEY_COUNT):
            command = Command("", partial(self._activate_label, index), (str(index + 1),))
            canvas.addAction(command.create_action(canvas))
        self._session.tool_changed.connect(self._show_state)
        self._editor.sweep.changed.connect(self._show_state)
        self._session.changed.connect(self._show_state)
        self._show_state()

    def fill_toolbar(self, toolbar: QToolBar) -> None:
        for names in _TOOLBAR_GROUPS:
            for name, text in names.items():
                toolbar.addAction(self.actions[name])
                if text and isinstance(button := toolbar.widgetForAction(self.actions[name]), QToolButton):
                    self.actions[name].setIconText(text)
                    button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
            toolbar.addSeparator()

    def set_simplified(self, is_simplified: bool) -> None:
        """Hide the tools that checking a count by eye does not need."""
        self._session.set_tool(Tool.POINT)
        for tool in set(Tool) - {Tool.POINT, Tool.ERASE}:
            self.actions[tool.value].setVisible(not is_simplified)

    def _create_menu(self, title: str, commands: list[Command | None]) -> QMenu:
        menu = fill_menu(QMenu(title, self._canvas), commands)
        for command, action in zip(commands, menu.actions(), strict=True):
            if command and command.icon:
                self.actions[command.icon] = action
            # A held Enter or Space would confirm images and cells that the user has not seen.
            action.setAutoRepeat(not command or {"Return", "Space"}.isdisjoint(command.shortcuts))
        return menu

    def _list_edit_commands(self) -> list[Command | None]:
        session, labels = self._session, self._editor.labels
        return [
            Command("&Undo", self._undo, ("Ctrl+Z",), "undo"),
            Command("&Redo", self._redo, ("Ctrl+Shift+Z", "Ctrl+Y"), "redo"),
            None,
            Command("&Delete", partial(self._edit_target, edits.delete_selection), ("Delete", "X", "Backspace")),
            Command("&Confirm", partial(self._edit_target, edits.confirm_selection), ("C",)),
            Command("Flag as Un&sure", partial(self._edit_target, edits.toggle_unsure), ("Q",)),
            Command("Select &All", self._select_all, ("Ctrl+A",)),
            Command("Cancel or Deselect", self._cancel, ("Esc",)),
            None,
            Command("Add &Label…", labels.add_label, ("Ctrl+L",)),
            Command("Re&name or Merge Label…", lambda: labels.rename_label(session.active_label), ("Ctrl+E",)),
            Command("Undo the Last Rename", labels.undo_rename),
            Command("Re&move Label", labels.remove_label),
        ]

    def _list_tool_commands(self) -> list[Command | None]:
        return [
            *(
                Command(title, partial(self._session.set_tool, tool), tuple(keys), tool.value)
                for tool, (title, *keys) in _TOOL_COMMANDS.items()
            ),
            Command("Smaller Brush", partial(self._canvas.scale_brush, 0.8), ("[",)),
            Command("Larger Brush", partial(self._canvas.scale_brush, 1.25), ("]",)),
            None,
            Command("Si&zes…", self._side_panel.show_sizes, ("Z",)),
            Command("Background &Words…", self._side_panel.edit_background_words),
        ]

    def _list_image_commands(self) -> list[Command | None]:
        editor, sweep = self._editor, self._editor.sweep
        return [
            Command("&Finish and Open Next", self._finish, ("Return", "Enter")),
            Command("&Accept Proposed Points", self._accept_proposal, ("Shift+Return", "Shift+Enter")),
            Command("&Count Again", self._editor.proposer.request_proposal, ("F5",)),
            Command("&Reopen as Draft", self._reopen_image),
            None,
            Command("&Next Image", partial(editor.open_neighbor, 1), ("D", "Ctrl+Shift+D"), "next"),
            Command("&Previous Image", partial(editor.open_neighbor, -1), ("A", "Ctrl+Shift+A"), "previous"),
            Command("&Search Images", self._editor.image_list.search_field.setFocus, ("/",)),
            None,
            Command("Next &Uncertain Spot", self._spot_navigator.show_next_spot, ("U",)),
            Command("&Quick Check", partial(self._editor.checker.start, is_grid=False), ("V",), "uncertain"),
            Command("Quick Check as a &Grid", partial(self._editor.checker.start, is_grid=True), ("Shift+V",)),
            Command("S&weep Cell by Cell", self._set_sweeping, ("W",), "sweep", is_checked=False),
            Command("Check Off the Cell", editor.check_cell, ("Space",)),
            Command("Skip to the Next Cell", partial(sweep.move_by, 1), ("PgDown",)),
            Command("Back to the Previous Cell", partial(sweep.move_by, -1), ("PgUp", "Shift+Space")),
            *([None, Command("Open in &labelme", self._open_in_labelme)] if find_labelme_command() else []),
        ]

    def _list_view_commands(self) -> list[Command | None]:
        canvas, panel, toggles = self._canvas, self._side_panel.display_panel, self._side_panel.display_panel.toggles
        return [
            Command("&Fit to Window", canvas.fit_image, ("Ctrl+F", "F"), "fit"),
            Command("&Actual Size", lambda: canvas.zoom_by(1 / canvas.viewport.scale), ("Ctrl+0",)),
            Command("Zoom &In", partial(canvas.zoom_by, 1.5), ("Ctrl++", "+", "Ctrl+=", "=")),
            Command("Zoom &Out", partial(canvas.zoom_by, 1 / 1.5), ("Ctrl+-", "-")),
            None,
            Command(
                "B&oxes Instead of Points",
                lambda is_on: panel.change_style(shows_boxes=is_on),
                ("O",),
                "extents",
                is_checked=False,
            ),
            Command(
                "&Weak Candidates",
                lambda is_on: panel.change_style(shows_weak_candidates=is_on),
                ("I",),
                "weak",
                is_checked=False,
            ),
            Command("&Color of the Label…", panel.choose_label_color),
            None,
            Command("Toggle Mar&kers", toggles["points"].toggle, ("T",)),
            Command("Toggle &Density", toggles["density"].toggle, ("G",)),
            Command("Toggle &Background Mask", toggles["background"].toggle, ("Shift+G",)),
            Command("Toggle &Uncertainty", toggles["uncertainty"].toggle, ("Shift+U",)),
            Command("&Magnifier", canvas.set_magnifier_enabled, ("M",), "magnifier", is_checked=False),
            Command("Toggle Mi&nimap", canvas.toggle_minimap, ("Shift+M",)),
        ]

    def _show_state(self) -> None:
        self.actions[self._session.tool.value].setChecked(True)
        self.actions["extents"].setChecked(self._session.style.shows_boxes)
        self.actions["weak"].setChecked(self._session.style.shows_weak_candidates)
        self.actions["sweep"].setChecked(bool(self._editor.sweep.cells))
        document, history = self._session.document, self._editor.labels.history
        can_undo_rename = self._is_at_rename and history.undo_description is not None
        self.actions["undo"].setEnabled(document.can_undo or can_undo_rename or self._session.tool.draws_regions)
        self.actions["redo"].setEnabled(document.can_redo or history.redo_description is not None)

    @property
    def _is_at_rename(self) -> bool:
        """Whether the last rename is the latest step in the current image."""
        return self._session.record == self._editor.labels.rename_record and not self._session.document.can_undo

    def _undo(self) -> None:
        if self._canvas.region_tool.vertices:
            self._canvas.remove_vertex()
        elif self._is_at_rename:
            self._editor.labels.undo_rename()
        else:
            self._session.undo_edit()

    def _redo(self) -> None:
        if self._is_at_rename and self._editor.labels.history.redo_description:
            self._editor.labels.redo_rename()
        else:
            self._session.redo_edit()

    def _edit_target(self, edit: Callable[[Annotation, edits.Selection], Annotation]) -> None:
        if target := self._canvas.get_target():
            self._session.apply_edit(edit(self._session.annotation, target))

    def _select_all(self) -> None:
        self._session.select(self._session.find_shapes(lambda points: np.ones(len(points), bool)))

    def _activate_label(self, index: int) -> None:
        if index < len(self._session.labels):
            self._session.select(self._canvas.get_target())
            self._session.activate_label(self._session.labels[index])

    def _cancel(self) -> None:
        """Leave the innermost of: a gesture, a selection, a tool, a running proposal, the highlights, a sweep."""
        if self._canvas.cancel_gesture():
            return
        if self._session.selection:
            self._session.select(edits.Selection())
        elif self._session.tool is not Tool.POINT:
            self._session.set_tool(Tool.POINT)
        elif self._editor.proposer.is_running:
            self._editor.proposer.cancel_request()
        elif not self._session.clear_changes():
            self._editor.sweep.stop()

    def _finish(self) -> None:
        if self._canvas.region_tool.vertices:
            self._canvas.region_tool.close_polygon()
        else:
            self._editor.finish_image()

    def _accept_proposal(self) -> None:
        self._session.update_proposed()
        selection = edits.Selection(proposed=self._session.proposed)
        self._session.apply_edit(edits.confirm_selection(self._session.annotation, selection))

    def _reopen_image(self) -> None:
        draft = replace(self._session.annotation.record_status(Status.DRAFT), finished_labels=(), checked_cells=())
        if self._session.apply_edit(draft):
            self._editor.proposer.request_proposal()

    def _set_sweeping(self, is_sweeping: bool) -> None:
        if is_sweeping and self._session.record is not None:
            self._editor.sweep.start()
        else:
            self._editor.sweep.stop()
        self._show_state()

    def _open_in_labelme(self) -> None:
        if self._session.record is not None:
            self._editor.context.directory_state.flush_edits()
            start_labelme(self._session.record)
