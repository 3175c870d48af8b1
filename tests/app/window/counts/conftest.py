import importlib
from datetime import datetime
from pathlib import Path

import pytest

from maskcount.annotation.project import choose_model
from maskcount.app.window.context import WindowContext
from maskcount.app.window.counts.workspace import CountsWorkspace
from maskcount.inference.count_settings import pin_exemplars, read_count_settings
from maskcount.inference.pipeline import Pipeline


@pytest.fixture
def fakes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "inference" / "survey")
    return importlib.import_module("count_fakes")


@pytest.fixture
def directory(tmp_path, fakes):
    """Two groups of two images, with 10, 12 and 20, 22 objects."""
    for row, group in enumerate(("<b>row 1", "row 2"), 1):
        for index in range(2):
            path = tmp_path / "farm" / group / f"{index}.jpg"
            fakes.write_image(path, 10 * row + 2 * index, 10 * row + index, datetime(2026, 7, 1))
    choose_model(tmp_path / "farm", fakes.write_model(tmp_path / "farm/base.safetensors"))
    return tmp_path / "farm"


@pytest.fixture
def context(qapp, fakes):
    context = WindowContext(counter_factory="count_fakes:FakeCounter")
    yield context
    context.shut_down()


@pytest.fixture
def wait_until_idle(qtbot):
    return lambda workspace: qtbot.waitUntil(lambda: not workspace.session.is_busy, timeout=60_000)


@pytest.fixture
def open_workspace(qtbot, context, directory, fakes, wait_until_idle):
    def open_directory(*, is_counted=True):
        """A counted directory needs no worker process, which is slow to start."""
        if is_counted:
            pin_exemplars(directory, fakes.create_exemplars())
        context.directory_state.open_path(directory)
        if is_counted:
            list(Pipeline(read_count_settings(directory), fakes.FakeCounter).count_all(context.directory_state.records))
        workspace = CountsWorkspace(context)
        qtbot.addWidget(workspace)
        workspace.resize(1200, 800)
        workspace.show()
        wait_until_idle(workspace)
        return workspace

    return open_directory


@pytest.fixture
def workspace(open_workspace):
    return open_workspace()
