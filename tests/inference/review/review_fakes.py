"""Synthetic images of bright disks, and a counter that detects them."""

from types import SimpleNamespace

import cv2
import numpy as np
from PIL import Image

from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.proposal import Proposal
from maskcount.inference.count_settings import read_count_settings
from maskcount.inference.migration import open_directory
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.review.check import check_index

IMAGE_SIZE = (320, 240)
SIDE = 16
CENTERS = np.array([(x, y) for y in (30, 90, 150) for x in (40, 120, 200, 280)], float)
"""The first three have exemplar boxes. The image is empty below y = 160."""


def create_annotation(points=CENTERS[3:], label="berry", status=Status.FINISHED, box_count=3):
    boxes = Objects.from_boxes(make_square_boxes(CENTERS[:box_count], SIDE), label)
    annotation = Annotation(IMAGE_SIZE, Objects.concatenate([boxes, Objects.from_points(points, label)]))
    return annotation.record_status(status, author="maria")


def write_image(directory, name, annotation=None, seed=None):
    """Write disks at CENTERS on a texture that depends on `seed`, by default on `name`."""
    generator = np.random.default_rng(list(name.encode()) if seed is None else seed)
    pixels = cv2.resize(generator.integers(0, 180, (24, 32, 3), np.uint8), IMAGE_SIZE)
    for x, y in CENTERS.astype(int).tolist():
        cv2.circle(pixels, (x, y), SIDE // 2, (255, 255, 255), cv2.FILLED)
    record = ImageRecord(directory / f"{name}.png", directory / f"{name}.json")
    record.image_path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(record.image_path, compress_level=0)
    if annotation is not None:
        record.write_annotation(annotation)
    return record


def create_proposal(points=CENTERS, scores=0.95, label="berry"):
    points = np.asarray(points, float).reshape(-1, 2)
    scores = np.broadcast_to(np.asarray(scores, float), len(points))
    return Proposal(
        image_size=IMAGE_SIZE,
        labels=(label,),
        object_sides=(SIDE,),
        points=points,
        scores=scores,
        label_indices=np.zeros(len(points), int),
        sizes=np.full((len(points), 2), float(SIDE)),
        descriptors=np.full((len(points), 64), 1 / 8),
        score_samples=scores[:, None],
        density_maps=np.histogram2d(*points.T[::-1], (60, 80), ((0, 240), (0, 320)), weights=scores)[0][None],
    )


class DiskCounter:
    exemplars = ()
    needs_exemplars = True
    device = SimpleNamespace(type="cpu")

    def __init__(self, *arguments, **options):
        pass

    def propose(self, image, exemplars, carried_exemplars=(), **options):
        pixels = getattr(image, "pixels", image)
        centers = cv2.connectedComponentsWithStats((pixels.min(axis=2) == 255).astype(np.uint8))[3][1:]
        return create_proposal(centers, label=[*exemplars, *carried_exemplars][0].label)


def run_check(directory, get_counter=DiskCounter):
    pipeline = get_counter and Pipeline(read_count_settings(directory), get_counter)
    return check_index(open_directory(directory), pipeline)
