"""`maskcount compare`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from ...annotation.errors import FileError, MaskCountError
from ...inference.count_settings import read_count_settings
from ...inference.migration import open_directory
from ...inference.review.comparison import (
    Comparison,
    SkippedImage,
    compare_directories,
    describe_agreement,
    write_overlay,
)
from ...inference.review.model_runs import compare_with_model
from ..counting import create_pipeline
from .check import print_skipped_images
from .options import AssumeFinishedOption
from .output import print_note
from .shared import SharedOptions, add_shared_options

_COLUMNS = ("image", "count_a", "count_b", "count_difference", "precision", "recall", "f1")


@add_shared_options
def run_command(
    shared: SharedOptions,
    directory_a: Annotated[Path, typer.Argument(help="The reference annotations.")],
    directory_b: Annotated[Path | None, typer.Argument(help="The other annotations. Default: the model.")] = None,
    ignore_labels: Annotated[bool, typer.Option("--ignore-labels", help="Match objects by position alone.")] = False,
    output_directory: Annotated[
        Path | None, typer.Option("--output-directory", help="Receives an overlay of the disagreements per image.")
    ] = None,
    assume_finished: AssumeFinishedOption = False,
) -> None:
    """Measure the agreement between two annotators, or between an annotator and the model."""
    for directory in filter(None, (directory_a, directory_b)):
        if not directory.is_dir():
            raise FileError(directory, "no such directory")
        if output_directory and output_directory.resolve().is_relative_to(directory.resolve()):
            raise typer.BadParameter(f"it is inside {directory}", param_hint="--output-directory")
    comparisons, skipped = [], []
    with shared.open_printer(*_COLUMNS) as printer:
        results: Iterator[Comparison | SkippedImage | FileError]
        if directory_b is None:
            index = open_directory(directory_a, assume_finished=assume_finished)
            settings = read_count_settings(
                directory_a, model_path=shared.model, seed=shared.seed, assume_finished=assume_finished
            )
            pipeline, summaries = create_pipeline(settings, shared.device, shared.on_download), index.summaries.values()
            results = chain(index.failures.values(), compare_with_model(pipeline, summaries, ignore_labels))
        else:
            results = compare_directories(directory_a, directory_b, ignore_labels=ignore_labels)
        for result in results:
            if isinstance(result, FileError):
                printer.print_failure(result)
            elif isinstance(result, SkippedImage):
                skipped.append(result)
            else:
                comparisons.append(result)
                printer.print_row(_create_row(result))
                if output_directory:
                    name = result.record.annotation_path.relative_to(directory_a).with_suffix(".comparison.jpg")
                    try:
                        write_overlay(result, output_directory / name)
                    except FileError as error:
                        printer.print_failure(error)
        print_skipped_images(skipped, "not compared")
        if not comparisons:
            raise MaskCountError(f"{directory_a}: no image has two annotations to compare")
        print_note(describe_agreement(comparisons))


def _create_row(comparison: Comparison) -> dict[str, Any]:
    counts = comparison.counts
    return {
        "image": str(comparison.record.image_path),
        "count_a": counts.expected_count,
        "count_b": counts.predicted_count,
        "count_difference": comparison.count_difference,
        "precision": counts.precision,
        "recall": counts.recall,
        "f1": counts.f1,
        "label_conflict_count": len(comparison.label_conflicts),
        "only_a": comparison.only_a.centers.round(2).tolist(),
        "only_b": comparison.only_b.centers.round(2).tolist(),
    }
