"""The state and services that the workspaces share."""

import hashlib
import os
from dataclasses import replace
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
        self.directory_state.replaced.connect(self._migrate_preferences)
        # MaskCount 0.1 used one list of background words everywhere. Each recent directory inherits it when opened.
        if words := self._read_list_setting("background_words"):
            for directory in self.list_recent_directories():
                self.settings.setValue(self.get_directory_key("background_words", directory), words)
            self.settings.remove("background_words")

    def list_recent_directories(self) -> list[Path]:
        return [Path(name) for name in self._read_list_setting("recent_directories")]

    def get_directory_key(self, name: str, directory: Path | None = None) -> str:
        """Return the key in `settings` of the preference `name` for `directory`, by default the open one."""
        digest = hashlib.sha256(os.fsencode(directory or self.directory_state.path or "")).hexdigest()
        return f"directories/{digest[:16]}/{name}"

    def _read_list_setting(self, key: str) -> list[str]:
        value = self.settings.value(key) or []
        return list(map(str, value)) if isinstance(value, list) else [str(value)]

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

    def _migrate_preferences(self) -> None:
        """MaskCount 0.1 kept a directory's model and background words among the user's preferences."""
        state, key = self.directory_state, self.get_directory_key("model")
        model_path = Path(str(self.settings.value(key, "")))
        if model_path.is_file() and state.model_path is None:
            state.set_model_path(model_path)
        if state.project.model:
            self.settings.remove(key)
        key = self.get_directory_key("background_words")
        if words := tuple(self._read_list_setting(key)):
            state.update_project(lambda project: replace(project, background_words=project.background_words or words))
            self.settings.remove(key)
