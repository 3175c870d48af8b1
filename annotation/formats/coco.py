"""COCO JSON. Each exported object has its box, the origin of that box, and one keypoint."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from ..limits import MAX_DATASET_FILE_BYTES
from ..objects import ExtentOrigin, list_corners
from ..sequences import group_items
from ..storage import parse_json, read_bytes
from .entries import (
    Entry,
    Row,
    bound_mask,
    bound_vertices,
    create_objects,
    create_other_shape,
    parse_entry,
    parse_extent_origin,
    parse_image_size,
    translate_errors,
)
from .options import SPLIT_NAMES
from .samples import Sample
from .writer import DatasetWriter

_DEFAULT_MAX_DETECTIONS = 100
_ANNOTATION_TEMPLATE = (
    '{"id":%d,"image_id":%d,"category_id":%d,"bbox":[%.3f,%.3f,%.3f,%.3f],"area":%.1f,"iscrowd":0,'
    '"keypoints":[%.3f,%.3f,2],"num_keypoints":1,"shape_type":"%s","box_source":"%s","bbox_estimated":%s}'
)


class CocoWriter(DatasetWriter):
    file_suffix = ".json"
    # Datumaro looks for all images of a split in `images/<split>` if that exists.
    reserved_directory_names = SPLIT_NAMES

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        if self.output.file_name is not None:
            self.output.write_text(self.output.file_name, self._encode_document(samples, range(len(samples))))
        else:
            for split in SPLIT_NAMES:
                if indices := [index for index, sample in enumerate(samples) if sample.split == split]:
                    chunks = self._encode_document(samples, indices)
                    self.output.write_text(f"annotations/instances_{split}.json", chunks)
        if (max_count := max(len(sample.annotation.objects) for sample in samples)) > _DEFAULT_MAX_DETECTIONS:
            return [f"An image has {max_count:,} objects: raise COCOeval's `maxDets`, which is 100 by default."]
        return []

    def _encode_document(self, samples: Sequence[Sample], indices: Sequence[int]) -> Iterator[str]:
        """Yield the JSON text of the samples at `indices`. Ids are unique across the files of all splits."""
        first_ids = np.cumsum([1, *(len(sample.annotation.objects) for sample in samples)]).tolist()
        document = {
            "info": {"description": "Exported by MaskCount", "version": "1"},
            "licenses": [],
            "categories": [
                {"id": index + 1, "name": label, "supercategory": "", "keypoints": ["center"], "skeleton": []}
                for index, label in enumerate(self.labels)
            ],
            "images": [self._encode_image(samples[index], index + 1) for index in indices],
        }
        # ASCII, because pycocotools opens the file in the locale's encoding.
        yield json.dumps(document)[:-1] + ', "annotations": [\n'
        separator = ""
        for index in indices:
            if rows := self._encode_annotations(samples[index], index + 1, first_ids[index]):
                yield separator + ",\n".join(rows)
                separator = ",\n"
        yield "\n]}\n"

    def _encode_image(self, sample: Sample, image_id: int) -> dict[str, Any]:
        width, height = sample.annotation.image_size
        image = {"id": image_id, "file_name": sample.name, "width": width, "height": height}
        return image | {"split": sample.split, "finished_labels": sample.complete_labels}

    def _encode_annotations(self, sample: Sample, image_id: int, first_id: int) -> list[str]:
        objects, boxes = sample.annotation.objects, sample.annotation.extents
        sizes = boxes[:, 2:] - boxes[:, :2]
        values = np.column_stack([boxes[:, :2], sizes, sizes.prod(axis=1), objects.centers])
        is_estimated = np.where(objects.extent_origins == ExtentOrigin.DRAWN, "false", "true")
        texts = zip(sample.shape_types, sample.box_sources, is_estimated.tolist(), strict=True)
        rows = zip(objects.labels.tolist(), values.tolist(), texts, strict=True)
        return [
            _ANNOTATION_TEMPLATE % (annotation_id, image_id, self.label_indices[label] + 1, *numbers, *words)
            for annotation_id, (label, numbers, words) in enumerate(rows, first_id)
        ]


def is_coco_file(path: Path) -> bool:
    """Tell the annotation files of a directory from its manifests, caption files and LabelMe files."""
    content = read_bytes(path, MAX_DATASET_FILE_BYTES)
    return b'"categories"' in content or (b'"file_name"' in content and b'"caption"' not in content)


def read_file(path: Path) -> Iterator[Entry | FileError]:
    document = parse_json(read_bytes(path, MAX_DATASET_FILE_BYTES), path)
    with translate_errors(path, "not a COCO file"):
        labels = {str(category["id"]): category["name"] for category in document["categories"]}
        images = {str(image["id"]): image for image in document["images"]}
        if len(images) < len(document["images"]):
            raise FileError(path, "two images have the same `id`, so their annotations cannot be told apart")
        annotations = group_items(document["annotations"], lambda annotation: str(annotation["image_id"]))
        has_instances = any(not _is_crowd(annotation) for annotation in document["annotations"])
    for image_id in sorted(annotations.keys() - images.keys()):
        yield FileError(path, f"annotations refer to `image_id` {image_id:.80}, which `images` does not list")
    for image_id, image in images.items():
        arguments = (image, annotations.get(image_id, []), labels, has_instances)
        yield parse_entry(path, f"image {image_id:.80}", _parse_image, *arguments)


def _is_crowd(annotation: Any) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _parse_image(
    path: Path, image: Any, annotations: Sequence[Any], labels: Mapping[str, Any], has_instances: bool
) -> Entry:
    """`has_instances` says that the file has annotations without `iscrowd`."""
    rows, crowds = [], []
    omitted_counts: Counter[str] = Counter()
    for annotation in annotations:
        label = labels.get(str(annotation["category_id"]))
        if not isinstance(label, (str, int)):
            raise ValueError(f"`category_id` {annotation['category_id']!r} has no name in `categories`")
        row = _parse_annotation(annotation, str(label))
        # CVAT, which writes `attributes`, and other tools set `iscrowd` on every run-length encoded mask.
        is_mask = isinstance(annotation.get("segmentation"), dict) and ("attributes" in annotation or not has_instances)
        if row is None:
            omitted_counts["without a box, a mask or a visible keypoint"] += 1
        elif row.box and _is_crowd(annotation) and not is_mask:
            corners = list_corners(row.box)
            crowds.append(create_other_shape(row.label, [*corners, corners[0]], "linestrip"))
            omitted_counts["a crowd region, kept as a line that is not counted"] += 1
        else:
            rows.append(row)
    return Entry(
        path,
        str(image["file_name"]),
        create_objects(rows),
        image_size=parse_image_size(image.get("width"), image.get("height")),
        other_shapes=tuple(crowds),
        incomplete_reason="it has crowd regions or objects without a position" if omitted_counts else "",
        finished_labels=tuple(map(str, image["finished_labels"])) if "finished_labels" in image else None,
        omitted_counts=omitted_counts,
    )


def _parse_annotation(annotation: Any, label: str) -> Row | None:
    x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    box = [x, y, x + width, y + height]
    if "shape_type" in annotation and "bbox_estimated" in annotation:  # An export of MaskCount.
        default_source = "assumed" if annotation["bbox_estimated"] else "drawn"
        point = annotation["keypoints"][:2] if annotation["shape_type"] == "point" else None
        return Row(label, box, point, parse_extent_origin(annotation.get("box_source", default_source)))
    if width and height:
        return Row(label, box)
    if isinstance(segmentation := annotation.get("segmentation"), dict):
        counts = segmentation["counts"]
        bounds = bound_mask(_decode_counts(counts) if isinstance(counts, str) else counts, segmentation["size"][0])
        return Row(label, bounds) if bounds else None
    if segmentation and any(segmentation):
        return Row(label, bound_vertices(np.hstack(segmentation).astype(np.float64).reshape(-1, 2)))
    keypoints = np.array(annotation.get("keypoints") or [], np.float64).reshape(-1, 3)
    if (is_labelled := keypoints[:, 2] > 0).any():
        return Row(label, point=keypoints[is_labelled, :2].mean(axis=0).tolist())
    return Row(label, box) if any(box) else None


def _decode_counts(text: str) -> list[int]:
    """Each character holds five bits and a continuation bit. From the fourth count on, differences are stored."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            value -= (1 << shift) if code & 16 else 0
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    return counts
