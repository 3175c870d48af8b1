"""`maskcount report`."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.dataset import PROJECT_FILE_NAME
from ...annotation.errors import FileError, MaskCountError, format_quantity, translate_os_errors
from ...annotation.project import HINTS_MESSAGE, Completeness
from ...inference.count_settings import read_count_settings
from ...inference.survey.model import ImageState
from ...inference.survey.settings import GroupBy, Grouping, Planting
from ...inference.survey.snapshot import SurveySnapshot
from ...inference.survey.statistics import GroupSummary
from ..reports import messages
from ..reports.marked_images import write_marked_images
from ..reports.report import WRITERS_BY_SUFFIX, count_pending_images, read_snapshot
from ..reports.rows import encode_summary, write_geojson, write_group_csv
from .options import (
    AssumeFinishedOption,
    ExemplarsOption,
    MatchOption,
    NoLearningOption,
)
from .output import print_note, show_progress
from .shared import SharedOptions, add_shared_options

_COLUMNS = ("group", "visit", "label", "total", "uncorrected", "mean", "images", "checked")
_YIELD_COLUMNS = ("yield", "kg", "basis")


@add_shared_options
def run_command(
    shared: SharedOptions,
    directory: Annotated[Path, typer.Argument(help="Directory of images, searched recursively.")],
    output: Annotated[Path, typer.Option(help="Report file: .html, or .csv with one row per image and label.")],
    exemplars: ExemplarsOption = None,
    group_csv: Annotated[Path | None, typer.Option(help="Also write one CSV row per group, visit and label.")] = None,
    geojson: Annotated[Path | None, typer.Option(help="Also write the counts at the images' GPS positions.")] = None,
    marked_images: Annotated[
        Path | None, typer.Option(help="Also write marked images at full resolution into this directory.")
    ] = None,
    group_by: Annotated[GroupBy | None, typer.Option(help="Grouping for this run. Default: as in the window.")] = None,
    gap_minutes: Annotated[
        int | None, typer.Option(min=1, help="Group by capture time; a pause this long starts a new group.")
    ] = None,
    plants: Annotated[int | None, typer.Option(help="Estimate yields with this many plants in every group.")] = None,
    images_per_plant: Annotated[float | None, typer.Option(help="With --plants. Default: 1.")] = None,
    object_grams: Annotated[float | None, typer.Option(help="With --plants: the weight of one object.")] = None,
    farm: Annotated[str | None, typer.Option(help="Default: as in the window.")] = None,
    variety: Annotated[str | None, typer.Option(help="Default: as in the window.")] = None,
    notes: Annotated[str | None, typer.Option(help="Default: as in the window.")] = None,
    match: MatchOption = None,
    no_learning: NoLearningOption = False,
    assume_finished: AssumeFinishedOption = False,
) -> None:
    """Write a report of the counts per group, visit and image. Options apply to this run only."""
    if output.suffix.lower() not in WRITERS_BY_SUFFIX:
        raise typer.BadParameter(f"{output.name!r} does not end in .html or .csv", param_hint="--output")
    if gap_minutes and group_by not in (None, GroupBy.TIME):
        raise typer.BadParameter(f"it cannot be combined with --group-by {group_by}", param_hint="--gap-minutes")
    planting = _create_planting(plants, images_per_plant, object_grams)
    with show_progress("Reading images") as on_progress:
        survey = read_snapshot(directory, assume_finished=assume_finished, on_progress=on_progress)
    if not survey.entries:
        raise FileError(directory, "the directory has no images")
    _prepare_outputs({"--output": output, "--group-csv": group_csv, "--geojson": geojson}, survey, exemplars)
    survey = _override_settings(survey, group_by, gap_minutes, planting, farm=farm, variety=variety, notes=notes)
    settings = read_count_settings(
        survey.directory,
        model_path=shared.model,
        exemplars=exemplars,
        match=match,
        use_learning=not no_learning,
        seed=shared.seed,
    )
    with shared.open_printer(*_COLUMNS, *(_YIELD_COLUMNS if survey.settings.plantings else ())) as printer:
        try:
            with show_progress("Counting") as on_progress:
                survey = count_pending_images(survey, settings, shared.device, on_progress, shared.on_download)
        except MaskCountError as error:
            if exemplars or shared.model:
                raise
            printer.print_failure(error)  # Counting was not asked for, so the annotations' counts are still reported.
        WRITERS_BY_SUFFIX[output.suffix.lower()](survey, output)
        if group_csv:
            write_group_csv(survey, group_csv)
        if geojson:
            write_geojson(survey, geojson)
        for summary in survey.summaries:
            printer.print_row(encode_summary(summary) if shared.as_json else _format_row(summary))
        for entry in survey.entries:
            if entry.state is ImageState.FAILED:
                printer.print_failure(FileError(entry.record.image_path, entry.note))
        if marked_images:
            with show_progress("Marking images") as on_progress:
                for failure in write_marked_images(survey, marked_images, on_progress):
                    printer.print_failure(failure)
        _print_notes(survey, has_geojson=geojson is not None)


def _create_planting(plants: int | None, images_per_plant: float | None, object_grams: float | None) -> Planting | None:
    if plants is None:
        if images_per_plant is not None or object_grams is not None:
            raise typer.BadParameter("--images-per-plant and --object-grams need it", param_hint="--plants")
        return None
    try:
        return Planting(plants, 1 if images_per_plant is None else images_per_plant, object_grams or 0)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def _prepare_outputs(paths: Mapping[str, Path | None], survey: SurveySnapshot, exemplars_path: Path | None) -> None:
    """Fail before the images are counted, not after."""
    outputs = {option: path for option, path in paths.items() if path}
    for (first_option, first), (option, path) in itertools.combinations(outputs.items(), 2):
        # Many file systems ignore case.
        if str(first.resolve()).casefold() == str(path.resolve()).casefold():
            raise typer.BadParameter(f"it is the same file as {first_option}", param_hint=option)
    inputs = [path for entry in survey.entries for path in (entry.record.image_path, entry.record.annotation_path)]
    inputs += filter(None, [survey.inventory.project.directory / PROJECT_FILE_NAME, exemplars_path])
    for option, path in outputs.items():
        if any(path.name == other.name and os.path.realpath(path) == os.path.realpath(other) for other in inputs):
            raise typer.BadParameter(f"{path} is an input of the report", param_hint=option)
        with translate_os_errors(path.parent, "create the directory"):
            path.parent.mkdir(parents=True, exist_ok=True)


def _override_settings(
    survey: SurveySnapshot,
    group_by: GroupBy | None,
    gap_minutes: int | None,
    planting: Planting | None,
    **texts: str | None,
) -> SurveySnapshot:
    settings = replace(survey.settings, **{key: text for key, text in texts.items() if text is not None})  # type: ignore[arg-type]
    if group_by or gap_minutes:
        grouping = Grouping(group_by or GroupBy.TIME, gap_minutes or survey.grouping.gap_minutes)
        settings = replace(settings, grouping=grouping, group_names=(), image_groups={})
    if planting:
        groups = (entry.group for entry in replace(survey, settings=settings).entries)
        settings = replace(settings, plantings=dict.fromkeys(groups, planting))
    return replace(survey, settings=settings)


def _format_row(summary: GroupSummary) -> dict[str, object]:
    estimate = summary.yield_estimate
    values = (
        summary.title,
        messages.format_visit(summary.visit),
        summary.label,
        messages.format_estimate(summary.total),
        summary.uncorrected_total.count,
        f"{messages.format_number(summary.mean.value)} ({messages.format_interval(summary.mean)})",
        messages.format_image_count(summary),
        messages.describe_checks(summary),
        messages.format_yield(estimate.object_count if estimate else None),
        messages.format_yield(estimate.kilograms if estimate else None),
        messages.describe_yield_basis(estimate) if estimate else "",
    )
    return dict(zip(_COLUMNS + _YIELD_COLUMNS, values, strict=True))


def _print_notes(survey: SurveySnapshot, *, has_geojson: bool) -> None:
    for summary in survey.inventory.summaries.values():
        if summary.completeness is Completeness.HINTS:
            print_note(f"note: {summary.record.annotation_path}: {HINTS_MESSAGE}")
    states = [entry.state for entry in survey.entries]
    if duplicate_count := states.count(ImageState.DUPLICATE):
        print_note(f"note: {format_quantity(duplicate_count, 'duplicate image')} left out; the report lists them")
    if pending_count := states.count(ImageState.PENDING):
        print_note(
            f"note: {format_quantity(pending_count, 'image')} not counted; "
            "pass --exemplars FILE.json or a fine-tuned --model to count them"
        )
    unlocated_count = sum(entry.state.is_counted and entry.capture.latitude is None for entry in survey.entries)
    if has_geojson and unlocated_count:
        print_note(f"note: {format_quantity(unlocated_count, 'image')} without a GPS position not in the GeoJSON")
