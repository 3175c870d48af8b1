"""Work that passes through several workspaces of one main window."""

import pytest
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QInputDialog

from maskcount.annotation.model import Status
from maskcount.inference.model_info import SHIPPED_MODEL_PATH


@pytest.fixture(autouse=True)
def answer_review_prompts(monkeypatch):
    for name in ("getText", "getItem"):
        monkeypatch.setattr(QInputDialog, name, lambda *arguments, **options: ("a reason", True))


@pytest.fixture
def image_directory(image_directory):
    """Counts would leave out identical images."""
    for index, path in enumerate(sorted(image_directory.iterdir())):
        image = Image.open(path)
        image.putpixel((index, 0), (0, 0, 0))
        image.save(path)
    return image_directory


def show_in_editor(driver, record):
    driver.window.show_workspace("Annotate")
    driver.editor.open_record(record)
    driver.wait_for_proposal()


def show_in_queue(driver, record):
    driver.window.show_workspace("Review")
    page = driver.window.workspaces["Review"].queue_page
    page.filter_box.setCurrentIndex(page.filter_box.findData("All images"))
    page.select_record(record)
    driver.wait_until(lambda: page.view.record == record and page.view.annotation)
    return page


def show_counts(driver):
    driver.window.show_workspace("Counts")
    workspace = driver.window.workspaces["Counts"]
    driver.wait_until(lambda: not workspace.session.is_busy)
    workspace.count_button.click()
    driver.wait_until(lambda: not workspace.session.is_busy)
    return workspace


def list_counts(workspace):
    return [entry.counts["object"].estimate.count for entry in workspace.survey.entries]


def test_point_that_a_reviewer_deletes_stays_deleted_after_rework(counted_driver, fakes):
    driver, record = counted_driver, counted_driver.session.record
    driver.press("Return")
    page = show_in_queue(driver, record)
    page.view.canvas.clicked.emit(*fakes.RED_CENTERS[5])
    driver.press("Del")
    driver.press("R")
    assert record.read_annotation().status is Status.NEEDS_REWORK
    show_in_editor(driver, record)
    driver.press("Return")
    driver.state.flush_edits()
    assert (record.read_annotation().status, record.read_annotation().counts) == (Status.FINISHED, {"object": 17})


def test_image_opened_from_counts_keeps_the_model_and_returns_checked(counted_driver):
    driver = counted_driver
    driver.state.set_model_path(SHIPPED_MODEL_PATH)
    model_path = driver.state.model_path
    workspace = show_counts(driver)
    gallery = workspace.results_view.gallery
    position = gallery.visualRect(gallery.model().index(len(gallery.items) - 1)).center()
    QTest.mouseClick(gallery.viewport(), Qt.MouseButton.LeftButton, pos=position)
    record = driver.session.record
    driver.wait_for_proposal()
    assert driver.workspace.isVisible()
    driver.press("Return")
    driver.wait_until(lambda: driver.state.summaries[record].status is Status.FINISHED)
    assert driver.state.summaries[record].counts == {"object": 18}
    assert driver.state.model_path == driver.state.project.model_path == model_path


def test_counts_uses_the_background_words_that_the_editor_stores(counted_driver):
    driver = counted_driver
    driver.workspace.side_panel.edit_background_words()
    driver.dialog.word_field.setPlainText("straw")
    driver.close_dialog(lambda dialog: dialog.accept())
    workspace = show_counts(driver)
    results = [workspace.session.read_result(record) for record in driver.state.records]
    assert [result.proposal.background_word for result in results] == ["straw"] * 3


def test_counts_asks_for_the_match_and_the_editor_follows_the_answer(driver, fakes, control_path):
    control_path.write_text("kind")
    driver.draw_box(fakes.RED_CENTERS[0])
    workspace = show_counts(driver)
    assert (list_counts(workspace), workspace.match_label.isVisible()) == ([24] * 3, True)
    QTest.keyClick(workspace.match_box, Qt.Key.Key_Down)
    driver.wait_until(lambda: not workspace.session.is_busy)
    assert (list_counts(workspace), workspace.match_label.isVisible()) == ([18] * 3, False)
    show_in_editor(driver, driver.session.record)
    assert driver.displayed_counts == {"object": 18}
    assert driver.workspace.side_panel.match_panel.match_box.currentText() == workspace.match_box.currentText()
