import csv
import importlib
from collections import Counter
from pathlib import Path
from tempfile import mkdtemp

import pytest

from maskcount.inference.model_info import ModelInfo


@pytest.fixture
def count_fakes(monkeypatch):
    """Images of disks, and a counter that finds them in place of the network."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "inference" / "survey")
    module = importlib.import_module("count_fakes")
    counter = module.FakeCounter()
    vars(counter).update(info=ModelInfo(counter.config), model_path=None, seed=0, background_words=())
    monkeypatch.setattr("maskcount.app.counting.load_counter", lambda *_, **__: counter)
    return module


@pytest.fixture
def read_table(run_maskcount, tmp_path):
    """Return a function that runs a command with a CSV file as its `--output`, and returns that file's rows."""

    def run_command(*arguments):
        path = Path(mkdtemp(dir=tmp_path)) / "table.csv"
        status, _, messages = run_maskcount(*arguments, "--output", path)
        assert status == 0, messages
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return run_command


@pytest.fixture
def read_counts(run_maskcount, read_table):
    """Return a function that gives (image name, label) -> count as `count`, `report` or `export` states it."""

    def run_command(command, directory):
        if command == "count":
            status, rows, messages = run_maskcount("count", directory)
            assert status == 0, messages
            return +Counter(
                {(Path(r["image"]).relative_to(directory).as_posix(), r["label"]): r["count"] for r in rows}
            )
        if command == "report":
            rows = read_table("report", directory)
            return +Counter({(row["image"], row["label"]): int(row["count"] or 0) for row in rows})
        rows = read_table("export", directory, "--format", "csv")
        return Counter((row["image"], row["label"]) for row in rows if row["label"])

    return run_command
