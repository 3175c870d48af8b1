"""Times the main window beside labelme on a 12 MP JPEG: python benchmarks/editor_latency.py [--json] [--extended]

Both windows are 1600×1000 and receive the same mouse events. A time runs from the input to the end of the paint that
it causes, and is the median of several repetitions. labelme runs without its label dialog. Without a display, Qt paints
offscreen; `xvfb-run -s "-screen 0 1920x1200x24"` includes the transfer to an X server.

MaskCount shows a box per object, or with `--view points` a marker. Set QT_SCALE_FACTOR=2 for a pixel ratio of 2.

`open` ends when the image and all points are on screen. MaskCount first shows a JPEG decoded at about the view's size;
`open_full_resolution` ends when the full decode has replaced it. That row and the others of `--extended` have no
labelme counterpart.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QApplication

from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.proposal import Proposal
from maskcount.app.cli.output import ResultPrinter
from maskcount.app.window.context import WindowContext
from maskcount.app.window.editor.snapshot import Snapshot
from maskcount.app.window.launch import SWITCH_INTERVAL_SECONDS
from maskcount.app.window.main_window import MainWindow
from maskcount.training.synthetic.demo import generate_berry_bush

IMAGE_SIZE = (4000, 3000)
WINDOW_SIZE = (1600, 1000)
OBJECT_SIDE = 24
LABEL = "berry"
FREE_ROW = 60
"""No point is this close to the top edge, so that a click there adds one."""
DIRECTORY_IMAGE_COUNT = 10_000
PAN_OFFSETS = [QPointF(round(12 * np.cos(angle)), round(12 * np.sin(angle))) for angle in np.linspace(0, 2 * np.pi, 60)]
"""A circle at 720 pixels a second, given 60 frames a second. Almost every object stays in view."""

# Prints the time of the first paint of the window, and closes it.
LAUNCH_SCRIPT = """
import os, time
from maskcount.app.cli.main import run_command_line
from maskcount.app.window.welcome import WelcomePage
WelcomePage.paintEvent = lambda *_: (print(time.time(), flush=True), os._exit(0))
run_command_line([])
"""


def generate_jpeg():
    """Return a 12 MP JPEG with enough sensor noise to be as large as a camera's."""
    pixels = cv2.resize(generate_berry_bush(0)[0], IMAGE_SIZE)
    noise = np.random.default_rng(0).integers(0, 14, pixels.shape, np.uint8)
    content = io.BytesIO()
    Image.fromarray(cv2.add(pixels, noise)).save(content, "JPEG", quality=92)
    return content.getvalue()


def generate_points(point_count, seed=0):
    return (
        np.random.default_rng(seed).uniform((30, 3 * FREE_ROW), np.subtract(IMAGE_SIZE, 30), (point_count, 2)).round(2)
    )


def generate_sizes(count):
    return np.random.default_rng(0).uniform(0.7 * OBJECT_SIDE, 1.3 * OBJECT_SIDE, (count, 2)).round(2)


def write_image(root, jpeg, points):
    """Write an annotated image into a directory of its own, so that no cache or prefetch has seen it."""
    directory = Path(tempfile.mkdtemp(dir=root))
    record = ImageRecord(directory / "bush.jpg", directory / "bush.json")
    record.image_path.write_bytes(jpeg)
    boxes = Objects.from_boxes(make_square_boxes(points[:3], OBJECT_SIDE), LABEL)
    objects = Objects.concatenate(
        [boxes, Objects.from_points(points[3:], LABEL, sizes=generate_sizes(len(points) - 3))]
    )
    record.write_annotation(Annotation(IMAGE_SIZE, objects).record_status(Status.FINISHED))
    return record.image_path


