"""The one image decoder, shared by the window, inference and export."""

from __future__ import annotations

import io
import logging
import math
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from .errors import FileError, describe_os_error
from .limits import MAX_IMAGE_FILE_BYTES, MAX_IMAGE_PIXELS
from .tiff import TiffImage, open_tiff_image
from .tone_mapping import estimate_tone_mapping

type Pixels = NDArray[np.uint8]
"""(height, width, 3) RGB, upright."""
type Raster = Pixels | TiffImage
"""An image that has `shape` and gives Pixels for `raster[y1:y2, x1:x2]`."""

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)

MAX_JPEG_SIDE = 65_500
# The content decides the format, not the suffix. Pillow's other decoders are off: one of them runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF")
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODING_ERRORS = (
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    ArithmeticError,
    TypeError,
    LookupError,
    struct.error,
)
_END_OF_JPEG = b"\xff\xd9"
# Arbitrary scan data, also after each of the eight restart markers.
_JPEG_FILLER = b"\x55" * 16 + b"".join(bytes([0xFF, 0xD0 + index]) + b"\x55" * 16 for index in range(8))

Image.MAX_IMAGE_PIXELS = None  # `open_image` enforces MAX_IMAGE_PIXELS instead.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL")
logging.getLogger("PIL").addHandler(logging.NullHandler())  # A corrupt file gets one message: our FileError.


@dataclass(frozen=True)
class ImageHeader:
    size: tuple[int, int]
    """Width and height of the upright image."""
    orientation: int
    """The EXIF orientation, 1 to 8."""
    format: str
    """Pillow's format name."""
    mode: str = "RGB"
    """Pillow's name of the pixel format."""
    is_windowed: bool = False
    """Whether the image is too large to decode whole, so that `open_raster` returns a TiffImage."""
    ignored_orientation: int = 1
    """An orientation that only XMP data states. labelme and browsers ignore it."""


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Yield the undecoded image in `path`, or in `content` if given. Failures in the block raise `FileError`."""
    try:
        byte_count = path.stat().st_size if content is None else len(content)
        if byte_count > MAX_IMAGE_FILE_BYTES:
            raise FileError(path, f"file size {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_FILE_BYTES:,} bytes")
        if byte_count == 0:
            raise FileError(path, "the image file is empty")
        with _identify_image(path if content is None else io.BytesIO(content)) as image:
            _check_pixel_count(path, image.size)
            yield image
    except UnidentifiedImageError as error:
        raise FileError(path, "not an image in a supported format") from error
    except OSError as error:
        raise FileError(path, f"cannot read the image: {describe_os_error(error)}") from error
    except _DECODING_ERRORS as error:
        raise FileError(path, f"cannot decode the image: {str(error).strip()}") from error
    except MemoryError as error:
        raise FileError(path, "not enough memory to decode the image") from error


def read_image_header(path: Path, content: bytes | None = None) -> ImageHeader:
    if tiff := open_tiff_image(path, content):
        return ImageHeader(tiff.size, tiff.orientation if content is None else 1, "TIFF", is_windowed=tiff.is_windowed)
    with open_image(path, content) as image:
        # Pillow reports a TIFF's size upright, and turns its pixels while decoding.
        orientation, ignored_orientation = _get_orientations(image) if content is None else (1, 1)
        size = (image.height, image.width) if orientation > 4 and image.format != "TIFF" else image.size
        return ImageHeader(size, orientation, image.format or "", image.mode, ignored_orientation=ignored_orientation)


def open_raster(path: Path, content: bytes | None = None) -> Raster:
    """Return the decoded image, or for a large TIFF a reader of its windows. `content` is as in `read_image`."""
    tiff = open_tiff_image(path, content)
    return tiff if tiff and tiff.is_windowed else _decode_image(path, content, tiff)


def read_image(path: Path, content: bytes | None = None, *, min_side: int | None = None) -> Pixels:
    """Decode the image in `path` as upright RGB.

    `content` is LabelMe's embedded `imageData`, which is already upright. With `min_side`, a JPEG or a large TIFF is
    decoded at a reduced size whose sides are at least that long, which is several times faster.
    """
    tiff = open_tiff_image(path, content)
    if tiff and tiff.is_windowed and min_side is not None:
        max_scale = min(math.sqrt(MAX_IMAGE_PIXELS / math.prod(tiff.size)), 1)
        return tiff.read_window((0, 0, *tiff.size), min(min_side / min(tiff.size), max_scale))
    return _decode_image(path, content, tiff, min_side)


def read_overview(raster: Raster) -> Pixels:
    """Return the whole image, at a reduced size if it is read by windows."""
    return raster.read_overview() if isinstance(raster, TiffImage) else raster


def encode_jpeg(pixels: Pixels, quality: int = 90) -> bytes:
    """From a `quality` of 95 on, colors keep the full resolution."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=0 if quality >= 95 else 2)
    return buffer.getvalue()


def encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF data of the undecoded `image`. Corrupt data reads as empty, since the pixels are still good."""
    try:
        if image.format == "PNG" and not _has_trailing_png_metadata(image):
            return Image.Image.getexif(image)  # The PNG plugin's override decodes all pixels.
        return image.getexif()
    except _DECODING_ERRORS:
        return Image.Exif()


def _identify_image(source: Path | io.BytesIO) -> Image.Image:
    try:
        return Image.open(source, formats=_FORMATS)
    except UnidentifiedImageError:
        import pillow_heif  # Imported on first use, since loading libheif delays every start.

        pillow_heif.register_heif_opener()
        return Image.open(source, formats=["HEIF"])


def _check_pixel_count(path: Path, size: tuple[int, int]) -> None:
    if math.prod(size) > MAX_IMAGE_PIXELS:
        raise FileError(path, f"{size[0]}×{size[1]} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels for one picture")


def _decode_image(path: Path, content: bytes | None, tiff: TiffImage | None, min_side: int | None = None) -> Pixels:
    if tiff:
        _check_pixel_count(path, tiff.size)
        return tiff[:, :]
    with open_image(path, content) as image:
        orientation = _get_orientations(image)[0] if content is None and image.format != "TIFF" else 1
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        image = _load_as_8_bit(image, path, content)
        if orientation != 1:
            image = image.transpose(_TRANSPOSITIONS[orientation])
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _get_orientations(image: Image.Image) -> tuple[int, int]:
    """Return the orientation to apply and the one to ignore. As in labelme, XMP counts only beside EXIF data."""
    value = read_exif(image).get(ExifTags.Base.Orientation)
    orientation = int(value) if value in _TRANSPOSITIONS else 1
    has_exif = image.format == "TIFF" or "exif" in image.info or "Raw profile type exif" in image.info
    return (orientation, 1) if has_exif else (1, orientation)


def _has_trailing_png_metadata(image: Any) -> bool:
    """Return whether a chunk other than IEND follows the pixel data."""
    image.fp.seek(image.tile[0].offset - 8)
    while (header := image.fp.read(8))[4:] == b"IDAT":
        image.fp.seek(int.from_bytes(header[:4]) + 4, io.SEEK_CUR)
    return bool(header[4:] != b"IEND")


def _load_as_8_bit(image: Any, path: Path, content: bytes | None) -> Image.Image:
    if image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile):
        return _load_16_bit_png(image, content or path.read_bytes())
    scan_offset = image.fp.tell() if image.format in ("JPEG", "MPO") else None
    try:
        image.load()
    except OSError:
        if scan_offset is None:
            raise
        return _load_unterminated_jpeg(content or path.read_bytes(), scan_offset, "progressive" in image.info)
    return cast(Image.Image, image)


def _load_16_bit_png(image: Image.Image, content: bytes) -> Image.Image:
    """Pillow keeps only the high byte of color samples, which is almost black for a 10- or 12-bit sensor."""
    import cv2

    image.load()  # It reports corrupt data with a cause, which OpenCV does not.
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if samples is None:
        raise ValueError("its 16-bit data is corrupt")
    return Image.fromarray(estimate_tone_mapping(samples.reshape(-1, 3)).apply(samples))


def _load_unterminated_jpeg(content: bytes, scan_offset: int, is_progressive: bool) -> Image.Image:
    """Decode a JPEG that lacks only its end marker, as Samsung's panoramas do. Raises OSError if pixels are missing.

    libjpeg fills missing pixels with gray. The data is complete if appending more of it changes nothing.
    """
    scan_markers = rb"\xc4\xda\xdd" if is_progressive else b""
    trailer = re.compile(rb"\xff[^\x00\xd0-\xd7\xff" + scan_markers + b"]").search(content, scan_offset)
    content = content[: trailer.start()] if trailer else content
    content = content[: len(content.rstrip(b"\0")) + 4]  # An interrupted copy can end in zeros, which are valid data.
    image, extended = (Image.open(io.BytesIO(content + filler + _END_OF_JPEG)) for filler in (b"", _JPEG_FILLER))
    if image.tobytes() != extended.tobytes():
        raise OSError("the JPEG data is truncated")
    return image
