"""Thumbnails of the exemplars in use, and the menu of named exemplar sets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import QRect, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPen, QPixmap
from PySide6.QtWidgets import QFileDialog, QGridLayout, QMenu, QMessageBox, QToolButton, QWidget

from ....annotation import edits
from ....annotation.exemplars import Exemplar, read_exemplars
from ....inference.result import DirectoryExemplar
from .. import library
from ..canvas.pyramid import convert_to_qimage
from ..commands import Command, fill_menu
from ..theme import create_label, escape_mnemonics, escape_tooltip, load_icon
from ..widgets.controls import create_tool_button
from ..widgets.dialogs import ask_text
from .editor import Editor
from .scene import NEGATIVE_COLOR

_THUMBNAIL_SIDE = 40
_COLUMN_COUNT = 6


def _render_thumbnail(exemplar: Exemplar, color: str, *, is_own: bool, is_pinned: bool) -> QIcon:
    side = 2 * _THUMBNAIL_SIDE
    pixmap = QPixmap(side, side)
    pixmap.fill(QColor("#17191c"))
    image = convert_to_qimage(exemplar.thumbnail).scaled(
        side, side, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
    )
    with QPainter(pixmap) as painter:
        painter.drawImage((side - image.width()) // 2, (side - image.height()) // 2, image)
        style = Qt.PenStyle.SolidLine if is_own or is_pinned else Qt.PenStyle.DotLine
        painter.setPen(QPen(QColor(color), 4, style, Qt.PenCapStyle.FlatCap))
        painter.drawRect(QRectF(2, 2, side - 4, side - 4))
        if exemplar.is_negative:
            painter.drawLine(0, side, side, 0)
        if is_pinned:
            badge = QRect(side // 2, 0, side // 2, side // 2)
            painter.fillRect(badge, QColor(color))
            load_icon("pin").paint(painter, badge)
    return QIcon(pixmap)


class ExemplarStrip(QWidget):
    """A click shows an exemplar of this image, or pins one of the directory. A right-click removes it."""

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self._session = editor.session
        self._exemplars = editor.exemplars
        self._shown: object = None
        self._layout = QGridLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(1)
        self._layout.setColumnStretch(_COLUMN_COUNT, 1)

    def refresh(self) -> None:
        own, shared = self._exemplars.own, self._exemplars.shared
        shown = own, [(entry.exemplar.digest, entry.is_pinned) for entry in shared], self._session.labels
        if shown == self._shown:
            return
        self._shown = shown
        for widget in self.findChildren(QWidget):
            widget.hide()
            self._layout.removeWidget(widget)
            widget.deleteLater()
        buttons = [*map(self._create_own_button, own), *map(self._create_shared_button, shared)]
        if not buttons:
            self._layout.addWidget(create_label("Drag a box around an object.", "muted"), 0, 0, 1, _COLUMN_COUNT + 1)
        for index, button in enumerate(buttons):
            self._layout.addWidget(button, *divmod(index, _COLUMN_COUNT))

    def _create_own_button(self, exemplar: Exemplar) -> QToolButton:
        on_click = partial(self._editor.canvas.focus_point, exemplar.source_center)
        button = self._create_button(exemplar, "in this image. Click to show it", on_click, is_own=True)
        button.customContextMenuRequested.connect(lambda: self._delete_box(exemplar))
        return button

    def _create_shared_button(self, entry: DirectoryExemplar) -> QToolButton:
        exemplar, exemplars = entry.exemplar, self._exemplars
        source_name = entry.source.image_path.name if entry.source else "the model"
        text = "pinned. Click to unpin it" if entry.is_pinned else f"from {source_name}. Click to pin it"
        on_click = partial(exemplars.unpin, exemplar) if entry.is_pinned else partial(exemplars.pin, [exemplar])
        button = self._create_button(exemplar, text, on_click, is_pinned=entry.is_pinned)
        button.customContextMenuRequested.connect(lambda: exemplars.remove(exemplar))
        return button

    def _create_button(
        self,
        exemplar: Exemplar,
        text: str,
        on_click: Callable[[], object],
        *,
        is_own: bool = False,
        is_pinned: bool = False,
    ) -> QToolButton:
        color = NEGATIVE_COLOR if exemplar.is_negative else self._session.get_color(exemplar.label)
        name = f"Not {exemplar.label}" if exemplar.is_negative else exemplar.label
        button = create_tool_button(escape_tooltip(f"{name}, {text}, right-click to remove it."), on_click)
        button.setIcon(_render_thumbnail(exemplar, color, is_own=is_own, is_pinned=is_pinned))
        button.setIconSize(QSize(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        button.setFixedSize(_THUMBNAIL_SIDE + 4, _THUMBNAIL_SIDE + 4)
        button.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        return button

    def _delete_box(self, exemplar: Exemplar) -> None:
        annotation = self._session.annotation
        table = annotation.rejected if exemplar.is_negative else annotation.objects
        rows = np.flatnonzero(table.is_box & (table.labels == exemplar.label))
        nearest = rows[np.argsort(np.hypot(*(table.centers[rows] - exemplar.source_center).T))[:1]]
        selection = edits.Selection(negative_rows=nearest) if exemplar.is_negative else edits.Selection(rows=nearest)
        self._session.apply_edit(edits.delete_selection(annotation, selection))


class ExemplarSetMenu(QMenu):
    def __init__(self, editor: Editor) -> None:
        super().__init__("Exemplar &Sets", editor.canvas)
        self._context = editor.context
        self._exemplars = editor.exemplars
        self._parent = editor.canvas
        self.aboutToShow.connect(self._list_commands)

    def use_set(self, path: Path) -> None:
        self._exemplars.pin(read_exemplars(path), replace_all=True)

    def _list_commands(self) -> None:
        self.clear()
        sets = library.list_exemplar_sets()
        commands = [
            Command("&Save These Exemplars As…", self._save_set),
            Command("&Use Exemplars from a File…", self._choose_file),
            Command("&Pin This Image's Exemplars", lambda: self._exemplars.pin(self._exemplars.own)),
            Command("U&npin All", partial(self._exemplars.pin, (), replace_all=True)),
            None,
            *(Command(escape_mnemonics(name), partial(self.use_set, path)) for name, path in sets.items()),
        ]
        fill_menu(self, commands)

    def _save_set(self) -> None:
        exemplars = [*self._exemplars.own, *(entry.exemplar for entry in self._exemplars.shared)]
        if all(exemplar.is_negative for exemplar in exemplars):
            self._context.post_message("Draw a box around an object first.")
        else:
            ask_text(self._parent, "Save Exemplar Set", "Name:", partial(self._write_set, exemplars))

    def _write_set(self, exemplars: list[Exemplar], name: str) -> None:
        if name in library.list_exemplar_sets():
            answer = QMessageBox.question(self._parent, "Save Exemplar Set", "A set with this name exists. Replace it?")
            if answer != QMessageBox.StandardButton.Yes:
                return
        self._context.post_message(f"Saved as {library.save_exemplar_set(name, exemplars)}")

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self._parent, "Exemplar Set or LabelMe File", "", "JSON (*.json)")[0]:
            self.use_set(Path(name))
