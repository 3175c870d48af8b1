import re

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QComboBox, QLabel, QMessageBox

from maskcount.annotation.model import Status
from maskcount.app.window.counts.runner import describe_time_left
from maskcount.inference.survey.counting import CountSetup, count_records
from maskcount.inference.survey.groups import GroupBy
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.survey import Survey

TIMEOUT = 30_000


def read_table(workspace, columns=(0, 2, 7)):
    model = workspace.results_view.table.model()
    return [tuple(model.index(row, column).data() for column in columns) for row in range(model.rowCount())]


def show_again(workspace):
    workspace.hide()
    workspace.show()


@pytest.fixture
def counted_workspace(workspace, context, fakes):
    """Counted without the worker process, which is slow to start."""
    survey = workspace.survey
    survey.select_setup(CountSetup.create("berries", context.model_path, fakes.create_exemplars()))
    for record, result in count_records(
        fakes.FakeCounter(), survey.list_pending_records(), survey.setup, survey.directory
    ):
        survey.add_result(record, result)
    show_again(workspace)
    return workspace


def test_draw_count_cancel_resume_and_correct(qtbot, workspace, context, fakes):
    dialog = workspace.draw_exemplars()
    qtbot.waitUntil(lambda: dialog.canvas.pyramid is not None, timeout=TIMEOUT)
    dialog.canvas.box_dragged.emit((5, 5, 6, 6))
    assert "too small" in dialog.instruction_label.text()
    for x in (10, 30, 50):
        dialog.canvas.box_dragged.emit((x, 10, x + 12, 22))
    assert not dialog.count_button.isEnabled()
    dialog.name_edit.setText("berry")
    with qtbot.waitSignal(workspace.runner.result_added, timeout=TIMEOUT):
        workspace.runner.result_added.connect(workspace.cancel_button.click, Qt.ConnectionType.SingleShotConnection)
        dialog.count_button.click()
    assert (workspace.count_button.text(), len(workspace.survey.list_pending_records())) == ("Resume", 3)

    with qtbot.waitSignal(workspace.runner.finished, timeout=TIMEOUT):
        workspace.count_button.click()
    assert read_table(workspace) == [("All groups", "16.0", "0"), ("<b>row 1", "11.0", "0"), ("row 2", "21.0", "0")]
    assert not list(context.directory.rglob("*.json"))

    fakes.write_annotation(context.directory / "row 2/0.png", [(3, 3)], status=Status.DRAFT)
    fakes.write_annotation(context.directory / "row 2/1.png", [(3, 3)])
    with qtbot.waitSignal(workspace.runner.finished, timeout=TIMEOUT):
        show_again(workspace)
    assert read_table(workspace)[2] == ("row 2", "11.0", "1")

    fakes.write_image(context.directory / "row 3/0.png", 7, seed=30)
    with qtbot.waitSignal(workspace.runner.finished, timeout=TIMEOUT):
        workspace.count_button.click()
    assert read_table(workspace)[3] == ("row 3", "7.0", "0")


def test_second_kind_of_object_and_undo(qtbot, workspace):
    dialog = workspace.draw_exemplars()
    qtbot.waitUntil(lambda: dialog.canvas.pyramid is not None, timeout=TIMEOUT)
    for label in ("ripe", "unripe"):
        dialog.name_edit.setText(label)
        for x in (10, 30, 50):
            dialog.add_box((x, 10, x + 12, 22))
        dialog.add_label_button.click()
    dialog.undo_box()
    dialog.undo_box()
    assert [exemplar.label for exemplar in dialog.get_exemplars()] == ["ripe"] * 3 + ["unripe"] * 2
    assert not dialog.count_button.isEnabled()


