from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from maskcount.annotation.edits import Selection, apply_edit, delete_selection
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.project import Completeness, Project

PROJECT = Project(Path("orchard"))


def create_annotation(box_count, point_count, status=Status.EXTERNAL):
    boxes = Objects.from_boxes([(20 * index, 0, 20 * index + 10, 10) for index in range(box_count)], "pear")
    points = Objects.from_points([(20 * index, 50) for index in range(point_count)], "pear")
    return Annotation((300, 100), boxes.append(points), status=status)


@pytest.mark.parametrize(
    ("box_count", "point_count", "answer", "expected"),
    [
        (3, 10, None, "imported"),
        (0, 1, None, "imported"),
        (3, 3, None, "hints"),
        (3, 1, None, "hints"),
        (12, 0, None, "hints"),
        (0, 0, None, "hints"),
        (0, 0, True, "imported"),
        (3, 0, True, "imported"),
        (3, 10, False, "incomplete"),
    ],
)
def test_file_of_another_tool(box_count, point_count, answer, expected):
    project = replace(PROJECT, external_files_complete=answer)
    assert project.get_completeness(create_annotation(box_count, point_count)) == expected


def test_only_finished_and_approved_images_are_checked():
    project = replace(PROJECT, external_files_complete=True)
    statuses = [status for status in Status if project.is_complete(create_annotation(3, 10, status))]
    assert statuses == [Status.EXTERNAL, Status.FINISHED, Status.APPROVED]


@pytest.mark.parametrize(("point_count", "expected"), [(4, Completeness.IMPORTED), (3, Completeness.INCOMPLETE)])
def test_correction_keeps_a_complete_file_complete_and_makes_hints_a_draft(point_count, expected):
    annotation = create_annotation(3, point_count)
    edited = apply_edit(annotation, delete_selection(annotation, Selection(np.array([3]))), PROJECT)
    assert PROJECT.get_completeness(edited) is expected


def test_completeness_is_per_label_where_the_file_records_it():
    annotation = create_annotation(3, 10)
    assert PROJECT.is_label_complete(annotation, "wasp")
    assert PROJECT.is_label_complete(create_annotation(0, 0, Status.FINISHED), "wasp")
    for recorded in (annotation.record_status(Status.FINISHED), annotation.mark_imported(["pear"])):
        assert [PROJECT.is_label_complete(recorded, label) for label in ("Pear ", "wasp")] == [True, False]


def test_first_approval_is_final_once_one_round_is_required():
    annotation = replace(create_annotation(3, 10).record_status(Status.APPROVED), status=Status.FINISHED)
    project = replace(PROJECT, review_round_count=1)
    assert (PROJECT.get_status(annotation), project.get_status(annotation)) == (Status.FINISHED, Status.APPROVED)
    assert project.get_status(delete_selection(annotation, Selection(np.array([3])))) is Status.FINISHED
