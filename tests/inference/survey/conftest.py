import importlib
from pathlib import Path

import numpy as np
import pytest

from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.project import choose_model
from maskcount.app.reports.report import count_pending_images, read_snapshot
from maskcount.inference.count_settings import pin_exemplars, read_count_settings
from maskcount.inference.survey.areas import Areas
from maskcount.inference.survey.model import ImageEntry, ImageState, LabelMeasurement, Measurement
from maskcount.inference.uncertainty import CountEstimate


@pytest.fixture
def fakes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("count_fakes")


@pytest.fixture
def directory(tmp_path, fakes):
    """Two rows of three images, with 10, 12, 14 and 20, 22, 24 objects."""
    for row in (1, 2):
        for index in range(3):
            fakes.write_image(tmp_path / "farm" / f"row {row}" / f"{index}.png", 10 * row + 2 * index, 10 * row + index)
    choose_model(tmp_path / "farm", fakes.write_model(tmp_path / "farm/model.safetensors"))
    return tmp_path / "farm"


@pytest.fixture
def pinned_directory(directory, fakes):
    pin_exemplars(directory, fakes.create_exemplars())
    return directory


@pytest.fixture
def read_survey(fake_counter):
    def read_directory(directory, *, is_counted=True, assume_finished=False):
        survey = read_snapshot(directory, assume_finished=assume_finished, on_progress=None)
        return count_pending_images(survey, read_count_settings(directory), "cpu", None) if is_counted else survey

    return read_directory


@pytest.fixture
def fake_counter(monkeypatch, fakes):
    monkeypatch.setattr("maskcount.app.counting.load_counter", fakes.FakeCounter)


@pytest.fixture
def run_report(run_maskcount, fake_counter):
    return lambda directory, output, *options: run_maskcount("report", directory, "--output", output, *options)


@pytest.fixture(scope="session")
def create_entry():
    def create(name, points=(), group="block", state=ImageState.AUTOMATIC, areas=None, cells=(), **fields):
        points = np.reshape(points, (-1, 2)).astype(float)
        count = len(points)
        areas = areas or Areas(open_share=1, open_count=count)
        counts = {"berry": LabelMeasurement(CountEstimate(count, count, count), points, object_side=20, areas=areas)}
        measurement = Measurement(counts if state.is_counted else {}, tuple(cells))
        record = ImageRecord(Path(name), Path(name).with_suffix(".json"))
        return ImageEntry(record, name, group, state, measurement, image_size=(800, 600), digest=name, **fields)

    return create
