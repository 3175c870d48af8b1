"""Model files of the papers' presets in format version 1 count as they did in release 0.1.0.

Real files are too large for the repository. The release wrote each header, tensor shapes and expected points, with the
weights of `generate_tensors`.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import maskcount

DIRECTORY = Path(__file__).with_name("version_1_model")
BOXES = {"berry": json.loads((DIRECTORY / "points.json").read_text())["boxes"]}


def generate_tensors(shapes, output_name, output_gain):
    """Return seeded weights that preserve the variance. The tensor `output_name` is positive, so the density is too."""
    tensors = {}
    for name, shape in shapes.items():
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape or 1).reshape(shape)
        if name == output_name:
            values = output_gain * abs(values)
        elif len(shape) > 1:
            values = values / math.sqrt(math.prod(shape[1:]))
        else:
            values = 0.02 * values + name.endswith(("weight", "running_var"))
        tensors[name] = np.asarray(values, np.int64 if name.endswith("tracked") else np.float32)
    return tensors


@pytest.mark.parametrize("preset", ["paper", "bayesian"])
def test_model_counts_as_it_did(preset, tmp_path):
    stored, path = json.loads((DIRECTORY / f"{preset}.json").read_text()), tmp_path / "model.safetensors"
    save_file(generate_tensors(stored["shapes"], *stored["output"]), path, stored["metadata"])
    result = maskcount.count_image(DIRECTORY / "image.jpg", BOXES, counter=maskcount.Counter(path, "cpu"))
    assert result.proposal.density_maps.sum() == pytest.approx(stored["integral"], rel=0.005)
    np.testing.assert_allclose(sorted(result.get_points().tolist()), stored["points"], atol=0.3)
