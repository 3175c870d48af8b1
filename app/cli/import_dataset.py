"""`maskcount import`."""

from pathlib import Path
from typing import Annotated

import typer

from ...annotation.formats.options import ImportFormat
from .options import DeviceOption, JsonOption, ModelOption, SeedOption
from .output import show_progress
from .transfer_output import print_transfer_result


def run_command(
    path: Annotated[Path, typer.Argument(help="The dataset's directory or annotation file.")],
    dataset_format: Annotated[ImportFormat, typer.Option("--format", case_sensitive=False, help="Dataset format.")],
    output: Annotated[Path, typer.Option(help="Directory for the images and LabelMe files. Existing files are kept.")],
    images: Annotated[Path | None, typer.Option(help="Directory of the images, if they are elsewhere.")] = None,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Import a dataset as images with LabelMe files."""
    from ...annotation.formats.importing import import_dataset

    with show_progress("Importing") as on_progress:
        result = import_dataset(path, dataset_format, output, images, on_progress=on_progress)
    print_transfer_result(result, dataset_format, as_json=as_json)
