"""Decoding for the editor: a reduced image at once if that is quick, and all else in the background."""

import math
from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.images import Pixels, Raster, read_image_header, read_overview
from ....annotation.model import Annotation
from ....annotation.signatures import get_file_signature
from ....annotation.tiff import TiffImage
from ..canvas import ImageCanvas
from ..canvas.viewport import Box
from ..tasks import BackgroundTask, WindowTimer

# The reduced image is on screen only until the full one is decoded, so it may be slightly smaller than the view.
_PREVIEW_QUALITY = 0.7
# The largest images that decode within about 0.15 s. Only a JPEG decodes faster at a reduced size.
_MAX_QUICK_JPEG_PIXELS = 30_000_000
_MAX_QUICK_PIXELS = 4_000_000
_DETAIL_MARGIN = 0.25
"""A window reaches this fraction of the view beyond each of its edges."""
_PLACEHOLDER = np.full((1, 1, 3), 48, np.uint8)

type ImagePreview = tuple[Raster | None, Pixels]
"""The image at full resolution if it is decoded already, and the pixels to show first."""


def open_image(record: ImageRecord, annotation: Annotation) -> tuple[Raster, Pixels]:
    """Return the image, and the pixels that show all of it."""
    raster = record.open_raster(annotation)
    return raster, read_overview(raster)


class ImageLoader(QObject):
    raster_loaded = Signal()
    failed = Signal(str)

    def __init__(self, canvas: ImageCanvas, get_next_record: Callable[[], ImageRecord | None]) -> None:
        super().__init__()
        self.raster: Raster | None = None
        """The current image at full resolution, once it is open."""
        self._canvas = canvas
        self._get_next_record = get_next_record
        self._current: tuple[ImageRecord, Annotation] | None = None
        self._prefetched: tuple[object, tuple[Raster, Pixels]] | None = None
        self._task = BackgroundTask("image-loader")
        # The delay lets the preview be painted first, and skips the images that the user only passes.
        self._timer = WindowTimer(self, 60, self._load_full_image)
        self._detail_task = BackgroundTask("image-windows")
        canvas.view_changed.connect(self._load_detail)

    @property
    def is_blank(self) -> bool:
        """Whether the canvas shows a placeholder while the image is decoded."""
        return self._canvas.pyramid is not None and self._canvas.pyramid.pixels is _PLACEHOLDER

    def create_preview_reader(self, record: ImageRecord) -> Callable[[Annotation], ImagePreview]:
        """Return a function for any thread that decodes `record` for `show_image`. It raises FileError."""
        prefetched, view_size = self._prefetched, self._canvas.size() * self._canvas.devicePixelRatioF()

        def read_preview(annotation: Annotation) -> ImagePreview:
            if prefetched and prefetched[0] == (record, get_file_signature(record.image_path)):
                return prefetched[1]
            width, height = annotation.image_size
            is_jpeg = read_image_header(*record.get_image_source(annotation)).format in ("JPEG", "MPO")
            if width * height > (_MAX_QUICK_JPEG_PIXELS if is_jpeg else _MAX_QUICK_PIXELS):
                return None, _PLACEHOLDER
            scale = _PREVIEW_QUALITY * min(view_size.width() / width, view_size.height() / height)
            pixels = record.read_pixels(annotation, min_side=max(round(min(width, height) * scale), 1))
            return pixels if pixels.shape[1::-1] == (width, height) else None, pixels

        return read_preview

    def show_image(self, record: ImageRecord, annotation: Annotation, preview: ImagePreview) -> None:
        """Call it after `clear`. It may emit `failed` later."""
        self.raster, pixels = preview
        self._current = record, annotation
        self._canvas.set_image(pixels, annotation.image_size)
        self._timer.start()

    def clear(self) -> None:
        self._timer.stop()
        self._task.cancel()
        self._detail_task.cancel()
        self._current = self._prefetched = self.raster = None
        self._canvas.set_image(None)

    def _load_full_image(self) -> None:
        assert self._current is not None
        record, annotation = self._current
        if self.raster is None:
            self._task.submit(lambda: open_image(record, annotation), self._show_full_image, self.failed.emit)
        if next_record := self._get_next_record():
            self._task.submit(lambda: _decode_ahead(next_record), self._store_prefetched, lambda _: None)

    def _show_full_image(self, image: tuple[Raster, Pixels]) -> None:
        self.raster, pixels = image
        self._canvas.set_image(pixels, self._canvas.image_size, keep_view=True)
        self._load_detail()
        self.raster_loaded.emit()

    def _load_detail(self) -> None:
        """Read the visible part of an image that is too large to decode whole, where the overview is too coarse."""
        raster, canvas = self.raster, self._canvas
        if not isinstance(raster, TiffImage) or canvas.pyramid is None or self._detail_task.is_running:
            return
        scale, detail = min(canvas.viewport.scale * canvas.devicePixelRatioF(), 1), canvas.background.detail
        visible = np.reshape(canvas.viewport.box, (2, 2)).clip(0, raster.size)
        for pyramid in filter(None, (canvas.pyramid, detail)):
            is_covered = (visible == visible.clip(pyramid.box[:2], pyramid.box[2:])).all()
            if is_covered and pyramid.resolution >= 0.9 * scale:
                return
        margin = np.ptp(visible, axis=0) * _DETAIL_MARGIN + 1
        x1, y1, x2, y2 = (visible + np.array([-margin, margin])).clip(0, raster.size).astype(int).ravel().tolist()
        box = x1, y1, x2, y2
        self._detail_task.submit(
            lambda: raster.read_window(box, scale), lambda pixels: self._show_detail(pixels, box), self.failed.emit
        )

    def _show_detail(self, pixels: Pixels, box: Box) -> None:
        self._canvas.set_detail(pixels, box)
        self._load_detail()  # The view may have moved meanwhile.

    def _store_prefetched(self, prefetched: tuple[object, tuple[Raster, Pixels]] | None) -> None:
        self._prefetched = prefetched


def _decode_ahead(record: ImageRecord) -> tuple[object, tuple[Raster, Pixels]] | None:
    annotation = record.read_annotation()
    if math.prod(annotation.image_size) > 2 * _MAX_QUICK_JPEG_PIXELS:
        return None  # It would hold up the thread, and double the memory.
    return (record, get_file_signature(record.image_path)), open_image(record, annotation)
