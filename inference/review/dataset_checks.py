"""Checks that compare images with each other: label spellings and duplicate images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...annotation.dataset import ImageRecord
from ...annotation.duplicates import Fingerprint, group_duplicates
from ...annotation.model import Status
from ...annotation.project import Project
from .comparison import normalize_label
from .findings import Finding, FindingKind, is_dismissed
from .summary import ImageSummary

type CopyGroup = dict[ImageRecord, Fingerprint]


def find_label_spellings(summaries: Sequence[ImageSummary], project: Project) -> list[Finding]:
    """Report labels that differ in case or outer spaces from the project's spelling, or else the commonest one."""
    included = [summary for summary in summaries if summary.status is not Status.EXCLUDED]
    object_counts: Counter[str] = Counter()
    for summary in included:
        object_counts.update(summary.counts)
    spellings: dict[str, str] = {}
    for label in (*project.labels, *(label for label, _ in object_counts.most_common())):
        spellings.setdefault(normalize_label(label), label)
    findings = []
    for summary in included:
        for label in summary.counts:
            spelling = spellings[normalize_label(label)]
            if label != spelling and label not in project.labels:
                message = f"{label!r} is spelled {spelling!r} elsewhere"
                finding = Finding(
                    summary.record, FindingKind.LABEL_SPELLING, 0.97, message, label, replacement=spelling
                )
                if not is_dismissed(finding, summary.dismissed_entries):
                    findings.append(finding)
    return findings


def group_copies(fingerprints: Mapping[ImageRecord, Fingerprint]) -> list[CopyGroup]:
    records = list(fingerprints)
    return [
        {records[index]: fingerprints[records[index]] for index in indices}
        for indices in group_duplicates(list(fingerprints.values()))
    ]


def find_duplicate_images(
    summaries: Sequence[ImageSummary], groups: Sequence[CopyGroup], project: Project
) -> list[Finding]:
    """Report every copy of a photograph except the one with the most advanced annotation."""
    included = {item.record: item for item in summaries if item.status is not Status.EXCLUDED} if groups else {}
    findings = []
    for group in groups:
        members = sorted((included[record] for record in group if record in included), key=_rank_progress, reverse=True)
        for copy in members[1:]:
            name = project.get_image_name(members[0].record)
            is_exact = (group[copy.record] == group[members[0].record]).all()
            score, message = (0.99, f"the same as {name}") if is_exact else (0.8, f"nearly the same as {name}")
            finding = Finding(
                copy.record, FindingKind.DUPLICATE_IMAGE, score, message, replacement=name, original=members[0].record
            )
            if not is_dismissed(finding, copy.dismissed_entries):
                findings.append(finding)
    return findings


def _rank_progress(summary: ImageSummary) -> tuple[bool, bool, int, int]:
    width, height = summary.image_size
    return summary.status is Status.APPROVED, summary.is_complete, summary.total_count, width * height
