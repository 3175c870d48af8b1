"""Training in a subprocess, on request or by itself as images are finished. The model goes to the run's directory."""

import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QProcess, Signal

from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from ...annotation.platforms import IS_WINDOWS
from ...annotation.project import Project, read_project
from ...annotation.storage import get_cache_directory, read_bytes, write_atomically
from ...inference.model_info import read_model_info
from ...training.schedule import is_fine_tuning_due, record_fine_tuning
from . import library
from .context import WindowContext
from .tasks import WindowTimer
from .worker import process
from .worker.client import WorkerTask

TRAIN_COMMAND = (sys.executable, "-P", "-m", "maskcount", "train")
_AUTOMATIC_SETTING = "model/improves_automatically"
# An image that was finished by mistake can be reopened within this time, without starting a run.
AUTOMATIC_DELAY_MILLISECONDS = 5000
_NICENESS = 10
# In a run of minutes, the Euclidean loss gives better points than the Bayesian loss.
_LIGHT_MODEL_ARGUMENTS = (
    "--from-scratch",
    "--preset",
    "bayesian",
    "--setting",
    "counting_loss=euclidean",
    "--steps",
    "2000",
)


class TrainingKind(Enum):
    FINE_TUNING = auto()
    LIGHT_MODEL = auto()


class TrainingRun(QObject):
    """One `maskcount train` process. It ends with `result` or `failure`, and `output_path` lasts until `discard`."""

    progressed = Signal()
    finished = Signal()

    def __init__(self, kind: TrainingKind, directory: Path, model_path: Path) -> None:
        """`model_path` is where the library will keep the model."""
        super().__init__()
        self.kind = kind
        self.directory = directory
        self.model_path = model_path
        self.output_path = get_cache_directory() / "training" / model_path.name
        self.stage = "Reading the finished images"
        self.progress = 0, 0
        self.losses: list[float] = []
        self.result: dict[str, Any] | None = None
        """The JSON row of `train`."""
        self.failure = ""
        """With a `result`, it names an image that was left out."""
        self._process = QProcess(self)
        self._process.setReadChannel(QProcess.ProcessChannel.StandardError)
        self._process.readyReadStandardError.connect(self._read_progress)
        self._process.started.connect(self._lower_priority)
        self._process.finished.connect(self._read_result)

    @property
    def is_running(self) -> bool:
        return self._process.state() != QProcess.ProcessState.NotRunning

    def start(self, arguments: Sequence[str]) -> None:
        with suppress(OSError):  # The subprocess reports an unwritable output path.
            self.output_path.parent.mkdir(parents=True, exist_ok=True)
        arguments = [str(self.directory), "--output", str(self.output_path), "--json", "--progress-json", *arguments]
        self._process.start(TRAIN_COMMAND[0], [*TRAIN_COMMAND[1:], *arguments])

    def discard(self) -> None:
        """Stop the process, without a signal, and delete its output."""
        if self.is_running:
            self._process.finished.disconnect(self._read_result)
            self._process.kill()
            self._process.waitForFinished()
            self.failure = "Training was stopped."
        self.output_path.unlink(missing_ok=True)

    def _lower_priority(self) -> None:
        """Training must not take CPU time from the window or from its proposals."""
        if not IS_WINDOWS:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._process.processId(), _NICENESS)

    def _read_progress(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data()).decode(errors="replace").strip()
            if line.startswith('{"'):
                progress = json.loads(line)
                self.stage = progress["stage"].capitalize()
                self.progress = progress["completed"], progress["total"]
                if progress.get("loss") is not None and math.isfinite(progress["loss"]):
                    self.losses.append(progress["loss"])
            elif line.startswith("error: ") and not self.failure:
                self.failure = line.removeprefix("error: ")
        self.progressed.emit()

    def _read_result(self, _exit_code: int, exit_status: QProcess.ExitStatus) -> None:
        self._read_progress()
        # The exit status is also 1 when training succeeded without an unreadable image, so the output decides.
        output_lines = bytes(self._process.readAllStandardOutput().data()).splitlines()
        if output_lines and exit_status == QProcess.ExitStatus.NormalExit:
            self.result = json.loads(output_lines[-1])
        else:
            self.failure = self.failure or "Training stopped unexpectedly."
        self.finished.emit()


