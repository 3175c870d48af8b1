"""Manual editing, with no proposal."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QNativeGestureEvent, QPointingDevice, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.project import read_project

POINTS = [(100, 100), (200, 100), (300, 100), (300, 300)]


@pytest.fixture
def marked(driver):
    for point in POINTS:
        driver.click(point)
    return driver


def get_points(driver):
    return [tuple(point) for point in driver.annotation.objects.centers.round().tolist()]


def test_add_move_delete_undo_and_redo(marked):
    assert marked.displayed_counts == {"object": 4}
    marked.drag((100, 100), (120, 150))
    marked.right_click((200, 100))
    marked.hover((300, 100))
    marked.press("Delete")
    assert get_points(marked) == [(120, 150), (300, 300)]
    for _ in range(3):
        marked.press("Ctrl+Z")
    assert get_points(marked) == POINTS
    marked.press("Ctrl+Shift+Z")
    saved = marked.read_saved()
    assert saved.objects.centers.round().tolist() == [[120, 150], *map(list, POINTS[1:])]
    assert saved.status is Status.DRAFT


def test_box_and_lasso_selection_relabel_and_flag(marked, image_directory):
    marked.press("Ctrl+L")
    marked.answer("<b>unripe")
    marked.drag((50, 50), (250, 150), keys=Qt.KeyboardModifier.ShiftModifier)
    assert marked.hint.startswith("2 selected")
    marked.press("2")
    assert marked.displayed_counts == {"object": 2, "<b>unripe": 2}
    assert read_project(image_directory).labels == ("object", "<b>unripe")
    marked.press("L")
    marked.drag((250, 250), (350, 250), (350, 350), (250, 350))
    marked.press("Q")
    assert marked.read_saved().objects.is_unsure.tolist() == [False, False, False, True]

    marked.editor.labels.remove_label()
    assert "first" in marked.hint
    marked.press("Ctrl+L")
    marked.answer("mistake")
    marked.editor.labels.remove_label()
    marked.press("Ctrl+L")
    marked.answer(" OBJECT")
    assert marked.session.labels == read_project(image_directory).labels == ("object", "<b>unripe")


def test_number_key_relabels_the_hovered_object_and_the_total_stays(marked):
    marked.press("Ctrl+L")
    marked.answer("unripe")
    marked.hover((200, 100))
    marked.press("2")
    assert marked.read_saved().objects.labels.tolist() == ["object", "unripe", "object", "object"]
    assert marked.workspace.side_panel.count_display.total == "4"


def test_first_box_asks_for_the_label_once(driver, image_directory):
    driver.editor.proposer.is_enabled = False
    driver.drag((100, 100), (140, 130))
    assert "What are you counting" in driver.dialog.labelText()
    driver.answer("pear ")
    driver.drag((200, 100), (240, 130))
    assert driver.dialog is None
    assert (driver.read_saved().counts, read_project(image_directory).labels) == ({"pear": 2}, ("pear",))
    driver.wait_until(lambda: driver.session.labels == ("pear",))


def test_merging_labels_across_the_directory_is_one_undo_step(open_window, image_directory):
    records = find_image_records(image_directory)
    for record, labels in zip(records, (["pear", "paer"], ["paer", "Paer"], ["pear", "leaf"]), strict=True):
        record.write_annotation(
            Annotation((640, 480), Objects.from_points(POINTS[:2], labels)).record_status(Status.FINISHED)
        )
    contents = [record.annotation_path.read_bytes() for record in records]
    driver = open_window(records[1].image_path)

    def read_counts():
        driver.wait_until(driver.workspace.isEnabled)
        return [record.read_annotation().counts for record in records]

    driver.editor.labels.rename_label("paer")
    driver.answer("pear")
    merged_counts = [{"pear": 2}, {"pear": 2}, {"pear": 1, "leaf": 1}]
    assert read_counts() == merged_counts
    assert (driver.session.record, driver.displayed_counts) == (records[1], {"pear": 2, "leaf": 0})
    driver.press("Ctrl+Z")
    read_counts()
    assert [record.annotation_path.read_bytes() for record in records] == contents
    assert driver.displayed_counts["paer"] == 2
    driver.press("Ctrl+Y")
    assert read_counts() == merged_counts


def test_erase_stroke_is_one_undo_step(marked):
    marked.press("E")
    marked.drag((60, 100), (150, 100), (250, 100))
    assert get_points(marked) == POINTS[2:]
    marked.press("Ctrl+Z")
    assert get_points(marked) == POINTS


def test_resize_and_delete_an_exemplar(driver):
    driver.editor.proposer.is_enabled = False
    driver.draw_box((120, 120), 20)
    driver.drag((140, 140), (170, 160))
    assert driver.annotation.objects.boxes.round().tolist() == [[100, 100, 170, 160]]
    driver.drag((300, 100), (380, 101))
    assert "too thin" in driver.hint
    driver.right_click((135, 130))
    assert not len(driver.annotation.objects)


def test_regions_change_the_count_and_are_listed(marked):
    marked.press("R")
    for vertex in [(50, 50), (350, 50), (350, 150), (50, 150), (50, 50)]:
        marked.click(vertex)
    marked.press("Shift+R")
    for vertex in [(150, 20), (250, 20), (200, 200)]:
        marked.click(vertex)
    marked.press("Return")
    assert marked.displayed_counts == marked.read_saved().counts == {"object": 2}
    marked.wait_until(lambda: marked.workspace.side_panel.regions.texts == ["Region 1: 2", "Excluded 1: not counted"])
    marked.press("R")
    marked.drag((350, 150), (450, 450))
    assert marked.displayed_counts == {"object": 3}
    marked.right_click((200, 30))
    assert marked.displayed_counts == {"object": 4}


def test_drag_draws_a_rectangular_region(marked):
    marked.press("Shift+R")
    marked.drag((150, 50), (350, 150))
    [region] = marked.read_saved().regions
    assert np.round(region.vertices).tolist() == [[150, 50], [350, 50], [350, 150], [150, 150]]
    assert marked.displayed_counts == {"object": 2}


def test_sweep_skips_cells_outside_the_regions(driver):
    driver.press("R")
    for vertex in [(20, 20), (200, 20), (200, 150), (20, 20)]:
        driver.click(vertex)
    driver.press("W")
    assert driver.editor.sweep.cells == [(0, 0, 320, 240)]
    assert not QRectF(driver.canvas.minimap.get_rect(driver.canvas.viewport)).intersects(
        driver.canvas.viewport.map_box((0, 0, 320, 240))
    )


def test_comment_is_pinned_and_saved(driver):
    driver.press("K")
    driver.click((320, 200))
    driver.answer("<i>a leaf?")
    [comment] = driver.read_saved().comments
    assert (comment.text, np.round(comment.position).tolist()) == ("<i>a leaf?", [320, 200])
    driver.wait_until(lambda: "<i>a leaf?" in "".join(driver.workspace.side_panel.comments.texts))


def test_finishing_an_empty_image_needs_a_second_enter(driver):
    record = driver.session.record
    driver.press("Return")
    assert driver.session.record == record
    driver.press_in_dialog("Return")
    driver.state.flush_edits()
    assert record.read_annotation().is_finished
    assert record.read_annotation().counts == {"object": 0}


def test_undo_reaches_back_into_the_previous_image(marked):
    marked.press("Return")
    marked.press("A")
    assert marked.annotation.is_finished
    marked.press("Ctrl+Z")
    assert (marked.read_saved().status, get_points(marked)) == (Status.DRAFT, POINTS)


def test_enter_in_the_search_field_does_not_finish_the_image(marked):
    marked.press("/")
    QTest.keyClicks(marked.window.focusWidget(), "a.p")
    marked.press("Return")
    assert [record.image_path.name for record in marked.editor.image_list.view.items] == ["a.png"]
    assert (marked.annotation.status, marked.canvas.hasFocus()) == (Status.DRAFT, True)


def test_wheel_and_pinch_zoom_about_the_cursor_and_two_fingers_pan(driver):
    canvas, position = driver.canvas, QPointF(200, 250)
    anchor, scale = canvas.viewport.map_to_image(position), canvas.viewport.scale
    buttons, keys = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier

    def send_wheel(pixel_delta, angle_delta, phase):
        event = QWheelEvent(position, position, pixel_delta, angle_delta, buttons, keys, phase, False)
        QApplication.sendEvent(canvas, event)

    send_wheel(QPoint(), QPoint(0, 120), Qt.ScrollPhase.NoScrollPhase)
    device, kind = QPointingDevice.primaryPointingDevice(), Qt.NativeGestureType.ZoomNativeGesture
    QApplication.sendEvent(canvas, QNativeGestureEvent(kind, device, 2, position, position, position, 0.6, QPointF()))
    assert canvas.viewport.scale == pytest.approx(2 * scale)
    assert canvas.viewport.map_to_image(position) == pytest.approx(anchor)
    send_wheel(QPoint(30, -20), QPoint(60, -40), Qt.ScrollPhase.ScrollUpdate)
    assert canvas.viewport.map_to_image(position + QPointF(30, -20)) == pytest.approx(anchor)


@pytest.mark.parametrize("keys", ["M", "O"])
def test_partial_repaints_and_pans_leave_the_same_picture_as_a_full_repaint(marked, keys):
    marked.canvas.zoom_by(1.37)
    marked.press(keys)
    marked.hover((200, 100))
    marked.right_click((300, 100))
    marked.drag((100, 100), (130, 220))
    marked.press("Ctrl+Z")
    marked.hover((500, 400))
    for offset in ((31, -17), (-120, 0), (5, 64)):
        QApplication.processEvents()
        marked.canvas.pan_by(QPointF(*offset))
    QApplication.processEvents()
    origin = marked.canvas.mapTo(marked.window, QPoint())
    on_screen = marked.window.screen().grabWindow(marked.window.winId()).toImage()
    expected = marked.canvas.grab().toImage()
    assert on_screen.copy(expected.rect().translated(origin)).convertToFormat(expected.format()) == expected


def test_holding_h_hides_the_markers(driver):
    bare = driver.canvas.grab().toImage()
    driver.click((100, 100))
    assert driver.canvas.grab().toImage() != bare
    QTest.keyPress(driver.canvas, Qt.Key.Key_H)
    assert driver.canvas.grab().toImage() == bare
    QTest.keyRelease(driver.canvas, Qt.Key.Key_H)
    assert driver.canvas.grab().toImage() != bare


def test_density_overlay_follows_the_edits_and_brightness_applies(driver):
    bare = driver.get_pixel((110, 110))
    driver.press("G")
    driver.click((110, 110))
    driver.wait_until(lambda: driver.get_pixel((110, 110)) != bare)
    driver.press("Ctrl+Z")
    driver.wait_until(lambda: driver.get_pixel((110, 110)) == bare)
    driver.workspace.side_panel.display_panel.sliders["brightness"].setValue(60)
    assert driver.get_pixel((110, 110)).lightness() > bare.lightness()


def test_images_are_listed_in_natural_order(open_window, fakes, tmp_path):
    for name in ("Block 10", "Block 2"):
        (tmp_path / "farm" / name).mkdir(parents=True)
        fakes.write_disc_image(tmp_path / "farm" / name / "a.png")
    driver = open_window(tmp_path / "farm")
    assert list(map(driver.state.get_name, driver.editor.image_list.view.items)) == ["Block 2/a.png", "Block 10/a.png"]


def test_check_queue_hides_the_rest_and_returns_after_its_last_image(driver):
    records, returns = driver.state.records, []
    driver.workspace.open_check_queue([records[2], records[0]])
    driver.editor.return_to_origin = lambda: returns.append(driver.session.record)
    assert not driver.editor.image_list.isVisible()
    for _ in range(2):
        driver.click((100, 100))
        driver.press("Return")
    driver.state.flush_edits()
    assert returns == [records[0]]
    assert [record.read_annotation().is_finished for record in records] == [True, False, True]


def test_minimap_click_moves_the_view_and_adds_no_point(driver):
    driver.canvas.center_on((100, 100), 8)
    QTest.mouseClick(
        driver.canvas, Qt.MouseButton.LeftButton, pos=driver.canvas.minimap.get_rect(driver.canvas.viewport).center()
    )
    assert driver.canvas.viewport.center == pytest.approx((320, 240), abs=6)
    assert not len(driver.annotation.objects)
