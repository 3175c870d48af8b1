"""When and where an image was taken, from its EXIF data."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from .errors import FileError
from .georeference import read_georeference
from .images import open_image, read_exif
from .tiff import open_tiff_file


@dataclass(frozen=True)
class CaptureMetadata:
    time: datetime | None = None
    """The camera's local time. It has no time zone, so that times from any two cameras can be compared."""
    latitude: float | None = None
    """Degrees north."""
    longitude: float | None = None
    """Degrees east."""

    @property
    def date(self) -> date | None:
        return self.time.date() if self.time else None


def read_capture_metadata(path: Path) -> CaptureMetadata:
    """A field is None if it is absent or malformed, or if the image cannot be read. An orthomosaic gives its center."""
    metadata = _read_exif_metadata(path)
    if metadata.latitude is None and (georeference := read_georeference(path)):
        positions = georeference.locate_points(np.divide(georeference.image_size, 2))
        if positions is not None:
            return replace(metadata, longitude=float(positions[0, 0]), latitude=float(positions[0, 1]))
    return metadata


def _read_exif_metadata(path: Path) -> CaptureMetadata:
    try:
        with open_tiff_file(path) as tiff, path.open("rb") as file:
            if tiff is not None:  # Pillow reads the tags of any TIFF, also of one whose pixels it cannot open.
                exif = Image.Exif()
                exif.bigtiff = tiff.is_bigtiff
                exif.endian = tiff.byteorder
                exif.load_from_fp(file, tiff.pages.first.offset)
                return _parse_exif(exif)
        with open_image(path) as image:
            return _parse_exif(read_exif(image))
    except FileError:
        return CaptureMetadata()


def _parse_exif(exif: Image.Exif) -> CaptureMetadata:
    exif_tags, gps_tags = exif.get_ifd(IFD.Exif), exif.get_ifd(IFD.GPSInfo)
    times = exif_tags.get(Base.DateTimeOriginal), exif_tags.get(Base.DateTimeDigitized), exif.get(Base.DateTime)
    time = next(filter(None, map(_parse_time, times)), None)
    latitude = _parse_degrees(gps_tags, GPS.GPSLatitude, GPS.GPSLatitudeRef, limit=90)
    longitude = _parse_degrees(gps_tags, GPS.GPSLongitude, GPS.GPSLongitudeRef, limit=180)
    # A receiver without a fix writes zeros.
    if latitude is None or longitude is None or latitude == longitude == 0:
        return CaptureMetadata(time)
    return CaptureMetadata(time, latitude, longitude)


def _parse_time(value: object) -> datetime | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall(r"\d+", str(value))[:6])
        return datetime(year, month, day, hour, minute, second)
    except (OverflowError, ValueError):
        return None


def _parse_degrees(tags: Mapping[int, Any], value_tag: int, hemisphere_tag: int, *, limit: float) -> float | None:
    try:
        degrees, minutes, seconds = map(float, tags[value_tag])
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    angle = degrees + minutes / 60 + seconds / 3600
    if not abs(angle) <= limit:
        return None
    return -abs(angle) if str(tags.get(hemisphere_tag)).upper().startswith(("S", "W")) else angle
