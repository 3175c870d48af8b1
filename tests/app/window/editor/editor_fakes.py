"""Images of colored discs, and a counter that finds them without a model. The worker process imports this module."""

import os
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from maskcount.annotation.errors import DownloadError, OperationCancelledError
from maskcount.annotation.proposal import Match, Proposal
from maskcount.inference.config import ModelConfig

IMAGE_SIZE = (640, 480)
DISC_SIDE = 24
RED, BLUE = (220, 40, 40), (40, 40, 220)
RED_CENTERS = [(60 + 100 * column, 60 + 100 * row) for row in range(3) for column in range(6)]
BLUE_CENTERS = [(60 + 100 * column, 400) for column in range(6)]


def write_disc_image(path):
    pixels = np.full((*IMAGE_SIZE[::-1], 3), (30, 70, 30), np.uint8)
    for color, centers in ((RED, RED_CENTERS), (BLUE, BLUE_CENTERS)):
        for center in centers:
            cv2.circle(pixels, center, DISC_SIDE // 2, color, -1)
    cv2.imwrite(str(path), pixels[..., ::-1])


class DiscCounter:
    """Scores 0.9 for discs of an exemplar's color and 0.3 for the others.

    While the file `control` exists beside the data directory, its text selects a fault: pause, crash or offline.
    With the text `kind`, all discs score 0.9 under Match.KIND.
    """

    config, device, exemplars, needs_exemplars = ModelConfig(), SimpleNamespace(type="cpu"), (), True

    def __init__(self, model_path, device, seed, *, on_download):
        self._control_path = Path(os.environ["MASKCOUNT_DATA_DIRECTORY"]).with_name("control")
        self._on_download = on_download

    def _read_control(self):
        try:
            return self._control_path.read_text()
        except FileNotFoundError:
            return ""

    def propose(self, pixels, exemplars, carried_exemplars=(), *, on_progress=None, is_cancelled=None, **options):
        if self._read_control() == "crash":
            os._exit(1)
        if self._read_control() == "offline":
            self._on_download("backbone", 30_000_000, 90_000_000)
            raise DownloadError("cannot download the backbone")
        pixels = getattr(pixels, "pixels", pixels)
        colors = {}
        for exemplar in (*exemplars, *carried_exemplars):
            if not exemplar.is_negative:
                colors.setdefault(exemplar.label, exemplar.thumbnail.mean(axis=(0, 1)).argmax())
        points = cv2.connectedComponentsWithStats((pixels.max(axis=2) > 150).astype(np.uint8))[3][1:]
        channels = pixels[points[:, 1].astype(int), points[:, 0].astype(int)].argmax(axis=1)
        matches = channels[:, None] == list(colors.values())
        scores = np.where(matches.any(axis=1), 0.9, 0.3)
        match, other_scores = options.get("match", Match.KIND), None
        if self._read_control() == "kind":
            kind_scores = np.full(len(points), 0.9)
            scores, other_scores = (kind_scores, scores) if match is Match.KIND else (scores, kind_scores)
        proposal = Proposal(
            image_size=pixels.shape[1::-1],
            labels=tuple(colors),
            object_sides=(DISC_SIDE,) * len(colors),
            points=points,
            scores=scores,
            label_indices=matches.argmax(axis=1),
            sizes=np.full((len(points), 2), float(DISC_SIDE)),
            descriptors=np.eye(32)[np.arange(len(points)) % 32],
            score_samples=scores[:, None] + np.linspace(-0.05, 0.05, 8),
            density_maps=np.zeros((len(colors), 30, 40)),
            background_mask=np.full((30, 40), 0.8),
            background_word=(*options.get("background_words", ()), "leaves")[0],
            match=match,
            other_match_scores=other_scores,
        )
        if on_progress and self._read_control() == "pause":
            on_progress(replace(proposal, scores=scores * (points[:, 1] < 100), progress=0.25))
        while on_progress and self._read_control() == "pause":
            if is_cancelled():
                raise OperationCancelledError
            time.sleep(0.01)
        return proposal


def count_upward(counter, stop):
    yield from range(stop)


def raise_unexpected_error(counter):
    yield 1 / 0
