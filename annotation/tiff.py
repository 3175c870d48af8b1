"""TIFF images of any size, sample type and band count, read by windows."""

from __future__ import annotations

import hashlib
import io
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .cache import LruCache
from .errors import FileError, describe_os_error
from .limits import MAX_IMAGE_PIXELS
from .platforms import count_usable_cpus
from .storage import get_cache_directory, write_atomically
from .tiff_levels import Level, PixelBox, SegmentCache, SegmentReader, read_levels
from .tone_mapping import ToneMapping, estimate_tone_mapping

MAX_DECODED_TIFF_PIXELS = 64_000_000
"""A larger TIFF is read by windows."""
MAX_TIFF_PIXELS = 10_000_000_000

_MAX_WINDOWED_SEGMENT_PIXELS = 16_000_000
_MAX_OVERVIEW_PIXELS = 16_000_000
_CHUNK_SIDE = 2048
_MAX_THREAD_COUNT = 4
_SEGMENT_CACHE_BYTES = 192 * 1024**2
_TONE_SEGMENT_COUNT = 128
_TONE_PIXEL_COUNT = 1_000_000

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG = 274
_NODATA_TAG = 42113
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _YCBCR = 0, 1, 2, 6
_OLD_JPEG, _JPEG = 6, 7


def get_flipped_axes(orientation: int) -> tuple[bool, bool]:
    """Return whether the upright x and y axes are reversed, after the transposition that orientations 5 to 8 have."""
    return orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


@contextmanager
def open_tiff_file(path: Path, content: bytes | None = None) -> Iterator[Any]:
    """Yield a tifffile.TiffFile, or None for a file of another format. Failures in the block raise FileError."""
    with _open_source(path, content) as file:
        if file.read(4) not in _SIGNATURES:
            yield None
            return
        import tifffile

        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            if not tiff.pages:
                raise ValueError("the file is truncated")
            yield tiff


def open_tiff_image(path: Path, content: bytes | None = None) -> TiffImage | None:
    """Return None for what Pillow decodes: other formats, palette, CMYK and Lab colors, and rare JPEG layouts."""
    with open_tiff_file(path, content) as tiff:
        if tiff is None:
            return None
        page = tiff.pages.first
        if page.subfiletype == 1:
            raise FileError(path, "its first frame is only a preview, as in a camera raw file; convert it to JPEG")
        is_gray = page.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK)
        if page.compression == _JPEG:
            is_supported = is_gray or (page.photometric in (_RGB, _YCBCR) and page.planarconfig == 1)
        else:
            is_supported = (is_gray or page.photometric == _RGB) and page.compression != _OLD_JPEG
        return TiffImage(path, content, tiff) if is_supported else None


@contextmanager
def _open_source(path: Path, content: bytes | None) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            yield file
    except FileError:
        raise
    except OSError as error:
        raise FileError(path, f"cannot read the image: {describe_os_error(error)}") from error
    except MemoryError as error:
        raise FileError(path, "not enough memory to decode the image") from error
    except Exception as error:  # tifffile and each of its codecs raise their own types for corrupt data.
        raise FileError(path, f"cannot decode the TIFF image: {' '.join(str(error).split()):.200}") from error


