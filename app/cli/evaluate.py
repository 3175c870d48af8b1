"""`maskcount evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError
from .options import (
    AssumeFinishedOption,
    ExemplarsOption,
    MatchOption,
)
from .output import print_note, show_progress
from .shared import SharedOptions, add_shared_options

_COLUMNS = ["directory", "image_count", "mae", "rmse", "relative_error", "f1", "correction_rate", "coverage"]
_INTERACTIVE_COLUMNS = ["clicks_without_rescoring", "clicks_with_rescoring"]


@add_shared_options
def run_command(
    shared: SharedOptions,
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
) -> None:
    """Count from each file's rectangles alone and score against all its shapes."""
    from ...inference.count_settings import read_count_settings
    from ...training.directory_evaluation import evaluate_directory
    from ..counting import load_counter

    with shared.open_printer(*_COLUMNS, *(_INTERACTIVE_COLUMNS if interactive else ())) as printer:
        for directory in directories:
            try:
                model_path = read_count_settings(directory, model_path=shared.model).model_path
                counter = load_counter(model_path, shared.device, shared.seed, shared.on_download)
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
                        seed=shared.seed,
                        on_note=print_note,
                        on_failure=printer.print_failure,
                        on_progress=on_progress,
                    )
            except FileError as error:
                printer.print_failure(error)
                continue
            clicks = asdict(evaluation.clicks) if evaluation.clicks else {}
            printer.print_row({"directory": str(directory), **asdict(evaluation.metrics), **clicks})
