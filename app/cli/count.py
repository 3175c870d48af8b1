"""`maskcount count`."""

import gc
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
    NoLearningOption,
    SeedOption,
)
from .output import ResultPrinter, print_note, show_progress

# Importing torch allocates a million objects, among which frequent garbage collections find nothing.
_COLLECTION_THRESHOLD = 100_000


def run_command(
    paths: Annotated[list[Path], typer.Argument(help="Images, or directories to search recursively.")],
    exemplars: ExemplarsOption = None,
    match: MatchOption = None,
    no_learning: NoLearningOption = False,
    output_directory: Annotated[
        Path | None, typer.Option(help="Write LabelMe files and overlay images here. An interrupted run resumes.")
    ] = None,
    background_words: Annotated[str, typer.Option(help="Comma-separated candidates for the background word.")] = "",
    assume_finished: AssumeFinishedOption = False,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Count the objects in images. No input file is changed."""
    gc.set_threshold(_COLLECTION_THRESHOLD)
    from ..counting import count_paths

    with (
        ResultPrinter(["image", "label", "count", "interval"], as_json=as_json) as printer,
        show_progress("counting") as on_progress,
        show_downloads() as on_download,
    ):
        warned_image = None
        for row in count_paths(
            paths,
            exemplars=exemplars,
            match=match,
            use_learning=not no_learning,
            assume_finished=assume_finished,
            output_directory=output_directory,
            model_path=model,
            device=device,
            seed=seed,
            background_words=[word.strip() for word in background_words.split(",") if word.strip()],
            on_note=print_note,
            on_progress=on_progress,
            on_download=on_download,
        ):
            if isinstance(row, FileError):
                printer.print_failure(row)
                continue
            printer.print_row(vars(row))
            if row.warnings and not as_json and row.image != warned_image:
                warned_image = row.image
                print_note(f"warning: {row.image}: {' '.join(row.warnings)}")
