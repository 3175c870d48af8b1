"""`maskcount evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError
from .downloads import show_downloads
from .options import (
    AssumeFinishedOption,
    Device,
    DeviceOption,
    ExemplarsOption,
    JsonOption,
    ModelOption,
    SeedOption,
)
from .output import ResultPrinter, print_note, show_progress

_COLUMNS = ["directory", "image_count", "mae", "rmse", "relative_error", "f1", "correction_rate", "coverage"]
_INTERACTIVE_COLUMNS = ["clicks_without_rescoring", "clicks_with_rescoring"]


def run_command(
    directories: Annotated[list[Path], typer.Argument(help="Directories of finished annotations.")],
    exemplars: ExemplarsOption = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", help="Also count a simulated annotator's clicks to a perfect annotation.")
    ] = False,
    assume_finished: AssumeFinishedOption = False,
    model: ModelOption = None,
    device: DeviceOption = Device.AUTO,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Count from each file's rectangles alone and score against all its shapes."""
    from ...inference.counter import Counter
    from ...training.directory_evaluation import evaluate_directory

    with show_downloads() as on_download:
        counter = Counter(model, device, seed, on_download=on_download)
    with ResultPrinter(_COLUMNS + _INTERACTIVE_COLUMNS * interactive, as_json=as_json) as printer:
        for directory in directories:
            try:
                with show_progress("evaluating") as on_progress:
                    evaluation = evaluate_directory(
                        directory,
                        counter,
                        exemplars=exemplars,
                        interactive=interactive,
                        assume_finished=assume_finished,
                        seed=seed,
                        on_note=print_note,
                        on_failure=printer.print_failure,
                        on_progress=on_progress,
                    )
            except FileError as error:
                printer.print_failure(error)
                continue
            clicks = asdict(evaluation.clicks) if evaluation.clicks else {}
            printer.print_row({"directory": str(directory), **asdict(evaluation.metrics), **clicks})
