import subprocess
import sys
from collections import Counter

import pytest
from PIL import Image
from PySide6.QtCore import QMimeData, QPointF, QStandardPaths, Qt, QUrl
from PySide6.QtGui import QAction, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QLabel, QMessageBox, QTextBrowser

from maskcount.app.window.desktop_shortcut import create_desktop_shortcut
from maskcount.app.window.editor import labelme_launcher


def test_window_starts_without_the_slow_libraries():
    script = "import sys, maskcount.app.window.launch; print({'torch', 'pyqtgraph', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_invalid_model_file_and_bundle_are_named(driver, tmp_path):
    (tmp_path / "x.safetensors").write_text("no model")
    driver.window.model_menu.use_model(tmp_path / "x.safetensors")
    driver.window.model_menu.import_bundle(tmp_path)
    driver.wait_until(lambda: len(driver.window.findChildren(QMessageBox)) == 2)
    model_message, bundle_message = (box.text() for box in driver.window.findChildren(QMessageBox))
    assert "x.safetensors" in model_message
    assert "no model files" in bundle_message
    assert driver.state.model_path is None


def test_drop_opens_an_image_with_its_siblings_and_settings_persist(open_window, image_directory):
    driver, data = open_window(None), QMimeData()
    data.setUrls([QUrl.fromLocalFile(image_directory / "b.png")])
    state = Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(driver.window, QDragEnterEvent(QPointF(), *state))
    QApplication.sendEvent(driver.window, QDropEvent(QPointF(), *state))
    driver.wait_until(lambda: driver.session.record)
    assert (driver.session.record.image_path.name, len(driver.state.records)) == ("b.png", 3)
    driver.window.set_theme("dark")
    driver.press("G")
    driver.window.close()

    reopened = open_window(None)
    assert reopened.context.list_recent_directories() == [image_directory]
    assert reopened.window.palette().window().color().lightness() < 60
    assert reopened.workspace.side_panel.display_panel.toggles["density"].isChecked()
    reopened.window.open_path(image_directory)
    reopened.wait_until(lambda: reopened.session.record == driver.session.record)


def test_shortcuts_are_unique_listed_and_inactive_in_other_workspaces(driver):
    keys = [key.toString() for action in driver.window.findChildren(QAction) for key in action.shortcuts()]
    assert max(Counter(keys).values()) == 1
    for name, shortcut in (("Counts", "Ctrl+2"), ("Review", "Ctrl+3")):
        driver.press(shortcut)
        assert driver.window.workspaces[name].isVisible()
        driver.press("W")
        assert not driver.editor.sweep.cells
    driver.context.editor_requested.emit(driver.state.records[2], (160, 60))
    assert (driver.session.record.image_path.name, driver.canvas.viewport.center) == ("c.png", (160, 60))
    driver.click((160, 60))
    driver.press("Return")
    assert driver.window.workspaces["Review"].isVisible()
    driver.press("F1")
    assert any("Erase Brush" in browser.toPlainText() for browser in driver.window.findChildren(QTextBrowser))


def test_list_filters_and_sorts_and_names_stay_text(open_window, image_directory):
    (image_directory / "c.png").rename(image_directory / "<b>c.png")
    driver = open_window(image_directory / "b.png")
    image_list = driver.editor.image_list
    driver.click((100, 100))
    image_list.sort_box.setCurrentText("By count")
    assert image_list.view.items[0].image_path.name == "b.png"
    assert "&lt;b&gt;c.png" in image_list.view.model().index(1).data(Qt.ItemDataRole.ToolTipRole)
    image_list.filter_box.setCurrentText("Draft")
    assert [record.image_path.name for record in image_list.view.items] == ["b.png"]
    assert {label.textFormat() for label in driver.workspace.findChildren(QLabel)} == {Qt.TextFormat.PlainText}


def test_image_over_the_qt_allocation_limit_opens(open_window, tmp_path):
    Image.new("L", (9000, 9000), 200).save(tmp_path / "large.jpg")
    driver = open_window(tmp_path / "large.jpg")
    driver.wait_until(lambda: driver.canvas.pyramid.resolution == 1)
    driver.canvas.center_on((8990, 8990), 2)
    assert driver.get_pixel((8990, 8990)).red() == 200


def test_open_in_labelme_saves_first(driver, monkeypatch):
    calls = []
    monkeypatch.setattr(labelme_launcher.QProcess, "startDetached", lambda _, arguments: calls.append(arguments[-1]))
    if not labelme_launcher.find_labelme_command():
        pytest.skip("labelme is not installed")
    driver.click((100, 100))
    next(action for action in driver.window.findChildren(QAction) if "labelme" in action.text()).trigger()
    assert calls == [str(driver.session.record.annotation_path)]


@pytest.mark.skipif(sys.platform != "linux", reason="desktop entries are Linux's")
def test_desktop_shortcut_quotes_the_interpreter(tmp_path, monkeypatch):
    monkeypatch.setattr(QStandardPaths, "writableLocation", lambda location: str(tmp_path / location.name))
    monkeypatch.setattr(sys, "executable", "/opt/my tools/100%/$python")
    path = create_desktop_shortcut()
    assert 'Exec="/opt/my tools/100%%/\\\\$python" "-P" "-m" "maskcount" %f' in path.read_text().splitlines()
    assert (tmp_path / "ApplicationsLocation" / path.name).exists()
