"""Quick check: yes-or-no questions on candidates, one at a time or as a grid. The owner applies the answers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast, override

import cv2
import numpy as np
from PySide6.QtCore import QEvent, QObject, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QImage, QKeyEvent, QKeySequence, QPainter, QPen
from PySide6.QtWidgets import QPushButton, QStackedWidget, QStyleOptionViewItem, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.images import Pixels, Raster
from ....annotation.model import Annotation
from ....annotation.objects import FloatArray, make_boxes
from ....annotation.proposal import Proposal, accept_candidates
from ....inference.questions import QUESTION_COUNT, answer_question, rank_questions
from ..canvas import BoxLayer, ImageCanvas, MarkerLayer, MarkerShape
from ..canvas.markers import Layer
from ..canvas.pyramid import convert_to_qimage
from ..canvas.viewport import Box, Viewport
from ..theme import create_label
from ..widgets.controls import MessageLabel, create_button
from ..widgets.grid import ItemGrid
from ..widgets.layout import create_column, create_row, set_panel_layout

_CROP_SIDES = 10
_MAX_CROP_LENGTH = 1000
_VIEW_SIDES = 6
_CELL_SIDES = 2.5
_CELL_SIZE = QSize(164, 184)
_REJECTED_COLOR = "#aab0b8"


@dataclass(frozen=True, eq=False)
class Question:
    record: ImageRecord
    proposal: Proposal
    row: int
    """The candidate, in `proposal`."""
    pixels: Pixels
    """The candidate and its surroundings."""
    box: Box
    """The candidate, in `pixels`."""
    neighbors: FloatArray
    """(N, 2) other counted objects, in `pixels`. They are shown so that no object is confirmed twice."""

    @property
    def key(self) -> Hashable:
        """It stays the same when the proposal's scores change."""
        return self.record, self.row

    @property
    def label(self) -> str:
        return self.proposal.labels[int(self.proposal.label_indices[self.row])]

    @property
    def is_proposed(self) -> bool:
        return bool(self.proposal.scores[self.row] >= self.proposal.threshold)

    @cached_property
    def image(self) -> QImage:
        return convert_to_qimage(self.pixels)

    def get_view_box(self, side_count: float) -> Box:
        """Return the square of `side_count` object sides around the candidate."""
        x, y = (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2
        radius = side_count * max(self.box[2] - self.box[0], self.box[3] - self.box[1], 4) / 2
        return x - radius, y - radius, x + radius, y + radius

    def create_layers(self) -> dict[str, Layer]:
        return {
            "neighbors": MarkerLayer(self.neighbors, "#ffffff", 0, MarkerShape.PLUS, padding=3),
            "candidate": BoxLayer(np.array([self.box]), "#ffffff"),
        }


type Answers = Sequence[tuple[Question, str | None]]
"""The label None means “not an object”."""


def create_questions(
    record: ImageRecord, raster: Raster, annotation: Annotation, proposal: Proposal, question_count: int
) -> list[Question]:
    """Return the most informative candidates first."""
    points = accept_candidates(annotation, proposal).counted_objects.centers
    boxes = make_boxes(proposal.points, proposal.sizes)
    rows = rank_questions(annotation, proposal, question_count).tolist()
    return [Question(record, proposal, row, *_crop_candidate(raster, boxes[row], points)) for row in rows]


def apply_answers(annotation: Annotation, answers: Answers) -> Annotation:
    for question, label in answers:
        annotation = answer_question(annotation, question.proposal, question.row, label)
    return annotation


def _crop_candidate(pixels: Raster, box: FloatArray, points: FloatArray) -> tuple[Pixels, Box, FloatArray]:
    """Return the surroundings of `box`, and in their coordinates `box` and the other (N, 2) `points` there."""
    corners = box.reshape(2, 2)
    center, radius = corners.mean(axis=0), _CROP_SIDES / 2 * max(float(np.ptp(corners, axis=0).max()), 4)
    start, stop = (center + np.array([[-radius], [radius]])).round().clip(0, pixels.shape[1::-1]).astype(int)
    offsets: FloatArray = points - center
    distances = np.abs(offsets).max(axis=1)
    scale = min(1.0, _MAX_CROP_LENGTH / (2 * radius))
    x1, y1, x2, y2 = ((corners - start) * scale).ravel().tolist()
    crop_size = np.ceil((stop - start) * scale).astype(int).tolist()
    crop = cast("Pixels", cv2.resize(pixels[start[1] : stop[1], start[0] : stop[0]], crop_size))
    neighbors = (points[(distances > 0.5) & (distances < radius)] - start) * scale
    return crop, (x1, y1, x2, y2), neighbors


class QuickCheck(QWidget):
    answered = Signal(object)
    """The Answers. Call `set_questions` afterwards."""
    skipped = Signal()
    undo_requested = Signal()
    close_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.questions: list[Question] = []
        """The first is the one that the single view shows."""
        self._colors: Mapping[str, str] = {}
        self.skipped_keys: set[Hashable] = set()
        self._grid_answers: dict[Hashable, str | None] = {}
        self.canvas = ImageCanvas()
        self.grid = ItemGrid(self._paint_cell, _CELL_SIZE, follows_pointer=True)
        self.grid.item_activated.connect(self._toggle_cell)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.canvas)
        self._pages.addWidget(self.grid)
        self._pages.installEventFilter(self)
        self.prompt_label = create_label(role="heading", is_wrapped=True)
        self.status_label = create_label(is_wrapped=True)
        self.stop_label = MessageLabel()
        self._mode_button = create_button("", lambda: self.set_grid_shown(not self.is_grid_shown))
        self._single_buttons = [
            create_button("Yes (Y)", self._accept, is_primary=True),
            create_button("No (N)", self._reject),
            create_button("Skip (S)", self._skip),
        ]
        self._grid_button = create_button("Confirm all (Enter)", self._accept, is_primary=True)
        undo_button = create_button("Undo (Backspace)", self._undo)
        close_button = create_button("Done (Esc)", self.close_requested.emit)
        header = create_row(self.prompt_label, self._mode_button, close_button, stretched=self.prompt_label)
        footer = create_row(
            *self._single_buttons, self._grid_button, undo_button, 12, self.status_label, stretched=self.status_label
        )
        set_panel_layout(self, create_column(header, self._pages, self.stop_label, footer, stretched=self._pages))
        for widget in (self.canvas, self.grid, *self.findChildren(QPushButton)):
            widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._show_questions()

    @property
    def is_grid_shown(self) -> bool:
        return self._pages.currentWidget() is self.grid

    def set_grid_shown(self, is_shown: bool) -> None:
        self._pages.setCurrentWidget(self.grid if is_shown else self.canvas)
        self._show_questions()

    def set_labels(self, colors: Mapping[str, str]) -> None:
        """`colors` maps each label to "#rrggbb", in the order of the number keys."""
        self._colors = colors

    def set_questions(self, questions: Sequence[Question]) -> None:
        """The most informative comes first. One that is on screen and still listed stays there until it is answered."""
        ranks = {question.key: rank for rank, question in enumerate(self.questions)}
        unskipped = [question for question in questions if question.key not in self.skipped_keys]
        self.questions = sorted(unskipped, key=lambda question: ranks.get(question.key, len(ranks)))
        self._show_questions()

    def set_status(self, text: str, *, is_worthwhile: bool) -> None:
        self.status_label.setText(text)
        self.stop_label.show_text("" if is_worthwhile else "More answers would change little. You can stop here.")

    def clear(self) -> None:
        """Forget the questions, including which ones were skipped."""
        self.skipped_keys.clear()
        self._grid_answers.clear()
        self.set_questions([])

    def _show_questions(self) -> None:
        is_grid = self.is_grid_shown
        self._mode_button.setText("One at a time (G)" if is_grid else "Grid (G)")
        for button in (*self._single_buttons, self._grid_button):
            button.setVisible(is_grid == (button is self._grid_button))
            button.setEnabled(bool(self.questions))
        # Enter answers every cell, so none may be scrolled out of view.
        cell_count = min(QUESTION_COUNT, self.grid.count_fitting_cells(self._pages.size()))
        self.grid.set_items(self.questions[:cell_count] if is_grid else [])
        if not self.questions:
            self.prompt_label.setText("There is nothing to ask.")
            self.canvas.set_image(None)
            return
        question = self.questions[0]
        if is_grid:
            prompt = "Click each wrong answer to change it. A plus marks an object that is already counted."
        else:
            prompt = f"Is the box on one {question.label} that has no plus? A plus marks what is already counted."
            self.canvas.set_image(question.pixels, keep_view=True)
            self.canvas.set_layers(question.create_layers())
            self.canvas.fit_box(question.get_view_box(_VIEW_SIDES))
        keys = ", ".join(f"{number} {label}" for number, label in zip(range(1, 10), self._colors, strict=False))
        self.prompt_label.setText(f"{prompt}\nPick a label with its key: {keys}" if len(self._colors) > 1 else prompt)

    def _get_grid_answer(self, question: Question) -> str | None:
        return self._grid_answers.get(question.key, question.label if question.is_proposed else None)

    def _paint_cell(self, painter: QPainter, option: QStyleOptionViewItem, question: Question) -> None:
        side, answer = _CELL_SIZE.width() - 8, self._get_grid_answer(question)
        rect, viewport = QRect(0, 0, side, side), Viewport.fit_box((side, side), question.get_view_box(_CELL_SIDES))
        color = QColor(_REJECTED_COLOR if answer is None else self._colors.get(answer, "#ffffff"))
        painter.save()
        painter.translate(option.rect.left() + 4, option.rect.top() + 2)
        caption = QRect(0, side, side, _CELL_SIZE.height() - side - 6)
        painter.fillRect(caption, color)
        painter.setPen(QColor("#14171b"))
        text = option.fontMetrics.elidedText(f"✓ {answer}" if answer else "✗ no", Qt.TextElideMode.ElideRight, side)
        painter.drawText(caption, Qt.AlignmentFlag.AlignCenter, text)
        painter.setClipRect(rect, Qt.ClipOperation.IntersectClip)
        painter.fillRect(rect, Qt.GlobalColor.black)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(viewport.map_box((0, 0, *question.pixels.shape[1::-1])), question.image)
        for layer in question.create_layers().values():
            layer.paint(painter, viewport, rect)
        if question is self.grid.get_current_item():
            painter.setPen(QPen(option.palette.accent(), 6))
            painter.drawRect(rect)
        painter.restore()

    def _toggle_cell(self, question: Question) -> None:
        self._grid_answers[question.key] = None if self._get_grid_answer(question) else question.label
        self.grid.repaint_items()

    def _send_answers(self, answers: Answers) -> None:
        if answers:
            self.questions = []  # A second key press must not answer the same question again.
            self._grid_answers.clear()
            self.answered.emit(answers)

    def _choose_label(self, label: str | None) -> None:
        if not self.is_grid_shown:
            self._send_answers([(question, label) for question in self.questions[:1]])
        elif question := self.grid.get_current_item():
            self._grid_answers[question.key] = label
            self.grid.repaint_items()

    def _accept(self) -> None:
        if self.is_grid_shown:
            shown = self.questions[: len(self.grid.items)]
            self._send_answers([(question, self._get_grid_answer(question)) for question in shown])
        elif self.questions:
            self._choose_label(self.questions[0].label)

    def _reject(self) -> None:
        self._choose_label(None)

    def _skip(self) -> None:
        if self.questions and not self.is_grid_shown:
            self.skipped_keys.add(self.questions[0].key)
            self.set_questions(self.questions)
            self.skipped.emit()

    def _undo(self) -> None:
        self.questions = []
        self.undo_requested.emit()

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and self.is_grid_shown and self.questions:
            self._show_questions()
        return False

    @override
    def event(self, event: QEvent) -> bool:
        # The window's shortcuts must not act on the image behind this widget.
        if event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent):
            is_plain = not event.modifiers() & (Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier)
            event.setAccepted(is_plain or event.matches(QKeySequence.StandardKey.Undo))
            return True
        return super().event(event)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        key, keys, labels = Qt.Key(event.key()), Qt.Key, list(self._colors)[:9]
        if event.isAutoRepeat():
            return
        if 0 <= key - keys.Key_1 < len(labels):
            self._choose_label(labels[key - keys.Key_1])
        elif key in (keys.Key_Return, keys.Key_Enter) or (key == keys.Key_Y and not self.is_grid_shown):
            self._accept()
        elif key in (keys.Key_N, keys.Key_X, keys.Key_Delete):
            self._reject()
        elif key == keys.Key_S:
            self._skip()
        elif key == keys.Key_G:
            self.set_grid_shown(not self.is_grid_shown)
        elif key == keys.Key_Backspace or event.matches(QKeySequence.StandardKey.Undo):
            self._undo()
        elif key == keys.Key_Escape:
            self.close_requested.emit()
        elif self.is_grid_shown and (question := self.grid.get_current_item()) and key in (keys.Key_Space, keys.Key_Y):
            self._toggle_cell(question)
        elif key in (keys.Key_Left, keys.Key_Right, keys.Key_Up, keys.Key_Down):
            self.grid.keyPressEvent(event)
