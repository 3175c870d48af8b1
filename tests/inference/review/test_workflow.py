from dataclasses import replace

import pytest

from maskcount.annotation.checks import exclude_annotation, restore_annotation
from maskcount.annotation.edits import add_point
from maskcount.annotation.errors import EditError, StaleFileError
from maskcount.annotation.locks import ImageLock, LockedError
from maskcount.annotation.model import Status
from maskcount.annotation.store import edit_annotation_file, revert_change
from maskcount.inference.review import workflow


def add_berry(annotation):
    return add_point(annotation, (5, 200), "berry")


def get_reviewers(annotation):
    return {number: event.author for number, event in workflow.get_review_rounds(annotation).items()}


def test_two_rounds_record_their_reviewers(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a", workflow.approve_annotation(fakes.create_annotation(), 2, "anna"))
    assert record.read_annotation().status is Status.FINISHED
    record.write_annotation(workflow.approve_annotation(record.read_annotation(), 2, "ben"))
    annotation = record.read_annotation()
    assert annotation.status is Status.APPROVED
    assert get_reviewers(annotation) == {1: "anna", 2: "ben"}
    assert workflow.get_annotator(annotation) == "maria"
    assert workflow.get_next_round(annotation, 2) is None


def test_edit_voids_the_approval_and_repeats_the_last_round(tmp_path, fakes):
    approved = workflow.approve_annotation(workflow.approve_annotation(fakes.create_annotation(), 2), 2)
    record = fakes.write_image(tmp_path, "a", approved)
    edit_annotation_file(record, add_berry)
    assert record.read_annotation().status is Status.FINISHED
    assert workflow.get_next_round(record.read_annotation(), 2) == 2


def test_rework_restarts_the_rounds(fakes):
    rejected = workflow.request_rework(workflow.approve_annotation(fakes.create_annotation(), 2), "top row", "ben")
    assert (rejected.status, rejected.events[-1].reason) == (Status.NEEDS_REWORK, "top row")
    assert workflow.get_next_round(rejected.record_status(Status.FINISHED), 2) == 1


def test_one_round_approves_at_once(fakes):
    assert workflow.approve_annotation(fakes.create_annotation(), 1).status is Status.APPROVED


@pytest.mark.parametrize("status", [Status.NEW, Status.DRAFT, Status.EXCLUDED, Status.APPROVED])
def test_unfinished_image_cannot_be_approved(fakes, status):
    with pytest.raises(EditError, match=status):
        workflow.approve_annotation(fakes.create_annotation(status=status), 2)


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (Status.NEW, Status.DRAFT),
        (Status.DRAFT, Status.DRAFT),
        (Status.EXTERNAL, Status.EXTERNAL),
        (Status.UNREVIEWED, Status.UNREVIEWED),
        (Status.FINISHED, Status.FINISHED),
        (Status.APPROVED, Status.FINISHED),
    ],
)
def test_restoring_never_promotes_an_image(fakes, status, expected):
    annotation = replace(fakes.create_annotation(), status=status)
    with pytest.raises(EditError, match="reason"):
        exclude_annotation(annotation, " ")
    excluded = exclude_annotation(annotation, "blurred")
    assert restore_annotation(excluded).status is expected
    assert restore_annotation(add_berry(excluded)).status is Status.DRAFT


def test_change_is_reverted_byte_for_byte_and_redone(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a")
    record.annotation_path.write_text('{"shapes":   [], "other": 1}')
    change = edit_annotation_file(record, add_berry)
    inverse = revert_change(change)
    assert record.annotation_path.read_text() == '{"shapes":   [], "other": 1}'
    revert_change(inverse)
    assert record.read_annotation().counts == {"berry": 1}


def test_reverting_the_first_change_removes_the_file(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a")
    revert_change(edit_annotation_file(record, add_berry))
    assert not record.annotation_path.exists()


def test_newer_file_is_never_overwritten(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a", fakes.create_annotation())
    displayed, change = record.read_annotation(), edit_annotation_file(record, add_berry)
    newer = fakes.create_annotation(label="newer")

    def edit_during_a_write(annotation):
        record.write_annotation(newer)
        return add_berry(annotation)

    with pytest.raises(StaleFileError):
        edit_annotation_file(record, edit_during_a_write)
    with pytest.raises(StaleFileError):
        edit_annotation_file(record, add_berry, expected=displayed)
    with pytest.raises(StaleFileError):
        revert_change(change)
    assert record.read_annotation() == newer


@pytest.mark.parametrize(
    ("points", "expected"), [([], Status.DRAFT), ([(9, 9), (9, 60), (9, 120), (9, 180)], Status.EXTERNAL)]
)
def test_added_point_does_not_make_a_file_of_exemplars_complete(tmp_path, fakes, points, expected):
    record = fakes.write_image(tmp_path, "a", fakes.create_annotation(points, status=Status.EXTERNAL))
    edit_annotation_file(record, add_berry)
    assert record.read_annotation().status is expected


def test_locked_image_is_read_only(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a")
    with ImageLock(record, "someone else").hold(), pytest.raises(LockedError, match="someone else"):
        edit_annotation_file(record, add_berry)
    assert not record.annotation_path.exists()
