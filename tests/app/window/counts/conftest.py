import importlib
from pathlib import Path

import pytest

from maskcount.app.window.context import WindowContext
from maskcount.app.window.counts.workspace import CountsWorkspace


@pytest.fixture
def fakes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "inference" / "survey")
    return importlib.import_module("count_fakes")


@pytest.fixture
def context(qapp, tmp_path, fakes):
    """Two groups of two images, with 10, 12 and 20, 22 objects."""
    for row, group in enumerate(("<b>row 1", "row 2"), 1):
        for index in range(2):
            fakes.write_image(tmp_path / "farm" / group / f"{index}.png", 10 * row + 2 * index, 10 * row + index)
    context = WindowContext(fakes.write_model(tmp_path / "base.safetensors"), counter_factory="count_fakes:FakeCounter")
    context.open_path(tmp_path / "farm")
    yield context
    context.shut_down()


@pytest.fixture
def workspace(qtbot, context):
    workspace = CountsWorkspace(context)
    qtbot.addWidget(workspace, before_close_func=CountsWorkspace.shut_down)
    workspace.resize(1200, 800)
    workspace.show()
    qtbot.waitUntil(lambda: workspace.survey is not None, timeout=30_000)
    return workspace
