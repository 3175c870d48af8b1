"""The window takes each image's settings from the same project file as the commands."""

from dataclasses import replace

import pytest
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication

from maskcount.annotation.dataset import PROJECT_FILE_NAME, get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.project import Project, read_project, write_project
from maskcount.annotation.sizes import ScaleLine


@pytest.fixture
def write_image(tmp_path, fakes):
    def write_annotated_image(name, status=None, object_count=3):
        """With a `status`, `object_count` of the 18 red discs are marked, the first by a box."""
        path = tmp_path / "farm" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        fakes.write_disc_image(path)
        record, points = get_image_record(path), Objects.from_points(fakes.RED_CENTERS[:object_count], "disc")
        if status:
            objects = Objects.from_boxes(make_square_boxes(points.centers[:1], 26), "disc").append(points[1:])
            record.write_annotation(Annotation(fakes.IMAGE_SIZE, objects, status=status))
        return record

    return write_annotated_image


def test_editor_follows_the_project_of_a_subdirectory(open_window, write_image, tmp_path):
    own, other = write_image("east/a.png", Status.EXTERNAL), write_image("west/a.png", Status.EXTERNAL, 18)
    east, line = own.image_path.parent, ScaleLine((0, 0), (100, 0), 50, "mm")
    write_project(Project(tmp_path / "farm", external_files_complete=True))
    write_project(Project(east, external_files_complete=False, scale_line=line))
    driver = open_window(tmp_path / "farm")
    panel = driver.workspace.side_panel
    driver.wait_for_proposal()
    assert driver.displayed_counts == {"disc": 18}
    assert driver.editor.image_list.get_row_state(own).title == "May be incomplete"
    driver.wait_until(lambda: panel.size_label.text() == "Median size: 12 mm")

    panel.show_sizes()
    panel.size_dialog.minimum_field.setValue(13)
    driver.wait_for_proposal()
    assert driver.displayed_counts == {"disc": 3}
    assert (list(read_project(east).size_ranges), read_project(tmp_path / "farm").size_ranges) == (["disc"], {})
    driver.click((110, 330))
    assert driver.read_saved().status is Status.DRAFT

    driver.editor.open_record(other)
    driver.click((110, 330))
    assert read_project(other.image_path.parent).is_complete(driver.read_saved())


def test_unreadable_project_of_a_subdirectory_makes_its_images_read_only(open_window, write_image, tmp_path):
    record = write_image("east/a.png")
    (record.image_path.parent / PROJECT_FILE_NAME).write_text("{")
    assert PROJECT_FILE_NAME in open_window(tmp_path / "farm").session.read_only_reason


def test_review_takes_the_rounds_of_each_subdirectory(open_window, write_image, tmp_path):
    records = [write_image(f"{name}/a.png", Status.FINISHED) for name in ("east", "west")]
    write_project(replace(read_project(records[1].image_path.parent), review_round_count=1))
    driver = open_window(tmp_path / "farm")
    driver.window.show_workspace("Review")
    page = driver.window.workspaces["Review"].queue_page
    driver.wait_until(lambda: page.view.annotation)
    page.table.selectAll()
    page.verdict_panel.approve_button.click()
    assert [record.read_annotation().status for record in records] == [Status.FINISHED, Status.APPROVED]


def test_opened_subdirectory_is_counted_with_the_exemplars_of_its_project(open_window, write_image, tmp_path):
    write_image("east/a.png", Status.DRAFT)
    write_project(Project(tmp_path / "farm"))
    driver = open_window(write_image("west/a.png").image_path.parent)
    driver.wait_for_proposal()
    assert driver.displayed_counts == {"disc": 18}


def test_subdirectory_that_is_added_to_the_open_directory_is_listed(open_window, write_image, tmp_path):
    first = write_image("a.png")
    driver = open_window(tmp_path / "farm")
    added = write_image("row 2/a.png")
    QApplication.sendEvent(driver.window, QEvent(QEvent.Type.ActivationChange))
    driver.wait_until(lambda: set(driver.editor.image_list.view.items) == {first, added})
    driver.window.show_workspace("Counts")
    session = driver.window.workspaces["Counts"].session
    driver.wait_until(lambda: session.survey)
    assert {entry.record for entry in session.survey.entries} == {first, added}
