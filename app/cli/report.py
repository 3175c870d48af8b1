"""`maskcount report`."""

from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError, MaskCountError, describe_os_error
from ...inference.survey.groups import GroupBy, Grouping
from ...inference.survey.model import ImageState
from ...inference.survey.spot_check import estimate_corrected_totals
from ...inference.survey.statistics import GroupSummary, summarize_groups
from ...inference.survey.survey import Survey
from ..reports import messages
from ..reports.csv_report import encode_summary, write_group_csv
from ..reports.marked_images import write_marked_images
from ..reports.report import REPORT_SUFFIXES, count_pending_images, write_report
from .options import AssumeFinishedOption, Device, DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter, print_note, show_progress

_COLUMNS = ("group", "label", "mean", "interval", "total", "images", "checked")


def run_command(
    directory: Annotated[Path, typer.Argument(help="Directory of images, searched recursively.")],
    output: Annotated[Path, typer.Option(help="Report file: .html, or .csv with one row per image and label.")],
    exemplars: Annotated[
        Path | None, typer.Option(help="Count the images without a count from this LabelMe file or exemplar set.")
    ] = None,
    group_csv: Annotated[Path | None, typer.Option(help="Also write one CSV row per group and label.")] = None,
    marked_images: Annotated[
        Path | None, typer.Option(help="Also write marked images at full resolution into this directory.")
    ] = None,
    group_by: Annotated[GroupBy | None, typer.Option(help="Grouping for this run. Default: as in the window.")] = None,
    gap_minutes: Annotated[
        int | None, typer.Option(min=1, help="Group by capture time; a pause this long starts a new group.")
    ] = None,
    assume_finished: AssumeFinishedOption = False,
    model: ModelOption = None,
    device: DeviceOption = Device.AUTO,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Write a report of the counts per group and per image. No file in DIRECTORY is changed."""
    if output.suffix.lower() not in REPORT_SUFFIXES:
        raise typer.BadParameter(f"{output.name!r} does not end in .html or .csv", param_hint="--output")
    if gap_minutes and group_by not in (None, GroupBy.TIME):
        raise typer.BadParameter(f"it cannot be combined with --group-by {group_by}", param_hint="--gap-minutes")
    for path in filter(None, (output, group_csv)):
        _create_directory(path.parent)
    with show_progress("Reading images") as on_progress:
        survey = Survey(directory, assume_finished=assume_finished, on_progress=on_progress)
    if not survey.entries:
        raise FileError(directory, "the directory has no images")
    if group_by or gap_minutes:
        survey.override_grouping(Grouping(group_by or GroupBy.TIME, gap_minutes or survey.grouping.gap_minutes))
    with ResultPrinter(_COLUMNS, as_json=as_json) as printer:
        try:
            with show_progress("Counting") as on_progress:
                count_pending_images(survey, exemplars, model, device=device, seed=seed, on_progress=on_progress)
        except MaskCountError as error:
            if exemplars or model:
                raise
            printer.print_failure(error)  # Counting was not asked for, so the existing counts are still reported.
        write_report(survey, output)
        entries = list(survey.entries.values())
        summaries, spot_checks = summarize_groups(entries), estimate_corrected_totals(survey.store, survey.entries)
        if group_csv:
            write_group_csv(group_csv, summaries, spot_checks)
        for summary in summaries:
            printer.print_row(encode_summary(summary, spot_checks) if as_json else _format_row(summary))
        for entry in entries:
            if entry.state is ImageState.FAILED:
                printer.print_failure(FileError(entry.record.image_path, entry.note))
        if marked_images:
            with show_progress("Marking images") as on_progress:
                for failure in write_marked_images(entries, survey.directory, marked_images, on_progress):
                    printer.print_failure(failure)
        _print_notes(survey)


def _format_row(summary: GroupSummary) -> dict[str, object]:
    mean, interval = messages.format_mean(summary.mean), messages.format_mean_interval(summary)
    total, images = messages.format_estimate(summary.total), messages.format_image_count(summary)
    values = summary.title, summary.label, mean, interval, total, images, summary.checked_count
    return dict(zip(_COLUMNS, values, strict=True))


def _print_notes(survey: Survey) -> None:
    states = [entry.state for entry in survey.entries.values()]
    if duplicate_count := states.count(ImageState.DUPLICATE):
        print_note(
            f"note: {messages.format_quantity(duplicate_count, 'duplicate image')} left out; the report lists them"
        )
    if pending_count := states.count(ImageState.PENDING):
        print_note(
            f"note: {messages.format_quantity(pending_count, 'image')} not counted; "
            "pass --exemplars FILE.json or a fine-tuned --model to count them"
        )


def _create_directory(path: Path) -> None:
    """Fail before the images are counted, not after."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(path, f"cannot create the directory: {describe_os_error(error)}") from error
