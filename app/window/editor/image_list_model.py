"""The rows of the image list. Statuses and counts are read in the background, visible rows first."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, override

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, Qt, QTimer, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.labelme import read_labelme_annotation
from ....annotation.model import Status
from ....annotation.project import get_relative_name
from ..background import BackgroundExecutor
from ..theme import escape_tooltip

type ModelIndex = QModelIndex | QPersistentModelIndex

_BATCH_SECONDS = 0.02
_IDLE_MILLISECONDS = 400
_ROOT_INDEX = QModelIndex()


@dataclass(eq=False)
class ImageEntry:
    record: ImageRecord
    name: str
    """The path relative to the open directory."""
    status: Status | None = None
    """None until the file is read, and if it is unreadable."""
    count: int = 0
    failure: str = ""
    expected_error_count: float | None = None
    is_loaded: bool = False


type _Summary = tuple[Status | None, int, str]


def _read_summary(record: ImageRecord) -> _Summary:
    try:
        annotation = read_labelme_annotation(record.annotation_path)
    except FileError as error:
        is_absent = isinstance(error.__cause__, FileNotFoundError)
        return (Status.NEW, 0, "") if is_absent else (None, 0, str(error))
    return annotation.status, sum(annotation.counts.values()), ""


def _read_batch(entries: deque[ImageEntry]) -> list[tuple[ImageEntry, _Summary]]:
    """Consume `entries` for at most _BATCH_SECONDS, so that the thread never holds the interpreter for long."""
    deadline, summaries = time.monotonic() + _BATCH_SECONDS, []
    while entries and time.monotonic() < deadline:
        if not (entry := entries.popleft()).is_loaded:
            summaries.append((entry, _read_summary(entry.record)))
    return summaries


class ImageListModel(QAbstractListModel):
    entries_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[ImageRecord, ImageEntry] = {}
        self.rows: list[ImageEntry] = []
        self._queue: deque[ImageEntry] = deque()
        self._executor = BackgroundExecutor("image-list")
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._load_batch)

    def set_records(self, directory: Path, records: Sequence[ImageRecord]) -> None:
        self._executor.cancel_all()
        self.entries = {r: ImageEntry(r, get_relative_name(r.image_path, directory)) for r in records}
        self._queue = deque(self.entries.values())
        self._timer.start(0)

    def arrange_rows(self, is_shown: Callable[[ImageEntry], bool], get_sort_key: Callable[[ImageEntry], Any]) -> None:
        rows = sorted(filter(is_shown, self.entries.values()), key=get_sort_key)
        if rows != self.rows:
            self.beginResetModel()
            self.rows = rows
            self.endResetModel()

    def set_summary(self, record: ImageRecord, status: Status, count: int) -> None:
        if entry := self.entries.get(record):
            entry.status, entry.count, entry.failure, entry.is_loaded = status, count, "", True
            self.entries_changed.emit()

    def request_summary(self, entry: ImageEntry) -> None:
        """Read the file of `entry` before the others."""
        entry.is_loaded = False
        self._queue.appendleft(entry)
        if not self._timer.isActive():
            self._timer.start(0)

    def postpone_loading(self) -> None:
        """Pause while the user interacts, since parsing competes with painting for the interpreter."""
        if self._queue:
            self._timer.start(_IDLE_MILLISECONDS)

    def shut_down(self) -> None:
        self._timer.stop()
        self._executor.shut_down()

    def _load_batch(self) -> None:
        if self._queue and self._executor.is_idle:
            self._executor.submit(partial(_read_batch, self._queue), self._store_batch)

    def _store_batch(self, summaries: list[tuple[ImageEntry, _Summary]]) -> None:
        for entry, summary in summaries:
            if not entry.is_loaded:
                (entry.status, entry.count, entry.failure), entry.is_loaded = summary, True
        if not self._timer.isActive():
            self._timer.start(0)
        self.entries_changed.emit()

    @override
    def rowCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.rows)

    @override
    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        entry = self.rows[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return escape_tooltip(entry.failure or entry.name)
        return entry.name if role == Qt.ItemDataRole.DisplayRole else None
