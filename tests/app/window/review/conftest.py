import importlib
from pathlib import Path

import pytest
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest

from maskcount.app.window.context import WindowContext
from maskcount.app.window.main_window import MainWindow


@pytest.fixture
def fakes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "inference" / "review")
    monkeypatch.setenv("LOGNAME", "anna")
    return importlib.import_module("review_fakes")


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def context(qapp, fakes):
    return WindowContext(counter_factory="review_fakes:DiskCounter")


@pytest.fixture
def workspace(qtbot, context):
    window = MainWindow(context)
    qtbot.addWidget(window)
    window.show_workspace("Review")
    window.resize(1300, 800)
    with qtbot.waitActive(window):
        window.show()
        window.activateWindow()
    yield window.workspaces["Review"]  # A generator keeps `window` alive.


@pytest.fixture
def wait_until(qtbot):
    return lambda condition: qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)


@pytest.fixture
def open_directory(workspace, context, directory, wait_until):
    def open_and_wait(page=None):
        workspace.window().open_path(directory)
        wait_until(lambda: not workspace.store.is_checking)
        workspace.show_page(page or workspace.queue_page)

    return open_and_wait


@pytest.fixture
def press_key(workspace):
    return lambda key: QTest.keySequence(workspace.focusWidget() or workspace, QKeySequence(key))
