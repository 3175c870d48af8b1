"""The qualification test: a candidate annotates copies of images whose references stay with the reviewer."""

from __future__ import annotations

import json
import random
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...annotation.dataset import PROJECT_FILE_NAME, ImageRecord, find_image_records
from ...annotation.errors import EditError, FileError
from ...annotation.images import encode_png
from ...annotation.index import ImageSummary
from ...annotation.labelme import read_labelme_annotation, write_labelme_annotation
from ...annotation.model import Annotation, Status, get_current_time, get_user_name
from ...annotation.project import (
    Project,
    QualificationResult,
    read_project,
    update_project,
    write_project,
)
from ...annotation.storage import get_data_directory, read_bytes, read_json, write_atomically
from .comparison import Comparison, compare_annotations, pool_comparisons

DEFAULT_IMAGE_COUNT = 15
MIN_F1 = 0.9
MAX_RELATIVE_ERROR = 0.1
_TEST_VERSION = 1
_TEST_ID_KEY = "qualification_test"
_MANIFEST_NAME = "test.json"


@dataclass(frozen=True)
class QualificationGrade:
    result: QualificationResult
    comparisons: list[Comparison]
    """A is the reference and B the candidate."""


def select_references(summaries: Sequence[ImageSummary], image_count: int, seed: int = 0) -> list[ImageRecord]:
    """Draw `image_count` annotated images at random, approved ones first."""
    candidates = [summary for summary in summaries if summary.completeness.is_complete and summary.total_count]
    random.Random(seed).shuffle(candidates)
    candidates.sort(key=lambda summary: summary.status is not Status.APPROVED)
    return [summary.record for summary in candidates[:image_count]]


def create_qualification_test(
    project: Project, references: Sequence[ImageRecord], annotator: str, output_directory: Path
) -> None:
    """Fill `output_directory` with renamed copies of the images and the guidelines, but none of the objects.

    The reference annotations are copied into the calling user's data directory, so only that user can grade.
    """
    if not references:
        raise EditError("a qualification test needs finished or approved images as references")
    if not annotator.strip():
        raise EditError("a qualification test needs the candidate's name")
    if output_directory.resolve().is_relative_to(project.directory.resolve()):
        raise FileError(output_directory, f"it is inside {project.directory}, whose dataset the copies would join")
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise FileError(output_directory, "it exists and is not an empty directory")
    test_id = secrets.token_hex(8)
    key_directory = _get_key_directory(test_id)
    manifest = {"version": _TEST_VERSION, "annotator": annotator.strip()}
    write_atomically(key_directory / _MANIFEST_NAME, json.dumps(manifest).encode(), create_parents=True)
    labels = dict.fromkeys(project.labels)
    for number, record in enumerate(references, 1):
        annotation = record.read_annotation()
        labels |= dict.fromkeys(annotation.counts)
        if annotation.source.get("imageData"):
            suffix, content = ".png", encode_png(record.read_pixels(annotation))
        else:
            suffix, content = record.image_path.suffix, read_bytes(record.image_path)
        copy = ImageRecord(output_directory / f"{number:02}{suffix}", output_directory / f"{number:02}.json")
        write_atomically(copy.image_path, content, create_parents=True)
        if annotation.regions:
            copy.write_annotation(Annotation(annotation.image_size, regions=annotation.regions))
        key_path = key_directory / copy.annotation_path.name
        write_labelme_annotation(key_path, replace(annotation, source={}), copy.image_path.name)
    write_project(Project(output_directory, tuple(labels), project.guidelines, source={_TEST_ID_KEY: test_id}))


def grade_qualification_test(project: Project, test_directory: Path, reviewer: str | None = None) -> QualificationGrade:
    """Compare the candidate's files with the references and add the result to the project file.

    An image that the candidate left out counts as having no objects.
    """
    test_id = read_project(test_directory).source.get(_TEST_ID_KEY)
    if not isinstance(test_id, str) or not re.fullmatch("[0-9a-f]{16}", test_id):
        raise FileError(test_directory, f"not a qualification test: no {PROJECT_FILE_NAME} with `{_TEST_ID_KEY}`")
    key_directory = _get_key_directory(test_id)
    if not key_directory.is_dir():
        raise FileError(test_directory, "its references are in the account and on the machine that created the test")
    manifest = read_json(key_directory / _MANIFEST_NAME)
    if not isinstance(manifest, dict) or manifest.get("version") != _TEST_VERSION:
        raise FileError(key_directory / _MANIFEST_NAME, f"`version` is not {_TEST_VERSION}; update MaskCount")
    records = {record.image_path.stem: record for record in find_image_records(test_directory)}
    comparisons = []
    for key_path in sorted(key_directory.glob("[0-9]*.json")):
        if key_path.stem not in records:
            raise FileError(test_directory, f"image {key_path.stem} of the test is missing")
        record = records[key_path.stem]
        comparisons.append(compare_annotations(record, read_labelme_annotation(key_path), record.read_annotation()))
    f1 = pool_comparisons(comparisons).f1
    error = float(np.mean([abs(item.count_difference) / max(item.counts.expected_count, 1) for item in comparisons]))
    result = QualificationResult(
        annotator=str(manifest.get("annotator")),
        reviewer=reviewer or get_user_name(),
        time=get_current_time(),
        f1=round(f1, 4),
        relative_error=round(error, 4),
        is_passed=f1 >= MIN_F1 and error <= MAX_RELATIVE_ERROR,
    )
    update_project(project.directory, lambda latest: replace(latest, qualifications=(*latest.qualifications, result)))
    return QualificationGrade(result, comparisons)


def _get_key_directory(test_id: str) -> Path:
    return get_data_directory() / "qualification" / test_id
