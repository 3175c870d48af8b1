"""The real window, worker process and shipped model."""

import numpy as np
import pytest

from maskcount.annotation.matching import count_matches
from maskcount.app.window.worker.client import DEFAULT_COUNTER_FACTORY
from maskcount.training.synthetic.demo import generate_berry_bush


def test_three_boxes_a_correction_each_way_and_labelme_reads_the_count(open_window):
    label_file = pytest.importorskip("labelme._label_file")
    driver = open_window(None, counter_factory=DEFAULT_COUNTER_FACTORY)
    driver.window.welcome_page.demo_button.click()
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
