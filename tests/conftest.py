import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.platforms import count_usable_cpus
from maskcount.app.cli.main import run_command_line
from maskcount.training.synthetic.demo import generate_berry_bush

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Run the whole suite in parallel, and selected files in one process."""
    return 0 if config.option.file_or_dir else min(count_usable_cpus(), 4)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """The workers inherit this limit, since they share the cores."""
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolate_user_directories(tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("MASKCOUNT_DATA_DIRECTORY", str(root / "data"))
    monkeypatch.setenv("MASKCOUNT_CACHE_DIRECTORY", str(root / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root / "config"))


@pytest.fixture(scope="session")
def shared_directory():
    """Real images and other tools' files, which cannot be redistributed with the project."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the reference data is absent")
    return directory


@pytest.fixture(scope="session")
def counter():
    """The shipped model on the CPU."""
    from maskcount.inference.counter import Counter

    return Counter(device="cpu")


@pytest.fixture(scope="session")
def crop_bush():
    """Return a function that crops a generated bush to its densest window, with its objects and typical boxes."""
    generate_cached_bush = cache(generate_berry_bush)

    def crop_densest_window(seed=0, size=(320, 240), label="berry"):
        pixels, objects = generate_cached_bush(seed)
        origins = (objects.centers - np.divide(size, 2)).clip(0, np.subtract(pixels.shape[1::-1], size)).astype(int)
        offsets = objects.centers - origins[:, None]
        is_inside = ((offsets >= 0) & (offsets < size)).all(axis=2)
        index = is_inside.sum(axis=1).argmax()
        (x, y), objects = origins[index], objects[is_inside[index]]
        objects = Objects.from_boxes(objects.boxes - (x, y, x, y), label or objects.labels.tolist())
        is_cut = (objects.boxes < 0).any(axis=1) | (objects.boxes[:, 2:] > size).any(axis=1)
        return pixels[y : y + size[1], x : x + size[0]].copy(), objects[np.argsort(100 * is_cut - objects.sides)]

    return crop_densest_window


@pytest.fixture(scope="session")
def write_bush(crop_bush):
    """Return a function that writes a generated image with three boxes, and points if `is_complete`."""

    def write_image(path, seed=0, *, size=(320, 240), is_complete=True, has_annotation=True):
        pixels, objects = crop_bush(seed, size)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, quality=95)
        record = get_image_record(path)
        shapes = [objects[:3], Objects.from_points(objects.centers[3:], "berry")][: 1 + is_complete]
        if has_annotation:
            record.write_annotation(Annotation(size, Objects.concatenate(shapes), status=Status.EXTERNAL))
        return record, objects

    return write_image


@pytest.fixture
def run_maskcount(capsys):
    """Return a function that runs the command line in this process and returns the status, JSON rows and stderr."""

    def run_arguments(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_command_line([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        return exit_info.value.code, [json.loads(line) for line in output.out.splitlines()], output.err

    return run_arguments
