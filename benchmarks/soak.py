"""Opens, counts, edits and finishes many images through the window: python benchmarks/soak.py [--image-count 500]

It prints the resident memory of the window and of the worker, the Python threads and the widgets at ten checkpoints,
then checks every saved file and that closing the window leaves no thread or process. Memory is read with `ps`.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image
from PySide6.QtCore import QEvent, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QInputDialog

from maskcount.app.cli.output import ResultPrinter
from maskcount.app.window.context import WindowContext
from maskcount.app.window.main_window import MainWindow
from maskcount.app.window.worker.client import DEFAULT_COUNTER_FACTORY
from maskcount.training.synthetic.demo import generate_berry_bush

CROP_WIDTH, CROP_HEIGHT = 480, 360
TIMEOUT_SECONDS = 300
COLUMNS = ("image_count", "window_megabytes", "worker_megabytes", "thread_count", "widget_count")


def write_images(directory, image_count):
    """Write crops of a generated bush, each around a berry. Return the berry's box in the first one."""
    pixels, berries = generate_berry_bush(0)
    limits = np.subtract(pixels.shape[1::-1], (CROP_WIDTH, CROP_HEIGHT))
    rows = np.arange(image_count) % len(berries)
    origins = (berries.centers[rows] - (CROP_WIDTH / 2, CROP_HEIGHT / 2)).clip(0, limits).astype(int)
    for index, (x, y) in enumerate(origins):
        Image.fromarray(pixels[y : y + CROP_HEIGHT, x : x + CROP_WIDTH]).save(directory / f"{index:05}.jpg")
    return berries.boxes[0].reshape(2, 2) - origins[0]


def measure_megabytes(process_id):
    output = subprocess.run(["ps", "-o", "rss=", "-p", str(process_id)], capture_output=True, check=True).stdout
    return round(int(output) / 1024)


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        if predicate():
            return
        if time.monotonic() > deadline:
            raise TimeoutError(f"the window did not respond within {TIMEOUT_SECONDS} s")
        time.sleep(0.004)


def run_soak(directory, image_count, counter_factory=DEFAULT_COUNTER_FACTORY):
    """Yield a row of COLUMNS after each tenth of the images. Raises AssertionError on a lost edit or a leak."""
    corners, initial_threads = write_images(directory, image_count), set(threading.enumerate())
    window = MainWindow(WindowContext(counter_factory=counter_factory))
    window.context.settings.setValue("model/improves_automatically", False)
    editor, expected_counts = window.editor, {}
    canvas, session = editor.canvas, editor.session

    def map_point(point):
        return canvas.viewport.map_point(point).toPoint()

    def is_settled():
        return not editor.proposer.is_running and not editor.learning.is_running

    try:
        window.show()
        window.open_path(directory)
        window.annotate_workspace.side_panel.display_panel.toggles["density"].setChecked(True)
        wait_until(lambda: session.record)
        QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=map_point(corners[0]))
        QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=map_point(corners[1]))
        window.annotate_workspace.findChild(QInputDialog).reject()
        for index in range(1, image_count + 1):
            wait_until(is_settled)
            assert session.proposal is not None, editor.proposer.failure
            for point in session.proposed.centers[:1]:
                QTest.mouseClick(canvas, Qt.MouseButton.RightButton, pos=map_point(point))
            QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=map_point((8, 8)))
            wait_until(is_settled)
            session.update_proposed()
            expected_counts[session.record] = session.counts
            window.annotate_workspace.side_panel.finish_button.click()
            if index % max(image_count // 10, 1) == 0:
                [worker] = multiprocessing.active_children()
                memory = measure_megabytes(os.getpid()), measure_megabytes(worker.pid)
                values = index, *memory, threading.active_count(), len(QApplication.allWidgets())
                yield dict(zip(COLUMNS, values, strict=True))
    finally:
        window.close()
        window.deleteLater()
    assert len(expected_counts) == image_count
    for record, counts in expected_counts.items():
        annotation = record.read_annotation()
        assert annotation.is_finished and annotation.counts == counts, record
    assert not set(threading.enumerate()) - initial_threads
    assert not multiprocessing.active_children()
    assert len(list(directory.iterdir())) == 2 * image_count + 1, "a lock or a temporary file is left"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image-count", type=int, default=500)
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    arguments = parser.parse_args()
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    QApplication(["soak"])
    with tempfile.TemporaryDirectory() as root, ResultPrinter(COLUMNS, as_json=arguments.json) as printer:
        for name in ("MASKCOUNT_DATA_DIRECTORY", "MASKCOUNT_CACHE_DIRECTORY"):
            os.environ[name] = tempfile.mkdtemp(dir=root)
        for row in run_soak(Path(tempfile.mkdtemp(dir=root)), arguments.image_count):
            printer.print_row(row)


if __name__ == "__main__":
    main()
