"""Checks that compare images with each other: label spellings and duplicate images."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os.path import commonprefix

from ...annotation.concurrency import ProgressCallback
from ...annotation.dataset import ImageRecord
from ...annotation.duplicates import group_duplicates
from ...annotation.index import DirectoryIndex, ImageSummary
from ...annotation.labels import LabelSet, get_label_key
from ...annotation.model import Status
from .findings import Finding, FindingKind

type CopyGroup = dict[ImageRecord, bytes]
"""The fingerprint of each copy."""

_SEPARATORS = re.compile(r"[\s_.\-]+")
_MIN_MISTYPED_LENGTH = 5
"""Shorter labels that are one letter apart, such as `pear` and `peas`, tend to be different words."""


def is_misspelling(label: str, other_label: str) -> bool:
    """Return whether two labels differ only in separators, or in one inserted, replaced or transposed letter."""
    words, other_words = (_SEPARATORS.split(get_label_key(text)) for text in (label, other_label))
    first, second = "".join(words), "".join(other_words)
    if re.findall(r"\d+", label) != re.findall(r"\d+", other_label):
        return False
    if first == second:
        return True
    # A single letter or a sign names a variant, as in `grade a` and `grade b`.
    variants, other_variants = ([word for word in items if len(word) < 3] for items in (words, other_words))
    if variants != other_variants or max(len(first), len(second)) < _MIN_MISTYPED_LENGTH:
        return False
    for _ in ("prefix", "suffix"):
        length = len(commonprefix([first, second]))  # noqa: RUF071 (these are not paths)
        first, second = first[length:][::-1], second[length:][::-1]
    is_one_edit = max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])
    return is_one_edit and (first + second).isalpha()


def choose_spellings(summaries: Iterable[ImageSummary], project_labels: Sequence[str]) -> dict[str, str]:
    """Return label key -> correct label, which is the project's similar label or else the commonest similar one."""
    object_counts: Counter[str] = Counter()
    for summary in summaries:
        object_counts.update(summary.counts)
    correct_labels = list(LabelSet(project_labels))
    spellings = {get_label_key(label): label for label in correct_labels}
    for label, _ in object_counts.most_common():
        if get_label_key(label) not in spellings:
            spelling = next((other for other in correct_labels if is_misspelling(label, other)), label)
            spellings[get_label_key(label)] = spelling
            if spelling == label:
                correct_labels.append(label)
    return spellings


def find_label_spellings(record: ImageRecord, labels: Iterable[str], spellings: Mapping[str, str]) -> Iterator[Finding]:
    """`labels` are spelled as in the file of `record`."""
    for label in labels:
        if (spelling := spellings.get(get_label_key(label), label)) != label:
            message = f"{label!r} is spelled {spelling!r} elsewhere"
            yield Finding(record, FindingKind.LABEL_SPELLING, 0.97, message, label, replacement=spelling)


def group_copies(index: DirectoryIndex, on_progress: ProgressCallback | None = None) -> list[CopyGroup]:
    """Return the groups of images that show one photograph. The first call decodes every image."""
    fingerprints = {record: picture.fingerprint for record, picture in index.load_pictures(None, on_progress).items()}
    records = list(fingerprints)
    return [
        {records[member]: fingerprints[records[member]].tobytes() for member in members}
        for members in group_duplicates(list(fingerprints.values()))
    ]


def find_duplicate_images(
    summaries: Mapping[ImageRecord, ImageSummary], groups: Iterable[CopyGroup]
) -> Iterator[Finding]:
    """Report every copy of a photograph except the one with the most advanced annotation."""
    for group in groups:
        members = sorted((summaries[item] for item in group if item in summaries), key=_rank_progress, reverse=True)
        for copy in members[1:]:
            original = members[0]
            is_exact = group[copy.record] == group[original.record]
            score, relation = (0.99, "the same as") if is_exact else (0.8, "nearly the same as")
            message = f"{relation} {original.name}"
            yield Finding(
                copy.record,
                FindingKind.DUPLICATE_IMAGE,
                score,
                message,
                replacement=original.name,
                original=original.record,
            )


def _rank_progress(summary: ImageSummary) -> tuple[bool, bool, int, int]:
    width, height = summary.image_size
    return summary.status is Status.APPROVED, summary.completeness.is_complete, summary.total_count, width * height
