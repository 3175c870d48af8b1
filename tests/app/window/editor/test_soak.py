import runpy
import shutil
from pathlib import Path

import pytest

SOAK_PATH = Path(__file__).parents[4] / "benchmarks" / "soak.py"


@pytest.mark.skipif(shutil.which("ps") is None, reason="memory is read with ps")
def test_short_soak_loses_no_edit_and_leaks_nothing(qtbot, fakes, tmp_path):
    rows = list(runpy.run_path(str(SOAK_PATH))["run_soak"](tmp_path, 10, "editor_fakes:DiscCounter"))
    middle, last = rows[4], rows[-1]
    assert last["image_count"] == 10
    # A task starts its thread on first use, which may be late. A leak would add one per image.
    assert last["thread_count"] - middle["thread_count"] < last["image_count"] - middle["image_count"]
    assert last["widget_count"] <= middle["widget_count"]
    assert last["window_megabytes"] < middle["window_megabytes"] + 15
