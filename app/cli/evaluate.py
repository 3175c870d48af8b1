"""`maskcount evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError
from .downloads import show_downloads
from .options import (
    AssumeFinishedOption,
    DeviceOption,
    ExemplarsOption,
    JsonOption,
    MatchOption,
    ModelOption,
    SeedOption,
)
from .output import ResultPrinter, print_note, show_progress

_COLUMNS = ["directory", "image_count", "mae", "rmse", "relative_error", "f1", "correction_rate", "coverage"]
_INTERACTIVE_COLUMNS = ["clicks_without_rescoring", "clicks_with_rescoring"]


def run_command(
    directories: Annotated[list[Path], typer.Argument(help="Directories of finished annotations.")],
    exemplars: ExemplarsOption = None,
    match: MatchOption = None,
    learn_from: Annotated[
        int, typer.Option(min=0, help="Learn from this many first images, and score the others without their boxes.")
    ] = 0,
    answers: Annotated[int, typer.Option(min=0, help="Score each image after this many true answers.")] = 0,
    interactive: Annotated[
        bool, typer.Option("--interactive", help="Also count a simulated annotator's clicks to a perfect annotation.")
    ] = False,
    assume_finished: AssumeFinishedOption = False,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Count from each file's rectangles alone and score against all its shapes."""
    from ...inference.count_settings import read_count_settings
    from ...training.directory_evaluation import evaluate_directory
    from ..counting import load_counter

    with ResultPrinter([*_COLUMNS, *_INTERACTIVE_COLUMNS] if interactive else _COLUMNS, as_json=as_json) as printer:
        for directory in directories:
            try:
                with show_downloads() as on_download:
                    model_path = read_count_settings(directory, model_path=model).model_path
                    counter = load_counter(model_path, device, seed, on_download)
                with show_progress("evaluating") as on_progress:
                    evaluation = evaluate_directory(
                        directory,
                        counter,
                        exemplars=exemplars,
                        match=match,
                        learn_from=learn_from,
                        answer_count=answers,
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
