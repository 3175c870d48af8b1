"""The rows that `count` prints, and the LabelMe files and overlay images that it writes and resumes from."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..annotation.dataset import OVERLAY_SUFFIX, ImageRecord, get_image_record, pair_files
from ..annotation.errors import FileError
from ..annotation.georeference import encode_geojson, read_georeference
from ..annotation.images import encode_jpeg, read_overview
from ..annotation.labelme import read_labelme_annotation
from ..annotation.model import EXTENSION_KEY, Annotation, Status, compute_json_hash
from ..annotation.objects import DEFAULT_LABEL
from ..annotation.recovery import read_latest_content, read_stored_content
from ..annotation.sequences import group_items
from ..annotation.signatures import compute_content_digest, compute_image_digest
from ..annotation.storage import parse_json, read_bytes, write_atomically
from ..annotation.store import replace_annotation_file
from ..inference.questions import rank_questions
from ..inference.result import ImageResult
from ..inference.stored_counts import StoredCount, StoredEstimate, is_count_output, read_stored_count, store_count
from .marking import draw_marked_image

_DIGEST_KEY = "content_digest"
_FOREIGN_WORK_CAUSE = "it holds work that `count` did not write; choose another --output-directory"


@dataclass(frozen=True)
class LabelCount:
    """The count of one label in one image. Coordinates are pixels of the upright image."""

    image: str
    label: str
    count: int
    points: list[list[float]]
    interval: tuple[int, int]
    """The 90% prediction interval."""
    warnings: tuple[str, ...] = ()
    boxes: list[list[float]] = field(default_factory=list)
    """x1, y1, x2, y2 per entry of `points`."""
    questions: list[list[float]] = field(default_factory=list)
    """The positions whose answers would improve the count most, in descending order."""


def describe_result(result: ImageResult) -> list[LabelCount]:
    assert result.record is not None
    questions = {label: list(map(list, stored.questions)) for label, stored in result.stored.estimates.items()}
    if (proposal := result.proposal) is not None:
        ranked = proposal.select_objects(rank_questions(result.annotation, proposal))
        questions = {label: ranked.centers[ranked.labels == label].round(2).tolist() for label in proposal.labels}
    rows = []
    for label in result.labels or [DEFAULT_LABEL]:
        points, boxes = result.get_points(label).round(2).tolist(), result.get_boxes(label).round(2).tolist()
        estimate = result.estimate_count(label)
        details = (estimate.low, estimate.high), result.warnings, boxes, questions.get(label, [])
        rows.append(LabelCount(str(result.record.image_path), label, len(points), points, *details))
    return rows


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)


def _compute_document_digest(document: Mapping[str, Any]) -> str:
    """Return a digest of every value in a LabelMe `document` except the digest itself."""
    extension = {key: value for key, value in document.get(EXTENSION_KEY, {}).items() if key != _DIGEST_KEY}
    return compute_json_hash(json.dumps({**document, EXTENSION_KEY: extension}, sort_keys=True))


def _is_unedited(document: Mapping[str, Any], annotation: Annotation) -> bool:
    """Return whether a file is as `count` wrote it."""
    if digest := annotation.get_extension(_DIGEST_KEY):
        return bool(digest == _compute_document_digest(document))
    # MaskCount 0.1 stored a hash of the labels and positions alone, so any other content may be a person's.
    shapes = document["shapes"]
    return (
        is_count_output(annotation)
        and not (annotation.other_shapes or annotation.comments or annotation.checked_cells or len(annotation.rejected))
        and not any(item.get(key) for item in (document, *shapes) for key in ("flags", "description", "group_id"))
    )


class CountOutputs:
    def __init__(self, directory: Path, roots: Sequence[Path], records: Sequence[ImageRecord]) -> None:
        """Mirror `records` under `directory`, relative to the common ancestor of the input directories `roots`."""
        parents = group_items((_make_absolute(record.image_path) for record in records), lambda path: path.parent)
        try:
            ancestor = Path(os.path.commonpath([*map(_make_absolute, roots), *parents]))
        except ValueError as error:
            raise FileError(directory, "the inputs are on different drives; count each drive separately") from error
        self._paths = {
            parent / image_name: directory / parent.relative_to(ancestor) / json_name
            for parent, paths in parents.items()
            for image_name, json_name in pair_files(parent, [path.name for path in paths], ()).items()
        }
        self._replaceable_contents: dict[ImageRecord, bytes] = {}
        self._fingerprints: dict[ImageRecord, str] = {}
        # Where the output directory is inside an input directory, a scan pairs images with earlier outputs.
        self.records = [
            get_image_record(record.image_path)
            if record.annotation_path.parent != record.image_path.parent and self._is_output(record)
            else record
            for record in records
        ]

    def _get_path(self, record: ImageRecord) -> Path:
        return self._paths[_make_absolute(record.image_path)]

    def _is_output(self, record: ImageRecord) -> bool:
        return self._get_path(record).resolve() == record.annotation_path.resolve()

    def read_rows(self, record: ImageRecord, pipeline_key: str) -> list[LabelCount] | None:
        """Return the stored rows of `record`, or None if it must be counted. Raises FileError to protect a file."""
        path, image_digest = self._get_path(record), compute_image_digest(record.image_path)
        input_digest = (
            "" if self._is_output(record) else compute_content_digest(read_latest_content(record.annotation_path))
        )
        self._fingerprints[record] = fingerprint = compute_json_hash([pipeline_key, image_digest, input_digest])
        if not path.exists():
            return None
        output, content = ImageRecord(record.image_path, path), read_bytes(path)
        annotation = read_labelme_annotation(path)
        document = parse_json(content, path)
        declared_path = _make_absolute(path.parent / str(document.get("imagePath")))
        is_same_path = declared_path == _make_absolute(record.image_path) or record.image_path == record.annotation_path
        if not is_same_path and annotation.get_extension("image_digest") != image_digest:
            raise FileError(path, f"it belongs to the image {declared_path}; choose another --output-directory")
        if not _is_unedited(document, annotation):
            if annotation.status is Status.EXCLUDED:
                return []
            if annotation.is_finished and annotation.get_extension("fingerprint"):
                return describe_result(ImageResult(output, annotation))
            raise FileError(path, _FOREIGN_WORK_CAUSE)
        is_current = is_same_path and annotation.get_extension("fingerprint") == fingerprint
        if is_current and annotation.status is not Status.EXCLUDED:
            labels = tuple(read_stored_count(annotation, path).estimates)
            return describe_result(ImageResult(output, annotation, default_labels=labels))
        self._replaceable_contents[record] = content
        return None

    def write_result(self, result: ImageResult, rows: Sequence[LabelCount]) -> None:
        """Write the overlay, then the LabelMe file, whose presence marks the image as done. Follows `read_rows`."""
        assert result.record is not None
        record, annotation = result.record, result.counted_annotation
        output = ImageRecord(record.image_path, self._get_path(record))
        sides = {row.label: result.get_object_side(row.label) for row in rows}
        old_content = self._replaceable_contents.pop(record, None)
        _write_geojson(output, annotation, has_old_annotation=old_content is not None)
        _write_overlay(result, output.annotation_path, sides)
        if result.proposal is not None:
            annotation = replace(annotation, status=Status.UNREVIEWED)
        elif annotation.status is Status.EXTERNAL:
            annotation = annotation.mark_imported(annotation.finished_labels)
        estimates = {
            row.label: StoredEstimate(
                **asdict(result.estimate_count(row.label)),
                object_side=sides[row.label],
                questions=tuple((x, y) for x, y in row.questions),
            )
            for row in rows
        }
        annotation = store_count(annotation, StoredCount(estimates, result.warnings))
        annotation = annotation.set_extension("fingerprint", self._fingerprints[record])
        annotation = annotation.set_extension("image_digest", compute_image_digest(record.image_path))
        digest = _compute_document_digest(json.loads(output.encode_annotation(annotation)))
        replace_annotation_file(output, annotation.set_extension(_DIGEST_KEY, digest), old_content)


def _write_geojson(output: ImageRecord, annotation: Annotation, *, has_old_annotation: bool) -> None:
    """Write the objects of a georeferenced image. Only a file that `count` wrote is replaced."""
    if (georeference := read_georeference(output.image_path)) is None:
        return

    def encode_objects(source: Annotation) -> bytes:
        objects = source.counted_objects
        return encode_geojson(georeference.list_features(objects.centers, [{"label": name} for name in objects.labels]))

    path, content = output.annotation_path.with_suffix(".geojson"), encode_objects(annotation)
    old_content = encode_objects(read_labelme_annotation(output.annotation_path)) if has_old_annotation else None
    if read_stored_content(path) not in (None, content, old_content):
        raise FileError(path, _FOREIGN_WORK_CAUSE)
    write_atomically(path, content, create_parents=True)


def _write_overlay(result: ImageResult, annotation_path: Path, sides: Mapping[str, float]) -> None:
    """An orthomosaic is drawn at the size of its overview."""
    assert result.record is not None
    raster = result.record.open_raster(result.annotation)
    pixels = read_overview(raster)
    scale = pixels.shape[1] / raster.shape[1]
    overlay = draw_marked_image(
        pixels,
        {label: result.get_points(label) * scale for label in result.labels},
        {label: side * scale for label, side in sides.items()},
    )
    overlay_path = annotation_path.with_name(annotation_path.stem + OVERLAY_SUFFIX)
    write_atomically(overlay_path, encode_jpeg(overlay), create_parents=True)
