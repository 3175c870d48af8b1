"""The rows that `count` prints, and the LabelMe files and overlay images that it writes and resumes from."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2

from ..annotation.dataset import OVERLAY_SUFFIX, ImageRecord, get_image_record, pair_files
from ..annotation.errors import FileError
from ..annotation.georeference import encode_point_geojson, read_georeference
from ..annotation.labelme import read_labelme_annotation
from ..annotation.model import EXTENSION_KEY, Annotation, Status, compute_json_hash
from ..annotation.objects import DEFAULT_LABEL
from ..annotation.recovery import read_latest_content
from ..annotation.signatures import compute_content_digest, compute_image_digest
from ..annotation.storage import parse_json, read_bytes, write_atomically
from ..annotation.store import replace_annotation_file
from ..annotation.tiff import TiffImage
from ..inference.questions import rank_questions
from ..inference.result import ImageResult
from .marking import draw_marked_image

_DIGEST_KEY = "content_digest"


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


def _describe_annotation(image_path: Path, annotation: Annotation, labels: Sequence[str] = ()) -> list[LabelCount]:
    objects, rows = annotation.counted_objects, []
    for label in dict.fromkeys([*labels, *annotation.counts]) or [DEFAULT_LABEL]:
        has_label = objects.labels == label
        points, boxes = (
            values[has_label].round(2).tolist() for values in (objects.centers, annotation.counted_extents)
        )
        rows.append(LabelCount(str(image_path), label, len(points), points, (len(points), len(points)), boxes=boxes))
    return rows


def describe_result(result: ImageResult) -> list[LabelCount]:
    assert result.record is not None
    rows = _describe_annotation(result.record.image_path, result.counted_annotation, result.labels)
    if (proposal := result.proposal) is None:
        return rows
    questions = proposal.select_objects(rank_questions(result.annotation, proposal))
    return [
        replace(
            row,
            interval=((estimate := result.estimate_count(row.label)).low, estimate.high),
            warnings=result.warnings,
            questions=questions.centers[questions.labels == row.label].round(2).tolist(),
        )
        for row in rows
    ]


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
    objects, shapes = annotation.objects, document["shapes"]
    return (
        annotation.get_extension("shapes_hash") == annotation.hash_shapes(objects.labels.tolist(), objects.boxes)
        and annotation.status == annotation.get_extension("written_status")
        and not (annotation.other_shapes or annotation.comments or annotation.checked_cells or len(annotation.rejected))
        and not any(item.get(key) for item in (document, *shapes) for key in ("flags", "description", "group_id"))
    )


class CountOutputs:
    def __init__(self, directory: Path, roots: Sequence[Path], records: Sequence[ImageRecord]) -> None:
        """Mirror `records` under `directory`, relative to the common ancestor of the input directories `roots`."""
        parents = defaultdict(list)
        for record in records:
            parents[_make_absolute(record.image_path).parent].append(record.image_path.name)
        try:
            ancestor = Path(os.path.commonpath([*map(_make_absolute, roots), *parents]))
        except ValueError as error:
            raise FileError(directory, "the inputs are on different drives; count each drive separately") from error
        self._paths = {
            parent / image_name: directory / parent.relative_to(ancestor) / json_name
            for parent, names in parents.items()
            for image_name, json_name in pair_files(parent, names, ()).items()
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
        content = read_bytes(path)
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
                return _describe_annotation(record.image_path, annotation)
            raise FileError(path, "it holds work that `count` did not write; choose another --output-directory")
        is_current = is_same_path and annotation.get_extension("fingerprint") == fingerprint
        if not is_current or annotation.status is Status.EXCLUDED:
            self._replaceable_contents[record] = content
            return None
        estimates, warnings = annotation.get_extension("estimates"), tuple(annotation.get_extension("warnings"))
        return [
            replace(row, interval=(value["low"], value["high"]), warnings=warnings, questions=value["questions"])
            for row in _describe_annotation(record.image_path, annotation, list(estimates))
            if (value := estimates[row.label])
        ]

    def write_result(self, result: ImageResult, rows: Sequence[LabelCount]) -> None:
        """Write the overlay, then the LabelMe file, whose presence marks the image as done. Follows `read_rows`."""
        assert result.record is not None
        record, annotation = result.record, result.counted_annotation
        output = ImageRecord(record.image_path, self._get_path(record))
        sizer = annotation if result.proposal is None else result.proposal
        sides = {row.label: sizer.get_object_side(row.label) for row in rows}
        _write_overlay(result, output.annotation_path, sides)
        if georeference := read_georeference(record.image_path):
            objects = annotation.counted_objects
            content = encode_point_geojson(georeference, objects.centers, [{"label": name} for name in objects.labels])
            write_atomically(output.annotation_path.with_suffix(".geojson"), content)
        if result.proposal is not None:
            annotation = replace(annotation, status=Status.UNREVIEWED)
        elif annotation.status is Status.EXTERNAL:
            annotation = annotation.mark_imported(annotation.finished_labels)
        values = {
            "fingerprint": self._fingerprints[record],
            "image_digest": compute_image_digest(record.image_path),
            "estimates": {
                row.label: asdict(result.estimate_count(row.label))
                | {"object_side": sides[row.label], "questions": row.questions}
                for row in rows
            },
            "warnings": result.warnings,
        }
        for key, value in values.items():
            annotation = annotation.set_extension(key, value)
        digest = _compute_document_digest(json.loads(output.encode_annotation(annotation)))
        replace_annotation_file(
            output, annotation.set_extension(_DIGEST_KEY, digest), self._replaceable_contents.pop(record, None)
        )


def _write_overlay(result: ImageResult, annotation_path: Path, sides: Mapping[str, float]) -> None:
    """An orthomosaic is drawn at the size of its overview."""
    assert result.record is not None
    raster = result.record.open_raster(result.annotation)
    pixels = raster.read_overview() if isinstance(raster, TiffImage) else raster
    scale = pixels.shape[1] / raster.shape[1]
    overlay = draw_marked_image(
        pixels,
        {label: result.get_points(label) * scale for label in result.labels},
        {label: side * scale for label, side in sides.items()},
    )
    content = cv2.imencode(".jpg", cv2.cvtColor(overlay, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    overlay_path = annotation_path.with_name(annotation_path.stem + OVERLAY_SUFFIX)
    write_atomically(overlay_path, content.tobytes(), create_parents=True)
