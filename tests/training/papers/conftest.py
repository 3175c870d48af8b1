import cv2
import numpy as np
import pytest
from PIL import Image

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes

DISC_SIDE = 16


@pytest.fixture(scope="session")
def write_discs():
    """Return a function that writes an image of yellow discs among purple squares, with boxes and then points."""

    def write_image(path, seed, size=(96, 96), box_count=3):
        rng = np.random.default_rng(seed)
        noise = rng.integers(20, 110, (size[1] // 8, size[0] // 8, 3), np.uint8)
        pixels = cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
        cells = np.mgrid[12 : size[0] : 24, 12 : size[1] : 24].reshape(2, -1).T
        centers = rng.permutation(cells + rng.integers(-3, 4, cells.shape))
        discs, squares, _ = np.split(centers, [len(centers) // 2, len(centers) * 2 // 3])
        for x, y in discs.tolist():
            cv2.circle(pixels, (x, y), DISC_SIDE // 2, (240, 210, 60), -1)
        for x, y in squares.tolist():
            pixels[y - 6 : y + 6, x - 6 : x + 6] = 140, 40, 170
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        boxes = Objects.from_boxes(make_square_boxes(discs[:box_count] + 0.5, DISC_SIDE), "disc")
        objects = Objects.concatenate([boxes, Objects.from_points(discs[box_count:] + 0.5, "disc")])
        get_image_record(path).write_annotation(Annotation(size, objects, status=Status.EXTERNAL))
        return pixels, objects

    return write_image
