from datetime import datetime

import pytest
from PIL import Image

from maskcount.annotation.metadata import CaptureMetadata, read_capture_metadata

TIME = datetime(2026, 7, 1, 10, 5, 9)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".heic"])
@pytest.mark.parametrize(
    ("time", "gps", "expected"),
    [
        (
            "2026:07:01 10:05:09",
            {1: "S", 2: (33, 30, 0), 3: "W", 4: (70, 0, 900)},
            CaptureMetadata(TIME, -33.5, -70.25),
        ),
        ("2026-07-01T10:05:09", {1: "N", 2: (0, 0, 0), 3: "E", 4: (0, 0, 0)}, CaptureMetadata(TIME)),
        ("0000:00:00 00:00:00", {2: (91, 0, 0), 4: (1, 0, 0)}, CaptureMetadata()),
    ],
)
def test_capture_metadata(tmp_path, write_image, suffix, time, gps, expected):
    exif = Image.Exif()
    exif[0x8769], exif[0x8825] = {0x9003: time}, gps
    write_image(tmp_path / f"a{suffix}", exif=exif.tobytes())
    assert read_capture_metadata(tmp_path / f"a{suffix}") == expected


def test_unreadable_image_has_no_metadata(tmp_path):
    assert read_capture_metadata(tmp_path / "absent.jpg") == CaptureMetadata()
