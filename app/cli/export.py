"""`maskcount export`."""

from pathlib import Path
from typing import Annotated

import typer

from ...annotation.formats.options import MIN_TILE_SIZE, ExportFormat, ExportOptions
from .options import AssumeFinishedOption, Device, DeviceOption, JsonOption, ModelOption, SeedOption
from .output import show_progress
from .transfer_output import print_transfer_result


def run_command(
    directory: Annotated[Path, typer.Argument(help="Images with LabelMe files.")],
    dataset_format: Annotated[ExportFormat, typer.Option("--format", case_sensitive=False, help="Dataset format.")],
    output: Annotated[
        Path, typer.Option(help="A new or empty directory; or a new .json (coco), .xml (cvat) or .csv (csv) file.")
    ],
    approved_only: Annotated[bool, typer.Option("--approved-only", help="Export only approved images.")] = False,
    assume_finished: AssumeFinishedOption = False,
    split: Annotated[str, typer.Option(help="Relative sizes of train, val and test.")] = "80,10,10",
    tile_size: Annotated[
        int | None, typer.Option(min=MIN_TILE_SIZE, help="fsc147: cut images into tiles of at most this side.")
    ] = None,
    model: ModelOption = None,
    device: DeviceOption = Device.AUTO,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Export the finished images of a directory as a dataset."""
    from ...annotation.formats.exporting import export_dataset

    if tile_size is not None and dataset_format is not ExportFormat.FSC147:
        raise typer.BadParameter("only the fsc147 format has tiles", param_hint="--tile-size")
    try:
        options = ExportOptions(
            approved_only=approved_only,
            assume_finished=assume_finished,
            split_weights=tuple(map(float, split.split(","))),
            seed=seed,
            tile_size=tile_size,
        )
    except ValueError as error:
        raise typer.BadParameter(f"{split!r}; expected three sizes such as 80,10,10", param_hint="--split") from error
    with show_progress("Exporting") as on_progress:
        result = export_dataset(directory, dataset_format, output, options, on_progress=on_progress)
    print_transfer_result(result, dataset_format, as_json=as_json)
