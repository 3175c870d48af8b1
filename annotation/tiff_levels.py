"""The resolution levels of a TIFF file, and the raw samples in any window of one. tifffile parses and decompresses."""

from __future__ import annotations

import logging
import math
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .cache import LruCache

type PixelBox = tuple[int, int, int, int]
"""x1, y1, x2, y2 in pixels; x2 and y2 are exclusive."""
type Samples = NDArray[Any]
type SegmentCache = LruCache[tuple[int, int], Samples]

_UNCOMPRESSED_STRIP_BYTES = 1024**2
_MAX_BAND_COUNT = 16
_MAX_PAGE_COUNT = 64
_GDAL_METADATA_TAG = 42112
_ALPHA_SAMPLE_TYPES = (1, 2)


class _ErrorRecorder(logging.Handler):
    """Keeps tifffile's messages off stderr. For an incomplete segment it only logs an error, and pads it with zeros."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.thread_state = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        self.thread_state.has_error = True


_error_recorder = _ErrorRecorder()
logging.getLogger("tifffile").addHandler(_error_recorder)


class SegmentReader:
    """Reads the tiles or strips of one TIFF page. It keeps no file open."""

    def __init__(self, page: Any) -> None:
        keyframe = page.keyframe
        self.dtype = keyframe.dtype
        self.size: tuple[int, int] = int(keyframe.imagewidth), int(keyframe.imagelength)
        self._decode = keyframe.decode
        self._jpeg_options = {"jpegtables": page.jpegtables, "jpegheader": keyframe.jpegheader}
        self._offsets = np.array(page.dataoffsets, np.int64)
        self.byte_counts = np.array(page.databytecounts, np.int64)
        self._plane_count, self._depth, height, width, self._band_count = keyframe.shaped
        self._stored_dtype = None
        if keyframe.is_tiled:
            self.segment_size = int(keyframe.tilewidth), int(keyframe.tilelength)
        elif keyframe.is_contiguous and keyframe.predictor == keyframe.fillorder == 1:
            self._stored_dtype = self.dtype.newbyteorder(page.parent.byteorder)
            self._divide_into_strips()
        else:
            self.segment_size = width, int(min(keyframe.rowsperstrip, height))
        self._column_count = math.ceil(width / self.segment_size[0])
        self.segment_count = self._column_count * math.ceil(height / self.segment_size[1])
        if not self.segment_count * self._plane_count <= len(self._offsets) == len(self.byte_counts):
            raise ValueError(f"it lists {len(self._offsets)} of its {self.segment_count} tiles or strips")
        if (self._offsets + self.byte_counts).max() > page.parent.filehandle.size:
            raise ValueError("the file is truncated")

    def _divide_into_strips(self) -> None:
        """Treat uncompressed data as small strips, since many programs write gigabytes as one strip."""
        width, height = self.size
        row_bytes = width * self._band_count * self.dtype.itemsize
        self.segment_size = width, max(_UNCOMPRESSED_STRIP_BYTES // row_bytes, 1)
        first_rows = np.arange(0, height, self.segment_size[1])
        plane_rows = np.arange(self._plane_count)[:, None] * height * self._depth
        self._offsets = self._offsets[0] + (plane_rows + first_rows).ravel() * row_bytes
        self.byte_counts = np.tile(np.diff(first_rows, append=height), self._plane_count) * row_bytes
        self._depth = 1

    def get_segment_box(self, index: int) -> PixelBox:
        row, column = divmod(index, self._column_count)
        x, y = column * self.segment_size[0], row * self.segment_size[1]
        return x, y, min(x + self.segment_size[0], self.size[0]), min(y + self.segment_size[1], self.size[1])

    def read_bands(self, file: IO[bytes], cache: SegmentCache, box: PixelBox, bands: Sequence[int]) -> Samples:
        """Return the (height, width, len(bands)) samples in `box`. Segments that the file omits are zero."""
        x1, y1, x2, y2 = box
        samples = np.zeros((y2 - y1, x2 - x1, len(bands)), self.dtype)
        is_prefix = list(bands) == list(range(len(bands)))
        for index in self._list_segments(box):
            left, top, right, bottom = self.get_segment_box(index)
            source = np.s_[max(y1 - top, 0) : min(y2, bottom) - top, max(x1 - left, 0) : min(x2, right) - left]
            target = samples[max(top - y1, 0) : bottom - y1, max(left - x1, 0) : right - x1]
            if self._plane_count > 1:
                for band_index, band in enumerate(bands):
                    segment = self._read_segment(file, cache, band * self._depth * self.segment_count + index)
                    if segment is not None:
                        target[..., band_index] = segment[source][..., 0]
            elif (segment := self._read_segment(file, cache, index)) is not None:
                target[:] = segment[source][..., slice(len(bands)) if is_prefix else bands]
        return samples

    def _list_segments(self, box: PixelBox) -> Iterator[int]:
        width, height = self.segment_size
        for row in range(box[1] // height, math.ceil(box[3] / height)):
            for column in range(box[0] // width, math.ceil(box[2] / width)):
                yield row * self._column_count + column

    def _read_segment(self, file: IO[bytes], cache: SegmentCache, index: int) -> Samples | None:
        """Return the (height, width, bands) samples of a segment, or None if a sparse file omits it."""

        def decode_segment() -> Samples:
            file.seek(int(self._offsets[index]))
            content = file.read(int(self.byte_counts[index]))
            if self._stored_dtype is not None:
                return np.frombuffer(content, self._stored_dtype).reshape(-1, self.size[0], self._band_count)
            _error_recorder.thread_state.has_error = False
            samples = np.asarray(self._decode(content, index, **self._jpeg_options)[0][0])
            if _error_recorder.thread_state.has_error:
                raise ValueError(
                    f"tile or strip {index} has too few samples: the file is damaged, or is LERC with alpha"
                )
            return samples

        is_stored = self._offsets[index] > 0 and self.byte_counts[index] > 0
        return cache.get_or_compute((id(self), index), decode_segment) if is_stored else None


class RowPageReader:
    """Reads a (height, width, bands) array saved with one page per row, as `tifffile.imwrite` can write it."""

    def __init__(self, series: Any) -> None:
        self._samples = series.asarray()
        self.dtype = self._samples.dtype
        self.size = self.segment_size = self._samples.shape[1], self._samples.shape[0]

    def read_bands(self, file: IO[bytes], cache: SegmentCache, box: PixelBox, bands: Sequence[int]) -> Samples:
        return np.asarray(self._samples[box[1] : box[3], box[0] : box[2], bands])


@dataclass(frozen=True)
class Level:
    """The image at one resolution. Each source is a reader and the indices of the bands to take from it."""

    color_sources: Sequence[tuple[SegmentReader | RowPageReader, Sequence[int]]]
    opacity_source: tuple[SegmentReader, Sequence[int]] | None = None

    @property
    def reader(self) -> SegmentReader | RowPageReader:
        return self.color_sources[0][0]

    def read_colors(self, file: IO[bytes], cache: SegmentCache, box: PixelBox) -> Samples:
        """Return the (height, width, 1 or 3) gray or RGB samples in `box`."""
        parts = [reader.read_bands(file, cache, box, bands) for reader, bands in self.color_sources]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def read_transparency(self, file: IO[bytes], cache: SegmentCache, box: PixelBox) -> NDArray[np.bool_] | None:
        """Return the (height, width) mask of fully transparent pixels, or None if the level has no opacity."""
        if self.opacity_source is None:
            return None
        reader, bands = self.opacity_source
        return np.asarray(reader.read_bands(file, cache, box, bands)[..., 0] == 0)


def read_levels(tiff: Any, max_decoded_pixels: int) -> list[Level]:
    """Return the first image of the tifffile.TiffFile `tiff` and its overviews, largest first."""
    first_page = tiff.pages.first
    is_single_band = first_page.samplesperpixel == 1
    if is_single_band and (tiff.is_shaped or tiff.is_imagej or tiff.is_ome):
        series = tiff.series[0]
        if series.ndim == 3 and series.shape[2] <= _MAX_BAND_COUNT < series.shape[1] and tiff.is_shaped:
            if math.prod(series.shape[:2]) > max_decoded_pixels:
                raise ValueError("it has one page per pixel row; save it with planarconfig='contig'")
            return [Level([(RowPageReader(series), _select_color_bands(first_page, series.shape[2]))])]
        if series.axes == "CYX" and len(series.pages) >= 3:
            return [Level([(SegmentReader(page), [0]) for page in series.pages[:3]])]
    # The first image's overviews and masks are its subdirectories, or the pages before the next image.
    next_pages = (page.aspage() for page in islice(tiff.pages, 1, _MAX_PAGE_COUNT))
    pages = [*takewhile(lambda page: page.is_reduced or page.is_mask, next_pages), *(first_page.pages or ())]
    masks = {page.shaped[2:4]: page for page in pages if page.is_mask}
    overviews = [page for page in pages if _is_overview(page, first_page)]
    color_bands = _select_color_bands(first_page, first_page.samplesperpixel)
    first_extra_band = first_page.samplesperpixel - len(first_page.extrasamples)
    extra_bands = enumerate(first_page.extrasamples, first_extra_band)
    alpha_bands = [band for band, kind in extra_bands if kind in _ALPHA_SAMPLE_TYPES and band not in color_bands]
    levels = []
    for page in [first_page, *sorted(overviews, key=lambda page: -page.imagewidth)]:
        reader = SegmentReader(page)
        opacity_source = None
        if (mask := masks.get(page.shaped[2:4])) is not None:
            opacity_source = SegmentReader(mask), [0]
        elif alpha_bands:
            opacity_source = reader, alpha_bands[:1]
        levels.append(Level([(reader, color_bands)], opacity_source))
    return levels


def _is_overview(page: Any, first_page: Any) -> bool:
    """Embedded thumbnails, whose tones and borders may differ from the image's, are not overviews."""
    return bool(
        page.is_reduced
        and not page.is_mask
        and (page.dtype, page.samplesperpixel) == (first_page.dtype, first_page.samplesperpixel)
        and page.imagewidth < first_page.imagewidth
        and abs(page.imagewidth * first_page.imagelength / first_page.imagewidth - page.imagelength) < 2
    )


def _select_color_bands(page: Any, band_count: int) -> list[int]:
    """Return the bands that GDAL's metadata names red, green and blue; otherwise the first three, or the first one."""
    metadata = str(page.tags.valueof(_GDAL_METADATA_TAG) or "")
    for role in ("description", "colorinterp"):
        items = re.findall(rf'sample="(\d+)" role="{role}">\s*(red|green|blue)\s*<', metadata, re.IGNORECASE)
        bands = {name.lower(): int(band) for band, name in items if int(band) < band_count}
        if len(bands) == 3:
            return [bands["red"], bands["green"], bands["blue"]]
    return [0, 1, 2] if band_count >= 3 else [0]
