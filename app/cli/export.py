"""`maskcount export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.formats.options import MIN_TILE_SIZE, ExportFormat, ExportOptions
from ...annotation.formats.preview import ExportPreview, draw_contact_sheet
from ...annotation.formats.transfer import TransferResult
from ...annotation.images import encode_png
from ...annotation.storage import write_atomically
from ..exporting import create_box_fitter, export_dataset, preview_export
from .options import AssumeFinishedOption
from .output import ResultPrinter, print_note, show_progress
from .shared import SharedOptions, add_shared_options


@add_shared_options
def run_command(
    shared: SharedOptions,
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
) -> None:
    """Export the finished images of a directory as a dataset."""
    if tile_size is not None and dataset_format is not ExportFormat.FSC147:
        raise typer.BadParameter("only the fsc147 format has tiles", param_hint="--tile-size")
    if preview_image is not None and (preview_image.suffix.lower() != ".png" or preview_image.exists()):
        raise typer.BadParameter(f"{preview_image}; expected a new .png file", param_hint="--preview-image")
    try:
        options = ExportOptions(
            approved_only=approved_only,
            assume_finished=assume_finished,
            split_weights=tuple(map(float, split.split(","))),
            seed=shared.seed,
            tile_size=tile_size,
        )
    except ValueError as error:
        raise typer.BadParameter(f"{split!r}; expected three sizes such as 80,10,10", param_hint="--split") from error
    is_preview = preview or preview_image is not None
    if output is None and not is_preview:
        raise typer.BadParameter("it is required, except with --preview", param_hint="--output")
    fitter = create_box_fitter(directory, shared.model, shared.device, shared.on_download) if fit_boxes else None
    if output is None or is_preview:
        with show_progress("Previewing") as on_progress:
            outcome = preview_export(directory, dataset_format, options, fit_boxes=fitter, on_progress=on_progress)
        _print_preview(outcome, preview_image, shared)
    else:
        with show_progress("Exporting") as on_progress:
            result = export_dataset(
                directory, dataset_format, output, options, fit_boxes=fitter, on_progress=on_progress
            )
        print_transfer_result(result, dataset_format, shared)


def print_transfer_result(result: TransferResult, dataset_format: str, shared: SharedOptions) -> None:
    amounts = {"image_count": result.image_count, "object_count": result.object_count, **result.split_counts}
    row = {"output": str(result.output), "format": dataset_format, **amounts}
    with shared.open_printer(*row) as printer:
        _print_remarks(result, printer)
        if result.image_count or not result.failures:
            printer.print_row(row | {"omissions": list(map(asdict, result.omissions)), "notes": result.notes})


def _print_remarks(result: TransferResult, printer: ResultPrinter) -> None:
    for sentence in [*result.describe_omissions(), *result.notes]:
        print_note(sentence)
    for failure in result.failures:
        printer.print_failure(failure)


def _print_preview(preview: ExportPreview, image_path: Path | None, shared: SharedOptions) -> None:
    if preview.result.image_count:
        print_note(f"Would export {preview.result.describe_amounts()}.")
    with shared.open_printer("split", "label", "image_count", "object_count") as printer:
        _print_remarks(preview.result, printer)
        for total in preview.totals:
            printer.print_row(asdict(total))
        if image_path is not None and preview.crops:
            write_atomically(image_path, encode_png(draw_contact_sheet(preview.crops)))
