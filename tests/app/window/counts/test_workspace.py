import csv
import re
from datetime import date, datetime

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QAbstractButton, QComboBox, QLabel, QMessageBox

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.model import Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.regions import mask_points_in_boxes
from maskcount.app.reports.html_report import write_html_report
from maskcount.app.reports.rows import write_geojson, write_group_csv, write_image_csv
from maskcount.app.window import library
from maskcount.app.window.counts.groups_dialog import GroupsDialog
from maskcount.app.window.counts.settings_dialogs import DetailsDialog, PlantingDialog
from maskcount.inference.survey.model import ImageState
from maskcount.inference.survey.settings import GroupBy

TIMEOUT = 60_000


def read_table(table, columns):
    model = table.model()
    return [tuple(model.index(row, column).data().strip() for column in columns) for row in range(model.rowCount())]


def read_totals(workspace):
    return [(group, int(total.split()[0])) for group, total in read_table(workspace.results_view.table, (0, 3))]


def create_menu(workspace, index):
    workspace.results_view.gallery.select_index(index)
    return workspace.create_image_menu()


def test_draw_count_cancel_resume_and_add_images(qtbot, open_workspace, directory, fakes, wait_until_idle):
    workspace = open_workspace(is_counted=False)
    assert "Draw three boxes" in workspace.progress_row.label.text()
    dialog = workspace.draw_exemplars()
    qtbot.waitUntil(lambda: dialog.canvas.pyramid is not None, timeout=TIMEOUT)
    dialog.canvas.box_dragged.emit((5, 5, 6, 6))
    assert "too small" in dialog.instruction_label.text()
    for x in (10, 30, 50):
        dialog.canvas.box_dragged.emit((x, 10, x + 12, 22))
    assert not dialog.count_button.isEnabled()
    dialog.name_edit.setText("berry")
    dialog.count_button.click()
    qtbot.waitUntil(workspace.cancel_button.isVisible, timeout=TIMEOUT)
    workspace.cancel_button.click()
    wait_until_idle(workspace)
    assert workspace.count_button.text() == "Resume"

    workspace.count_button.click()
    wait_until_idle(workspace)
    assert read_totals(workspace) == [("All groups", 64), ("<b>row 1", 22), ("row 2", 42)]
    assert not list(directory.glob("*row*/*.json"))

    fakes.write_image(directory / "row 3/0.jpg", 7, 30, datetime(2026, 7, 8))
    workspace.count_button.click()
    qtbot.waitUntil(lambda: read_totals(workspace)[:2] == [("row 3", 7), ("All groups", 64)], timeout=TIMEOUT)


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


