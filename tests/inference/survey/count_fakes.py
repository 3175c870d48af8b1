"""Images of red disks, and a counter that finds them. The worker process imports this module by name."""

from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import cv2
import numpy as np
from PIL import ExifTags, Image
from safetensors.numpy import save_file

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.proposal import Proposal
from maskcount.inference.config import ModelConfig
from maskcount.inference.model_info import ModelInfo

IMAGE_SIZE = (240, 180)
OBJECT_SIDE = 12.0


def write_image(path, object_count, seed, capture_time: datetime | None = None, *, missed_count=0):
    """Write an image with `object_count` disks and return their (N, 2) centers.

    The counter does not find the first `missed_count`, which are blue.
    """
    generator = np.random.default_rng(seed)
    pixels = cv2.resize(generator.integers(0, 120, (18, 24, 3), dtype=np.uint8), IMAGE_SIZE)
    positions = np.stack(np.meshgrid(np.arange(15, 230, 20), np.arange(15, 170, 20)), axis=-1).reshape(-1, 2)
    centers = generator.permutation(positions)[:object_count]
    for index, center in enumerate(centers.tolist()):
        cv2.circle(pixels, center, 5, (0, 0, 255) if index < missed_count else (255, 0, 0), -1)
    exif = Image.Exif()
    if capture_time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{capture_time:%Y:%m:%d %H:%M:%S}"
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (33.0, 30.0, seed % 60), 3: "E", 4: (19.0, 15.0, 0.0)})
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif, quality=95)
    return centers.astype(float)


def write_annotation(image_path, points, label="berry", status=Status.FINISHED, **fields):
    annotation = Annotation(IMAGE_SIZE, Objects.from_points(points, label))
    annotation = replace(annotation, **fields).record_status(status, author="Ana", reason="blurred")
    record = get_image_record(image_path)
    record.write_annotation(annotation)
    return record


def write_model(path, exemplars=(), provenance=None):
    info = ModelInfo(ModelConfig(), exemplars=list(exemplars), provenance=provenance or {})
    save_file({}, path, info.encode_metadata())
    return path


def create_exemplars(label="berry"):
    boxes = Objects.from_boxes(make_square_boxes(np.array([[50.0, 50.0]]), OBJECT_SIDE), label)
    return crop_boxes(np.full((100, 100, 3), 200, np.uint8), boxes)


class FakeCounter:
    config = ModelConfig()
    exemplars = ()
    needs_exemplars = True
    device = SimpleNamespace(type="cpu")

    def __init__(self, *arguments, **options):
        """Accept the arguments of `Counter`."""

    def propose(self, image, exemplars, carried_exemplars=(), **options):
        points = cv2.connectedComponentsWithStats((image.pixels[..., 0] > 190).astype(np.uint8))[3][1:]
        scores = np.where(np.arange(len(points)) < 2, 0.6, 0.98)
        return Proposal(
            image_size=image.size,
            labels=([*exemplars, *carried_exemplars][0].label,),
            object_sides=(OBJECT_SIDE,),
            points=points,
            scores=scores,
            label_indices=np.zeros(len(points), int),
            sizes=np.full((len(points), 2), OBJECT_SIDE),
            descriptors=np.full((len(points), 16), 0.25),
            score_samples=np.repeat(scores[:, None], 4, axis=1),
            density_maps=np.full((1, 6, 8), len(points) / 48),
        )
