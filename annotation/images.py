"""The one image decoder, shared by the window, inference and export."""

from __future__ import annotations

import io
import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from .errors import FileError, describe_os_error
from .limits import MAX_IMAGE_FILE_BYTES, MAX_IMAGE_PIXELS

type Pixels = NDArray[np.uint8]
"""(height, width, 3) RGB, upright."""

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)

# The content decides the format, not the suffix. Pillow's other decoders are off: one of them runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "HEIF", "TIFF", "WEBP", "BMP", "GIF", "AVIF")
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
_SENSOR_BIT_DEPTHS = (8, 10, 12, 16)

pillow_heif.register_heif_opener()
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


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Yield the undecoded image in `path`, or in `content` if given. Failures in the block raise `FileError`."""
    try:
        byte_count = path.stat().st_size if content is None else len(content)
        if byte_count > MAX_IMAGE_FILE_BYTES:
            raise FileError(path, f"file size {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_FILE_BYTES:,} bytes")
        if byte_count == 0:
            raise FileError(path, "the image file is empty")
        with Image.open(path if content is None else io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise FileError(path, f"{image.width}×{image.height} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels")
            if image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType) == 1:
                raise FileError(path, "its first frame is only a preview, as in a camera raw file; convert it to JPEG")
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
    with open_image(path, content) as image:
        # Pillow reports a TIFF's size upright, and turns its pixels while decoding.
        orientation = _get_orientation(image) if content is None else 1
        size = (image.height, image.width) if orientation > 4 and image.format != "TIFF" else image.size
        return ImageHeader(size, orientation, image.format or "", image.mode)


def read_image(path: Path, content: bytes | None = None, *, min_side: int | None = None) -> Pixels:
    """Decode the image in `path` as upright RGB.

    `content` is LabelMe's embedded `imageData`, which is already upright. With `min_side`, a JPEG is decoded at a
    reduced size whose sides are at least that long, which is several times faster.
    """
    with open_image(path, content) as image:
        orientation = _get_orientation(image) if content is None and image.format != "TIFF" else 1
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        image = _load_as_8_bit(image, path, content)
        if orientation != 1:
            image = image.transpose(_TRANSPOSITIONS[orientation])
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF data of the undecoded `image`. Corrupt data reads as empty, since the pixels are still good."""
    try:
        if image.format == "PNG" and not _has_trailing_png_metadata(image):
            return Image.Image.getexif(image)  # The PNG plugin's override decodes all pixels.
        return image.getexif()
    except _DECODING_ERRORS:
        return Image.Exif()


def _get_orientation(image: Image.Image) -> int:
    orientation = read_exif(image).get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _TRANSPOSITIONS else 1


def _has_trailing_png_metadata(image: Any) -> bool:
    """Return whether a chunk other than IEND follows the pixel data."""
    image.fp.seek(image.tile[0].offset - 8)
    while (header := image.fp.read(8))[4:] == b"IDAT":
        image.fp.seek(int.from_bytes(header[:4]) + 4, io.SEEK_CUR)
    return bool(header[4:] != b"IEND")


def _load_as_8_bit(image: Any, path: Path, content: bytes | None) -> Image.Image:
    is_16_bit_color = any("RGB;16" in str(tile.args) for tile in image.tile)
    image.load()
    if image.mode == "F" or image.mode.startswith("I"):
        return Image.fromarray(_scale_to_8_bit(np.asarray(image)))
    if is_16_bit_color and max(high for _, high in image.getextrema()) < 16:
        # Pillow keeps the high byte of each sample, which is almost black for a 10- or 12-bit sensor.
        import cv2

        samples = cv2.imdecode(np.frombuffer(content or path.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is not None and samples.shape == (image.height, image.width, 3):
            return Image.fromarray(_scale_to_8_bit(samples[..., ::-1]))
    return cast(Image.Image, image)


def _scale_to_8_bit(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Map the smallest usual range that holds `samples` to 0..255."""
    if samples.dtype.kind == "f":
        # Orthomosaics mark missing data with NaN or a large negative value.
        samples = np.nan_to_num(samples, nan=0, posinf=0, neginf=0).clip(0)
        if samples.max() <= 1:
            return np.asarray((samples * 255).round(), np.uint8)
    maximum = max(float(samples.max()), 0)
    upper_bound = next((2**depth for depth in _SENSOR_BIT_DEPTHS if maximum < 2**depth), maximum)
    return np.asarray((samples * np.float32(256 / upper_bound)).clip(0, 255), np.uint8)
