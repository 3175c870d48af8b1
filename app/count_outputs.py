"""The rows that `count` prints, and the LabelMe files and overlay images that it writes and resumes from."""

from __future__ import annotations

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2

from ..annotation.dataset import OVERLAY_SUFFIX, ImageRecord, get_image_record, pair_files
from ..annotation.errors import FileError
from ..annotation.exemplars import Exemplar, encode_exemplars
from ..annotation.labelme import read_labelme_annotation
from ..annotation.labelme_extension import EXTENSION_KEY
from ..annotation.matching import estimate_object_side
from ..annotation.model import Annotation, Status
from ..annotation.objects import DEFAULT_LABEL
from ..annotation.storage import write_atomically
from ..inference.batch import ImageResult
from ..inference.model_info import compute_model_digest


@dataclass(frozen=True)
class LabelCount:
    image: str
    label: str
    count: int
    points: list[list[float]]
    interval: tuple[int, int]
    """The 90% prediction interval."""
    warnings: tuple[str, ...] = ()


def _describe_annotation(
    image_path: Path, annotation: Annotation, intervals: dict[str, tuple[int, int]], warnings: tuple[str, ...]
) -> list[LabelCount]:
    objects, rows = annotation.counted_objects, []
    for label in dict.fromkeys([*intervals, *annotation.counts]) or [DEFAULT_LABEL]:
        points = objects.centers[objects.labels == label].round(2).tolist()
        interval = intervals.get(label, (len(points), len(points)))
        rows.append(LabelCount(str(image_path), label, len(points), points, interval, warnings))
    return rows


def describe_result(result: ImageResult) -> list[LabelCount]:
    assert result.record is not None
    estimates = {label: result.estimate_count(label) for label in result.labels}
    intervals = {label: (estimate.low, estimate.high) for label, estimate in estimates.items()}
    return _describe_annotation(result.record.image_path, result.counted_annotation, intervals, result.warnings)


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)


class CountOutputs:
    def __init__(
        self,
        directory: Path,
        roots: Sequence[Path],
        records: Sequence[ImageRecord],
        model_path: Path | None,
        exemplars: Sequence[Exemplar],
        options: Sequence[int | str],
    ) -> None:
        """Mirror `records` under `directory`, relative to the common ancestor of the input directories `roots`."""
        self._job = json.dumps([compute_model_digest(model_path), encode_exemplars(exemplars), options]).encode()
        parents = defaultdict(list)
        for record in records:
            parents[_make_absolute(record.image_path).parent].append(record.image_path.name)
        ancestor = Path(os.path.commonpath([*map(_make_absolute, roots), *parents]))
        self._paths = {
            parent / image_name: directory / parent.relative_to(ancestor) / json_name
            for parent, names in parents.items()
            for image_name, json_name in pair_files(parent, names, ()).items()
        }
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

    def _compute_fingerprint(self, record: ImageRecord) -> str:
        """Return a digest of everything that the result of `record` depends on."""
        inputs = [record.image_path] if self._is_output(record) else [record.image_path, record.annotation_path]
        states = [(stat.st_size, stat.st_mtime_ns) for stat in (path.stat() for path in inputs if path.exists())]
        return hashlib.sha256(self._job + repr(states).encode()).hexdigest()[:32]

    def read_rows(self, record: ImageRecord) -> list[LabelCount] | None:
        """Return the stored rows of `record`, or None if it must be counted. Raises FileError to protect a file."""
        path = self._get_path(record)
        if not path.exists():
            return None
        annotation = read_labelme_annotation(path)
        extension = annotation.source.get(EXTENSION_KEY, {})
        is_current = extension.get("fingerprint") == self._compute_fingerprint(record)
        is_edited = extension.get("shapes_hash") != annotation.shapes_hash
        if is_current and not is_edited and annotation.status is Status.UNREVIEWED:
            intervals = {label: (value["low"], value["high"]) for label, value in extension["estimates"].items()}
            return _describe_annotation(record.image_path, annotation, intervals, tuple(extension["warnings"]))
        if not is_edited and annotation.status == extension.get("written_status") and not is_current:
            return None
        if annotation.is_finished and "fingerprint" in extension:
            return _describe_annotation(record.image_path, annotation, {}, ())
        raise FileError(path, "it holds work that `count` did not write; choose another --output-directory")

    def write_result(self, result: ImageResult) -> None:
        """Write the overlay, then the LabelMe file, whose presence marks the image as done."""
        from .reports.marking import draw_marked_image

        assert result.record is not None
        path, annotation = self._get_path(result.record), result.counted_annotation
        sides = {
            label: result.proposal.get_object_side(label)
            if result.proposal is not None
            else estimate_object_side(annotation.objects, annotation.image_size)
            for label in result.labels
        }
        overlay = draw_marked_image(result.pixels, {label: result.get_points(label) for label in result.labels}, sides)
        content = cv2.imencode(".jpg", cv2.cvtColor(overlay, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        write_atomically(path.with_name(path.stem + OVERLAY_SUFFIX), content.tobytes(), create_parents=True)
        if result.proposal is not None:
            annotation = replace(annotation, status=Status.UNREVIEWED)
        extension = {
            **annotation.source.get(EXTENSION_KEY, {}),
            "fingerprint": self._compute_fingerprint(result.record),
            "shapes_hash": annotation.shapes_hash,
            "written_status": annotation.status,
            "estimates": {
                label: asdict(result.estimate_count(label)) | {"object_side": sides[label]} for label in sides
            },
            "warnings": result.warnings,
        }
        annotation = replace(annotation, source={**annotation.source, EXTENSION_KEY: extension})
        ImageRecord(result.record.image_path, path).write_annotation(annotation)
