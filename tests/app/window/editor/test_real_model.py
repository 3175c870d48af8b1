"""The real window, worker process and shipped model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.matching import count_matches, match_points
from maskcount.annotation.model import Annotation, Status
from maskcount.app.window.worker.client import DEFAULT_COUNTER_FACTORY
from maskcount.training.synthetic.demo import generate_berry_bush


def test_clicking_the_missed_cherries_adds_no_wrong_points(open_window, shared_directory, tmp_path):
    source = get_image_record(shared_directory / "data/eval/cherry_green/IMGP8608_19.jpg")
    truth, record = source.read_annotation(), get_image_record(Path(shutil.copy(source.image_path, tmp_path)))
    record.write_annotation(Annotation(truth.image_size, truth.objects[truth.objects.is_box], status=Status.DRAFT))
    driver = open_window(tmp_path, counter_factory=DEFAULT_COUNTER_FACTORY)
    driver.wait_for_proposal(timeout_seconds=300)
    radius = driver.session.get_object_side() / 2

    def match_truth():
        points = np.concatenate([driver.annotation.objects.centers, driver.session.proposed.centers])
        found_rows = match_points(truth.objects.centers, points, radius)[0]
        return found_rows, len(points) - len(found_rows)

    initial_error_count = match_truth()[1]
    for row, point in enumerate(truth.objects.centers):
        if row not in match_truth()[0]:
            driver.canvas.center_on(point, 8)
            driver.click(point)
            driver.wait_for_proposal()
    assert match_truth()[1] <= initial_error_count


def test_three_boxes_a_correction_each_way_and_labelme_reads_the_count(open_window):
    label_file = pytest.importorskip("labelme._label_file")
    driver = open_window(None, counter_factory=DEFAULT_COUNTER_FACTORY)
    driver.window.welcome_page.buttons[-1].click()
    driver.wait_until(lambda: driver.session.record)
    record, berries = driver.session.record, generate_berry_bush(0)[1]
    ripe = berries[berries.labels == "ripe"]
    for box in ripe.boxes[np.argsort(np.abs(ripe.sides - np.median(ripe.sides)))[:3]]:
        driver.drag(box[:2], box[2:])
        if driver.dialog:
            driver.answer("berry")
    driver.wait_for_proposal(timeout_seconds=300)
    assert driver.annotation.objects.is_box.tolist() == [True] * 3
    matches = count_matches(driver.session.proposed.centers, berries.centers, berries.sides.mean() / 2)
    assert matches.precision > 0.8
    assert matches.matched_count > 0.6 * len(ripe)

    deleted_point, leaf_point = driver.session.proposed.centers[0], (900, 160)
    driver.right_click(deleted_point)
    driver.click(leaf_point)
    driver.wait_for_proposal()
    expected_count = 3 + 1 + len(driver.session.proposed)
    assert driver.displayed_counts == {"berry": expected_count}
    driver.press("Return")
    driver.press("Ctrl+S")

    shapes = label_file.read_label_file(filename=str(record.annotation_path)).shapes
    points = np.array([shape["points"][0] for shape in shapes if shape["shape_type"] == "point"])
    assert (len(shapes), len(points)) == (expected_count, expected_count - 3)
    assert np.hypot(*(points - leaf_point).T).min() < 1
    assert np.hypot(*(points - deleted_point).T).min() > 1
