"""Thumbnails that are decoded in the background, most recently requested first."""

import cv2
import numpy as np
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage, QPixmap

from ...annotation.cache import LruCache
from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from .canvas.pyramid import convert_to_qimage
from .tasks import BackgroundTask

_MAX_CACHED_PIXELS = 12_000_000
_MAX_QUEUED_COUNT = 100

type _Key = tuple[ImageRecord, int]


def _decode_thumbnail(record: ImageRecord, side: int) -> QImage:
    try:
        pixels = record.read_pixels(None if record.image_path.exists() else record.read_annotation(), min_side=side)
    except FileError:
        return QImage()
    height, width = pixels.shape[:2]
    scale = min(1, side / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return convert_to_qimage(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8))


class ThumbnailLoader(QObject):
    thumbnail_loaded = Signal(object)
    """The ImageRecord."""

    def __init__(self) -> None:
        super().__init__()
        self._task = BackgroundTask("thumbnails")
        self._cache = LruCache[_Key, QPixmap](_MAX_CACHED_PIXELS, lambda pixmap: pixmap.width() * pixmap.height() + 1)
        self._queue: list[_Key] = []

    def get_thumbnail(self, record: ImageRecord, side: int = 128) -> QPixmap | None:
        """Return the thumbnail, whose longer side is at most `side`, or start loading it and return None.

        The thumbnail of an unreadable image is a null pixmap.
        """
        key = record, side
        if (thumbnail := self._cache.get(key)) is not None:
            return thumbnail
        if key not in self._queue:
            self._queue = [*self._queue[-_MAX_QUEUED_COUNT:], key]
            self._load_next()
        return None

    def clear(self) -> None:
        self._task.cancel()
        self._cache.clear()
        self._queue.clear()

    def _load_next(self) -> None:
        if self._queue and not self._task.is_running:
            key = self._queue[-1]
            self._task.submit(lambda: _decode_thumbnail(*key), lambda image: self._store_thumbnail(key, image))

    def _store_thumbnail(self, key: _Key, image: QImage) -> None:
        self._queue = [queued for queued in self._queue if queued != key]
        self._cache[key] = QPixmap.fromImage(image)
        self._load_next()
        self.thumbnail_loaded.emit(key[0])
