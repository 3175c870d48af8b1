"""After any sequence of edits and renames, `count`, `report`, `export` and the window state the same counts."""

import json
from collections import Counter
from functools import partial

import cv2
import numpy as np
import pytest
from PySide6.QtWidgets import QInputDialog

from maskcount.annotation.checks import check_cell
from maskcount.annotation.edits import Selection, relabel_selection
from maskcount.annotation.model import Status

ROUND_COUNT = 3


class RandomUser:
    """Each `*_randomly` method is one step. The steps are drawn from a seeded generator."""

    def __init__(self, driver, fakes, run_maskcount, seed):
        self.driver, self.state, self.fakes, self.run_maskcount = driver, driver.state, fakes, run_maskcount
        self.generator = np.random.default_rng(seed)
        self.steps = []

    def choose(self, values):
        return values[self.generator.integers(len(values))]

    def take_steps(self):
        """Take each kind of step, in random order."""
        steps = [*[self.annotate_randomly] * 3, *[self.review_randomly] * 2]
        for step in self.generator.permutation([*steps, self.relabel_randomly, self.change_files_randomly]):
            self.steps.append(step())

    def wait_for_scan(self):
        self.state.flush_edits()
        self.state.refresh()
        self.driver.wait_until(lambda: self.state.is_loaded and not self.state._scan_task.is_running)

    def open_image(self, record):
        self.driver.window.show_workspace("Annotate")
        self.driver.editor.open_record(record)
        self.driver.wait_for_proposal()

    def annotate_randomly(self):
        driver, record = self.driver, self.choose(self.state.records)
        self.open_image(record)
        session, center = driver.session, self.choose([*self.fakes.RED_CENTERS, *self.fakes.BLUE_CENTERS])
        cell = (center[0] - 90, center[1] - 90, center[0] + 90, center[1] + 90)
        actions = {
            "click": lambda: (driver.press("P"), driver.click((center[0] + 50, center[1] + 30))),
            "delete": lambda: driver.right_click(center),
            "box": lambda: (driver.press("B"), driver.draw_box(center)),
            "check a cell": lambda: session.apply_edit(check_cell(session.annotation, cell, session.proposed)),
            "finish": lambda: driver.press("Return"),
            "undo": lambda: driver.press("Ctrl+Z"),
        }
        name = self.choose([*actions, "finish"])
        actions[name]()
        if driver.dialog:
            driver.close_dialog(lambda dialog: dialog.reject())
        return f"{name} at {center} in {self.state.get_name(record)}"

    def review_randomly(self):
        driver, record = self.driver, self.choose(self.state.records)
        driver.window.show_workspace("Review")
        self.wait_for_scan()
        page = driver.window.workspaces["Review"].queue_page
        page.filter_box.setCurrentIndex(page.filter_box.findData("All images"))
        page.select_record(record)
        driver.wait_until(lambda: page.view.record == record and page.view.annotation)
        page.view.canvas.clicked.emit(*self.choose(self.fakes.RED_CENTERS[:13]))
        key = self.choose(["Del", "Del", "Return", "R", "X", "Ctrl+Z"])
        driver.press(key)
        return f"{key} in Review of {self.state.get_name(record)}"

    def relabel_randomly(self):
        self.driver.window.show_workspace("Review")
        self.wait_for_scan()
        record, label = self.choose(self.state.records), self.choose(["PEAR ", "plum"])
        if self.generator.integers(2):
            old_label = self.choose(list(self.state.labels) or [label])
            self.state.announce_step(self.state.history.rename_label(self.state.index, old_label, label))
            return f"rename {old_label!r} to {label!r}"
        selection = Selection(self.generator.permutation(len(record.read_annotation().objects))[:1])
        self.state.edit_annotations({record: partial(relabel_selection, selection=selection, label=label)})
        return f"relabel an object as {label!r} in {self.state.get_name(record)}"

    def change_files_randomly(self):
        self.driver.window.show_workspace("Review")
        self.wait_for_scan()
        directory, name = self.state.path, self.choose(["count", "rename", "rename a subdirectory"])
        if name == "count":
            self.run_maskcount("count", directory, "--output-directory", directory)
        elif name == "rename":
            directory = directory.rename(directory.with_name(f"{directory.name}x"))
        else:
            subdirectory = self.choose(self.state.records).image_path.parent
            subdirectory.rename(subdirectory.with_name(f"{subdirectory.name}x"))
        self.driver.window.open_path(directory)
        self.wait_for_scan()
        return name

    def read_counts_workspace(self):
        self.driver.window.show_workspace("Counts")
        self.wait_for_scan()
        session = self.driver.window.workspaces["Counts"].session
        self.driver.wait_until(lambda: session.survey and not session.is_busy)
        entries = session.survey.entries
        return +Counter({(e.name, label): count.estimate.count for e in entries for label, count in e.counts.items()})

    def read_editor_counts(self):
        counts = Counter()
        for record, summary in self.state.summaries.items():
            if summary.status is not Status.EXCLUDED:
                self.open_image(record)
                counts.update({(summary.name, label): count for label, count in self.driver.displayed_counts.items()})
        return +counts


@pytest.fixture
def directory(tmp_path, fakes):
    """Four different images in two subdirectories. Another tool has annotated one fully, and one with three boxes."""
    directory = tmp_path / "farm"
    boxes = [[[x - 12, y - 12], [x + 12, y + 12]] for x, y in fakes.RED_CENTERS[:3]]
    points = [[center] for center in fakes.RED_CENTERS[3:13]]
    shapes_by_name = {"east/1": ("pear", boxes + points), "east/2": None, "west/1": ("Pear", boxes), "west/2": None}
    for index, (name, shapes) in enumerate(shapes_by_name.items()):
        path = directory / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        fakes.write_disc_image(path)
        cv2.imwrite(str(path), cv2.circle(cv2.imread(str(path)), fakes.RED_CENTERS[-1 - index], 20, (30, 70, 30), -1))
        if shapes:
            document = {"shapes": [{"label": shapes[0], "points": vertices} for vertices in shapes[1]]}
            path.with_suffix(".json").write_text(json.dumps(document))
    return directory


@pytest.mark.parametrize("seed", range(2))
def test_commands_and_window_agree(directory, open_window, fakes, run_maskcount, read_counts, monkeypatch, seed):
    counter = fakes.DiscCounter(None, "cpu", 0, on_download=None)
    monkeypatch.setattr("maskcount.app.counting.load_counter", lambda *_: counter)
    for name in ("getText", "getItem"):
        monkeypatch.setattr(QInputDialog, name, lambda *_, **__: ("a reason", True))
    user = RandomUser(open_window(directory), fakes, run_maskcount, seed)
    for _ in range(ROUND_COUNT):
        user.take_steps()
        expected, history = user.read_counts_workspace(), "\n".join(user.steps)
        assert read_counts("report", user.state.path) == expected, history
        assert read_counts("count", user.state.path) == expected, history
        complete_names = {summary.name for summary in user.state.summaries.values() if summary.completeness.is_complete}
        if exported := {key: count for key, count in expected.items() if key[0] in complete_names}:
            assert read_counts("export", user.state.path) == exported, history
        assert user.read_editor_counts() == expected, history