class Trainer(QObject):
    """Runs one training at a time, whichever directory is open meanwhile."""

    changed = Signal()
    model_improved = Signal(str, object)
    """A sentence on the gain, and a function that restores the previous model."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self._state = context.directory_state
        self.run: TrainingRun | None = None
        self.outcome = ""
        """What the last run changed, in sentences."""
        self._finished_count: int | None = None
        self._timer = WindowTimer(self, AUTOMATIC_DELAY_MILLISECONDS, self._start_if_due)
        self._state.replaced.connect(self._forget_directory)
        self._state.scan_finished.connect(self._update_finished_count)
        self._state.annotation_saved.connect(self._follow_save)
        context.closing.connect(self.stop)

    @property
    def is_running(self) -> bool:
        return self.run is not None and self.run.is_running

    @property
    def is_automatic(self) -> bool:
        return bool(self._context.settings.value(_AUTOMATIC_SETTING, True, bool))

    @property
    def has_tunable_model(self) -> bool:
        """Whether the directory's model can be fine-tuned. Raises FileError."""
        return read_model_info(self._state.model_path).preset == "default"

    def set_automatic(self, is_automatic: bool) -> None:
        self._context.settings.setValue(_AUTOMATIC_SETTING, is_automatic)

    def count_finished_images(self) -> int:
        return sum(summary.completeness.is_complete for summary in self._state.summaries.values())

    def start_fine_tuning(self) -> None:
        run, state = self._create_run(TrainingKind.FINE_TUNING, ""), self._state
        finish = partial(self._finish_fine_tuning, run, state.project, self.count_finished_images())
        self._start_run(run, finish, ["--model", str(state.model_path)] if state.model_path else [])

    def start_light_model(self, max_minutes: int) -> None:
        run = self._create_run(TrainingKind.LIGHT_MODEL, " light")
        record = max(self._state.summaries.values(), key=lambda summary: summary.total_count).record
        finish = partial(self._finish_light_model, run, record)
        self._start_run(run, finish, [*_LIGHT_MODEL_ARGUMENTS, "--max-minutes", str(max_minutes)])

    def use_light_model(self) -> None:
        assert self.run is not None
        self._state.set_model_path(self.run.model_path, self.run.directory)

    def stop(self) -> None:
        self._timer.stop()
        if self.run:
            self.run.discard()
            self.changed.emit()

    def _create_run(self, kind: TrainingKind, name_suffix: str) -> TrainingRun:
        self.stop()
        self._state.flush_edits()
        directory = self._state.project.directory
        return TrainingRun(kind, directory, library.create_model_path(directory.name + name_suffix))

    def _start_run(self, run: TrainingRun, finish: Callable[[], str], arguments: list[str]) -> None:
        self.run = run
        self.outcome = ""
        run.progressed.connect(self.changed)
        run.finished.connect(partial(self._end_run, run, finish))
        run.start([*arguments, "--device", self._context.device, "--seed", str(self._context.seed)])
        self.changed.emit()

    def _forget_directory(self) -> None:
        self._timer.stop()
        self._finished_count = None

    def _update_finished_count(self) -> None:
        if self._finished_count is None:
            self._finished_count = self.count_finished_images()

    def _follow_save(self) -> None:
        """Only finishing an image starts a run; opening a finished directory does not."""
        if self._finished_count is not None:
            previous_count, self._finished_count = self._finished_count, self.count_finished_images()
            if self._finished_count > previous_count:
                self._timer.start()

    def _start_if_due(self) -> None:
        state = self._state
        if not self.is_automatic or self.is_running or state.model_override:
            return
        with suppress(FileError):  # Counting reports an unreadable model or project.
            if self.has_tunable_model and is_fine_tuning_due(state.project.directory, self.count_finished_images()):
                self.start_fine_tuning()

    def _finish_fine_tuning(self, run: TrainingRun, project: Project, finished_count: int) -> str:
        """Return the outcome. `project` is that of the run's directory when it started."""
        record_fine_tuning(run.directory, finished_count)
        if run.result is None:
            return f"The model was not changed. {run.failure}"
        summary = run.result["summary"]
        if not run.result["is_better"]:
            return f"The current model stays in use. {summary}"
        self._save_model(run)
        if read_project(run.directory).model != project.model:
            return f"Another model was chosen meanwhile; the new one is in the Model menu. {summary}"
        self._state.set_model_path(run.model_path, run.directory)
        outcome = f"“{run.directory.name}” has a new model. {summary}"
        self.model_improved.emit(outcome, partial(self._state.set_model_path, project.model_path, run.directory))
        return outcome

    def _finish_light_model(self, run: TrainingRun, record: ImageRecord) -> str:
        """Return the outcome. The speeds are measured on the image of `record`."""
        if run.result is None:
            return f"No model was trained. {run.failure}"
        self._save_model(run)
        task = WorkerTask(self._context.worker, partial(self._report_speeds, run, record), self._context.post_message)
        task.start(process.measure_speeds, record, [run.model_path, None])
        return _describe_light_model(read_model_info(run.model_path).labels, run.result["after"])

    def _report_speeds(self, run: TrainingRun, record: ImageRecord, seconds: list[float]) -> None:
        if run is self.run:
            self.outcome += (
                f"\n\nOn this machine it counts {record.image_path.name} in {seconds[0]:.2f} s, "
                f"and the shipped model in {seconds[1]:.2f} s."
            )
            self.changed.emit()

    def _save_model(self, run: TrainingRun) -> None:
        write_atomically(run.model_path, read_bytes(run.output_path), create_parents=True)

    def _end_run(self, run: TrainingRun, finish: Callable[[], str]) -> None:
        try:
            self.outcome = finish()
        except FileError as error:
            self.outcome = f"The model was not changed. {error}"
        if run.result and run.failure:
            self.outcome += f"\n\nLeft out: {run.failure}"
        run.discard()
        self.changed.emit()
        self._context.post_message(self.outcome)


def _describe_light_model(labels: Sequence[str], metrics: dict[str, Any] | None) -> str:
    text = f"The light model counts “{', '.join(labels)}”. "
    if not metrics:
        return text + "No finished image was left over to test it on."
    return text + (
        f"On the finished images that it did not train on ({metrics['image_count']:,}), its count error is "
        f"{metrics['relative_error']:.1%} and its F1 is {metrics['f1']:.2f}."
    )
