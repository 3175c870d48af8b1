"""Images of colored discs, and a counter that scores them by color without a network."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.proposal import Match, Proposal
from maskcount.app import counting
from maskcount.inference.config import ModelConfig
from maskcount.inference.count_settings import read_count_settings
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.source_image import SourceImage

SIDE = 20
COLORS = {"red": (230, 30, 30), "pink": (240, 150, 170), "orange": (240, 140, 20), "blue": (40, 60, 230)}
# The score of each color under red exemplars. Blue discs get no candidate.
SCORES = {"red": 0.9, "pink": 0.2, "orange": 0.7}


def get_color_name(pixel):
    return min(COLORS, key=lambda name: np.abs(np.subtract(COLORS[name], pixel)).sum())


class DiscCounter:
    model_path, seed, exemplars, background_words = None, 0, (), ()
    config = ModelConfig()
    info = SimpleNamespace(provenance={})

    def __init__(self):
        self.calls = []

    def propose(self, image, exemplars, carried_exemplars=(), *, match=Match.KIND, **options):
        self.calls.append(SimpleNamespace(exemplars=exemplars, carried=carried_exemplars, options=options))
        image = SourceImage(image) if isinstance(image, np.ndarray) else image
        labels_by_color = {}
        for exemplar in (*exemplars, *carried_exemplars):
            if not exemplar.is_negative:
                height, width = exemplar.thumbnail.shape[:2]
                labels_by_color.setdefault(get_color_name(exemplar.thumbnail[height // 2, width // 2]), exemplar.label)
        labels = tuple(dict.fromkeys(labels_by_color.values()))
        points = cv2.connectedComponentsWithStats((image.pixels.max(axis=2) > 150).astype(np.uint8))[3][1:]
        names = np.array([get_color_name(image.pixels[int(y), int(x)]) for x, y in points], object)
        kind_scores = np.array([0.9 if name in labels_by_color else SCORES.get(name, 0) for name in names])
        points, names, kind_scores = (values[kind_scores > 0] for values in (points, names, kind_scores))
        appearance_scores = np.where(np.isin(names, list(labels_by_color)), kind_scores, 0.05)
        scores, other_scores = (kind_scores, appearance_scores)[:: 1 if match is Match.KIND else -1]
        descriptors = np.eye(22)[[list(COLORS).index(name) for name in names]] + np.eye(22)[16]
        descriptors += np.random.default_rng(0).normal(0, 0.02, descriptors.shape)
        return Proposal(
            image_size=image.size,
            labels=labels,
            object_sides=(float(SIDE),) * len(labels),
            points=points,
            scores=scores,
            label_indices=np.array([labels.index(labels_by_color.get(name, labels[0])) for name in names], int),
            sizes=np.tile([SIDE + 4.0, SIDE - 4.0], (len(points), 1)),
            descriptors=descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True),
            score_samples=np.repeat(scores[:, None], 4, axis=1),
            density_maps=np.zeros((len(labels), 30, 40), np.float32),
            match=match,
            other_match_scores=other_scores,
        )


@pytest.fixture
def disc_counter(monkeypatch):
    """The counter of the command line and of `create_disc_pipeline`."""
    counter = DiscCounter()
    monkeypatch.setattr(counting, "load_counter", lambda *arguments: counter)
    return counter


@pytest.fixture
def create_disc_pipeline(disc_counter):
    return lambda path, **options: Pipeline(read_count_settings(path, **options), lambda: disc_counter)


@pytest.fixture
def write_discs():
    """Return a function that writes an image with a number of discs per color, and returns its record and centers.

    `labels` maps colors to the labels that the annotation gives them. The first three discs of each label get boxes.
    """

    def write_image(path, labels=None, status=Status.FINISHED, *, point_count=None, **disc_counts):
        names = np.repeat(list(disc_counts), list(disc_counts.values()))
        indices = np.arange(len(names))
        centers = np.c_[indices % 12, indices // 12] * 50.0 + 40
        pixels = np.full((480, 640, 3), 40, np.uint8)
        pixels[-1, : len(path.stem), 0] = [ord(character) % 100 for character in path.stem]
        for name, center in zip(names, centers.astype(int).tolist(), strict=True):
            cv2.circle(pixels, center, SIDE // 2, COLORS[name], -1)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), pixels[..., ::-1])
        record = get_image_record(path)
        if labels:
            parts = []
            for label in dict.fromkeys(labels.values()):
                points = centers[[labels.get(name) == label for name in names]]
                parts.append(Objects.from_boxes(make_square_boxes(points[:3], SIDE), label))
                parts.append(Objects.from_points(points[3:][:point_count], label))
            annotation = Annotation((640, 480), Objects.concatenate(parts), status=status)
            record.write_annotation(annotation.record_status(status) if status is Status.FINISHED else annotation)
        return record, {name: centers[names == name] for name in disc_counts}

    return write_image
