"""Steps through an image cell by cell, so that nothing is skipped or done twice."""

import math

import numpy as np
from PySide6.QtCore import QObject, Signal

from ....annotation.checks import check_cell
from ....annotation.model import Annotation
from ....annotation.regions import rasterize_regions
from ..canvas.viewport import Box
from .decorations import MINIMAP_EXTENT
from .editor_canvas import EditorCanvas
from .session import EditorSession

_CELL_SIZE_IN_SIDES = (14, 11)
_MIN_CELL_SIDE = 48
_MASK_SIDE = 1024


def create_grid(image_size: tuple[int, int], cell_size: tuple[float, float]) -> list[Box]:
    """Return equal cells of at most `cell_size` that tile the image, in an order in which each adjoins the last."""
    xs, ys = (
        np.linspace(0, length, math.ceil(length / max(side, _MIN_CELL_SIDE / 2) - 1e-6) + 1).tolist()
        for length, side in zip(image_size, cell_size, strict=True)
    )
    columns = range(len(xs) - 1)
    return [
        (xs[column], ys[row], xs[column + 1], ys[row + 1])
        for row in range(len(ys) - 1)
        for column in (reversed(columns) if row % 2 else columns)
    ]


def _select_included_cells(cells: list[Box], annotation: Annotation) -> list[Box]:
    """Return the cells in which the regions leave anything to count."""
    mask = rasterize_regions(annotation.regions, annotation.image_size, (_MASK_SIDE, _MASK_SIDE))
    corners = np.reshape(cells, (-1, 2, 2)) / annotation.image_size * _MASK_SIDE
    bounds = np.hstack([np.floor(corners[:, 0]), np.ceil(corners[:, 1])]).astype(int).tolist()
    return [cell for cell, (x1, y1, x2, y2) in zip(cells, bounds, strict=True) if mask[y1:y2, x1:x2].any()]


class Sweep(QObject):
    changed = Signal()

    def __init__(self, session: EditorSession, canvas: EditorCanvas) -> None:
        super().__init__()
        self._session = session
        self._canvas = canvas
        self.cells: list[Box] = []
        """Empty while the sweep is off."""
        self.index = 0
        self._checked_cells: set[Box] = set()
        session.image_opened.connect(self.stop)
        session.edited.connect(self._follow_checked_cells)

    @property
    def checked_count(self) -> int:
        return len(self._checked_cells.intersection(self.cells))

    def list_cells(self) -> list[Box]:
        annotation, side = self._session.annotation, self._session.get_object_side()
        width, height = (max(factor * side, _MIN_CELL_SIDE) for factor in _CELL_SIZE_IN_SIDES)
        if annotation.checked_cells:  # An interrupted sweep continues on its own grid.
            x1, y1, x2, y2 = annotation.checked_cells[0]
            width, height = x2 - x1, y2 - y1
        cells = create_grid(annotation.image_size, (width, height))
        return _select_included_cells(cells, annotation) or cells

    def start(self) -> None:
        annotation = self._session.annotation
        self.cells = self.list_cells()
        self.index = 0
        self._checked_cells = set(annotation.checked_cells)
        self._show_cell(self._find_unchecked_index() or 0)

    def stop(self) -> None:
        if self.cells:
            self.cells = []
            self._canvas.set_current_cell(None)
            self._canvas.fit_image()
            self.changed.emit()

    def move_by(self, step: int) -> None:
        if self.cells:
            self._show_cell((self.index + step) % len(self.cells))

    def check_current_cell(self) -> None:
        """Confirm the points in the current cell and go to the next unchecked one."""
        self._session.update_proposed()
        if self._session.check_editable():
            checked = check_cell(self._session.annotation, self.cells[self.index], self._session.proposed)
            if not self._session.apply_edit(checked):
                self._advance()

    def _find_unchecked_index(self) -> int | None:
        indices = (*range(self.index, len(self.cells)), *range(self.index))
        return next((index for index in indices if self.cells[index] not in self._checked_cells), None)

    def _advance(self) -> None:
        index = self._find_unchecked_index()
        if index is None:
            self.stop()
            self._session.message_posted.emit("Every cell is checked. Press Enter to finish the image.")
        else:
            self._show_cell(index)

    def _follow_checked_cells(self) -> None:
        """Advance after a check, and return to a cell whose check is undone."""
        if not self.cells:
            return
        previous, self._checked_cells = self._checked_cells, set(self._session.annotation.checked_cells)
        if unchecked := (previous - self._checked_cells).intersection(self.cells):
            self._show_cell(self.cells.index(unchecked.pop()))
        elif self._checked_cells != previous:
            self._advance()

    def _show_cell(self, index: int) -> None:
        self.index = index
        x1, y1, x2, y2 = cell = self.cells[index]
        margin = self._session.get_object_side()
        self._canvas.set_current_cell(cell)
        # The right margin holds the minimap, which must not cover any object of the cell.
        minimap_width = (x2 - x1 + margin) * MINIMAP_EXTENT / max(self._canvas.width() - MINIMAP_EXTENT, 1)
        self._canvas.fit_box((x1 - margin, y1 - margin, x2 + max(margin, minimap_width), y2 + margin))
        self.changed.emit()
