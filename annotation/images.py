"""The one image decoder, shared by the window, inference and export."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from maskcount.annotation.errors import FileError, describe_os_error
from maskcount.annotation.limits import MAX_IMAGE_FILE_BYTES, MAX_IMAGE_PIXELS

type Pixels = NDArray[np.uint8]
"""(height, width, 3) RGB, upright."""

IMAGE_SUFFIXES = frozenset({".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `open_image` enforces MAX_IMAGE_PIXELS instead.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL")


@dataclass(frozen=True)
class ImageHeader:
    size: tuple[int, int]
    """Width and height of the upright image."""
    orientation: int
    """The EXIF orientation, 1 to 8."""
    format: str
    """Pillow's format name."""


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    """Yield the undecoded image in `path`, or in `content` if given. Failures in the block raise `FileError`."""
    try:
        byte_count = path.stat().st_size if content is None else len(content)
        if byte_count > MAX_IMAGE_FILE_BYTES:
            raise FileError(path, f"file size {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_FILE_BYTES:,} bytes")
        with Image.open(path if content is None else io.BytesIO(content)) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise FileError(path, f"{image.width}×{image.height} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError as error:
        raise FileError(path, "not an image in a supported format") from error
    except OSError as error:
        raise FileError(path, f"cannot read the image: {describe_os_error(error)}") from error
    except (ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise FileError(path, f"cannot decode the image: {error}") from error


def read_image_header(path: Path, content: bytes | None = None) -> ImageHeader:
    with open_image(path, content) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if content is None else 1
        orientation = orientation if orientation in range(1, 9) else 1
        size = (image.height, image.width) if orientation > 4 else image.size
        return ImageHeader(size, orientation, image.format or "")


def read_image(path: Path, content: bytes | None = None, *, min_side: int | None = None) -> Pixels:
    """Decode the image in `path` as upright RGB.

    `content` is LabelMe's embedded `imageData`, which is already upright. With `min_side`, a JPEG is decoded at a
    reduced size whose sides are at least that long, which is several times faster.
    """
    with open_image(path, content) as image:
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        image.load()
        if content is None:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
