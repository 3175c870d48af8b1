import json
import re
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QLabel

from maskcount.annotation.locks import ImageLock
from maskcount.annotation.model import Status
from maskcount.annotation.project import read_project, update_project
from maskcount.app.window.widgets.controls import ElidedLabel
from maskcount.inference.review.workflow import approve_annotation, get_review_rounds


@pytest.fixture
def records(directory, fakes, open_directory, wait_for_image):
    annotations = approve_annotation(fakes.create_annotation(label="<b>x"), 2, "ben"), fakes.create_annotation(), None
    records = [fakes.write_image(directory, *pair) for pair in zip(("a=1+1", "b", "c"), annotations, strict=True)]
    open_directory()
    wait_for_image(records[0])
    return records


@pytest.fixture
def wait_for_image(workspace, wait_until):
    view = workspace.queue_page.view
    return lambda record: wait_until(lambda: view.record == record and view.annotation)


@pytest.fixture
def answer_prompts(monkeypatch):
    for name in ("getText", "getItem"):
        monkeypatch.setattr(QInputDialog, name, lambda *arguments, **options: ("<i>text", True))


def test_enter_approves_and_advances_and_undo_returns(workspace, records, press_key, wait_for_image):
    assert workspace.queue_page.table.rows == records[:2]
    press_key("Return")
    assert records[0].read_annotation().status is Status.APPROVED
    assert [event.author for event in get_review_rounds(records[0].read_annotation()).values()] == ["ben", "anna"]
    wait_for_image(records[1])
    press_key("Ctrl+Z")
    wait_for_image(records[0])
    assert records[0].read_annotation().status is Status.FINISHED
    press_key("Ctrl+Shift+Z")
    assert records[0].read_annotation().status is Status.APPROVED


def test_repeated_enter_approves_no_unseen_image_and_no_second_round(records, press_key, wait_for_image):
    press_key("D")
    wait_for_image(records[1])
    press_key("Return")
    press_key("Return")
    assert list(get_review_rounds(records[1].read_annotation())) == [1]


def test_first_round_is_not_called_approval_until_one_round_suffices(
    workspace, context, records, directory, press_key, wait_for_image, wait_until
):
    page, messages = workspace.queue_page, []
    context.message_posted.connect(messages.append)
    press_key("D")
    wait_for_image(records[1])
    press_key("Return")
    assert messages[0] == "Recorded a review round of b.png; approval takes two"
    assert page.verdict_panel.status_label.text() == "Round 1 done"
    update_project(directory, lambda project: replace(project, review_round_count=1))
    press_key("F5")
    wait_until(lambda: page.verdict_panel.status_label.text() == "Approved")
    assert page.filter_box.currentText() == "Waiting for my review (0)"


def test_enter_approves_every_selected_row_in_one_step(workspace, records, press_key):
    workspace.queue_page.table.selectAll()
    press_key("Return")
    assert [list(get_review_rounds(record.read_annotation())) for record in records[:2]] == [[1, 2], [1]]
    press_key("Ctrl+Z")
    assert [list(get_review_rounds(record.read_annotation())) for record in records[:2]] == [[1], []]


def test_rework_and_exclusion_record_their_reasons(records, press_key, wait_for_image, answer_prompts):
    press_key("R")
    wait_for_image(records[1])
    press_key("X")
    events = [record.read_annotation().events[-1] for record in records[:2]]
    assert [(event.status, event.reason) for event in events] == [("needs_rework", "<i>text"), ("excluded", "<i>text")]
    press_key("X")
    assert records[1].read_annotation().status is Status.FINISHED


def test_clicked_position_takes_a_flag_a_comment_and_a_point(workspace, records, press_key, answer_prompts):
    canvas = workspace.queue_page.view.canvas
    canvas.clicked.emit(282, 149)
    press_key("Q")
    press_key("C")
    annotation = records[0].read_annotation()
    assert annotation.objects.centers[annotation.objects.is_unsure].tolist() == [[280, 150]]
    assert [(item.position, item.author) for item in annotation.comments] == [((280, 150), "anna")]
    press_key("V")
    press_key("Del")
    assert records[0].read_annotation().comments[0].is_resolved
    assert records[0].read_annotation().counts == {"<b>x": 11}
    canvas.clicked.emit(50, 220)
    press_key("P")
    assert records[0].read_annotation().objects.centers[-1].tolist() == [50, 220]


