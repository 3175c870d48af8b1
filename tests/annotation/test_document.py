import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from maskcount.annotation import checks, edits
from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.document import AnnotationDocument
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, Origin
from maskcount.annotation.project import Project
from maskcount.annotation.regions import Region
from maskcount.annotation.store import DocumentStore

SIZE = (200, 100)
SIDE = 10
OPERATIONS = (
    *("add_point", "add_box", "add_negative", "delete", "move", "confirm", "relabel", "unsure", "rename"),
    *("check_cell", "add_region", "resize", "answer", "finish", "merge", "undo", "undo", "redo"),
)


def apply_operation(name, annotation, generator):
    label = str(generator.choice(["ripe", "unripe", "蓝莓"]))
    point = generator.uniform(0, (180, 80)).round(2)
    proposed = Objects.from_points(generator.uniform(0, SIZE, (generator.integers(3), 2)), label, Origin.MODEL)
    selection = edits.Selection(
        np.flatnonzero(generator.random(len(annotation.objects)) < 0.4),
        proposed,
        np.flatnonzero(annotation.rejected.is_box & (generator.random(len(annotation.rejected)) < 0.4)),
    )
    x, y = point.tolist()
    match name:
        case "add_point" | "merge":
            return edits.add_point(annotation, point, label, SIDE)
        case "add_box" | "add_negative":
            return edits.add_box(annotation, (x, y, x + 15, y + 12), label, is_negative=name == "add_negative")
        case "delete":
            return edits.delete_selection(annotation, selection)
        case "move" if selection:
            return edits.move_selection(annotation, selection, generator.uniform(-30, 30, 2), SIDE)
        case "relabel":
            return edits.relabel_selection(annotation, selection, label)
        case "unsure":
            return edits.toggle_unsure(annotation, selection)
        case "rename":
            return edits.rename_label(annotation, "ripe", label)
        case "check_cell":
            return checks.check_cell(annotation, (x, y, x + 50, y + 50), proposed)
        case "add_region":
            region = Region("row", ((x, y), (x + 20, y), (x, y + 20)), bool(generator.integers(2)))
            return replace(annotation, regions=(*annotation.regions, region))
        case "resize":
            return edits.resize_selection(annotation, edits.Selection(selection.rows[:1]), (x, y, x + 9, y + 7))
        case "answer" if len(proposed):
            return checks.answer_candidate(annotation, proposed[:1], bool(generator.integers(2)), 0.5)
        case "finish":
            return annotation.record_status(Status.FINISHED)
    return edits.confirm_selection(annotation, selection)


@given(st.lists(st.sampled_from(OPERATIONS), min_size=5, max_size=40), st.integers(0, 2**32 - 1))
def test_undo_redo_save_and_reopen_agree_with_full_snapshots(names, seed):
    generator = np.random.default_rng(seed)
    snapshots, index = [Annotation(SIZE, status=Status.DRAFT)], 0
    document = AnnotationDocument(snapshots[0])
    with tempfile.TemporaryDirectory() as directory:
        record = ImageRecord(Path(directory, "a.png"), Path(directory, "a.json"))
        Image.new("RGB", SIZE).save(record.image_path)
        store = DocumentStore(lambda *_: None)
        for name in names:
            if name == "undo":
                assert document.undo_edit() == (index > 0)
                index = max(index - 1, 0)
            elif name == "redo":
                assert document.redo_edit() == (index < len(snapshots) - 1)
                index = min(index + 1, len(snapshots) - 1)
            else:
                edited = apply_operation(name, document.annotation, generator)
                is_merged = name == "merge" and index > 0
                assert document.apply_edit(edited, merge=is_merged) == (edited != snapshots[index])
                if edited != snapshots[index]:
                    index += not is_merged
                    snapshots[index:] = [edited]
            assert document.annotation == snapshots[index]
            store.save_annotation(record, document.annotation)
        store.close()
        assert record.read_annotation() == snapshots[index]
    while document.undo_edit():
        index -= 1
        assert document.annotation == snapshots[index]
    for expected in snapshots[1:]:
        assert document.redo_edit()
        assert document.annotation == expected


def test_history_stores_differences():
    points = np.random.default_rng(0).uniform(0, SIZE, (5000, 2))
    document = AnnotationDocument(Annotation(SIZE, Objects.from_points(points, "berry")))
    for index in range(50):
        scattered = edits.Selection(rows=np.array([index, 2000, 4000]))
        document.apply_edit(edits.delete_selection(document.annotation, scattered))
        document.apply_edit(edits.add_point(document.annotation, (index, 1), "berry", SIDE))
    assert len(pickle.dumps(document._undo_steps)) < points.nbytes * 3


def test_undo_restores_the_keys_of_other_tools():
    objects = Objects.from_points([(1, 1), (2, 2), (3, 3)], "berry")
    objects.sources[:] = [{"score": 1}, {"score": 2}, {"score": 3}]
    document = AnnotationDocument(Annotation(SIZE, objects))
    document.apply_edit(edits.delete_selection(document.annotation, edits.Selection(rows=np.array([1]))))
    document.undo_edit()
    assert [source["score"] for source in document.annotation.objects.sources] == [1, 2, 3]


def test_box_replaces_the_point_of_another_label_on_the_same_object():
    annotation = Annotation(SIZE, Objects.from_points([(20, 20), (60, 20)], "unripe"))
    assert edits.add_box(annotation, (14, 14, 27, 27), "ripe").counts == {"unripe": 1, "ripe": 1}


def test_point_that_is_added_again_is_no_longer_rejected():
    annotation = Annotation(SIZE, rejected=Objects.from_points([(20, 20), (60, 20)], "berry"))
    assert edits.add_point(annotation, (22, 21), "berry", SIDE).rejected.centers.tolist() == [[60, 20]]


def test_move_keeps_shapes_inside_the_image():
    annotation = Annotation(SIZE, Objects.from_boxes([(10, 10, 30, 30)], "berry"))
    moved = edits.move_selection(annotation, edits.Selection(rows=np.array([0])), (-50, 500), SIDE)
    assert moved.objects.boxes.tolist() == [[0, 80, 20, 100]]


def test_edit_voids_an_approval():
    approved = Annotation(SIZE).record_status(Status.APPROVED)
    edited = edits.add_point(approved, (5, 5), "berry", SIDE)
    assert edits.apply_edit(approved, edited, Project(Path())).status is Status.FINISHED


def test_adding_a_point_beside_a_proposed_one_keeps_both():
    proposed = Objects.from_points([[20, 20], [80, 20]], "berry", Origin.MODEL)
    annotation = edits.add_point(Annotation((100, 100)), (20 + 0.4 * SIDE, 20), "berry", SIDE, proposed)
    assert annotation.objects.centers[:, 0].tolist() == [20, 20 + 0.4 * SIDE]
