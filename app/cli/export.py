"""`maskcount export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...annotation.formats.options import MIN_TILE_SIZE, ExportFormat, ExportOptions
from .downloads import show_downloads
from .options import AssumeFinishedOption, DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter, print_note, show_progress
from .transfer_output import print_remarks, print_transfer_result

if TYPE_CHECKING:
    from ...annotation.formats.preview import ExportPreview


def run_command(
    directory: Annotated[Path, typer.Argument(help="Images with LabelMe files.")],
    dataset_format: Annotated[ExportFormat, typer.Option("--format", case_sensitive=False, help="Dataset format.")],
    output: Annotated[
        Path | None,
        typer.Option(help="A new or empty directory; or a new .json (coco), .xml (cvat), .csv or .geojson file."),
    ] = None,
    fit_boxes: Annotated[
        bool, typer.Option("--fit-boxes", help="Let the model give a box to each point that has none.")
    ] = False,
    preview: Annotated[
        bool, typer.Option("--preview", help="Print what would be exported, and export nothing.")
    ] = False,
    preview_image: Annotated[
        Path | None, typer.Option(help="As --preview, and save sample crops with their boxes as this new .png file.")
    ] = None,
    approved_only: Annotated[bool, typer.Option("--approved-only", help="Export only approved images.")] = False,
    assume_finished: AssumeFinishedOption = False,
    split: Annotated[str, typer.Option(help="Relative sizes of train, val and test.")] = "80,10,10",
    tile_size: Annotated[
        int | None, typer.Option(min=MIN_TILE_SIZE, help="fsc147: cut images into tiles of at most this side.")
    ] = None,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Export the finished images of a directory as a dataset."""
    from ..exporting import create_box_fitter, export_dataset, preview_export

    if tile_size is not None and dataset_format is not ExportFormat.FSC147:
        raise typer.BadParameter("only the fsc147 format has tiles", param_hint="--tile-size")
    if preview_image is not None and (preview_image.suffix.lower() != ".png" or preview_image.exists()):
        raise typer.BadParameter(f"{preview_image}; expected a new .png file", param_hint="--preview-image")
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
    is_preview = preview or preview_image is not None
    if output is None and not is_preview:
        raise typer.BadParameter("it is required, except with --preview", param_hint="--output")
    with show_downloads() as on_download:
        fitter = create_box_fitter(directory, model, device, on_download) if fit_boxes else None
        if output is None or is_preview:
            with show_progress("Previewing") as on_progress:
                outcome = preview_export(directory, dataset_format, options, fit_boxes=fitter, on_progress=on_progress)
            _print_preview(outcome, preview_image, as_json=as_json)
        else:
            with show_progress("Exporting") as on_progress:
                result = export_dataset(
                    directory, dataset_format, output, options, fit_boxes=fitter, on_progress=on_progress
                )
            print_transfer_result(result, dataset_format, as_json=as_json)


def _print_preview(preview: ExportPreview, image_path: Path | None, *, as_json: bool) -> None:
    from ...annotation.formats.preview import draw_contact_sheet
    from ...annotation.images import encode_png
    from ...annotation.storage import write_atomically

    if preview.result.image_count:
        print_note(f"Would export {preview.result.describe_amounts()}.")
    with ResultPrinter(["split", "label", "image_count", "object_count"], as_json=as_json) as printer:
        print_remarks(preview.result, printer)
        for total in preview.totals:
            printer.print_row(asdict(total))
        if image_path is not None and preview.crops:
            write_atomically(image_path, encode_png(draw_contact_sheet(preview.crops)))