def test_locked_image_is_not_changed_and_undo_can_be_repeated(workspace, records, press_key):
    lock = ImageLock(records[0], "ben")
    with lock.hold():
        press_key("Return")
        assert "ben has it open" in workspace.window().notices.texts["directory"]
        assert "ben" in workspace.queue_page.view.notice.text()
    assert records[0].read_annotation().status is Status.FINISHED
    press_key("Return")
    with lock.hold():
        press_key("Ctrl+Z")
    assert records[0].read_annotation().status is Status.APPROVED
    press_key("Ctrl+Z")
    assert records[0].read_annotation().status is Status.FINISHED


def test_file_that_changed_after_display_is_shown_instead_of_approved(workspace, records, fakes, press_key):
    records[0].write_annotation(newer := fakes.create_annotation([]))
    press_key("Return")
    assert records[0].read_annotation() == newer == workspace.queue_page.view.annotation
    assert "changed after it was displayed" in workspace.window().notices.texts["directory"]


def test_refresh_finds_work_of_others_and_unreadable_files(workspace, records, fakes, press_key, wait_until):
    page = workspace.queue_page
    records[2].write_annotation(fakes.create_annotation())
    records[1].annotation_path.write_text("{")
    press_key("F5")
    wait_until(lambda: page.table.rows == records)
    wait_until(lambda: [finding.kind for finding in workspace.store.findings.get(records[1], ())] == ["unreadable"])
    page.filter_box.setCurrentIndex(page.filter_box.findData("Unreadable"))
    assert page.table.rows == [records[1]]
    wait_until(lambda: any("invalid JSON" in label.text() for label in page.view.findChildren(QLabel)))


def test_assignment_filters_the_queue_and_is_undone(workspace, records, directory, press_key, answer_prompts):
    page = workspace.queue_page
    page.assign_button.click()
    assert read_project(directory).assignments == {"a=1+1.png": "<i>text"}
    page.annotator_box.setCurrentText("<i>text")
    assert page.table.rows == records[:1]
    press_key("Ctrl+Z")
    assert read_project(directory).assignments == {}


def test_columns_sort_with_empty_cells(workspace, records):
    page = workspace.queue_page
    page.filter_box.setCurrentIndex(page.filter_box.findData("All images"))
    page.table.horizontalHeader().setSortIndicator(2, Qt.SortOrder.DescendingOrder)
    assert page.table.rows == [records[2], *records[:2]]
    assert page.table.get_current_row() == records[0]


def test_no_label_interprets_markup(workspace, records):
    labels = [label for label in workspace.findChildren(QLabel) if "<b>x" in label.text() or "=1+1" in label.text()]
    assert len(labels) >= 2
    assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}


def test_long_file_name_is_shortened_in_its_middle(workspace, directory, fakes, open_directory, wait_for_image):
    record = fakes.write_image(directory, f"north {'block ' * 30}0042", fakes.create_annotation())
    open_directory()
    wait_for_image(record)
    title = workspace.queue_page.view.findChild(ElidedLabel)
    title.grab()
    assert re.fullmatch(r"north .*….*0042\.png", title.visible_text)
    assert record.image_path.name in title.toolTip()


def test_truncated_file_and_wrong_size_are_named_in_the_queue_and_findings(workspace, directory, fakes, open_directory):
    (directory / "labels").mkdir(parents=True)
    for name in "abc":
        record = fakes.write_image(directory / "images", name, fakes.create_annotation())
        document = json.loads(record.annotation_path.read_text()) | {"imagePath": f"../images/{name}.png"}
        text = json.dumps(document | {"imageWidth": 999} if name == "c" else document)
        (directory / "labels" / f"{name}.json").write_text(text[:40] if name == "b" else text)
        record.annotation_path.unlink()
    open_directory()
    table = workspace.queue_page.table
    assert [table.model().index(row, 1).data() for row in range(3)] == ["Finished", "Unreadable", "Unreadable"]
    workspace.show_page(workspace.findings_page)
    messages = sorted(row.message for row in workspace.findings_page.table.rows if row.kind == "unreadable")
    assert [name in message for name, message in zip(("b.json", "c.json"), messages, strict=True)] == [True, True]
