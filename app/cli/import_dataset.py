"""`maskcount import`."""

from pathlib import Path
from typing import Annotated

import typer

from ...annotation.formats.importing import import_dataset
from ...annotation.formats.options import ImportFormat
from .export import print_transfer_result
from .output import show_progress
from .shared import SharedOptions, add_shared_options


@add_shared_options
def run_command(
    shared: SharedOptions,
    path: Annotated[Path, typer.Argument(help="The dataset's directory or annotation file.")],
    dataset_format: Annotated[ImportFormat, typer.Option("--format", case_sensitive=False, help="Dataset format.")],
    output: Annotated[Path, typer.Option(help="Directory for the images and LabelMe files. Existing files are kept.")],
    images: Annotated[Path | None, typer.Option(help="Directory of the images, if they are elsewhere.")] = None,
) -> None:
    """Import a dataset as images with LabelMe files."""
    with show_progress("Importing") as on_progress:
        result = import_dataset(path, dataset_format, output, images, on_progress=on_progress)
    print_transfer_result(result, dataset_format, shared)