def test_click_checks_the_image_and_the_following_ones_and_keeps_the_model(qtbot, workspace, context, directory):
    gallery, state = workspace.results_view.gallery, context.directory_state
    position = gallery.visualRect(gallery.model().index(1)).center()
    with qtbot.waitSignal(context.check_requested) as signal:
        qtbot.mouseClick(gallery.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert signal.args[0] == state.records[1:]
    assert state.model_path == state.project.model_path == directory / "base.safetensors"


def test_moving_dating_and_leaving_out_images(workspace, wait_until_idle):
    create_menu(workspace, 0).move_images("row 2")
    wait_until_idle(workspace)
    assert read_totals(workspace) == [("All groups", 64), ("<b>row 1", 12), ("row 2", 52)]
    create_menu(workspace, 1).set_visit(date(2026, 6, 1))
    create_menu(workspace, 0).exclude_images()
    wait_until_idle(workspace)
    assert read_totals(workspace) == [("row 2", 42), ("<b>row 1", 12)]
    workspace.results_view.left_out_button.click()
    assert [entry.state for entry in workspace.results_view.gallery.items] == [ImageState.EXCLUDED]
    create_menu(workspace, 0).include_images()
    wait_until_idle(workspace)
    assert read_totals(workspace)[0] == ("row 2", 52)


def test_regrouping_and_renaming(workspace, wait_until_idle):
    dialog = workspace.edit_settings(GroupsDialog)
    dialog.radio_buttons[GroupBy.NONE].setChecked(True)
    dialog.table.setCurrentCell(0, 0)
    dialog.table.indexWidget(dialog.table.currentIndex()).setText("North block")
    dialog.accept()
    wait_until_idle(workspace)
    assert read_totals(workspace) == [("North block", 64)]


def test_spot_check_of_a_whole_group_is_exact_and_asks_nothing_twice(
    qtbot, open_workspace, directory, fakes, wait_until_idle
):
    path = directory / "row 3/0.jpg"
    true_points = fakes.write_image(path, 30, 5, datetime(2026, 7, 1), missed_count=6)
    workspace = open_workspace()
    workspace.results_view.group_box.setCurrentText("row 3")
    kept_points = true_points[:-1]
    for _ in range(8):
        dialog = workspace.open_spot_check()
        qtbot.waitUntil(lambda dialog=dialog: not dialog.task.is_running, timeout=TIMEOUT)
        assert dialog.scope_box.currentText() == "row 3, 2026-07-01" and "10%" in dialog.progress_label.text()
        for point in [*true_points[:6], *true_points[:6]]:  # A second click on a mark adds nothing.
            dialog.canvas.clicked.emit(*point)
        dialog.canvas.right_clicked.emit(*true_points[-1])
        dialog.next_button.click()
        dialog.accept()
        wait_until_idle(workspace)
        annotation = get_image_record(path).read_annotation()
        assert (
            annotation.counts["berry"] == mask_points_in_boxes(kept_points, [s.box for s in annotation.squares]).sum()
        )
        if not workspace.survey.entries[-1].is_open:
            break
    assert read_table(workspace.results_view.table, (3, 4)) == [("29", "29")]
    assert len(annotation.rejected) == 1 and len(annotation.squares) > 1


def test_quick_check_answers_are_stored_and_can_be_undone(qtbot, workspace, wait_until_idle):
    dialog = workspace.open_quick_check()
    for key in (Qt.Key.Key_Backspace, Qt.Key.Key_N, Qt.Key.Key_Y, Qt.Key.Key_Backspace):
        qtbot.waitUntil(lambda: not dialog.task.is_running, timeout=TIMEOUT)
        qtbot.keyClick(dialog.view, key)
        assert dialog.view.canvas.pyramid is not None
    dialog.accept()
    wait_until_idle(workspace)
    answers = [answer for entry in workspace.survey.entries for answer in entry.record.read_annotation().answers]
    assert [answer.is_object for answer in answers] == [False]
    assert 56 <= read_totals(workspace)[0][1] < 64


def test_quick_check_grid_answers_several_images_in_one_step(qtbot, workspace, context):
    workspace.resize(1400, 1000)  # The 16 questions must fit.
    dialog, records = workspace.open_quick_check(), context.directory_state.records
    for key, expected_counts in (
        (Qt.Key.Key_G, [0] * 4),
        (Qt.Key.Key_Return, [4] * 4),
        (Qt.Key.Key_Backspace, [0] * 4),
    ):
        qtbot.waitUntil(lambda: not dialog.task.is_running, timeout=TIMEOUT)
        qtbot.keyClick(dialog.view, key)
        assert [len(record.read_annotation().answers) for record in records] == expected_counts
    dialog.accept()


def test_answer_in_a_file_of_count_leaves_no_second_point(qtbot, open_workspace, directory, fakes):
    path = directory / "row 3/0.jpg"
    objects = Objects.from_points(fakes.write_image(path, 9, 5, datetime(2026, 7, 8)), "berry", Origin.MODEL)
    record = fakes.write_annotation(path, [], status=Status.UNREVIEWED, objects=objects)
    dialog = open_workspace().open_quick_check()
    qtbot.waitUntil(lambda: not dialog.task.is_running, timeout=TIMEOUT)
    qtbot.keyClick(dialog.view, Qt.Key.Key_Y)
    dialog.accept()
    annotation = record.read_annotation()
    assert (annotation.counts, len(annotation.answers)) == ({"berry": 9}, 1)


def test_yield_and_details_reach_the_saved_reports(qtbot, workspace, wait_until_idle, tmp_path):
    dialog = workspace.edit_settings(PlantingDialog)
    dialog.fields["row 2"].plant_box.setValue(100)
    dialog.accept()
    dialog = workspace.edit_settings(DetailsDialog)
    dialog.farm_edit.setText("Elgin")
    dialog.accept()
    wait_until_idle(workspace)
    assert read_table(workspace.results_view.yield_table, (0, 5)) == [("row 2", "visible fruit only")]
    create_menu(workspace, 2).set_picked_count(40)
    wait_until_idle(workspace)
    assert read_table(workspace.results_view.yield_table, (3,))[0][0].startswith("4,200 (")

    button = workspace.report_button
    writers = {
        "a.html": write_html_report,
        "b.csv": write_image_csv,
        "c.csv": write_group_csv,
        "d.geojson": write_geojson,
    }
    button.save_marked_images(tmp_path / "marked")
    for name, write in (writers | {"absent/e.csv": write_image_csv}).items():
        qtbot.waitUntil(lambda: not button.task.is_running, timeout=TIMEOUT)
        button.save_file(write, tmp_path / name)
    qtbot.waitUntil(lambda: not button.task.is_running, timeout=TIMEOUT)
    assert all("row 2" in (tmp_path / name).read_text(encoding="utf-8") for name in writers)
    row = list(csv.DictReader((tmp_path / "c.csv").read_text(encoding="utf-8-sig").splitlines()))[1]
    assert (row["farm"], row["yield_count"]) == ("Elgin", "4200")
    assert len(list((tmp_path / "marked").rglob("*.jpg"))) == 4
    assert "cannot write" in button.findChildren(QMessageBox)[-1].text()


def test_charts_show_each_visit_position_and_size(open_workspace, directory, fakes):
    fakes.write_image(directory / "row 2/later.jpg", 30, 40, datetime(2026, 7, 8))
    view = open_workspace().results_view
    for page in view.chart_pages.values():
        view.tabs.setCurrentWidget(page)
        view.grab()
    assert [series.ys for series in view.chart_pages["Season"].mean_chart.series] == [[11], [21, 30]]
    assert view.chart_pages["Map"].chart.points[:, 1].round().tolist() == [927, 896, 0]
    assert read_table(view.chart_pages["Sizes"].table, (3,))[0] == ("12.0 px",)


def test_deleted_exemplar_set_gives_a_message(qtbot, workspace, context, fakes):
    path = library.save_exemplar_set("berries", fakes.create_exemplars())
    workspace.library_menu.aboutToShow.emit()
    path.unlink()
    with qtbot.waitSignal(context.directory_state.error_reported, check_params_cb=lambda text: "berries.json" in text):
        workspace.library_menu.actions()[0].trigger()


def test_text_is_plain_and_free_of_jargon(qtbot, workspace, context):
    with qtbot.waitSignal(context.thumbnails.thumbnail_loaded, timeout=TIMEOUT):
        context.thumbnails.clear()
        workspace.grab()
    workspace.grab()
    workspace.draw_exemplars(), workspace.open_spot_check()
    for dialog_type in (GroupsDialog, PlantingDialog):
        workspace.edit_settings(dialog_type)
    labels = workspace.findChildren(QLabel)
    assert all(label.textFormat() == Qt.TextFormat.PlainText for label in labels)
    assert "&lt;b&gt;row 1" in workspace.results_view.gallery.model().index(0).data(Qt.ItemDataRole.ToolTipRole)
    texts = [widget.text() for widget in (*labels, *workspace.findChildren(QAbstractButton))]
    texts += [box.itemText(index) for box in workspace.findChildren(QComboBox) for index in range(box.count())]
    assert not re.search("model|exemplar|inference|train|predict|threshold|label|annotat", " ".join(texts), re.I)
