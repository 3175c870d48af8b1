"""`maskcount check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.errors import FileError
from ...annotation.index import DirectoryIndex
from ...inference.count_settings import read_count_settings
from ...inference.migration import open_directory
from ...inference.review.check import check_index
from ...inference.review.comparison import SkippedImage
from ...inference.review.statistics import compute_statistics, format_statistics
from ..counting import create_pipeline
from .options import AssumeFinishedOption
from .output import print_note, show_progress
from .shared import SharedOptions, add_shared_options


@add_shared_options
def run_command(
    shared: SharedOptions,
    directory: Annotated[Path, typer.Argument(help="Images and their LabelMe files.")],
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Skip the checks for missing, spurious and misplaced points.")
    ] = False,
    limit: Annotated[int | None, typer.Option("--limit", min=1, help="Print only this many findings.")] = None,
    statistics: Annotated[bool, typer.Option("--statistics", help="Print dataset statistics instead.")] = False,
    assume_finished: AssumeFinishedOption = False,
) -> None:
    """List probable annotation errors, most probable first."""
    with show_progress("reading") as on_progress:
        index = open_directory(directory, assume_finished=assume_finished, on_progress=on_progress)
    if not index.records:
        raise FileError(directory, "it has no images")
    if statistics:
        _print_statistics(index, shared)
        return
    settings = read_count_settings(
        directory, model_path=shared.model, seed=shared.seed, assume_finished=assume_finished
    )
    pipeline = None if no_model else create_pipeline(settings, shared.device, shared.on_download)
    with show_progress("checking") as on_progress:
        report = check_index(index, pipeline, on_progress)
    with shared.open_printer("score", "kind", "image", "point", "message") as printer:
        for failure in report.failures:
            printer.print_failure(failure)
        print_skipped_images(report.skipped, "not checked against the model")
        print_note(f"{len(report.findings):,} findings in {len(index.summaries):,} images")
        for finding in report.findings[:limit]:
            printer.print_row(
                {
                    "image": str(finding.record.image_path),
                    "kind": finding.kind.value,
                    "point": finding.point and [round(value, 2) for value in finding.point],
                    "score": round(finding.score, 4),
                    "label": finding.label or None,
                    "message": finding.message,
                    "fix": finding.describe_fix(),
                    "destination": finding.destination and [round(value, 2) for value in finding.destination],
                }
            )


def print_skipped_images(skipped: Sequence[SkippedImage], description: str) -> None:
    examples = {item.reason: item.record.image_path for item in reversed(skipped)}
    for reason, count in Counter(item.reason for item in skipped).items():
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        print_note(f"{description}: {examples[reason]}: {reason}{others}")


def _print_statistics(index: DirectoryIndex, shared: SharedOptions) -> None:
    with shared.open_printer("statistic", "value") as printer:
        for failure in index.failures.values():
            printer.print_failure(failure)
        statistics = compute_statistics(list(index.summaries.values()), index.project)
        if shared.as_json:
            printer.print_row({"directory": str(index.directory), **asdict(statistics)})
            return
        rows = {
            **format_statistics(statistics),
            **{f"Images with {name} objects": count for name, count in statistics.count_histogram.items()},
            **{f"Objects labelled {label}": count for label, count in statistics.label_counts.items()},
            **{f"Status {status}": count for status, count in statistics.status_counts.items() if count},
        }
        for name, value in rows.items():
            printer.print_row({"statistic": name, "value": value})