class TiffImage:
    """Upright 8-bit RGB pixels that are decoded on access: `image[y1:y2, x1:x2]`. It is thread-safe.

    All windows share one tone mapping. Transparent and masked pixels of a GeoTIFF are black.
    """

    def __init__(self, path: Path, content: bytes | None, tiff: Any) -> None:
        page = tiff.pages.first
        if page.imagewidth * page.imagelength > MAX_TIFF_PIXELS:
            raise FileError(
                path, f"{page.imagewidth}×{page.imagelength} exceeds the limit of {MAX_TIFF_PIXELS:,} pixels"
            )
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise FileError(path, f"TIFF sample format {int(page.sampleformat)} is not supported")
        self.path = path
        self._content = content
        self._levels = read_levels(tiff, MAX_DECODED_TIFF_PIXELS)
        self._cache: SegmentCache = LruCache(_SEGMENT_CACHE_BYTES, lambda samples: samples.nbytes)
        self._bit_depth = page.bitspersample
        self._is_inverted = page.photometric == _MIN_IS_WHITE
        self._is_georeferenced = page.is_geotiff
        self._nodata = page.nodata if _NODATA_TAG in page.tags else None
        orientation = page.tags.valueof(_ORIENTATION_TAG)
        self.orientation = int(orientation) if orientation in range(1, 9) else 1
        reader = self._levels[0].reader
        self.size: tuple[int, int] = reader.size[::-1] if self.orientation > 4 else reader.size
        self.shape = self.size[1], self.size[0], 3
        has_small_segments = math.prod(reader.segment_size) <= _MAX_WINDOWED_SEGMENT_PIXELS
        self.is_windowed = math.prod(self.size) > MAX_DECODED_TIFF_PIXELS and has_small_segments
        if math.prod(reader.segment_size) > MAX_IMAGE_PIXELS:
            raise FileError(path, f"one tile or strip exceeds {MAX_IMAGE_PIXELS:,} pixels; save it as a tiled TIFF")

    def __getitem__(self, key: tuple[slice, slice]) -> NDArray[np.uint8]:
        rows, columns = range(self.size[1])[key[0]], range(self.size[0])[key[1]]
        if rows.step != 1 or columns.step != 1:
            raise ValueError("a slice of a TiffImage must have a step of 1; use `read_window` with a scale")
        return self.read_window((columns.start, rows.start, columns.stop, rows.stop))

    def read_window(self, box: PixelBox, scale: float = 1.0) -> NDArray[np.uint8]:
        """Return the (height, width, 3) pixels of `box`, clipped to the image and resized by `scale` <= 1."""
        corners = np.reshape(box, (2, 2)).clip(0, self.size)
        size = (corners[1] - corners[0]).clip(0)
        if not size.all():
            return np.zeros((size[1], size[0], 3), np.uint8)
        output_size = (size * scale).round().clip(1).astype(int)
        if self._needs_cached_overview and scale <= self._overview_scale:
            overview = self._cached_overview
            source_box = (corners / self.size * overview.size).ravel().tolist()
            return np.asarray(overview.resize(output_size.tolist(), Image.Resampling.BOX, source_box))
        return self._decode_window(corners, output_size)

    def read_overview(self) -> NDArray[np.uint8]:
        """Return the whole image, reduced by a power of two to at most 16 megapixels."""
        return self.read_window((0, 0, *self.size), self._overview_scale)

    @property
    def _overview_scale(self) -> float:
        return float(0.5 ** max(math.ceil(math.log(math.prod(self.size) / _MAX_OVERVIEW_PIXELS, 4)), 0))

    @property
    def _needs_cached_overview(self) -> bool:
        return self.is_windowed and len(self._levels) == 1 and self._content is None

    @cached_property
    def _cached_overview(self) -> Image.Image:
        """Computing it decodes the whole file, so it is kept in the cache directory."""
        with _open_source(self.path, None):
            status = self.path.stat()
        digest = hashlib.sha256(repr((self.path.name, status.st_size, status.st_mtime_ns)).encode()).hexdigest()
        cache_path = get_cache_directory() / "overviews" / f"{digest[:32]}.jpg"
        with suppress(OSError), Image.open(cache_path, formats=["JPEG"]) as image:
            return image.copy()
        output_size = np.ceil(np.multiply(self.size, self._overview_scale)).astype(int)
        buffer = io.BytesIO()
        pixels = self._decode_window(np.array([(0, 0), self.size]), output_size)
        Image.fromarray(pixels).save(buffer, "JPEG", quality=95, subsampling=0)
        with suppress(FileError):
            write_atomically(cache_path, buffer.getvalue(), create_parents=True)
        return Image.open(buffer).copy()

    def _decode_window(self, corners: NDArray[Any], output_size: NDArray[Any]) -> NDArray[np.uint8]:
        """Decode the upright window with (2, 2) `corners` from the smallest level that has enough resolution."""
        is_flipped = get_flipped_axes(self.orientation)
        corners = np.where(is_flipped, self.size - corners[::-1], corners)
        if self.orientation > 4:
            corners, output_size = corners[:, ::-1], output_size[::-1]
        full_size = np.array(self._levels[0].reader.size)
        # An overview's size is rounded, so it may be one pixel smaller than its nominal size.
        min_width = full_size[0] * (output_size / (corners[1] - corners[0])).max() - 1
        level = min(
            (level for level in self._levels if level.reader.size[0] >= min_width),
            key=lambda level: level.reader.size[0],
            default=self._levels[0],
        )
        pixels = self._decode_level(level, corners * level.reader.size / full_size, output_size)
        if self.orientation > 4:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: -1 if is_flipped[1] else 1, :: -1 if is_flipped[0] else 1])

    def _decode_level(self, level: Level, corners: NDArray[Any], output_size: NDArray[Any]) -> NDArray[np.uint8]:
        import cv2

        output = np.empty((output_size[1], output_size[0], 3), np.uint8)
        step = (corners[1] - corners[0]) / output_size
        tone_mapping = self._tone_mapping

        def decode_chunk(output_box: PixelBox) -> None:
            start, stop = (corners[0] + np.reshape(output_box, (2, 2)) * step).round().astype(int)
            start = start.clip(0, np.subtract(level.reader.size, 1))
            box = (*start.tolist(), *np.maximum(stop, start + 1).tolist())
            with _open_source(self.path, self._content) as file:
                pixels = tone_mapping.apply(level.read_colors(file, self._cache, box))
                is_transparent = level.read_transparency(file, self._cache, box) if self._is_georeferenced else None
            if self._is_inverted:
                pixels = ~pixels
            if is_transparent is not None:
                pixels[is_transparent] = 0
            target = output[output_box[1] : output_box[3], output_box[0] : output_box[2]]
            if pixels.shape[:2] != target.shape[:2]:
                pixels = np.atleast_3d(cv2.resize(pixels, target.shape[1::-1], interpolation=cv2.INTER_AREA))
            target[:] = pixels

        with ThreadPoolExecutor(min(count_usable_cpus(), _MAX_THREAD_COUNT)) as executor:
            list(executor.map(decode_chunk, _divide_into_chunks(level, output_size, step)))
        return output

    @cached_property
    def _tone_mapping(self) -> ToneMapping:
        level = self._levels[0]
        reader = level.reader
        if reader.dtype in (np.uint8, np.bool_):
            return ToneMapping(0, 256 if self._bit_depth == 8 else 2**self._bit_depth - 1)
        boxes = _divide_into_chunks(level, np.array(reader.size), np.ones(2))
        if self.is_windowed and isinstance(reader, SegmentReader):
            # Segments of nodata compress to almost nothing.
            byte_counts = reader.byte_counts[: reader.segment_count]
            indices = np.flatnonzero(byte_counts >= byte_counts.max() / 4)
            indices = np.random.default_rng(0).permutation(indices)[:_TONE_SEGMENT_COUNT]
            boxes = [reader.get_segment_box(index) for index in indices.tolist()]
        pixel_count = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in boxes)
        step = math.ceil(math.sqrt(pixel_count / _TONE_PIXEL_COUNT))
        parts = []
        with _open_source(self.path, self._content) as file:
            for box in boxes:
                samples = level.read_colors(file, self._cache, box)[::step, ::step]
                is_valid = np.ones(samples.shape[:2], bool)
                if self._nodata is not None:
                    is_valid &= (samples != self._nodata).all(axis=2)
                if self._is_georeferenced and (mask := level.read_transparency(file, self._cache, box)) is not None:
                    is_valid &= ~mask[::step, ::step]
                parts.append(samples[is_valid])
        return estimate_tone_mapping(np.concatenate(parts))


def _divide_into_chunks(level: Level, output_size: NDArray[Any], step: NDArray[Any]) -> list[PixelBox]:
    """Divide an output with `step` level pixels per pixel into boxes that each need a bounded amount of memory."""
    segment_width, segment_height = level.reader.segment_size
    chunk_width = max(_CHUNK_SIDE, segment_width)
    chunk_size = np.array([chunk_width, max(_CHUNK_SIDE**2 // chunk_width, segment_height)])
    strides = (chunk_size / step).clip(1).astype(int)
    columns, rows = (
        pairwise([*range(0, size, stride), size]) for size, stride in zip(output_size, strides, strict=True)
    )
    return [(x1, y1, int(x2), int(y2)) for (y1, y2), (x1, x2) in product(rows, columns)]
