"""The state and services that the workspaces share."""

import hashlib
import os
from pathlib import Path

from PySide6.QtCore import QObject, QSettings, Signal

from ...annotation.storage import get_data_directory
from .directory import DirectoryState
from .tasks import shut_down_tasks
from .thumbnails import ThumbnailLoader
from .worker.client import DEFAULT_COUNTER_FACTORY, WorkerClient

_RECENT_DIRECTORY_COUNT = 8


class WindowContext(QObject):
    message_posted = Signal(str)
    directory_requested = Signal()
    """The user is to choose a directory."""
    editor_requested = Signal(object, object)
    """The editor is to show the ImageRecord, zoomed in on the position in image pixels unless that is None."""
    check_requested = Signal(object)
    """The editor is to be reduced to checking the counts of the listed ImageRecords one after another."""
    closing = Signal()
    """The window is about to write its last edits and end its background tasks."""
    closed = Signal()

    def __init__(
        self,
        model_path: Path | None = None,
        device: str = "auto",
        seed: int = 0,
        *,
        counter_factory: str = DEFAULT_COUNTER_FACTORY,
    ) -> None:
        """The owner must call `shut_down`. `counter_factory` is described in WorkerClient."""
        super().__init__()
        self.device = device
        self.seed = seed
        self.settings = QSettings(str(get_data_directory() / "settings.ini"), QSettings.Format.IniFormat)
        self.directory_state = DirectoryState(model_path)
        self.worker = WorkerClient(self.directory_state, device, seed, counter_factory)
        self.thumbnails = ThumbnailLoader()
        self.directory_state.replaced.connect(self.thumbnails.clear)
        self.directory_state.replaced.connect(self._remember_directory)

    def list_recent_directories(self) -> list[Path]:
        value = self.settings.value("recent_directories") or []
        return [Path(str(name)) for name in (value if isinstance(value, list) else [value])]

    def get_directory_key(self, name: str) -> str:
        """Return the key in `settings` of the preference `name` for the open directory."""
        digest = hashlib.sha256(os.fsencode(self.directory_state.path or "")).hexdigest()
        return f"directories/{digest[:16]}/{name}"

    def post_message(self, text: str) -> None:
        """Show `text` in the status bar for a few seconds."""
        self.message_posted.emit(text)

    def shut_down(self) -> None:
        self.closing.emit()
        self.directory_state.flush_edits()
        self.worker.shut_down()
        shut_down_tasks()
        self.directory_state.close()
        self.settings.sync()
        self.closed.emit()

    def _remember_directory(self) -> None:
        recent = dict.fromkeys(map(str, [self.directory_state.path, *self.list_recent_directories()]))
        self.settings.setValue("recent_directories", list(recent)[:_RECENT_DIRECTORY_COUNT])
