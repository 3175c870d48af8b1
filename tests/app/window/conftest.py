import gc
import importlib
import os
import threading
from pathlib import Path

import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeySequence, QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialog, QInputDialog

from maskcount.app.window.context import WindowContext
from maskcount.app.window.editor import files
from maskcount.app.window.main_window import MainWindow
from maskcount.app.window.tasks import shut_down_tasks

LEFT, RIGHT = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier


class WindowDriver:
    """Operates a main window with mouse and key events. Positions are image pixels."""

    def __init__(self, qtbot, path, **options):
        self._qtbot = qtbot
        self.window = MainWindow(WindowContext(**options))
        self.context, self.editor = self.window.context, self.window.editor
        self.workspace = self.window.annotate_workspace
        self.context.settings.setValue("model/improves_automatically", False)
        self.state = self.context.directory_state
        self.session, self.canvas = self.editor.session, self.editor.canvas
        self.window.resize(1300, 800)
        self.window.show()
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        if path is not None:
            self.window.open_path(path)
            self.wait_until(lambda: self.session.record is not None)
            self.wait_until(lambda: self.state.is_loaded)
        QApplication.processEvents()

    @property
    def annotation(self):
        return self.session.annotation

    @property
    def hint(self):
        return self.workspace.hint_bar.label.text()

    @property
    def displayed_counts(self):
        self.session.update_proposed()
        return {label: int(count) for label, count, _ in self.workspace.side_panel.count_display.rows}

    @property
    def dialog(self):
        """The open modal dialog, or None."""
        dialogs = self.window.findChildren(QDialog)
        return next((dialog for dialog in dialogs if dialog.isVisible() and dialog.isModal()), None)

    def close_dialog(self, close):
        """Call `close(dialog)`, and return the keyboard to the window."""
        close(self.dialog)
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)

    def answer(self, text):
        self.dialog.setTextValue(text)
        self.close_dialog(lambda dialog: dialog.accept())

    def press_in_dialog(self, keys):
        self.close_dialog(lambda dialog: QTest.keySequence(dialog.focusWidget() or dialog, QKeySequence(keys)))

    def get_proposed(self):
        self.session.update_proposed()
        return {tuple(point) for point in self.session.proposed.centers.round().tolist()}

    def wait_until(self, predicate, timeout_seconds=90):
        self._qtbot.waitUntil(lambda: bool(predicate()), timeout=timeout_seconds * 1000)

    def wait_for_proposal(self, timeout_seconds=90):
        proposer = self.editor.proposer
        self.wait_until(lambda: not proposer.is_running and not self.editor.learning.is_running, timeout_seconds)
        assert not proposer.failure

    def read_saved(self):
        self.state.flush_edits()
        return self.session.record.read_annotation()

    def send_mouse(self, kind, point, button=Qt.MouseButton.NoButton, held=Qt.MouseButton.NoButton, keys=NO_MODIFIER):
        position = self.canvas.viewport.map_point(point)
        event = QMouseEvent(kind, position, self.canvas.mapToGlobal(position), button, held, keys)
        QApplication.sendEvent(self.canvas, event)

    def hover(self, point):
        self.send_mouse(QEvent.Type.MouseMove, point)

    def drag(self, *points, button=LEFT, keys=NO_MODIFIER):
        self.send_mouse(QEvent.Type.MouseButtonPress, points[0], button, button, keys)
        for point in points[1:]:
            self.send_mouse(QEvent.Type.MouseMove, point, held=button, keys=keys)
            QApplication.processEvents()
        self.send_mouse(QEvent.Type.MouseButtonRelease, points[-1], button, keys=keys)
        QApplication.processEvents()

    def click(self, point):
        self.drag(point)

    def right_click(self, point):
        self.drag(point, button=RIGHT)

    def draw_box(self, center, radius=13, label="object"):
        """`label` answers the question that the first box of a directory asks."""
        self.drag((center[0] - radius, center[1] - radius), (center[0] + radius, center[1] + radius))
        if isinstance(self.dialog, QInputDialog):
            self.answer(label)

    def press(self, keys):
        QTest.keySequence(self.window.focusWidget(), QKeySequence(keys))
        QApplication.processEvents()

    def get_pixel(self, point):
        return self.canvas.grab().toImage().pixelColor(self.canvas.viewport.map_point(point).toPoint())


@pytest.fixture(autouse=True)
def fail_on_leaked_threads():
    """Tasks end with their window. Any other thread that outlives a test is a leak."""
    earlier_threads = set(threading.enumerate())
    yield
    shut_down_tasks()
    leaked_threads = set(threading.enumerate()) - earlier_threads
    if leaked_threads:  # A cancelled task's traceback can hold a suspended `map_ahead`, and so its idle threads.
        gc.collect()
    for thread in leaked_threads:
        thread.join(10)
    assert [thread.name for thread in leaked_threads if thread.is_alive()] == []


@pytest.fixture
def fakes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "editor")
    return importlib.import_module("editor_fakes")


@pytest.fixture
def control_path():
    return Path(os.environ["MASKCOUNT_DATA_DIRECTORY"]).with_name("control")


@pytest.fixture
def image_directory(tmp_path, fakes):
    directory = tmp_path / "images"
    directory.mkdir()
    for name in "abc":
        fakes.write_disc_image(directory / f"{name}.png")
    return directory


@pytest.fixture
def open_window(qtbot, fakes, monkeypatch):
    monkeypatch.setattr(files, "POLL_INTERVAL_MILLISECONDS", 20)
    monkeypatch.setattr(files, "READ_TIMEOUT_SECONDS", 60)  # A busy machine must not defer the opening of an image.
    drivers = []

    def create_driver(path, **options):
        drivers.append(WindowDriver(qtbot, path, **({"counter_factory": "editor_fakes:DiscCounter"} | options)))
        return drivers[-1]

    yield create_driver
    for driver in drivers:
        driver.window.close()
        driver.window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def driver(open_window, image_directory):
    return open_window(image_directory)


@pytest.fixture
def counted_driver(driver, fakes):
    """The first image has one box and 17 proposed points."""
    driver.draw_box(fakes.RED_CENTERS[0])
    driver.wait_for_proposal()
    return driver