def send_mouse_event(widget, kind, position):
    button = Qt.MouseButton.NoButton if kind == QEvent.Type.MouseMove else Qt.MouseButton.LeftButton
    buttons = button if kind == QEvent.Type.MouseButtonPress else Qt.MouseButton.NoButton
    event = QMouseEvent(kind, position, widget.mapToGlobal(position), button, buttons, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(widget, event)


def process_events(seconds):
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        QApplication.processEvents()
        time.sleep(0.005)


def measure_median(actions, idle_seconds=0.0):
    """Return the median milliseconds of `actions`. Background work may finish during the idle time after each."""
    times = []
    for action in actions:
        start = time.perf_counter()
        action()
        for _ in range(2):  # A layout request posts its paint to the next pass.
            QApplication.processEvents()
        times.append(1000 * (time.perf_counter() - start))
        process_events(idle_seconds)
    return round(statistics.median(times), 2)


class MaskCountDriver:
    repetition_count = 9

    def __init__(self, shows_boxes=True):
        self.window = MainWindow(WindowContext())
        self.window.context.settings.setValue("model/improves_automatically", False)
        self.editor, self.canvas = self.window.editor, self.window.editor.canvas
        self.window.annotate_workspace.side_panel.display_panel.change_style(shows_boxes=shows_boxes)
        self.open_image = self.window.open_path
        self.undo_edit = self.window.annotate_workspace.commands.actions["undo"].trigger

    def count_shapes(self):
        return len(self.editor.session.annotation.objects)

    def map_point(self, point):
        return self.canvas.viewport.map_point(point)

    def start_adding_points(self):
        """The default tool adds points."""

    def open_at_full_resolution(self, path):
        self.open_image(path)
        while self.editor.loader.raster is None:
            process_events(0.001)


class LabelmeDriver:
    repetition_count = 3

    def __init__(self):
        from labelme._app import MainWindow as LabelmeWindow
        from loguru import logger

        logger.remove()
        self.window = LabelmeWindow(config_overrides={"display_label_popup": False})
        self.canvas = self.window._canvas_widgets.canvas
        self.undo_edit = self.window.undo_shape_edit

    def open_image(self, path):
        self.window._load_from_file_or_dir(file_or_dir=str(path))

    def count_shapes(self):
        return len(self.canvas.shapes)

    def map_point(self, point):
        return self.canvas.transform_image_point_to_widget(QPointF(*point))

    def start_adding_points(self):
        self.window._docks.unique_label_list.setCurrentRow(0)
        self.window._switch_canvas_mode(edit=False, create_mode="point")


def click_point(driver, point):
    for kind in (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonRelease):
        send_mouse_event(driver.canvas, kind, driver.map_point(point))


def measure_edits(driver):
    shape_count, repetitions = driver.count_shapes(), range(driver.repetition_count)
    driver.start_adding_points()
    process_events(0.1)
    add_point = measure_median((partial(click_point, driver, (200 + 150 * i, FREE_ROW)) for i in repetitions), 0.4)
    assert driver.count_shapes() == shape_count + driver.repetition_count
    undo = measure_median((driver.undo_edit for _ in repetitions), 0.4)
    assert driver.count_shapes() == shape_count
    return {"add_point": add_point, "undo": undo}


def measure_shared_actions(driver, create_image, points):
    driver.window.resize(*WINDOW_SIZE)
    driver.window.show()
    driver.open_image(create_image(points[:10]))
    process_events(0.5)
    repetitions = range(driver.repetition_count)
    times = {"open": measure_median([partial(driver.open_image, create_image(points)) for _ in repetitions], 0.5)}
    assert driver.count_shapes() == len(points)
    times["repaint"] = measure_median(driver.canvas.repaint for _ in repetitions)
    positions = [driver.map_point(points[10 + index]) for index in repetitions]
    times["hover"] = measure_median(
        partial(send_mouse_event, driver.canvas, QEvent.Type.MouseMove, p) for p in positions
    )
    return times | measure_edits(driver)


def measure_extended_actions(driver, create_image, points):
    canvas, session = driver.canvas, driver.editor.session
    paths = [create_image(points) for _ in range(3)]
    times = {"open_full_resolution": measure_median([partial(driver.open_at_full_resolution, p) for p in paths], 0.3)}
    for suffix, has_density in (("", False), ("_with_density", True)):
        driver.window.annotate_workspace.side_panel.display_panel.toggles["density"].setChecked(has_density)
        process_events(0.4)
        canvas.fit_image()
        process_events(0.1)
        times[f"pan{suffix}"] = measure_median(partial(canvas.pan_by, offset) for offset in PAN_OFFSETS)
        times[f"zoom{suffix}"] = measure_median(
            partial(canvas.zoom_by, 1.02 ** (1 if i < 30 else -1)) for i in range(60)
        )
    driver.window.annotate_workspace.side_panel.display_panel.toggles["density"].setChecked(False)

    # The points are now proposed instead of confirmed, beside as many candidates under the threshold.
    driver.open_image(create_image(points[:3]))
    driver.editor.proposer.is_enabled = False
    session.apply_edit(Annotation(IMAGE_SIZE, session.annotation.objects, status=Status.DRAFT))
    candidates = np.concatenate([points, generate_points(len(points), seed=1)])
    scores, count = np.repeat([0.9, 0.1], len(points)), len(candidates)
    columns = np.zeros(count, int), generate_sizes(count), np.ones((count, 1)), scores[:, None].repeat(8, 1)
    proposal = Proposal(IMAGE_SIZE, (LABEL,), (OBJECT_SIDE,), candidates, scores, *columns, np.ones((1, 3, 4)))
    session.set_snapshot(Snapshot(proposal))
    process_events(0.5)
    return times | {f"{action}_with_proposal": value for action, value in measure_edits(driver).items()}


def measure_launch():
    times = []
    for _ in range(5):
        start = time.time()
        output = subprocess.run([sys.executable, "-c", LAUNCH_SCRIPT], capture_output=True, check=True).stdout
        times.append(1000 * (float(output) - start))
    return round(statistics.median(times), 2)


def measure_directory(root, create_image):
    """Return the time until the first of 10,000 annotated images is on screen and editable."""
    source, directory = create_image(generate_points(200)), Path(tempfile.mkdtemp(dir=root))
    for index in range(DIRECTORY_IMAGE_COUNT):
        for suffix in (".jpg", ".json"):
            (directory / f"{index:05}{suffix}").hardlink_to(source.with_suffix(suffix))
    driver = MaskCountDriver()
    driver.window.show()
    process_events(0.2)
    milliseconds = measure_median([partial(driver.open_image, directory)])
    assert driver.count_shapes() == 200
    assert driver.editor.image_list.view.model().rowCount() == DIRECTORY_IMAGE_COUNT
    driver.window.close()
    return milliseconds


def run_benchmark(root, arguments, print_row):
    create_image = partial(write_image, root, generate_jpeg())
    for point_count in arguments.point_counts:
        points = generate_points(point_count)
        driver = MaskCountDriver(arguments.view == "boxes")
        times = measure_shared_actions(driver, create_image, points)
        if arguments.extended:
            times |= measure_extended_actions(driver, create_image, points)
        driver.window.close()
        labelme_times = {}
        if not arguments.without_labelme:
            driver = LabelmeDriver()
            labelme_times = measure_shared_actions(driver, create_image, points)
            driver.window.close()
        for action, milliseconds in times.items():
            print_row(action, point_count, labelme_times.get(action), milliseconds)
    if arguments.extended:
        print_row("launch", 0, None, measure_launch())
        print_row("open_10000_images", 200, None, measure_directory(root, create_image))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    parser.add_argument("--extended", action="store_true", help="also time pan, zoom, launch and a large directory")
    parser.add_argument("--without-labelme", action="store_true", help="time only MaskCount")
    parser.add_argument("--view", choices=("boxes", "points"), default="boxes", help="how objects are shown")
    parser.add_argument("--point-counts", type=int, nargs="+", default=[2000, 10_000])
    arguments = parser.parse_args()
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    columns = ("action", "point_count", "labelme_ms", "maskcount_ms", "speedup")
    with tempfile.TemporaryDirectory() as root, ResultPrinter(columns, as_json=arguments.json) as printer:
        # Neither program may read or change the user's settings.
        for name in ("MASKCOUNT_DATA_DIRECTORY", "MASKCOUNT_CACHE_DIRECTORY", "XDG_CONFIG_HOME", "HOME"):
            os.environ[name] = tempfile.mkdtemp(dir=root)
        application = QApplication(["editor-latency"])
        application.setQuitOnLastWindowClosed(False)

        def print_row(action, point_count, labelme_ms, maskcount_ms):
            speedup = labelme_ms and round(labelme_ms / maskcount_ms, 1)
            printer.print_row(dict(zip(columns, (action, point_count, labelme_ms, maskcount_ms, speedup), strict=True)))

        run_benchmark(root, arguments, print_row)


if __name__ == "__main__":
    main()
