"""The learner, the directory's exemplars and Quick check, as the user sees them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QColor
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QToolButton

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, Origin, make_square_boxes
from maskcount.annotation.project import read_project
from maskcount.annotation.proposal import Match
from maskcount.app.window.canvas.pyramid import view_qimage
from maskcount.inference.count_settings import read_count_settings
from maskcount.inference.result import ImageResult


@pytest.fixture
def set_learned_score(monkeypatch):
    """Makes the learner give every candidate one score."""

    def set_score(score):
        def update(result, annotation):
            return SimpleNamespace(proposal=replace(result.proposal, scores=np.full(len(result.proposal), score)))

        monkeypatch.setattr(ImageResult, "update", update)

    return set_score


def get_changes(driver, name):
    return {tuple(point) for point in getattr(driver.session.snapshot.changes, name).round().tolist()}


def test_changes_are_highlighted_spare_the_cursor_and_are_undone_exactly(counted_driver, fakes, set_learned_score):
    driver, red, blue = counted_driver, fakes.RED_CENTERS, fakes.BLUE_CENTERS
    set_learned_score(0.9)
    driver.click((blue[0][0] + 25, blue[0][1]))
    driver.wait_for_proposal()
    assert driver.get_proposed() == {*red[1:], *blue[1:]}
    assert get_changes(driver, "added") == set(blue[1:])
    assert "5 added" in driver.hint

    # A later update does not land where the user worked before either.
    driver.right_click(red[5])
    driver.wait_for_proposal()
    assert blue[0] not in driver.get_proposed()
    assert get_changes(driver, "added") == set(blue[1:])
    shown = driver.get_proposed()

    set_learned_score(0.0)
    driver.press("Return")
    driver.press("A")
    driver.press("Ctrl+Z")
    driver.wait_for_proposal()
    assert driver.get_proposed() == shown
    driver.press("Ctrl+Z")
    driver.press("Ctrl+Z")
    driver.wait_for_proposal()
    assert (driver.get_proposed(), get_changes(driver, "added")) == (set(red[1:]), set())
    driver.press("Ctrl+Y")
    assert get_changes(driver, "added") == set(blue[1:])
    driver.press("Esc")
    assert not driver.session.snapshot.changes


def test_undoing_a_not_this_box_restores_the_screen_without_counting(counted_driver, fakes):
    driver, proposal = counted_driver, counted_driver.session.proposal
    driver.press("N")
    driver.draw_box(fakes.RED_CENTERS[8])
    driver.wait_for_proposal()
    assert fakes.RED_CENTERS[8] not in driver.get_proposed()
    driver.press("Ctrl+Z")
    assert (driver.session.proposal is proposal, driver.editor.proposer.is_running) == (True, False)
    driver.press("D")
    driver.wait_for_proposal()
    assert not any(entry.exemplar.is_negative for entry in driver.editor.exemplars.shared)


def test_undo_to_a_revision_that_was_left_before_its_count_counts_again(counted_driver, fakes, control_path):
    driver = counted_driver
    control_path.write_text("pause")
    driver.draw_box(fakes.RED_CENTERS[1])
    driver.click((110, 330))
    control_path.unlink()
    driver.wait_for_proposal()
    driver.press("Ctrl+Z")
    driver.wait_for_proposal()
    assert driver.session.has_current_count


def test_unreviewed_image_shows_the_current_count_and_its_file_stays(open_window, fakes, image_directory):
    record, centers = find_image_records(image_directory)[0], np.array(fakes.RED_CENTERS, float)
    points = Objects.from_points([*centers[1:5], (110, 330)], "disc", Origin.MODEL)
    objects = Objects.from_boxes(make_square_boxes(centers[:1], 26), "disc").append(points)
    record.write_annotation(Annotation(fakes.IMAGE_SIZE, objects, status=Status.UNREVIEWED))
    driver = open_window(image_directory)
    driver.wait_for_proposal()
    assert (driver.displayed_counts, driver.read_saved().counts) == ({"disc": 18}, {"disc": 6})


def test_warning_shows_when_the_exemplars_find_nothing(counted_driver, fakes, image_directory):
    driver = counted_driver
    Image.new("RGB", fakes.IMAGE_SIZE, (30, 70, 30)).save(image_directory / "b.png")
    driver.press("Return")
    driver.wait_for_proposal()
    driver.wait_until(driver.workspace.side_panel.warning_label.isVisible)
    assert "find almost nothing" in driver.workspace.side_panel.warning_label.text()
    assert driver.displayed_counts == {"object": 0}


def test_directory_exemplars_are_shown_pinned_and_removed(counted_driver, fakes, image_directory):
    driver, exemplars, strip = (
        counted_driver,
        counted_driver.editor.exemplars,
        counted_driver.workspace.side_panel.exemplar_strip,
    )
    driver.draw_box(fakes.RED_CENTERS[1], 15)
    driver.wait_for_proposal()
    driver.press("Return")
    driver.wait_for_proposal()

    def get_button(text):
        def list_buttons():
            return [
                button for button in strip.findChildren(QToolButton) if button.isVisible() and text in button.toolTip()
            ]

        driver.wait_until(list_buttons)
        return list_buttons()[0]

    removed_digest = exemplars.shared[0].exemplar.digest
    get_button("from a.png").customContextMenuRequested.emit(QPoint())
    driver.wait_until(lambda: removed_digest not in [entry.exemplar.digest for entry in exemplars.shared])
    driver.wait_for_proposal()
    driver.workspace.side_panel.refresh()
    get_button("from a.png").click()
    get_button("pinned")
    settings = read_count_settings(image_directory)
    assert (len(settings.exemplars), settings.removed_exemplars) == (1, {removed_digest})
    driver.wait_for_proposal()
    assert removed_digest not in [entry.exemplar.digest for entry in driver.session.snapshot.result.exemplars]
    assert driver.displayed_counts == {"object": 18}


def test_weak_candidates_appear_under_the_cursor_and_a_click_accepts_one(counted_driver, fakes):
    driver, (x, y) = counted_driver, fakes.BLUE_CENTERS[2]
    area = driver.canvas.viewport.map_box((x - 12, y - 12, x + 12, y + 12)).toRect()
    bare = driver.canvas.grab(area).toImage()
    driver.press("I")
    assert driver.canvas.grab(area).toImage() != bare
    driver.press("I")
    assert driver.canvas.grab(area).toImage() == bare
    driver.hover((x + 25, y))
    assert driver.canvas.grab(area).toImage() != bare
    driver.click((x + 3, y - 2))
    assert driver.annotation.objects.centers[-1].tolist() == [x + 3, y - 2]
    assert [x, y] not in driver.session.proposal.points[driver.session.weak_rows].tolist()


def test_quick_check_by_key_and_as_a_grid(counted_driver):
    driver, view = counted_driver, counted_driver.editor.checker.view

    def answer(keys):
        driver.wait_until(lambda: view.questions)
        center = tuple(driver.session.proposal.points[view.questions[0].row])
        driver.press(keys)
        return center

    driver.press("V")
    accepted, rejected = answer("Y"), answer("N")
    assert not view.stop_label.isVisible()
    answer("Backspace")
    assert answer("N") == rejected
    saved = driver.read_saved()
    assert [(item.position, item.is_object) for item in saved.answers] == [(accepted, True), (rejected, False)]
    driver.wait_until(
        lambda: view.questions and view.status_label.text().startswith(f"{driver.displayed_counts['object']} object")
    )

    answer("G")
    questions = list(view.grid.items)
    last_cell = view.grid.visualRect(view.grid.model().index(len(questions) - 1))
    assert len(questions) >= 12 and view.grid.viewport().rect().contains(last_cell)
    QTest.mouseClick(view.grid.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(40, 40))
    answer("Return")
    expected = [question.is_proposed != (index == 0) for index, question in enumerate(questions)]
    assert [item.is_object for item in driver.annotation.answers[2:]] == expected
    assert not driver.annotation.is_finished
    driver.wait_until(view.stop_label.isVisible)
    driver.press("Esc")
    driver.press("Ctrl+Z")
    assert (len(driver.annotation.answers), driver.canvas.isVisible()) == (2, True)


def test_other_match_is_shown_and_asked_once_per_directory(driver, fakes, control_path, image_directory):
    control_path.write_text("kind")
    panel = driver.workspace.side_panel.match_panel
    driver.draw_box(fakes.RED_CENTERS[0])
    driver.wait_until(panel.question.isVisible)
    assert {tuple(point) for point in driver.session.other_match_points.tolist()} == set(fakes.BLUE_CENTERS)
    assert driver.displayed_counts == {"object": 24}
    panel.appearance_button.click()
    driver.wait_for_proposal()
    assert (driver.displayed_counts, read_project(image_directory).match) == ({"object": 18}, Match.APPEARANCE)
    driver.press("Return")
    driver.wait_for_proposal()
    driver.workspace.side_panel.refresh()
    assert (driver.displayed_counts, panel.question.isVisible()) == ({"object": 18}, False)


def test_finishing_an_image_settles_the_match_question(driver, fakes, control_path):
    control_path.write_text("kind")
    driver.draw_box(fakes.RED_CENTERS[0])
    driver.wait_for_proposal()
    assert "pink ring" in driver.hint
    driver.press("Return")
    driver.wait_for_proposal()
    assert (driver.displayed_counts, len(driver.session.other_match_points)) == ({"object": 24}, 0)


def test_labels_that_change_elsewhere_are_highlighted_and_undone_after_finishing(driver, fakes, monkeypatch):
    def relabel_all(result, annotation):
        return SimpleNamespace(proposal=replace(result.proposal, label_indices=np.ones(len(result.proposal), int)))

    for name, center in (("ripe", fakes.RED_CENTERS[0]), ("unripe", fakes.BLUE_CENTERS[0])):
        driver.press("Ctrl+L")
        driver.answer(name)
        driver.draw_box(center)
    driver.wait_for_proposal()
    monkeypatch.setattr(ImageResult, "update", relabel_all)
    driver.hover(fakes.RED_CENTERS[1])
    driver.press("2")
    driver.wait_for_proposal()
    assert get_changes(driver, "relabelled") == set(fakes.RED_CENTERS[2:])
    for keys in ("Return", "A", "Ctrl+Z"):
        driver.press(keys)
    assert driver.displayed_counts == {"ripe": 1, "unripe": 23}
    driver.press("Ctrl+Z")
    driver.wait_for_proposal()
    assert driver.displayed_counts == {"ripe": 18, "unripe": 6}

    view = driver.editor.checker.view
    driver.press("V")
    driver.wait_until(lambda: view.questions)
    question = view.questions[0]
    driver.press("2" if question.label == "ripe" else "1")
    assert {question.label, driver.annotation.objects.labels[-1]} == {"ripe", "unripe"}


def test_marker_colors_the_share_of_its_line_that_is_its_score(counted_driver, fakes):
    driver, snapshot = counted_driver, counted_driver.session.snapshot
    driver.canvas.center_on(fakes.RED_CENTERS[8], 3)
    color = QColor(driver.session.get_color("object"))

    def count_colored_pixels(score):
        driver.session.set_snapshot(replace(snapshot, proposal=replace(snapshot.proposal, scores=np.full(24, score))))
        image = driver.canvas.grab(driver.canvas.viewport.map_box((240, 140, 280, 180)).toRect()).toImage()
        return (np.abs(view_qimage(image)[..., 2::-1] - np.array(color.getRgb()[:3])).max(axis=2) < 30).sum()

    assert count_colored_pixels(0.6) / count_colored_pixels(1.0) == pytest.approx(0.6, abs=0.1)


def test_undoing_the_only_box_reports_no_failure(counted_driver):
    driver = counted_driver
    driver.press("Ctrl+Z")
    driver.press("F5")
    driver.wait_for_proposal()
    assert (driver.displayed_counts, driver.editor.proposer.is_interrupted) == ({"object": 0}, False)
