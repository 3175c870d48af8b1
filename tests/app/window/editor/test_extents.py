"""Each object's box, sizes, and images that are too large to decode whole."""

import threading

import numpy as np
import pytest
import tifffile
from PIL import Image

from maskcount.annotation import tiff
from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import ExtentOrigin, Objects
from maskcount.annotation.project import read_project
from maskcount.app.reports.report import read_snapshot


def test_extents_come_from_the_model_and_an_adjusted_one_is_no_exemplar(counted_driver, fakes):
    driver, (x, y) = counted_driver, fakes.RED_CENTERS[7]
    driver.click((110, 330))
    assert driver.annotation.objects.sizes[-1].tolist() == [24, 24]
    assert driver.annotation.objects.extent_origins[-1] == ExtentOrigin.PREDICTED

    points_picture = driver.canvas.grab().toImage()
    driver.press("O")
    assert driver.canvas.grab().toImage() != points_picture
    driver.drag((x + 12, y + 3), (x + 30, y + 8))
    saved = driver.read_saved()
    assert saved.extents[-1].round().tolist() == [x - 12, y - 12, x + 30, y + 12]
    assert (saved.objects.is_box.sum(), saved.objects.extent_origins[-1]) == (1, ExtentOrigin.DRAWN)
    assert not driver.editor.proposer.is_running
    assert driver.displayed_counts == {"object": 19}
    driver.right_click((x + 24, y))
    assert driver.displayed_counts == {"object": 18}


def test_sizes_leave_out_points_without_a_box_as_the_report_does(open_window, image_directory):
    boxes = Objects.from_boxes([(10, 10, 20, 20), (50, 10, 60, 20), (100, 10, 140, 50)], "berry")
    points = Objects.from_points([(300, 300), (400, 300), (500, 300)], "berry")
    record = find_image_records(image_directory)[0]
    record.write_annotation(Annotation((640, 480), boxes.append(points)).record_status(Status.FINISHED))
    panel = open_window(record.image_path).workspace.side_panel
    panel.refresh()
    [summary] = read_snapshot(image_directory, assume_finished=False, on_progress=None).summaries
    assert (panel.size_label.text(), summary.sizes.median) == ("Median size: 10 px", 10)


def test_scale_line_gives_sizes_and_a_size_range_filters_the_proposal(counted_driver, image_directory):
    driver, panel = counted_driver, counted_driver.workspace.side_panel
    driver.press("Shift+S")
    driver.drag((100, 440), (300, 440))
    assert any("distance" in label.text() for label in driver.dialog.findChildren(type(panel.size_label)))
    driver.dialog.scope_box.setCurrentIndex(1)
    driver.close_dialog(lambda dialog: dialog.accept())
    assert read_project(image_directory).scale_line.scale.units_per_pixel == pytest.approx(0.5)
    driver.wait_until(lambda: panel.size_label.text() == "Median size: 12 mm")

    driver.wait_for_proposal()
    panel.show_sizes()
    assert len(panel.size_dialog.histogram.sizes) == 18
    for minimum, expected_count in ((13, 1), (11, 18)):
        panel.size_dialog.minimum_field.setValue(minimum)
        driver.wait_for_proposal()
        assert driver.displayed_counts == {"object": expected_count}


def test_click_without_a_model_gets_the_typical_extent(driver):
    driver.editor.proposer.is_enabled = False
    driver.draw_box((100, 100), 20)
    driver.click((300, 300))
    assert driver.annotation.extents[-1].round().tolist() == [280, 280, 320, 320]
    assert driver.annotation.objects.extent_origins[-1] == ExtentOrigin.ASSUMED


def test_large_image_is_decoded_outside_the_main_thread(open_window, tmp_path, monkeypatch):
    Image.new("L", (2500, 2000), 200).save(tmp_path / "large.png")
    threads, open_image = [], Image.open

    def record_decoding(*arguments, **options):
        image = open_image(*arguments, **options)
        image.load = lambda load=image.load: (threads.append(threading.current_thread()), load())[1]
        return image

    monkeypatch.setattr(Image, "open", record_decoding)
    driver = open_window(tmp_path / "large.png")
    driver.wait_until(lambda: driver.get_pixel((1000, 1000)).red() == 200)
    assert threads
    assert threading.main_thread() not in threads


def test_tiled_tiff_shows_its_full_resolution_where_the_view_is(open_window, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "MAX_DECODED_TIFF_PIXELS", 1_000_000)
    pixels = np.zeros((4608, 4608, 3), np.uint8)
    pixels[:, ::2] = 255  # An overview averages these stripes to gray.
    tifffile.imwrite(tmp_path / "field.tif", pixels, tile=(512, 512), compression="zlib")
    driver = open_window(tmp_path / "field.tif")
    driver.wait_until(lambda: driver.editor.loader.raster is not None)
    assert driver.canvas.pyramid.resolution < 1
    for x in (300.5, 4000.5):
        driver.canvas.center_on((x, 2000), 20)
        driver.wait_until(
            lambda x=x: driver.get_pixel((x, 2000)).red() > 230 > 25 > driver.get_pixel((x + 1, 2000)).red()
        )
    assert driver.canvas.background.detail.pixels.size < pixels.size / 100
