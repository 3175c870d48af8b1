"""`maskcount count`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError
from .options import (
    AssumeFinishedOption,
    ExemplarsOption,
    MatchOption,
    NoLearningOption,
)
from .output import print_note, show_progress
from .shared import SharedOptions, add_shared_options

# Importing torch allocates a million objects, among which frequent garbage collections find nothing.
_COLLECTION_THRESHOLD = 100_000


@add_shared_options
def run_command(
    shared: SharedOptions,
    paths: Annotated[list[Path], typer.Argument(help="Images, or directories to search recursively.")],
    exemplars: ExemplarsOption = None,
    match: MatchOption = None,
    no_learning: NoLearningOption = False,
    output_directory: Annotated[
        Path | None, typer.Option(help="Write LabelMe files and overlay images here. An interrupted run resumes.")
    ] = None,
    background_words: Annotated[str, typer.Option(help="Comma-separated candidates for the background word.")] = "",
    assume_finished: AssumeFinishedOption = False,
) -> None:
    """Count the objects in images. No input file is changed."""
    gc.set_threshold(_COLLECTION_THRESHOLD)
    from ..counting import count_paths

    with (
        shared.open_printer("image", "label", "count", "interval") as printer,
        show_progress("counting") as on_progress,
    ):
        warned_image = None
        for row in count_paths(
            paths,
            exemplars=exemplars,
            match=match,
            use_learning=not no_learning,
            assume_finished=assume_finished,
            output_directory=output_directory,
            model_path=shared.model,
            device=shared.device,
            seed=shared.seed,
            background_words=[word.strip() for word in background_words.split(",") if word.strip()],
            on_note=print_note,
            on_progress=on_progress,
            on_download=shared.on_download,
        ):
            if isinstance(row, FileError):
                printer.print_failure(row)
                continue
            printer.print_row(vars(row))
            if row.warnings and not shared.as_json and row.image != warned_image:
                warned_image = row.image
                print_note(f"warning: {row.image}: {' '.join(row.warnings)}")
