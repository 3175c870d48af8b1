"""Thumbnails of the exemplars in use, and the menu of named exemplar sets."""

from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QIcon, QPainter, QPen, QPixmap
from PySide6.QtWidgets import QFileDialog, QGridLayout, QInputDialog, QMenu, QMessageBox, QToolButton, QWidget

from ....annotation import edits
from ....annotation.exemplars import Exemplar, read_exemplars
from ..canvas.pyramid import convert_to_qimage
from ..commands import Command, fill_menu
from ..context import WindowContext
from ..theme import create_label, create_tool_button, escape_mnemonics, escape_tooltip
from .carry_over import ExemplarCarrier
from .scene import NEGATIVE_COLOR
from .session import EditorSession

_THUMBNAIL_SIDE = 40
_COLUMN_COUNT = 6


def _render_thumbnail(exemplar: Exemplar, color: str, *, is_carried: bool) -> QIcon:
    side = 2 * _THUMBNAIL_SIDE
    pixmap = QPixmap(side, side)
    pixmap.fill(QColor("#17191c"))
    image = convert_to_qimage(exemplar.thumbnail).scaled(
        side, side, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
    )
    with QPainter(pixmap) as painter:
        painter.drawImage((side - image.width()) // 2, (side - image.height()) // 2, image)
        painter.setPen(
            QPen(QColor(color), 4, Qt.PenStyle.DotLine if is_carried else Qt.PenStyle.SolidLine, Qt.PenCapStyle.FlatCap)
        )
        painter.drawRect(QRectF(2, 2, side - 4, side - 4))
        if exemplar.is_negative:
            painter.drawLine(0, side, side, 0)
    return QIcon(pixmap)


class ExemplarStrip(QWidget):
    """A click shows an exemplar in the image, and a right-click removes it."""

    point_requested = Signal(object)

    def __init__(self, session: EditorSession, carrier: ExemplarCarrier) -> None:
        super().__init__()
        self._session, self._carrier = session, carrier
        self._shown: object = None
        self._layout = QGridLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(1)
        self._layout.setColumnStretch(_COLUMN_COUNT, 1)

    def refresh(self) -> None:
        own = self._carrier.own
        exemplars = [*own, *self._carrier.carried]
        if self._shown == (exemplars, self._session.labels):
            return
        self._shown = exemplars, self._session.labels
        for widget in self.findChildren(QWidget):
            widget.hide()
            self._layout.removeWidget(widget)
            widget.deleteLater()
        if not exemplars:
            self._layout.addWidget(create_label("Drag a box around an object.", "muted"), 0, 0, 1, _COLUMN_COUNT + 1)
        for index, exemplar in enumerate(exemplars):
            button = self._create_button(exemplar, is_carried=index >= len(own))
            self._layout.addWidget(button, *divmod(index, _COLUMN_COUNT))

    def _create_button(self, exemplar: Exemplar, *, is_carried: bool) -> QToolButton:
        color = NEGATIVE_COLOR if exemplar.is_negative else self._session.get_color(exemplar.label)
        button = create_tool_button()
        button.setIcon(_render_thumbnail(exemplar, color, is_carried=is_carried))
        button.setIconSize(QSize(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        button.setFixedSize(_THUMBNAIL_SIDE + 4, _THUMBNAIL_SIDE + 4)
        name = f"Not {exemplar.label}" if exemplar.is_negative else exemplar.label
        button.setToolTip(
            escape_tooltip(f"{name}{', from another image' if is_carried else ''}. Right-click to remove.")
        )
        button.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        if is_carried:
            button.customContextMenuRequested.connect(lambda: self._carrier.remove_inherited(exemplar))
        else:
            button.customContextMenuRequested.connect(lambda: self._delete_box(exemplar))
            button.clicked.connect(lambda: self.point_requested.emit(exemplar.source_center))
        return button

    def _delete_box(self, exemplar: Exemplar) -> None:
        annotation = self._session.annotation
        table = annotation.rejected if exemplar.is_negative else annotation.objects
        rows = np.flatnonzero(table.is_box & (table.labels == exemplar.label))
        nearest = rows[np.argsort(np.hypot(*(table.centers[rows] - exemplar.source_center).T))[:1]]
        selection = edits.Selection(negative_rows=nearest) if exemplar.is_negative else edits.Selection(rows=nearest)
        self._session.apply_edit(edits.delete_selection(annotation, selection))


class ExemplarSetMenu(QMenu):
    def __init__(self, context: WindowContext, carrier: ExemplarCarrier, parent: QWidget) -> None:
        super().__init__("Exemplar &Sets", parent)
        self._context, self._carrier, self._parent = context, carrier, parent
        self.aboutToShow.connect(self._list_commands)

    def use_set(self, path: Path) -> None:
        self._context.set_active_exemplars(read_exemplars(path))

    def _list_commands(self) -> None:
        self.clear()
        sets = self._context.list_exemplar_sets()
        commands = [
            Command("&Save These Exemplars As…", self._save_set),
            Command("&Use Exemplars from a File…", self._choose_file),
            Command("&Forget Exemplars from Other Images", partial(self._context.set_active_exemplars, ())),
            None,
            *(Command(escape_mnemonics(name), partial(self.use_set, path)) for name, path in sets.items()),
        ]
        fill_menu(self, commands)

    def _save_set(self) -> None:
        exemplars = [*self._carrier.own, *self._carrier.carried]
        if all(exemplar.is_negative for exemplar in exemplars):
            self._context.post_message("Draw a box around an object first.")
            return
        name, is_accepted = QInputDialog.getText(self._parent, "Save Exemplar Set", "Name:")
        if not is_accepted or not name.strip():
            return
        if name.strip() in self._context.list_exemplar_sets():
            answer = QMessageBox.question(self._parent, "Save Exemplar Set", "A set with this name exists. Replace it?")
            if answer != QMessageBox.StandardButton.Yes:
                return
        self._context.post_message(f"Saved as {self._context.save_exemplar_set(name.strip(), exemplars)}")

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self._parent, "Exemplar Set or LabelMe File", "", "JSON (*.json)")[0]:
            self.use_set(Path(name))
