"""COCO JSON. Each object has a box and one keypoint; a box estimated from a point is marked."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from ..limits import MAX_DATASET_FILE_BYTES
from ..objects import Origin
from ..storage import parse_json, read_bytes
from .entries import (
    Entry,
    create_objects,
    create_other_shape,
    find_annotation_files,
    parse_coordinates,
    parse_entry,
    read_annotation_files,
    translate_errors,
)
from .options import SPLIT_NAMES
from .samples import Sample
from .writer import DatasetWriter, describe_estimated_boxes

_DEFAULT_MAX_DETECTIONS = 100
_ANNOTATION_TEMPLATE = (
    '{"id":%d,"image_id":%d,"category_id":%d,"bbox":[%.3f,%.3f,%.3f,%.3f],"area":%.1f,"iscrowd":0,'
    '"keypoints":[%.3f,%.3f,2],"num_keypoints":1,"shape_type":"%s","bbox_estimated":%s}'
)


class CocoWriter(DatasetWriter):
    file_suffix = ".json"

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        if self.output.file_name is not None:
            self.output.write_text(self.output.file_name, self._encode_document(samples, range(len(samples))))
        else:
            for split in SPLIT_NAMES:
                if indices := [index for index, sample in enumerate(samples) if sample.split == split]:
                    chunks = self._encode_document(samples, indices)
                    self.output.write_text(f"annotations/instances_{split}.json", chunks)
        notes = describe_estimated_boxes(samples, "marked `bbox_estimated`")
        if (max_count := max(len(sample.annotation.objects) for sample in samples)) > _DEFAULT_MAX_DETECTIONS:
            notes.append(f"An image has {max_count:,} objects: raise COCOeval's `maxDets`, which is 100 by default.")
        return notes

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
        annotation = sample.annotation
        width, height = annotation.image_size
        image = {"id": image_id, "file_name": sample.name, "width": width, "height": height, "split": sample.split}
        if annotation.finished_labels:
            image["finished_labels"] = annotation.finished_labels
        return image

    def _encode_annotations(self, sample: Sample, image_id: int, first_id: int) -> list[str]:
        objects = sample.annotation.objects
        clipped_boxes = sample.estimate_boxes().clip(0, sample.annotation.image_size * 2)
        boxes = np.where(objects.is_box[:, None], objects.boxes, clipped_boxes)
        sizes = boxes[:, 2:] - boxes[:, :2]
        values = np.column_stack([boxes[:, :2], sizes, sizes.prod(axis=1), objects.centers])
        shape_types = np.where(objects.is_box, "rectangle", "point")
        is_estimated = np.where(objects.is_box & (objects.origins == Origin.USER), "false", "true")
        rows = zip(*(column.tolist() for column in (objects.labels, values, shape_types, is_estimated)), strict=True)
        return [
            _ANNOTATION_TEMPLATE % (annotation_id, image_id, self.label_indices[label] + 1, *numbers, shape_type, flag)
            for annotation_id, (label, numbers, shape_type, flag) in enumerate(rows, first_id)
        ]


def read_coco_entries(path: Path) -> Iterator[Entry | FileError]:
    return read_annotation_files(find_annotation_files(path, ".json", _is_coco_file), _read_file)


def _is_coco_file(path: Path) -> bool:
    """Tell the annotation files of a directory from its manifests, caption files and LabelMe files."""
    content = read_bytes(path, MAX_DATASET_FILE_BYTES)
    return b'"categories"' in content or (b'"file_name"' in content and b'"caption"' not in content)


def _read_file(path: Path) -> Iterator[Entry | FileError]:
    document = parse_json(read_bytes(path, MAX_DATASET_FILE_BYTES), path)
    with translate_errors(path, "not a COCO file"):
        labels = {str(category["id"]): category["name"] for category in document["categories"]}
        images = {str(image["id"]): image for image in document["images"]}
        if len(images) < len(document["images"]):
            raise FileError(path, "two images have the same `id`, so their annotations cannot be told apart")
        annotations = defaultdict(list)
        for annotation in document["annotations"]:
            annotations[str(annotation["image_id"])].append(annotation)
    for image_id in sorted(annotations.keys() - images.keys()):
        yield FileError(path, f"annotations refer to `image_id` {image_id:.80}, which `images` does not list")
    for image_id, image in images.items():
        yield parse_entry(path, f"image {image_id:.80}", _parse_image, path, image, annotations[image_id], labels)


def _parse_image(path: Path, image: Any, annotations: Sequence[Any], labels: Mapping[str, Any]) -> Entry:
    rows, is_box, object_labels, crowds = [], [], [], []
    for annotation in annotations:
        label = labels.get(str(annotation["category_id"]))
        if not isinstance(label, (str, int)):
            raise ValueError(f"`category_id` {annotation['category_id']!r} has no name in `categories`")
        box = annotation.get("bbox")
        if annotation.get("iscrowd") in (1, "1"):
            x, y, width, height = parse_coordinates([box], 4)[0]
            corners = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])
            crowds.append(create_other_shape(str(label), corners, "polygon"))
            continue
        is_point = annotation.get("shape_type") == "point" or (not box and not annotation.get("segmentation"))
        rows.append([*annotation["keypoints"][:2], 0, 0] if is_point else box or _bound_polygons(annotation))
        is_box.append(not is_point)
        object_labels.append(str(label))
    values = parse_coordinates(rows, 4)
    boxes = np.hstack([values[:, :2], values[:, :2] + values[:, 2:]])
    return Entry(
        path,
        str(image["file_name"]),
        create_objects(boxes, object_labels, (np.array(is_box, bool) & values[:, 2:].any(axis=1)).tolist()),
        image_size=(round(float(image.get("width") or 0)), round(float(image.get("height") or 0))),
        other_shapes=tuple(crowds),
        is_complete=not crowds,
        finished_labels=tuple(map(str, image["finished_labels"])) if "finished_labels" in image else None,
        omitted_counts={"a crowd region, kept as a polygon that is not counted": len(crowds)},
    )


def _bound_polygons(annotation: Any) -> list[float]:
    vertices = np.concatenate([np.array(polygon, np.float64) for polygon in annotation["segmentation"]]).reshape(-1, 2)
    return [*vertices.min(axis=0), *np.ptp(vertices, axis=0)]
