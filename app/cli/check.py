"""`maskcount check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...annotation.dataset import find_image_records
from ...annotation.errors import FileError
from ...annotation.project import Project, read_project
from ...inference.review.check import check_directory
from ...inference.review.comparison import SkippedImage
from ...inference.review.model_runs import ProposalSource
from ...inference.review.statistics import compute_statistics, format_statistics
from ...inference.review.summary import summarize_images
from .options import AssumeFinishedOption, Device, DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter, print_note, show_progress


def run_command(
    directory: Annotated[Path, typer.Argument(help="Images and their LabelMe files.")],
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Skip the checks for missing, spurious and misplaced points.")
    ] = False,
    limit: Annotated[int | None, typer.Option("--limit", min=1, help="Print only this many findings.")] = None,
    statistics: Annotated[bool, typer.Option("--statistics", help="Print dataset statistics instead.")] = False,
    assume_finished: AssumeFinishedOption = False,
    model: ModelOption = None,
    device: DeviceOption = Device.AUTO,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """List probable annotation errors, most probable first."""
    project = load_project(directory, assume_finished)
    if statistics:
        _print_statistics(directory, project, as_json)
        return
    with show_progress("checking") as on_progress:
        factory = None if no_model else partial(create_counter, model, device, seed)
        report = check_directory(directory, factory, project=project, on_progress=on_progress)
    if not report.summaries and not report.failures:
        raise FileError(directory, "it has no images")
    with ResultPrinter(("score", "kind", "image", "point", "message"), as_json=as_json) as printer:
        for failure in report.failures:
            printer.print_failure(failure)
        print_skipped_images(report.skipped, "not checked against the model")
        print_note(f"{len(report.findings):,} findings in {len(report.summaries):,} images")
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


def load_project(directory: Path, assume_finished: bool) -> Project:
    project = read_project(directory)
    return replace(project, external_files_complete=True) if assume_finished else project


def create_counter(model: Path | None, device: Device, seed: int) -> ProposalSource:
    from ...inference.counter import Counter  # It imports torch.
    from .downloads import show_downloads

    with show_downloads() as on_download:
        return Counter(model, device, seed, on_download=on_download)


def print_skipped_images(skipped: Sequence[SkippedImage], description: str) -> None:
    examples = {item.reason: item.record.image_path for item in reversed(skipped)}
    for reason, count in Counter(item.reason for item in skipped).items():
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        print_note(f"{description}: {examples[reason]}: {reason}{others}")


def _print_statistics(directory: Path, project: Project, as_json: bool) -> None:
    with ResultPrinter(("statistic", "value"), as_json=as_json) as printer:
        summaries = []
        for result in summarize_images(find_image_records(directory), project):
            if isinstance(result, FileError):
                printer.print_failure(result)
            else:
                summaries.append(result)
        statistics = compute_statistics(summaries, project)
        if as_json:
            printer.print_row({"directory": str(directory), **asdict(statistics)})
            return
        rows = {
            **format_statistics(statistics),
            **{f"Images with {name} objects": count for name, count in statistics.count_histogram.items()},
            **{f"Objects labelled {label}": count for label, count in statistics.label_counts.items()},
            **{f"Status {status}": count for status, count in statistics.status_counts.items() if count},
        }
        for name, value in rows.items():
            printer.print_row({"statistic": name, "value": value})
