"""“Improve model”: fine-tuning in a subprocess, with progress, a loss plot and a comparison."""

import itertools
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numpy as np
from PySide6.QtCore import QPointF, QProcess, Qt
from PySide6.QtGui import QKeyEvent, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QProgressBar, QVBoxLayout, QWidget

from ...annotation.storage import get_cache_directory, read_bytes, write_atomically
from . import library
from .context import WindowContext
from .theme import create_label

TRAIN_COMMAND = (sys.executable, "-P", "-m", "maskcount", "train")


class LossPlot(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.losses: list[float] = []
        self.setMinimumSize(440, 170)

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), self.palette().base())
            painter.setPen(self.palette().placeholderText().color())
            caption = f"Training loss: {self.losses[-1]:.3g}" if self.losses else "Training loss"
            painter.drawText(self.rect().adjusted(8, 6, -8, -6), Qt.AlignmentFlag.AlignRight, caption)
            if len(self.losses) < 2:
                return
            xs = np.linspace(8, self.width() - 8, len(self.losses))
            averages = list(itertools.accumulate(self.losses, lambda average, loss: 0.85 * average + 0.15 * loss))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for values, pen in (
                (self.losses, QPen(self.palette().mid(), 1)),
                (averages, QPen(self.palette().accent(), 2)),
            ):
                ys = np.interp(values, [min(0, *self.losses), max(self.losses)], [self.height() - 8, 26])
                painter.setPen(pen)
                painter.drawPolyline(QPolygonF([QPointF(x, y) for x, y in zip(xs, ys, strict=True)]))


def describe_comparison(result: dict[str, Any]) -> str:
    before, after = result.get("before"), result.get("after")
    if not before or not after:
        return "No finished image was left over to test the new model on. Finish more images, then try again."
    image_count = result["validation_image_count"]
    return (
        f"On {image_count} finished {'image' if image_count == 1 else 'images'} that it did not train on:\n"
        f"Count error: {before['relative_error']:.1%} before, {after['relative_error']:.1%} after\n"
        f"Point agreement (F1): {before['f1']:.2f} before, {after['f1']:.2f} after"
    )


class TrainingDialog(QDialog):
    """Starts training at once. It is not modal, so annotation continues; closing it cancels the training."""

    def __init__(self, context: WindowContext, directory: Path, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Improve model")
        self._context, self._directory = context, directory
        self._model_path = library.create_model_path(directory.name)
        # The model is moved into the library only if it is better.
        self._output_path = get_cache_directory() / "training" / self._model_path.name
        self._failure = ""
        self.status_label = create_label("Reading the finished images…", "heading", is_wrapped=True)
        self.detail_label = create_label("You can keep annotating while it runs.", is_wrapped=True)
        self.plot = LossPlot()
        self._progress_bar = QProgressBar(maximum=0, textVisible=False)
        self._buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self._buttons.button(QDialogButtonBox.StandardButton.Cancel).setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.setSpacing(10)
        for widget in (self.status_label, self._progress_bar, self.plot, self.detail_label, self._buttons):
            layout.addWidget(widget, widget is self.plot)

        self.process = QProcess(self)
        self.process.setReadChannel(QProcess.ProcessChannel.StandardError)
        self.process.readyReadStandardError.connect(self._read_progress)
        self.process.started.connect(self._lower_priority)
        self.process.finished.connect(self._show_result)
        context.flush_edits()
        with suppress(OSError):  # The subprocess reports an unwritable output path.
            self._output_path.parent.mkdir(parents=True, exist_ok=True)
        arguments = [str(directory), "--output", str(self._output_path), "--json", "--progress-json"]
        arguments += ["--device", context.device, "--seed", str(context.seed)]
        if context.model_path:
            arguments += ["--model", str(context.model_path)]
        self.process.start(TRAIN_COMMAND[0], [*TRAIN_COMMAND[1:], *arguments])

    @property
    def is_running(self) -> bool:
        return self.process.state() != QProcess.ProcessState.NotRunning

    @override
    def reject(self) -> None:
        if self.is_running:
            self.process.finished.disconnect(self._show_result)
            self.process.kill()
            self.process.waitForFinished()
        self._output_path.unlink(missing_ok=True)
        super().reject()

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        """A key that is meant for the editor must not cancel the training."""
        if not self.is_running:
            super().keyPressEvent(event)

    def _lower_priority(self) -> None:
        """Training must not take CPU time from the window or from its proposals."""
        if sys.platform != "win32":
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self.process.processId(), 10)

    def _read_progress(self) -> None:
        while self.process.canReadLine():
            line = bytes(self.process.readLine().data()).decode(errors="replace").strip()
            if line.startswith('{"'):
                self._show_progress(json.loads(line))
            elif line and not self._failure.startswith("error: "):
                self._failure = line

    def _show_progress(self, progress: dict[str, Any]) -> None:
        self.status_label.setText(f"{progress['stage'].capitalize()}: {progress['completed']} of {progress['total']}")
        self._progress_bar.setMaximum(progress["total"])
        self._progress_bar.setValue(progress["completed"])
        if progress.get("loss") is not None and np.isfinite(progress["loss"]):
            self.plot.losses.append(progress["loss"])
            self.plot.update()

    def _show_result(self, exit_code: int, exit_status: QProcess.ExitStatus) -> None:
        self._read_progress()
        self._progress_bar.hide()
        self.plot.setVisible(bool(self.plot.losses))
        self._buttons.setStandardButtons(QDialogButtonBox.StandardButton.Close)
        # The exit status is also 1 when training succeeded without an unreadable image, so the output decides.
        output_lines = bytes(self.process.readAllStandardOutput().data()).splitlines()
        if not output_lines or exit_status != QProcess.ExitStatus.NormalExit:
            self.status_label.setText("The model was not changed.")
            self.detail_label.setText(self._failure.removeprefix("error: ") or "Training stopped unexpectedly.")
            return
        result = json.loads(output_lines[-1])
        note = f"\n\nLeft out: {self._failure.removeprefix('error: ')}" if exit_code else ""
        self.detail_label.setText(describe_comparison(result) + note)
        if result["is_better"]:
            write_atomically(self._model_path, read_bytes(self._output_path), create_parents=True)
            self._context.library_changed.emit()
            self._context.set_model_path(self._model_path)
            self.status_label.setText("The new model is better and is now in use. Earlier ones are in the Model menu.")
        else:
            self.status_label.setText("The new model is not better, so the current one stays in use.")
        self._output_path.unlink(missing_ok=True)
