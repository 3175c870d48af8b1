"""The line above the canvas that names the next step and shows the progress of a proposal."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QHBoxLayout, QProgressBar, QSizePolicy, QWidget

from ....annotation.model import Status
from ....annotation.objects import DEFAULT_LABEL
from ..theme import create_label, create_tool_button
from .carry_over import ExemplarCarrier
from .editor_canvas import EditorCanvas
from .proposer import Proposer
from .session import RECOMMENDED_EXEMPLAR_COUNT, EditorSession
from .sweep import Sweep
from .tools import Tool

_MESSAGE_MILLISECONDS = 4000
_REGION_STEPS = "then click the first corner or press Enter. Drag a corner to reshape; right-click to delete."
_TOOL_HINTS = {
    Tool.BOX: "Drag a tight box around one typical object. Esc returns to points.",
    Tool.NEGATIVE: "Drag a box around something that must not be counted. Esc returns to points.",
    Tool.SELECT: "Drag a box to select points. Esc returns to points.",
    Tool.LASSO: "Draw around the points to select them. Esc returns to points.",
    Tool.ERASE: "Drag over points to delete them. [ and ] resize the brush; Esc returns to points.",
    Tool.INCLUDE: f"Click the corners of the area to count, {_REGION_STEPS}",
    Tool.EXCLUDE: f"Click the corners of the area to leave out, {_REGION_STEPS}",
    Tool.COMMENT: "Click the position to comment on.",
}
_CORRECTION_HINT = "Click a missed object to add it, right-click a wrong point to delete it. Enter finishes the image."


class HintBar(QWidget):
    def __init__(
        self, session: EditorSession, canvas: EditorCanvas, proposer: Proposer, carrier: ExemplarCarrier, sweep: Sweep
    ) -> None:
        super().__init__()
        self._session, self._canvas, self._sweep = session, canvas, sweep
        self._proposer, self._carrier = proposer, carrier
        self.label = create_label()
        self.label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setFixedSize(120, 8)
        self.cancel_button = create_tool_button("Cancel counting (Esc)", "close")
        self.cancel_button.clicked.connect(proposer.cancel_request)
        self.setMinimumWidth(240)  # Showing the progress bar must not change the window's minimum size.
        self.setFixedHeight(self.fontMetrics().height() + 16)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(8, 0, 0, 0)
        layout.addWidget(self.label, 1)
        layout.addWidget(self.progress_bar)
        layout.addWidget(self.cancel_button)
        self._message = ""
        self._message_timer = QTimer(self, singleShot=True, interval=_MESSAGE_MILLISECONDS)
        self._message_timer.timeout.connect(self._clear_message)
        for signal in (session.changed, session.selection_changed, proposer.state_changed, sweep.changed):
            signal.connect(self._refresh)
        for signal in (session.edited, session.image_opened, canvas.tool_changed):
            signal.connect(self._clear_message)
        session.message_posted.connect(self._show_message)
        self._refresh()

    def _show_message(self, text: str) -> None:
        self._message = text
        self._message_timer.start()
        self._refresh()

    def _clear_message(self) -> None:
        self._message = ""
        self._refresh()

    def _refresh(self) -> None:
        self.label.setText(self._message or self._select_hint())
        if self.label.font().bold() != bool(self._message):
            font = self.label.font()
            font.setBold(bool(self._message))
            self.label.setFont(font)
        is_running, progress = self._proposer.is_running, self._proposer.progress
        if is_running:
            self.progress_bar.setMaximum(100 if progress else 0)
            self.progress_bar.setValue(round(100 * progress))
        self.progress_bar.setVisible(is_running)
        self.cancel_button.setVisible(is_running)

    def _select_hint(self) -> str:
        session, sweep = self._session, self._sweep
        if session.record is None:
            return "This directory has no images. Open another one with Ctrl+U."
        if session.read_only_reason:
            return "This image cannot be edited. Press D for the next one."
        if len(session.selection) > 1 or (session.selection and self._canvas.tool is not Tool.POINT):
            return f"{len(session.selection):,} selected. Delete removes, C confirms, 1–9 relabels, Esc deselects."
        if self._canvas.tool in _TOOL_HINTS:
            return _TOOL_HINTS[self._canvas.tool]
        if sweep.cells:
            return (
                f"Cell {sweep.index + 1} of {len(sweep.cells)}, {sweep.checked_count} checked. "
                "Correct its points, then press Space to check it off. Esc ends the sweep."
            )
        return self._describe_next_step()

    def _describe_next_step(self) -> str:
        session, status = self._session, self._session.annotation.status
        box_count = session.count_drawn_boxes(session.active_label)
        suffix = "" if session.active_label == DEFAULT_LABEL else f" labelled “{session.active_label}”"
        if status is Status.EXCLUDED:
            return "This image is excluded from the dataset. Press D for the next one."
        if session.is_complete and not len(session.proposed) and not self._proposer.is_running:
            return "This image is complete; corrections are saved as you make them. Press D for the next one."
        if status in (Status.UNREVIEWED, Status.NEEDS_REWORK):
            return _CORRECTION_HINT
        is_carried = any(exemplar.label == session.active_label for exemplar in self._carrier.carried)
        is_correcting = len(session.annotation.rejected) or not session.annotation.objects.is_box.all()
        if not is_carried and 0 < box_count < RECOMMENDED_EXEMPLAR_COUNT and not is_correcting:
            return f"Drag a box around another object ({box_count} of {RECOMMENDED_EXEMPLAR_COUNT})."
        if self._proposer.is_running:
            return "Counting… You can keep editing."
        if session.proposal is not None and session.proposal.progress < 1:
            return "Counting stopped before the whole image was done. Press F5 to count again."
        if session.proposal is not None and not any(session.counts.values()):
            return "Nothing was found. If the image has objects, drag a box around one; otherwise press Enter."
        if not is_carried and not box_count and session.proposal is None and is_correcting:
            return "Click each object, or drag a box around one to have the others found. Enter finishes the image."
        if not is_carried and not box_count and (session.proposal is None or len(session.labels) > 1):
            return f"Drag a tight box around one typical object{suffix}. Scroll to zoom in."
        return _CORRECTION_HINT
