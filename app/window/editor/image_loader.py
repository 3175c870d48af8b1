"""Decoding for the editor: a reduced image at once, then the full one and the next one in the background."""

from collections.abc import Callable
from contextlib import suppress

from PySide6.QtCore import QObject, QTimer, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.images import Pixels
from ....annotation.model import Annotation
from ....annotation.store import get_file_signature
from ..background import BackgroundExecutor

# The reduced image is on screen only until the full one is decoded, so it may be slightly smaller than the view.
_PREVIEW_QUALITY = 0.7


class ImageLoader(QObject):
    full_image_loaded = Signal()

    def __init__(self, get_next_record: Callable[[], ImageRecord | None]) -> None:
        super().__init__()
        self.full_pixels: Pixels | None = None
        """The current image at full resolution, once it is decoded."""
        self._get_next_record = get_next_record
        self._current: tuple[ImageRecord, Annotation] | None = None
        self._prefetched: tuple[object, Pixels] | None = None
        self._executor = BackgroundExecutor("image-loader")
        # The delay lets the preview be painted first, and skips the images that the user only passes.
        self._timer = QTimer(self, singleShot=True, interval=60)
        self._timer.timeout.connect(self._load_full_image)

    def load_image(self, record: ImageRecord, annotation: Annotation, view_size: tuple[int, int]) -> Pixels:
        """Return pixels that are sharp enough for `view_size` device pixels. Raises FileError."""
        self.clear()
        width, height = annotation.image_size
        if self._prefetched and self._prefetched[0] == (record, get_file_signature(record.image_path)):
            pixels = self._prefetched[1]
        else:
            scale = _PREVIEW_QUALITY * min(view_size[0] / width, view_size[1] / height)
            pixels = record.read_pixels(annotation, min_side=max(round(min(width, height) * scale), 1))
        self._prefetched, self._current = None, (record, annotation)
        self.full_pixels = pixels if pixels.shape[1::-1] == (width, height) else None
        self._timer.start()
        return pixels

    def clear(self) -> None:
        self._timer.stop()
        self._executor.cancel_all()
        self._current = self.full_pixels = None

    def wait_for_full_image(self) -> Pixels | None:
        """Return `full_pixels`, decoding them in the calling thread if necessary; None if that fails."""
        if self.full_pixels is None and self._current:
            with suppress(FileError):
                self._store_full_image(self._current[0].read_pixels(self._current[1]))
        return self.full_pixels

    def shut_down(self) -> None:
        self.clear()
        self._executor.shut_down()

    def _load_full_image(self) -> None:
        if self._current is None:
            return
        record, annotation = self._current
        # After a failure the preview stays, and opening the image reports the cause.
        if self.full_pixels is None:
            self._executor.submit(lambda: record.read_pixels(annotation), self._store_full_image, lambda _: None)
        if next_record := self._get_next_record():
            self._executor.submit(lambda: _decode_ahead(next_record), self._store_prefetched, lambda _: None)

    def _store_full_image(self, pixels: Pixels) -> None:
        if self.full_pixels is None:
            self.full_pixels = pixels
            self.full_image_loaded.emit()

    def _store_prefetched(self, prefetched: tuple[object, Pixels]) -> None:
        self._prefetched = prefetched


def _decode_ahead(record: ImageRecord) -> tuple[object, Pixels]:
    return (record, get_file_signature(record.image_path)), record.read_pixels(record.read_annotation())
