"""The progress and the outcome of the current training run."""

import itertools

from PySide6.QtCore import QSize
from PySide6.QtWidgets import QWidget

from .theme import create_label
from .training import Trainer, TrainingKind
from .widgets.charts import LineChart, Series
from .widgets.controls import ProgressRow, create_button
from .widgets.dialogs import Dialog
from .widgets.layout import create_row

_TITLES = {TrainingKind.FINE_TUNING: "Improve Model", TrainingKind.LIGHT_MODEL: "Train a Light Model"}
_LOSS_SMOOTHING = 0.85


class TrainingDialog(Dialog):
    """It is not modal, and closing it leaves the training running."""

    def __init__(self, trainer: Trainer, parent: QWidget) -> None:
        super().__init__(parent, "", QSize(620, 420), is_reused=True)
        self._trainer = trainer
        self.progress_row = ProgressRow()
        self.chart = LineChart("Step", "Training loss")
        self.outcome_label = create_label(is_wrapped=True)
        self.stop_button = create_button("Stop Training", trainer.stop)
        self.use_button = create_button("Use the Light Model", trainer.use_light_model)
        self.use_button.clicked.connect(self.accept)
        close_button = create_button("Close", self.reject, is_primary=True)
        buttons = create_row(self.stop_button, None, self.use_button, close_button)
        self.set_rows(self.progress_row, self.chart, self.outcome_label, buttons, stretched=self.chart)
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
