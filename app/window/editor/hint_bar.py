"""The line above the canvas that names the next step and shows the progress of a proposal."""

from PySide6.QtWidgets import QProgressBar, QWidget

from ....annotation.model import Status
from ....annotation.objects import DEFAULT_LABEL
from ....annotation.proposal import EXEMPLAR_COUNT
from ..tasks import WindowTimer
from ..widgets.controls import ElidedLabel, create_tool_button
from ..widgets.layout import create_row
from .editor import Editor
from .session import Tool

_MESSAGE_MILLISECONDS = 4000
_REGION_STEPS = "or click its corners and press Enter. Drag a corner to reshape; right-click to delete."
_TOOL_HINTS = {
    Tool.BOX: "Drag a tight box around one typical object. Esc returns to points.",
    Tool.NEGATIVE: "Drag a box around something that must not be counted. Esc returns to points.",
    Tool.SELECT: "Drag a box to select points. Esc returns to points.",
    Tool.LASSO: "Draw around the points to select them. Esc returns to points.",
    Tool.ERASE: "Drag over points to delete them. [ and ] resize the brush; Esc returns to points.",
    Tool.INCLUDE: f"Drag over the area to count, {_REGION_STEPS}",
    Tool.EXCLUDE: f"Drag over the area to leave out, {_REGION_STEPS}",
    Tool.SCALE: "Drag a line along something of known length, as far from the camera as the objects are.",
    Tool.COMMENT: "Click the position to comment on.",
}
_CORRECTION_HINT = "Click a missed object to add it, right-click a wrong point to delete it. Enter finishes the image."


class HintBar(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self._session = session = editor.session
        self._proposer = proposer = editor.proposer
        self.label = ElidedLabel()
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setFixedSize(120, 8)
        self.cancel_button = create_tool_button("Cancel counting (Esc)", proposer.cancel_request, "close")
        self.setMinimumWidth(240)  # Showing the progress bar must not change the window's minimum size.
        self.setFixedHeight(self.fontMetrics().height() + 16)
        self.setLayout(create_row(8, self.label, self.progress_bar, self.cancel_button, stretched=self.label))
        self._message = ""
        self._message_timer = WindowTimer(self, _MESSAGE_MILLISECONDS, self._clear_message)
        signals = session.changed, session.selection_changed, proposer.state_changed, editor.sweep.changed
        for signal in (*signals, editor.loader.raster_loaded, editor.exemplars.changed):
            signal.connect(self._refresh)
        for signal in (session.edited, session.image_opened, session.tool_changed):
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
        session, sweep = self._session, self._editor.sweep
        if session.record is None:
            return "This directory has no images. Open another one with Ctrl+U." if self.isEnabled() else "Working…"
        if session.is_loading:
            return "Reading the image…"
        if session.read_only_reason:
            return "This image cannot be edited. Press D for the next one."
        if self._editor.loader.is_blank:
            return "Reading the image… A very large one can take a minute the first time."
        if len(session.selection) > 1 or (session.selection and session.tool is not Tool.POINT):
            return f"{len(session.selection):,} selected. Delete removes, C confirms, 1–9 relabels, Esc deselects."
        if session.tool in _TOOL_HINTS:
            return _TOOL_HINTS[session.tool]
        if len(session.other_match_points) and not sweep.cells:
            return "Should the objects with a pink ring be counted? Answer on the right."
        if session.snapshot and session.snapshot.changes and not sweep.cells and not session.is_complete:
            changes = session.snapshot.changes
            groups = {
                "added (ring)": changes.added,
                "removed (cross)": changes.removed,
                "relabelled (square)": changes.relabelled,
            }
            summary = ", ".join(f"{len(points):,} {name}" for name, points in groups.items() if len(points))
            return f"Learned from your corrections: {summary}. Esc clears the highlights."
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
        if session.is_complete and not session.annotation.is_finished:
            return "This image is imported, not checked. Enter marks it as checked; D opens the next one."
        if session.is_complete and not len(session.proposed) and not self._proposer.is_running:
            return "This image is complete; corrections are saved as you make them. Press D for the next one."
        if status in (Status.UNREVIEWED, Status.NEEDS_REWORK):
            return _CORRECTION_HINT
        is_carried = any(entry.exemplar.label == session.active_label for entry in self._editor.exemplars.shared)
        is_correcting = session.has_corrections
        if not is_carried and 0 < box_count < EXEMPLAR_COUNT and not is_correcting:
            return f"Drag a box around another object ({box_count} of {EXEMPLAR_COUNT})."
        if self._proposer.is_running:
            return "Counting… You can keep editing."
        if self._proposer.is_interrupted:
            return "Counting stopped before the whole image was done. Press F5 to count again."
        if session.proposal is not None and not any(session.counts.values()):
            return "Nothing was found. If the image has objects, drag a box around one; otherwise press Enter."
        if not is_carried and not box_count and session.proposal is None and is_correcting:
            return "Click each object, or drag a box around one to have the others found. Enter finishes the image."
        if not is_carried and not box_count and (session.proposal is None or len(session.labels) > 1):
            return f"Drag a tight box around one typical object{suffix}. Scroll to zoom in."
        return f"Drag an edge to fix a box. {_CORRECTION_HINT}" if session.style.shows_boxes else _CORRECTION_HINT
