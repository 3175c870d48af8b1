"""The dialog in which a person corrects the marks in random squares, until the total is precise enough."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from PySide6.QtWidgets import QWidget

from ....annotation.images import Pixels
from ....annotation.model import Square
from ....annotation.objects import Box, FloatArray, Objects
from ....annotation.palette import get_label_hex_color
from ....annotation.regions import mask_included_points, mask_points_in_boxes
from ....inference.result import ImageResult
from ....inference.survey import spot_check
from ....inference.survey.model import ImageEntry
from ...reports.messages import format_estimate, format_quantity
from ..canvas import MarkerLayer
from ..canvas.markers import compute_marker_radius
from ..editor.decorations import DecoratedCanvas
from ..theme import create_label
from ..widgets.controls import ENTER_KEYS, add_shortcut, create_button, create_combo_box
from ..widgets.layout import create_row
from .check_dialog import CheckDialog, Scope
from .session import SurveySession

_PRECISIONS = (0.2, 0.15, 0.1, 0.07, 0.05, 0.03)
_DEFAULT_PRECISION = 0.1
_MARGIN_SIDES = 2
"""The context around a square, in object sides."""
_DOUBLE_CLICK_RADIUS = 4
"""A click within this many widget pixels of a mark adds no second one."""


@dataclass(frozen=True, eq=False)
class _SquareView:
    entry: ImageEntry
    square: Square
    result: ImageResult
    pixels: Pixels
    crop_box: Box
    """The area of the image that `pixels` cover."""


class SpotCheckDialog(CheckDialog):
    def __init__(self, session: SurveySession, selection: list[ImageEntry], seed: int, parent: QWidget) -> None:
        super().__init__("Spot check", session, selection, parent)
        self._seed = seed
        self._labels = self.survey.labels
        self._view: _SquareView | None = None
        self._marks = Objects.create_empty()
        self._checked_squares: list[tuple[ImageEntry, Box]] = []
        self.precision_box = create_combo_box("Precision", [(f"±{value:.0%}", value) for value in _PRECISIONS])
        self.precision_box.setCurrentIndex(_PRECISIONS.index(_DEFAULT_PRECISION))
        titles = (f"{label} ({index + 1})" for index, label in enumerate(self._labels))
        self.label_box = create_combo_box("Object", list(zip(titles, self._labels, strict=True)))
        self.label_box.setVisible(len(self._labels) > 1)
        self.progress_label = create_label(role="heading", is_wrapped=True)
        self.total_label = create_label(role="muted", is_wrapped=True)
        self.canvas = DecoratedCanvas()
        self.canvas.clicked.connect(self._add_mark)
        self.canvas.right_clicked.connect(self._remove_mark)
        self.back_button = create_button("Back", self._show_previous_square, "Backspace")
        self.next_button = create_button("", self.confirm_square, *ENTER_KEYS, is_primary=True)
        for index in range(min(len(self._labels), 9)):
            add_shortcut(self, (str(index + 1),), partial(self.label_box.setCurrentIndex, index))
        self.scope_box.currentIndexChanged.connect(self._show_next_square)
        self.precision_box.currentIndexChanged.connect(self._update_plan)

        instruction = "Inside the frame, click every object without a mark and right-click every wrong mark."
        if len(self._labels) > 1:
            instruction += " A click marks the kind of object chosen here, also on a mark of another kind."
        instruction_label = create_label(instruction, is_wrapped=True)
        top_row = create_row(
            self.progress_label,
            self.scope_box,
            create_label("Aim for"),
            self.precision_box,
            stretched=self.progress_label,
        )
        instruction_row = create_row(instruction_label, self.label_box, stretched=instruction_label)
        buttons = create_button("Close", self.accept), self.back_button, self.next_button
        bottom_row = create_row(self.total_label, *buttons, stretched=self.total_label)
        self.set_rows(top_row, instruction_row, self.canvas, self.error_label, bottom_row, stretched=self.canvas)
        self._show_next_square()
        self.canvas.setFocus()

    def confirm_square(self) -> None:
        view = self._view
        assert view is not None
        edit = partial(spot_check.confirm_square, square=view.square, result=view.result, marks=self._marks)
        self.store_checks({view.entry.record: (view.result.proposal, edit)})
        if self.error_label.text():
            return
        self._checked_squares.append((view.entry, view.square.box))
        self.task.submit(partial(self.update_result, view.entry.record), None, self.error_label.show_text)
        self._show_next_square()

    def _show_next_square(self) -> None:
        scope = self.get_scope()

        def load_next_square() -> _SquareView | None:
            drawn = next(spot_check.draw_squares(self.list_entries(scope), self._seed), None)
            return self._load_square(drawn.entry, drawn.box) if drawn else None

        self._show_square(None)
        self.task.submit(load_next_square, self._show_square, self.error_label.show_text)
        self._update_plan()

    def _show_previous_square(self) -> None:
        entry, box = self._checked_squares.pop()
        self._show_square(None)
        self.task.submit(partial(self._load_square, entry, box), self._show_square, self.error_label.show_text)

    def _load_square(self, entry: ImageEntry, box: Box) -> _SquareView:
        margin = _MARGIN_SIDES * max(count.object_side for count in entry.counts.values())
        corners = np.add(box, (-margin, -margin, margin, margin)).clip(0, np.tile(entry.image_size, 2))
        x1, y1, x2, y2 = corners.round().astype(int).tolist()
        pixels = np.ascontiguousarray(self.open_raster(entry.record)[y1:y2, x1:x2])
        square = Square(box, tuple(entry.counts))
        return _SquareView(entry, square, self.session.read_result(entry.record), pixels, (x1, y1, x2, y2))

    def _show_square(self, view: _SquareView | None) -> None:
        self._view = view
        self.next_button.setEnabled(view is not None)
        self.back_button.setEnabled(bool(self._checked_squares))
        if view is None:
            self.canvas.set_image(None)
            return
        objects = view.result.counted_annotation.counted_objects
        self._marks = objects[mask_points_in_boxes(objects.centers, [view.crop_box])]
        self.canvas.annotation = view.result.annotation
        self.canvas.cell = view.square.box
        self.canvas.set_crop(view.pixels, view.crop_box, view.entry.image_size)
        self._show_marks()

    def _show_marks(self) -> None:
        view, marks = self._view, self._marks
        assert view is not None
        layers = {}
        for label, count in view.entry.counts.items():
            color = get_label_hex_color(self._labels.index(label))
            layers[label] = MarkerLayer(marks.centers[marks.labels == label], color, count.object_side)
        self.canvas.set_layers(layers)
        self.next_button.set_title(f"{view.square.mask_points(marks.centers, marks.labels).sum()} in the frame. Next")

    def _find_mark(self, x: float, y: float) -> tuple[int, float]:
        """Return the row of the square's nearest mark and its distance in widget pixels, which may be infinite."""
        view, marks = self._view, self._marks
        assert view is not None
        distances = np.hypot(*(marks.centers - (x, y)).T) * self.canvas.viewport.scale
        distances = np.append(np.where(view.square.mask_points(marks.centers, marks.labels), distances, np.inf), np.inf)
        return int(distances.argmin()), float(distances.min())

    def _get_marker_radius(self, row: int) -> float:
        assert self._view is not None
        count = self._view.entry.counts.get(self._marks.labels[row]) if row < len(self._marks) else None
        return compute_marker_radius(count.object_side, self.canvas.viewport.scale) if count else 0

    def _add_mark(self, x: float, y: float) -> None:
        if (view := self._view) is None:
            return
        label, (row, distance) = self.label_box.currentData(), self._find_mark(x, y)
        if label not in view.square.labels:
            label = view.square.labels[0]
        point: FloatArray = np.array([(x, y)]).round(2)
        if distance <= self._get_marker_radius(row) and self._marks.labels[row] != label:
            self._marks = self._marks.assign(np.array([row]), labels=label)
        elif distance > _DOUBLE_CLICK_RADIUS and mask_included_points(point, view.result.annotation.regions).all():
            proposal = view.result.proposal
            mark = Objects.from_points(
                point, label, sizes=None if proposal is None else proposal.estimate_sizes(point, label)
            )
            self._marks = self._marks.append(mark[view.square.mask_points(point, mark.labels)])
        self._show_marks()

    def _remove_mark(self, x: float, y: float) -> None:
        if self._view:
            row, distance = self._find_mark(x, y)
            if distance <= 1.5 * self._get_marker_radius(row):
                self._marks = self._marks.remove(np.array([row]))
                self._show_marks()

    def _update_plan(self) -> None:
        plan = partial(self._describe_plan, self.get_scope(), self.precision_box.currentData())
        self.task.submit(plan, lambda texts: self._show_plan(*texts))

    def _show_plan(self, progress_text: str, total_text: str) -> None:
        self.progress_label.setText(progress_text)
        self.total_label.setText(total_text)

    def _describe_plan(self, scope: Scope, precision: float) -> tuple[str, str]:
        entries = self.list_entries(scope)
        squares = list(islice(spot_check.draw_squares(entries, self._seed), spot_check.MAX_PLANNED_SQUARE_COUNT))
        totals = {label: corrected.estimate_total(entries) for label, corrected in self.survey.corrections.items()}
        label = max(totals, key=lambda label: totals[label].count)
        square_count = spot_check.count_required_squares(self.survey.corrections[label], entries, squares, precision)
        aim = f"±{precision:.0%}" + (f" for {label}" if len(totals) > 1 else "")
        if not squares:
            progress_text = "Everything is checked."
        elif square_count is None:
            progress_text = f"{aim} takes more than {len(squares):,} squares."
        elif square_count:
            progress_text = f"About {format_quantity(square_count, 'more square')} to reach {aim}."
        else:
            progress_text = f"{aim} is reached. Close, or go on to narrow the range."
        # The total is hidden until then, because stopping at a total that looks right would bias it.
        texts = [f"{label}: {format_estimate(total)}" for label, total in totals.items() if total.high]
        return progress_text, ", ".join(texts) if square_count == 0 else ""
