import importlib
from pathlib import Path

import numpy as np
import pytest

from maskcount.annotation.dataset import ImageRecord
from maskcount.inference.survey.counting import CountSetup, count_records
from maskcount.inference.survey.model import ImageEntry, ImageState, LabelCount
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
    return tmp_path / "farm"


@pytest.fixture
def setup(tmp_path, fakes):
    return CountSetup.create("berries", fakes.write_model(tmp_path / "model.safetensors"), fakes.create_exemplars())


@pytest.fixture
def count_survey(fakes, setup):
    def count(survey, image_count=None):
        survey.select_setup(setup)
        records = survey.list_pending_records()[:image_count]
        for record, result in count_records(fakes.FakeCounter(), records, setup, survey.directory):
            survey.add_result(record, result)
        return survey

    return count


@pytest.fixture(scope="session")
def create_entry():
    def create(name, points=(), group="block", state=ImageState.AUTOMATIC):
        points = np.reshape(points, (-1, 2)).astype(float)
        counts = {"berry": LabelCount(CountEstimate(len(points), len(points), len(points), 0, 0), points, 20)}
        record = ImageRecord(Path(name), Path(name).with_suffix(".json"))
        return ImageEntry(record, name, group, state, counts if state.is_counted else {}, image_size=(800, 600))

    return create
