import numpy as np

from maskcount.annotation.palette import get_label_color
from maskcount.app.marking import draw_marked_image


def test_markers_are_hollow_and_leave_the_input_unchanged():
    pixels = np.full((800, 1200, 3), 90, np.uint8)
    points = {"b": np.array([[600.5, 400.5]])}
    marked = draw_marked_image(pixels, points, {"b": 80}, label_order=["a", "b"])
    assert (pixels == 90).all() and (marked[390:410, 590:610] == 90).all()
    assert (marked[360:440, 560:640] == get_label_color(1)).all(axis=-1).any()
    assert (marked[:20, :40] != 90).any()


def test_any_label_and_image_size_can_be_drawn():
    points = {"\udcff\n梨" * 30: np.zeros((0, 2)), "": np.array([[-5.0, 1e6]])}
    assert draw_marked_image(np.zeros((1, 1, 3), np.uint8), points, {}).shape == (1, 1, 3)