def test_one_click_opens_the_image_with_the_same_exemplars(qtbot, counted_workspace, context):
    gallery = counted_workspace.results_view.gallery
    position = gallery.visualRect(gallery.model().index(1)).center()
    with qtbot.assertNotEmitted(context.editor_requested):
        qtbot.mouseClick(gallery.viewport(), Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ControlModifier, position)
    with qtbot.waitSignal(context.editor_requested) as signal:
        qtbot.mouseClick(gallery.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert signal.args[0] == context.records[1]
    assert context.active_exemplars == counted_workspace.survey.setup.exemplars


def test_second_click_of_a_double_click_is_dropped(qtbot, counted_workspace, context):
    gallery, opened = counted_workspace.results_view.gallery, []
    context.editor_requested.connect(lambda record, _: opened.append(record))
    position = gallery.viewport().mapTo(counted_workspace, gallery.visualRect(gallery.model().index(0)).center())
    interval = QApplication.doubleClickInterval()
    QApplication.setDoubleClickInterval(TIMEOUT)
    for _ in range(2):
        QTest.mouseClick(counted_workspace.windowHandle(), Qt.MouseButton.LeftButton, pos=position)
    QApplication.setDoubleClickInterval(interval)
    assert opened == context.records[:1]


def test_leaving_out_and_moving_images(counted_workspace):
    view = counted_workspace.results_view
    view.gallery.setCurrentIndex(view.gallery.model().index(0))
    view.create_image_menu().actions()[0].menu().actions()[1].trigger()
    assert [row[1] for row in read_table(counted_workspace)] == ["16.0", "12.0", "17.3"]
    view.create_image_menu().actions()[1].trigger()
    view.left_out_button.click()
    assert [entry.state for entry in view.gallery.entry_model.entries] == [ImageState.EXCLUDED]
    assert read_table(counted_workspace)[0][1] == "18.0"


def test_regrouping_and_renaming(counted_workspace, context):
    dialog = counted_workspace.edit_groups()
    dialog.radio_buttons[GroupBy.NONE].setChecked(True)
    dialog.table.setCurrentCell(0, 0)
    dialog.table.indexWidget(dialog.table.currentIndex()).setText("North block")
    dialog.accept()
    assert read_table(counted_workspace) == [("North block", "16.0", "0")]
    assert {entry.group for entry in Survey(context.directory).entries.values()} == {"North block"}


def test_spot_check_is_stored_and_continues(qtbot, counted_workspace):
    # Each of the four small images is one cell.
    for cell_number in (1, 2, 3, 4):
        dialog = counted_workspace.open_spot_check()
        assert dialog.progress_label.text() == f"Square {cell_number} of 4"
        qtbot.waitUntil(dialog.next_button.isEnabled, timeout=TIMEOUT)
        x1, y1, x2, _ = dialog.canvas.cell_box
        for x in (x1 + 10, x1 + 30, x1 + 30, x2 + 5):
            dialog.canvas.clicked.emit(x, y1 + 10)
        dialog.canvas.right_clicked.emit(x1 + 31, y1 + 10)
        dialog.next_button.click()
        dialog.accept()
    assert "the corrected total is 4," in counted_workspace.results_view.spot_check_label.text()


def test_reports_are_saved(qtbot, counted_workspace, tmp_path):
    button, survey = counted_workspace.report_button, counted_workspace.survey
    saves = {"a.html": button.save_html, "b.csv": button.save_image_csv, "c.csv": button.save_group_csv}
    for name, save in (saves | {"marked": button.save_marked_images, "absent/d.csv": button.save_image_csv}).items():
        save(survey, tmp_path / name)
        qtbot.waitUntil(lambda: not button.task.is_running, timeout=TIMEOUT)
    assert all("row 2" in (tmp_path / name).read_text(encoding="utf-8") for name in saves)
    assert len(list((tmp_path / "marked").rglob("*.jpg"))) == 4
    assert "cannot write" in button.findChildren(QMessageBox)[-1].text()


def test_deleted_exemplar_set_gives_a_message(workspace, context, fakes):
    path = context.save_exemplar_set("berries", fakes.create_exemplars())
    show_again(workspace)
    workspace.source_selector.setCurrentIndex(0)
    path.unlink()
    workspace.count_button.click()
    assert workspace.error_label.isVisible() and "berries.json" in workspace.error_label.text()


def test_text_is_plain_and_free_of_jargon(qtbot, counted_workspace, context):
    with qtbot.waitSignal(context.thumbnails.thumbnail_loaded, timeout=TIMEOUT):
        context.thumbnails.clear()
        counted_workspace.grab()
    counted_workspace.grab()
    counted_workspace.draw_exemplars(), counted_workspace.edit_groups(), counted_workspace.open_spot_check()
    labels = counted_workspace.findChildren(QLabel)
    assert all(label.textFormat() == Qt.TextFormat.PlainText for label in labels)
    assert "&lt;b&gt;row 1" in counted_workspace.results_view.gallery.model().index(0).data(Qt.ItemDataRole.ToolTipRole)
    texts = [widget.text() for widget in (*labels, *counted_workspace.findChildren(QAbstractButton))]
    texts += [box.itemText(index) for box in counted_workspace.findChildren(QComboBox) for index in range(box.count())]
    assert not re.search("model|exemplar|inference|train|predict|threshold|label|annotat", " ".join(texts), re.I)


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "5 seconds"), (70, "1 minute"), (600, "10 minutes"), (9100, "3 hours")]
)
def test_time_left(seconds, expected):
    assert describe_time_left(seconds) == f"about {expected} left"
