"""All checks of a directory, ranked. The command runs them at once, and the window as images change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...annotation.concurrency import ProgressCallback, track_progress
from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError, MaskCountError
from ...annotation.index import DirectoryIndex, ImageSummary
from ...annotation.model import Status
from ...annotation.project import Project
from ..count_settings import read_count_settings
from ..migration import open_directory
from ..pipeline import Pipeline
from .comparison import SkippedImage
from .dataset_checks import CopyGroup, choose_spellings, find_duplicate_images, find_label_spellings, group_copies
from .findings import Finding, FindingKind, get_dismissed_entries, is_dismissed, is_obsolete, remove_dismissed
from .image_checks import check_annotation
from .model_runs import ModelCheck, check_with_model

if TYPE_CHECKING:
    from ..counter import Counter


@dataclass(frozen=True)
class ImageCheck:
    """What one annotation file contributes to the directory's findings."""

    findings: list[Finding]
    labels: tuple[str, ...]
    """As the file spells them."""
    dismissed_entries: list[Any]


@dataclass(frozen=True)
class CheckReport:
    findings: list[Finding]
    """The most probable error first."""
    skipped: list[SkippedImage]
    """The annotated images on which the model did not run."""
    failures: list[MaskCountError]


def check_image(record: ImageRecord, project: Project, model_findings: Sequence[Finding] = ()) -> ImageCheck:
    """Check the stored annotation, and add those `model_findings` that still apply to it. Raises FileError."""
    annotation = record.read_annotation()
    findings = [
        item for item in model_findings if project.is_complete(annotation) and not is_obsolete(annotation, item)
    ]
    # The model's finding on an object replaces a `duplicate` one on it.
    reassessed = {finding.subject for finding in findings}
    findings += [
        finding
        for finding in check_annotation(record, annotation, project)
        if finding.kind is not FindingKind.DUPLICATE or finding.subject not in reassessed
    ]
    labels = annotation.objects.label_names
    return ImageCheck(remove_dismissed(annotation, findings), labels, get_dismissed_entries(annotation))


def rank_findings(
    summaries: Mapping[ImageRecord, ImageSummary],
    checks: Mapping[ImageRecord, ImageCheck],
    groups: Iterable[CopyGroup],
    project: Project,
) -> list[Finding]:
    """Return the findings of `checks` and those across images, most probable first. An excluded image has none."""
    included = {record: item for record, item in summaries.items() if item.status is not Status.EXCLUDED}
    checks = {record: check for record, check in checks.items() if record in included}
    spellings = choose_spellings(included.values(), project.labels)
    across_images = list(find_duplicate_images(included, groups))
    for record, check in checks.items():
        across_images += find_label_spellings(record, check.labels, spellings)
    findings = [finding for check in checks.values() for finding in check.findings]
    findings += [
        finding
        for finding in across_images
        if finding.record not in checks or not is_dismissed(finding, checks[finding.record].dismissed_entries)
    ]
    return sorted(findings, key=lambda finding: -finding.score)


def check_directory(
    directory: Path | str,
    create_counter: Callable[[], Counter] | None = None,
    *,
    assume_finished: bool = False,
    on_progress: ProgressCallback | None = None,
) -> CheckReport:
    """List the probable annotation errors under `directory`, as `maskcount check` does. No annotation is changed.

    Missing, spurious and misplaced points need the model. `create_counter`, such as the class `Counter`, is called
    only if some annotation is complete. If it fails, the report has that failure and the other checks' findings.

        findings = maskcount.check_directory("orchard", maskcount.Counter).findings
    """
    index = open_directory(Path(directory), assume_finished=assume_finished)
    pipeline, failures = None, []
    if create_counter and any(summary.completeness.is_complete for summary in index.summaries.values()):
        try:
            settings = read_count_settings(index.directory, assume_finished=assume_finished)
            pipeline = Pipeline.from_counter(settings, create_counter())
        except MaskCountError as error:
            failures.append(error)
    report = check_index(index, pipeline, on_progress)
    return replace(report, failures=[*report.failures, *failures])


def check_index(
    index: DirectoryIndex, pipeline: Pipeline | None = None, on_progress: ProgressCallback | None = None
) -> CheckReport:
    """Check the images of a refreshed `index`. No annotation is changed.

    Missing, spurious and misplaced points need `pipeline`. If its model fails to load, the report has that failure and
    the other checks' findings.
    """
    groups = group_copies(index, on_progress)
    summaries, failures = index.summaries, list[MaskCountError](index.failures.values())
    annotated = [item for item in summaries.values() if item.status not in (Status.NEW, Status.EXCLUDED)]
    model_findings, skipped = {}, []
    try:
        results = check_with_model(pipeline, annotated) if pipeline else ()
        for result in track_progress(results, len(annotated), on_progress):
            if isinstance(result, ModelCheck):
                model_findings[result.record] = result.findings
            elif isinstance(result, SkippedImage):
                skipped.append(result)
            else:
                failures.append(result)
    except MaskCountError as error:
        failures.append(error)
    checks = {}
    for summary in annotated:
        try:
            record = summary.record
            checks[record] = check_image(record, index.get_project(record), model_findings.get(record, ()))
        except FileError as error:
            failures.append(error)
    return CheckReport(rank_findings(summaries, checks, groups, index.project), skipped, failures)
