import json
import threading

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QWidget

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.edits import set_predicted_sizes
from maskcount.annotation.formats import export_plan
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.app.window.context import WindowContext
from maskcount.app.window.datasets.export_dialog import ExportDialog
from maskcount.app.window.datasets.import_dialog import ImportDialog
from maskcount.app.window.worker.client import WorkerTask


@pytest.fixture
def context(qapp, tmp_path):
    directory = tmp_path / "orchard"
    directory.mkdir()
    for index, (name, status) in enumerate([("a", Status.FINISHED), ("b", Status.APPROVED), ("&amp;", Status.DRAFT)]):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, (64, 128, 3), np.uint8)).save(
            directory / f"{name}.png"
        )
        annotation = Annotation((128, 64), Objects.from_points([[10, 10], [100, 30]], "berry"))
        get_image_record(directory / f"{name}.png").write_annotation(annotation.record_status(status))
    context = WindowContext()
    context.directory_state.open_path(directory)
    yield context
    context.shut_down()


@pytest.fixture
def parent(qtbot):
    widget = QWidget()
    qtbot.addWidget(widget)
    return widget


def run_transfer(qtbot, dialog, title):
    dialog.format_box.setCurrentText(title)
    qtbot.mouseClick(dialog.start_button, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: not dialog.is_transferring, timeout=30_000)


def test_export_then_import_and_open(qtbot, context, parent, tmp_path):
    dialog = ExportDialog(context, parent)
    run_transfer(qtbot, dialog, "COCO")
    assert (
        dialog.progress.label.text()
        == f"Exported 2 images (train 1, val 1, test 0) with 4 objects to {tmp_path / 'orchard-coco'}."
    )
    assert "Left out 1 image: not finished (&amp;.png)." in dialog.report.toPlainText()
    run_transfer(qtbot, dialog, "COCO")
    assert "already exists" in dialog.progress.label.text()
    dialog.reject()

    dialog = ImportDialog(context, parent)
    dialog.source_field.edit.setText(str(tmp_path / "orchard-coco"))
    run_transfer(qtbot, dialog, "COCO")
    qtbot.mouseClick(dialog.open_button, Qt.MouseButton.LeftButton)
    assert context.directory_state.path == tmp_path / "orchard-coco-imported"
    assert [record.read_annotation().counts for record in context.directory_state.records] == [{"berry": 2}] * 2


def test_preview_follows_the_form_and_writes_nothing(qtbot, context, parent, tmp_path):
    paths = set(tmp_path.rglob("*"))
    dialog = ExportDialog(context, parent)
    qtbot.waitUntil(lambda: bool(dialog.total_table.rows), timeout=30_000)
    assert [(total.split, total.object_count) for total in dialog.total_table.rows] == [("train", 2), ("val", 2)]
    assert "Left out 1 image: not finished (&amp;.png)." in dialog.report.toPlainText()
    dialog.selection_box.setCurrentText("Approved only")
    qtbot.waitUntil(lambda: dialog.progress.label.text().startswith("Preview: 1 image "), timeout=30_000)
    assert [crop.image_name for crop in dialog.crop_grid.items] == ["b.png"] * 2
    dialog.reject()
    assert set(tmp_path.rglob("*")) == paths


@pytest.mark.parametrize("has_failure", [False, True])
def test_boxes_are_fitted_by_the_worker(qtbot, context, parent, monkeypatch, has_failure):
    def answer_job(task, job, record, annotation):
        fitted = set_predicted_sizes(annotation, np.arange(2), np.full((2, 2), 6))
        QTimer.singleShot(0, lambda: task.on_error("no memory") if has_failure else task.on_value(fitted))

    monkeypatch.setattr(WorkerTask, "start_job", answer_job)
    dialog = ExportDialog(context, parent)
    dialog.fit_box.setChecked(True)
    run_transfer(qtbot, dialog, "YOLO")
    if has_failure:
        assert (dialog.progress.label.text(), dialog.output_field.get_path().exists()) == ("no memory", False)
    else:
        assert "Boxes: 0 drawn, 4 predicted, 0 assumed." in dialog.report.toPlainText()
    dialog.reject()


def test_form_options_reach_the_export(qtbot, context, parent, tmp_path):
    dialog = ExportDialog(context, parent)
    dialog.selection_box.setCurrentText("Approved only")
    dialog.tile_box.setChecked(True)
    dialog.tile_size_box.setValue(64)
    for box, value in zip(dialog.split_boxes, (0, 0, 1), strict=True):
        box.setValue(value)
    run_transfer(qtbot, dialog, "FSC-147")
    dialog.reject()
    splits = json.loads((tmp_path / "orchard-fsc147" / "Train_Test_Val_FSC_147.json").read_bytes())
    assert splits == {"train": [], "val": [], "test": ["b__x0_y0.jpg", "b__x64_y0.jpg"]}


def test_cancel_leaves_no_output_and_no_thread(qtbot, context, parent, tmp_path, monkeypatch):
    has_started, may_continue = threading.Event(), threading.Event()
    monkeypatch.setattr(export_plan, "assign_splits", lambda *arguments: has_started.set() or may_continue.wait(30))
    threads = set(threading.enumerate())
    dialog = ExportDialog(context, parent)
    qtbot.mouseClick(dialog.start_button, Qt.MouseButton.LeftButton)
    assert has_started.wait(30)
    qtbot.mouseClick(dialog.close_button, Qt.MouseButton.LeftButton)
    may_continue.set()
    assert dialog.progress.label.text() == "Cancelled."
    dialog.reject()
    assert [path.name for path in tmp_path.iterdir()] == ["orchard"]
    assert set(threading.enumerate()) <= threads


def test_import_error_is_shown_as_plain_text(qtbot, context, parent, tmp_path):
    dialog = ImportDialog(context, parent)
    dialog.source_field.edit.setText(str(tmp_path / "<b>x"))
    run_transfer(qtbot, dialog, "YOLO")
    assert dialog.progress.label.text().endswith("<b>x: no such file or directory")
    assert dialog.progress.label.textFormat() == Qt.TextFormat.PlainText
    dialog.reject()
