"""`maskcount train`."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ...inference.config import ModelConfig
from ...training.progress import Progress, ProgressCallback
from .downloads import show_downloads
from .options import AssumeFinishedOption, DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter, print_note

_NOTE_INTERVAL_SECONDS = 10


class Preset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"
    BAYESIAN = "bayesian"


def run_command(
    directories: Annotated[list[Path], typer.Argument(help="Directories of finished annotations.")],
    output: Annotated[Path, typer.Option(help="The model file to write.")],
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Train new weights.")] = False,
    preset: Annotated[Preset, typer.Option(help="The architecture, with --from-scratch.")] = Preset.DEFAULT,
    setting: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Change a setting of the preset.")
    ] = None,
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A directory that only calibrates the interval.")
    ] = None,
    appearance_label: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="A label that marks only one appearance of its kind.")
    ] = None,
    max_minutes: Annotated[float | None, typer.Option(min=0.01, help="Fit the schedule into this time.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Number of optimization steps.")] = None,
    progress_json: Annotated[bool, typer.Option("--progress-json", help="Print progress as JSON on stderr.")] = False,
    assume_finished: AssumeFinishedOption = False,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a model on finished images, or train one from scratch."""
    if not from_scratch and (setting or hold_out or appearance_label or preset != Preset.DEFAULT):
        raise typer.BadParameter("--preset, --setting, --hold-out and --appearance-label need --from-scratch")
    try:
        config = ModelConfig.from_preset(preset.value, dict(item.partition("=")[::2] for item in setting or []))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--setting") from error

    from ...training.run import train_model

    with ResultPrinter(["output", "model", "image_count", "relative_error", "f1"], as_json=as_json) as printer:
        with show_downloads() as on_download, _show_training_progress(progress_json) as report:
            result = train_model(
                directories,
                output,
                from_scratch=from_scratch,
                config=config,
                model_path=model,
                device=device,
                seed=seed,
                max_minutes=max_minutes,
                step_count=steps,
                held_out_names=hold_out or (),
                appearance_labels=appearance_label or (),
                assume_finished=assume_finished,
                on_note=print_note,
                on_failure=printer.print_failure,
                on_download=on_download,
                report=report,
            )
        if result is None:
            return
        metrics = {"before": result.before and asdict(result.before), "after": result.after and asdict(result.after)}
        if as_json:
            summary = {
                "is_better": result.is_better,
                "is_written": result.is_written,
                "summary": result.summary,
                "validation_image_count": result.after.image_count if result.after else 0,
            }
            printer.print_row({"output": str(output), **metrics, **summary})
            return
        for name, values in metrics.items():
            if values:
                printer.print_row({"output": str(output), "model": name, **values})
        if result.before:
            print_note(result.summary)


@contextmanager
def _show_training_progress(as_json: bool) -> Iterator[ProgressCallback]:
    """Print a line now and then instead of a bar, so that the log of a long run stays readable."""
    stage, first_completed, start_time, note_time = "", 0, 0.0, 0.0

    def report(progress: Progress) -> None:
        nonlocal stage, first_completed, start_time, note_time
        now = time.monotonic()
        if as_json:
            print_note(json.dumps(asdict(progress)))
        elif progress.stage != stage or now > note_time + _NOTE_INTERVAL_SECONDS:
            line, note_time = f"{progress.stage}: {progress.completed}/{progress.total}", now
            if progress.stage != stage:
                stage, first_completed, start_time = progress.stage, progress.completed, now
            elif progress.completed > first_completed:
                rate = (progress.completed - first_completed) / (now - start_time)
                line += f", {(progress.total - progress.completed) / rate / 60:.1f} min left"
            print_note(line if progress.loss is None else f"{line}, loss {progress.loss:.3f}")

    yield report
