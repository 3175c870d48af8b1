"""All checks of a directory, ranked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...annotation.dataset import find_image_records
from ...annotation.errors import FileError, MaskCountError
from ...annotation.model import Status
from ...annotation.project import Project, read_project
from .comparison import SkippedImage
from .dataset_checks import find_duplicate_images, find_label_spellings, group_copies
from .findings import Finding, merge_findings
from .fingerprint_cache import load_fingerprints
from .model_runs import CheckedImage, ProposalSource, check_with_model
from .summary import ImageSummary, summarize_images


@dataclass(frozen=True)
class CheckReport:
    findings: list[Finding]
    """The most probable error first."""
    summaries: list[ImageSummary]
    skipped: list[SkippedImage]
    """The annotated images on which the model did not run."""
    failures: list[MaskCountError]


def check_directory(
    directory: Path,
    create_counter: Callable[[], ProposalSource] | None = None,
    *,
    project: Project | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> CheckReport:
    """Check the images under `directory`. No file in it is changed.

    Missing, spurious and misplaced points need the model. `create_counter`, such as the class `Counter`, is called
    only if some annotation is complete. If it fails, the report has that failure and the other checks' findings.
    """
    records = find_image_records(directory)
    project = project or read_project(directory)
    failures: dict[str, MaskCountError] = {}

    def collect_values[T](values: Iterable[T | FileError], total: int) -> Iterator[tuple[int, T]]:
        for index, value in enumerate(values):
            if on_progress:
                on_progress(index + 1, total)
            if isinstance(value, FileError):
                failures[str(value)] = value
            else:
                yield index, value

    summaries = [summary for _, summary in collect_values(summarize_images(records, project), len(records))]
    included = [summary.record for summary in summaries if summary.status is not Status.EXCLUDED]
    values = load_fingerprints(directory, included)
    fingerprints = {included[index]: fingerprint for index, fingerprint in collect_values(values, len(included))}
    findings = [finding for summary in summaries for finding in summary.findings]
    findings += find_label_spellings(summaries, project) + find_duplicate_images(
        summaries, group_copies(fingerprints), project
    )
    model_findings: list[Finding] = []
    skipped = []
    annotated = [item for item in summaries if item.status not in (Status.NEW, Status.EXCLUDED)]
    if create_counter:
        skipped = [
            SkippedImage(item.record, "its annotation is not complete") for item in annotated if not item.is_complete
        ]
        complete = [summary.record for summary in annotated if summary.is_complete]
        try:
            results = check_with_model(create_counter(), complete, project) if complete else ()
            for _, result in collect_values(results, len(complete)):
                if isinstance(result, CheckedImage):
                    model_findings += result.findings
                elif isinstance(result, SkippedImage):
                    skipped.append(result)
        except MaskCountError as error:
            failures[str(error)] = error
    return CheckReport(merge_findings(findings, model_findings), summaries, skipped, list(failures.values()))
