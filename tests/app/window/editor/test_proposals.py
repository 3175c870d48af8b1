"""Proposals through the real worker process, with a counter that finds colored discs."""

import multiprocessing

import numpy as np
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from maskcount.annotation.model import Status
from maskcount.annotation.objects import Origin
from maskcount.app.window.editor.background_words_dialog import BackgroundWordsDialog
from maskcount.app.window.editor.image_list import PRIORITY_ORDER
from maskcount.app.window.worker.client import WorkerTask


def test_new_proposal_respects_the_edits_and_only_finishing_saves_it(counted_driver, fakes, control_path):
    driver, centers = counted_driver, fakes.RED_CENTERS
    assert driver.displayed_counts == {"object": 18}
    assert driver.editor.image_list.get_row_state(driver.session.record).count == 18
    assert "(1 of 3)" in driver.hint
    driver.right_click(centers[5])
    driver.click(centers[6])
    driver.click((110, 330))
    driver.draw_box(centers[1])
    driver.wait_for_proposal()
    assert driver.get_proposed() == set(centers) - {centers[index] for index in (0, 1, 5, 6)}
    assert driver.read_saved().counts == {"object": 4}
    driver.wait_until(lambda: driver.workspace.side_panel.count_display.rows[0][2].startswith("("))

    record = driver.session.record
    driver.press("Return")
    driver.wait_for_proposal()
    driver.state.flush_edits()
    finished = record.read_annotation()
    assert (finished.status, finished.counts) == (Status.FINISHED, {"object": 18})
    assert finished.editing_seconds > 0

    # The exemplars carry over, and finishing estimates three boxes.
    record = driver.session.record
    assert (record.image_path.name, len(driver.annotation.objects), len(driver.get_proposed())) == ("b.png", 0, 18)
    assert not record.annotation_path.exists()
    driver.press("Return")
    driver.state.flush_edits()
    objects = record.read_annotation().objects
    assert objects.origins[objects.is_box].tolist() == [Origin.MODEL] * 3


def test_two_labels_a_negative_box_and_a_named_set(driver, fakes, tmp_path):
    for name, center in (("ripe", fakes.RED_CENTERS[0]), ("unripe", fakes.BLUE_CENTERS[0])):
        driver.press("Ctrl+L")
        driver.answer(name)
        driver.draw_box(center)
    driver.press("N")
    driver.draw_box(fakes.BLUE_CENTERS[3])
    driver.wait_for_proposal()
    assert driver.displayed_counts == {"ripe": 18, "unripe": 5}
    assert driver.read_saved().rejected.is_box.tolist() == [True]

    menu = driver.workspace.side_panel.set_menu

    def trigger_entry(title):
        menu.aboutToShow.emit()
        next(action for action in menu.actions() if title in action.text()).trigger()

    driver.wait_until(lambda: len(driver.editor.exemplars.own) == 3)
    trigger_entry("Save These")
    driver.answer("Row 3/4")
    (tmp_path / "other").mkdir()
    fakes.write_disc_image(tmp_path / "other" / "a.png")
    driver.window.open_path(tmp_path / "other" / "a.png")
    assert (driver.editor.proposer.is_running, driver.session.proposal) == (False, None)
    trigger_entry("Row 3/4")
    driver.wait_until(lambda: driver.session.has_current_count)
    assert driver.displayed_counts == {"ripe": 18, "unripe": 6}


def test_threshold_overlays_background_word_and_uncertain_spots(counted_driver, fakes):
    driver, panel = counted_driver, counted_driver.workspace.side_panel
    driver.wait_until(panel.threshold_slider.isEnabled)
    QTest.mouseClick(panel.threshold_slider, Qt.MouseButton.LeftButton, pos=QPoint(30, 20))
    assert driver.displayed_counts == {"object": 24}
    QTest.mouseDClick(panel.threshold_slider, Qt.MouseButton.LeftButton, pos=QPoint(30, 20))
    assert driver.displayed_counts == {"object": 18}

    for keys, point in (("Shift+U", fakes.BLUE_CENTERS[2]), ("Shift+G", (110, 110))):
        bare = driver.get_pixel(point)
        driver.press(keys)
        driver.wait_until(lambda point=point, bare=bare: driver.get_pixel(point) != bare)
    assert [legend.title for legend in driver.canvas.legends] == ["Background mask", "Expected errors"]

    visited = set()
    for _ in range(3):
        driver.press("U")
        visited.add(tuple(np.round(driver.canvas.viewport.center)))
    assert len(visited) == 3
    assert all(y > 380 for _, y in visited)

    driver.workspace.side_panel.edit_background_words()
    dialog = driver.workspace.findChild(BackgroundWordsDialog)
    assert dialog.word_field.toPlainText().startswith("leaves")
    dialog.word_field.setPlainText("straw\n\nsoil")
    dialog.accept()
    driver.wait_until(lambda: panel.word_label.text() == "Background word: straw")


