"""The progress and the outcome of the current training run."""

import itertools
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QDialog, QWidget

from .theme import create_label
from .training import Trainer, TrainingKind
from .widgets.charts import LineChart, Series
from .widgets.controls import ProgressRow, create_button
from .widgets.layout import create_column, create_row, set_panel_layout

_TITLES = {TrainingKind.FINE_TUNING: "Improve Model", TrainingKind.LIGHT_MODEL: "Train a Light Model"}
_LOSS_SMOOTHING = 0.85


class TrainingDialog(QDialog):
    """It is not modal, and closing it leaves the training running."""

    def __init__(self, trainer: Trainer, use_model: Callable[[Path, Path], object], parent: QWidget) -> None:
        """`use_model` takes a model file and the directory that is to use it."""
        super().__init__(parent)
        self._trainer = trainer
        self._use_model = use_model
        self.progress_row = ProgressRow()
        self.chart = LineChart("Step", "Training loss")
        self.resize(620, 420)
        self.outcome_label = create_label(is_wrapped=True)
        self.stop_button = create_button("Stop Training", trainer.stop)
        self.use_button = create_button("Use the Light Model", self._use_light_model)
        close_button = create_button("Close", self.reject, is_primary=True)
        buttons = create_row(self.stop_button, None, self.use_button, close_button)
        layout = create_column(self.progress_row, self.chart, self.outcome_label, buttons, stretched=self.chart)
        layout.setSpacing(10)
        set_panel_layout(self, layout, 14)
        close_button.setFocus()  # Space must not stop the training.
        trainer.changed.connect(self._show_run)
        self._show_run()

    def _show_run(self) -> None:
        if (run := self._trainer.run) is None:
            return
        self.setWindowTitle(f"{_TITLES[run.kind]} – {run.directory.name}")
        self.progress_row.show_progress(run.stage, *run.progress)
        self.progress_row.setVisible(run.is_running)
        self.stop_button.setVisible(run.is_running)
        self.use_button.setVisible(run.kind is TrainingKind.LIGHT_MODEL and run.model_path.exists())
        hint = "You can close this window and keep annotating."
        self.outcome_label.setText(hint if run.is_running else self._trainer.outcome or run.failure)
        steps = range(len(run.losses))
        means = itertools.accumulate(run.losses, lambda mean, loss: loss + _LOSS_SMOOTHING * (mean - loss))
        self.chart.set_series(
            [
                Series("", steps, run.losses, self.palette().mid().color().name(), has_markers=False),
                Series("", steps, list(means), self.palette().accent().color().name(), has_markers=False),
            ]
        )
        self.chart.setVisible(run.is_running or bool(run.losses))

    def _use_light_model(self) -> None:
        assert self._trainer.run is not None
        self._use_model(self._trainer.run.model_path, self._trainer.run.directory)
        self.accept()
