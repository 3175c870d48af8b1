"""The crops of all counted objects of many images, least typical first."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...annotation.dataset import ImageRecord
from ...annotation.edits import ObjectReference
from ...annotation.errors import translate_os_errors
from ...annotation.images import Pixels
from ...annotation.labels import get_label_key
from ...annotation.objects import FloatArray, IntArray
from .typicality import compute_typicality, crop_objects


@dataclass(frozen=True, eq=False)
class _StoredImage:
    record: ImageRecord
    shapes_hash: str
    boxes: FloatArray
    labels: NDArray[np.object_]
    descriptors: FloatArray
    background_descriptors: FloatArray
    offsets: IntArray
    """(N + 1,) byte positions of the JPEG crops in the temporary file."""


@dataclass(frozen=True)
class Crop:
    record: ImageRecord
    reference: ObjectReference
    byte_range: tuple[int, int]


@dataclass(frozen=True, eq=False)
class ContactSheet:
    """A sequence of crops. It holds arrays, since a dataset has hundreds of thousands of objects."""

    images: list[_StoredImage]
    indices: IntArray
    """(N, 2) as the index into `images` and the row in that image."""
    labels: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.indices)

    def get_crop(self, index: int) -> Crop:
        image_index, row = self.indices[index].tolist()
        image = self.images[image_index]
        reference = ObjectReference(image.labels[row], tuple(image.boxes[row].tolist()))
        return Crop(image.record, reference, tuple(image.offsets[row : row + 2].tolist()))

    def select_label(self, label: str) -> ContactSheet:
        has_label = np.array([get_label_key(other) == get_label_key(label) for other in self.labels.tolist()], bool)
        return ContactSheet(self.images, self.indices[has_label], self.labels[has_label])


def collect_references(labels: Iterable[str], boxes: FloatArray) -> set[ObjectReference]:
    return set(map(ObjectReference, labels, map(tuple, boxes.tolist())))


class CropStore:
    """Keeps crops in a temporary file, about 2 kB each. One thread may add images while another reads pixels."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self._file_mutex = threading.Lock()
        self._images: dict[ImageRecord, _StoredImage] = {}

    def add_image(self, record: ImageRecord) -> None:
        """Crop the stored annotation's objects, unless they are unchanged since the last call. Raises FileError."""
        annotation = record.read_annotation()
        if record in self._images and self._images[record].shapes_hash == annotation.shapes_hash:
            return
        cropped = crop_objects(record.open_raster(annotation), annotation)
        options = [cv2.IMWRITE_JPEG_QUALITY, 88]
        contents = [cv2.imencode(".jpg", crop, options)[1].tobytes() for crop in cropped.crops]
        with translate_os_errors(tempfile.gettempdir(), "store the crops"), self._file_mutex:
            offsets = np.cumsum([self._file.seek(0, 2), *map(len, contents)])
            self._file.write(b"".join(contents))
            self._file.flush()
        boxes, labels = cropped.objects.boxes, cropped.objects.labels
        self._images[record] = _StoredImage(
            record, annotation.shapes_hash, boxes, labels, cropped.descriptors, cropped.background_descriptors, offsets
        )

    def list_references(self, record: ImageRecord) -> set[ObjectReference]:
        image = self._images.get(record)
        return collect_references(image.labels, image.boxes) if image else set()

    def create_sheet(self, records: Iterable[ImageRecord]) -> ContactSheet:
        """Rank the objects of those `records` that have been added."""
        images = [self._images[record] for record in records if record in self._images]
        if not images:
            return ContactSheet([], np.zeros((0, 2), int), np.zeros(0, object))
        labels = np.concatenate([image.labels for image in images])
        typicality = compute_typicality(
            np.concatenate([image.descriptors for image in images]),
            labels,
            np.concatenate([image.background_descriptors for image in images]),
        )
        row_counts = [len(image.labels) for image in images]
        image_indices = np.repeat(np.arange(len(images)), row_counts)
        indices = np.column_stack([image_indices, np.concatenate([np.arange(count) for count in row_counts])])
        order = np.argsort(typicality, kind="stable")
        return ContactSheet(images, indices[order], labels[order])

    def read_pixels(self, crop: Crop) -> Pixels:
        start, stop = crop.byte_range
        with self._file_mutex:
            self._file.seek(start)
            content = self._file.read(stop - start)
        return np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR), np.uint8)

    def close(self) -> None:
        self._file.close()