def test_word_suggestion_runs_in_the_worker_and_reports_its_failure(driver):
    driver.workspace.side_panel.edit_background_words()
    dialog = driver.workspace.findChild(BackgroundWordsDialog)
    driver.session.record.image_path.unlink()
    dialog.suggest_button.click()
    driver.wait_until(dialog.suggest_button.isEnabled)
    assert "a.png" in dialog.status_label.text()


def test_sweep_confirms_cell_by_cell_and_resumes(counted_driver):
    driver, sweep = counted_driver, counted_driver.editor.sweep
    driver.press("W")
    cells = sweep.cells
    assert len(cells) == 4
    driver.press("Space")
    assert (driver.read_saved().counts, sweep.index) == ({"object": 6}, 1)
    driver.press("Ctrl+Z")
    assert (driver.annotation.counts, sweep.index) == ({"object": 1}, 0)
    for keys in ("Space", "Esc", "Esc", "Return"):
        driver.press(keys)
    assert "Only 1 of 4 cells" in driver.dialog.text()
    driver.press_in_dialog("Return")
    assert not driver.annotation.is_finished
    driver.press("W")
    assert (sweep.cells, sweep.index) == (cells, 1)
    for _ in range(3):
        driver.press("Space")
    assert (driver.annotation.counts, driver.get_proposed(), sweep.cells) == ({"object": 18}, set(), [])


def test_editing_during_a_slow_proposal_cancel_and_close(driver, fakes, control_path):
    control_path.write_text("pause")
    driver.draw_box(fakes.RED_CENTERS[0])
    driver.wait_until(lambda: len(driver.get_proposed()) == 5)
    assert driver.workspace.side_panel.count_display.rows == [("object", "", "counting…")]
    assert driver.workspace.hint_bar.progress_bar.value() == 25
    driver.click((110, 330))
    driver.press("Return")
    assert "Still counting" in driver.hint
    driver.press("Esc")
    driver.press("Return")
    assert "did not complete" in driver.dialog.text()
    driver.press_in_dialog("Esc")

    driver.press("F5")
    assert driver.editor.proposer.is_running
    driver.click((210, 330))
    driver.window.close()
    assert driver.session.record.read_annotation().counts == {"object": 3}
    assert not multiprocessing.active_children()


def test_worker_failures_are_reported_and_recoverable(driver, fakes, control_path):
    notices = driver.workspace.notices.texts
    control_path.write_text("crash")
    driver.draw_box(fakes.RED_CENTERS[0])
    driver.wait_until(lambda: "stopped unexpectedly" in notices.get("proposal", ""))
    driver.press("Return")
    assert "did not complete" in driver.dialog.text()
    driver.press_in_dialog("Return")
    assert not driver.annotation.is_finished
    control_path.write_text("offline")
    driver.press("F5")
    driver.wait_until(lambda: notices.get("proposal") == "cannot download the backbone")
    assert "30 of 90 MB" in driver.window.statusBar().currentMessage()
    control_path.unlink()
    driver.press("F5")
    driver.wait_for_proposal()
    assert (driver.displayed_counts, notices) == ({"object": 18}, {})


def test_list_is_ranked_by_what_is_worth_labelling(counted_driver, fakes, image_directory):
    image_list = counted_driver.editor.image_list
    image_list.sort_box.setCurrentText(PRIORITY_ORDER)
    counted_driver.wait_until(lambda: "3 ranked" in image_list.progress_label.text())
    # The box in a.png settles one object, so fewer errors are expected there.
    assert [record.image_path.name for record in image_list.view.items] == ["b.png", "c.png", "a.png"]


def test_jobs_deliver_values_failures_and_nothing_after_cancel(driver, fakes):
    worker, values, failures = driver.context.worker, [], []
    cancelled = WorkerTask(worker, lambda value: (values.append(value), cancelled.cancel()))
    cancelled.start_job(fakes.count_upward, 10**9)
    WorkerTask(worker, values.append).start_job(fakes.count_upward, 3)
    WorkerTask(worker, on_error=failures.append).start_job(fakes.raise_unexpected_error)
    driver.wait_until(lambda: failures)
    assert (values, failures) == ([0, 0, 1, 2], ["ZeroDivisionError: division by zero"])
