import numpy as np
import pytest

from maskcount.annotation.proposal import Proposal


@pytest.fixture
def make_proposal():
    """Return a function that puts candidates in one row, 100 px apart. Those of one `kind` look alike."""

    def build_proposal(scores, kinds=None, labels=("berry",), **changes):
        scores, count = np.array(scores, float), len(scores)
        fields = {
            "image_size": (100 * count, 100),
            "labels": labels,
            "object_sides": (20.0,) * len(labels),
            "points": np.c_[np.arange(count) * 100 + 50, np.full(count, 50.0)],
            "scores": scores,
            "label_indices": np.zeros(count, int),
            "sizes": np.full((count, 2), 20.0),
            "descriptors": np.eye(4)[kinds or [0] * count],
            "score_samples": np.repeat(scores[:, None], 4, axis=1),
            "density_maps": np.zeros((len(labels), 10, 10 * count), np.float32),
        }
        return Proposal(**fields | changes)

    return build_proposal
