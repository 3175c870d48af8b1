"""The state and services that the workspaces share."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QObject, QSettings, Signal

from ...annotation.dataset import ImageRecord, find_image_records, get_image_record
from ...annotation.exemplars import Exemplar
from ...annotation.storage import get_data_directory
from . import library
from .tasks import shut_down_tasks
from .thumbnails import ThumbnailLoader
from .worker.client import DEFAULT_COUNTER_FACTORY, WorkerClient

_RECENT_DIRECTORY_COUNT = 8


class WindowContext(QObject):
    directory_changed = Signal()
    """`directory` or `records` changed."""
    annotation_saved = Signal(object)
    """The annotation file of the ImageRecord was written, by any workspace."""
    model_changed = Signal()
    active_exemplars_changed = Signal()
    library_changed = Signal()
    """An exemplar set or a model was saved."""
    message_posted = Signal(str)
    editor_requested = Signal(object, object)
    check_requested = Signal(object)
    closing = Signal()
    """The window is about to write its last edits and end its background tasks."""
    flush_requested = Signal()
    reload_requested = Signal(object)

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
        self.device, self.seed = device, seed
        self.directory: Path | None = None
        self.records: list[ImageRecord] = []
        self.active_exemplars: tuple[Exemplar, ...] = ()
        """The exemplars that the editor carries over to images without boxes."""
        self.settings = QSettings(str(get_data_directory() / "settings.ini"), QSettings.Format.IniFormat)
        self.worker = WorkerClient(model_path, device, seed, counter_factory)
        self.thumbnails = ThumbnailLoader()

    @property
    def model_path(self) -> Path | None:
        """None is the shipped model."""
        return self.worker.model_path

    def set_model_path(self, model_path: Path | None) -> None:
        """Use `model_path` for all later requests."""
        if model_path != self.model_path:
            self.worker.model_path = model_path
            self.model_changed.emit()

    def set_active_exemplars(self, exemplars: Sequence[Exemplar]) -> None:
        if tuple(exemplars) != self.active_exemplars:
            self.active_exemplars = tuple(exemplars)
            self.active_exemplars_changed.emit()

    def open_path(self, path: Path) -> ImageRecord | None:
        """Open a directory tree, or a file and the images beside it. Return the file's record. Raises FileError."""
        path = path.absolute()
        if path.is_dir():
            self.set_records(path, find_image_records(path))
            return None
        record = get_image_record(path)
        if record not in self.records:
            siblings = find_image_records(path.parent, recursive=False)
            self.set_records(path.parent, siblings if record in siblings else [record])
        return record

    def set_records(self, directory: Path, records: list[ImageRecord]) -> None:
        self.flush_edits()
        if directory != self.directory:
            self.set_active_exemplars(())
        self.directory, self.records = directory, records
        recent = dict.fromkeys(map(str, [directory, *self.list_recent_directories()]))
        self.settings.setValue("recent_directories", list(recent)[:_RECENT_DIRECTORY_COUNT])
        self.thumbnails.clear()
        self.directory_changed.emit()

    def list_recent_directories(self) -> list[Path]:
        return [Path(name) for name in self.read_list_setting("recent_directories")]

    def get_directory_key(self, name: str) -> str:
        """Return the key in `settings` of the value `name` that belongs to the open directory."""
        return f"directories/{hashlib.sha256(os.fsencode(self.directory or '')).hexdigest()[:16]}/{name}"

    def read_list_setting(self, key: str) -> list[str]:
        value = self.settings.value(key) or []
        return list(map(str, value)) if isinstance(value, list) else [str(value)]

    def open_in_editor(self, record: ImageRecord, position: tuple[float, float] | None = None) -> None:
        """Switch to the Annotate workspace and show `record`, zoomed in on `position` (image pixels) if given."""
        self.editor_requested.emit(record, position)

    def check_in_editor(self, records: Sequence[ImageRecord]) -> None:
        """Switch to the Annotate workspace, reduced to checking the counts of `records` one after another."""
        self.check_requested.emit(list(records))

    def flush_edits(self) -> None:
        """Block until the editor's edits are written. Call it before reading or writing annotation files."""
        self.flush_requested.emit()

    def reload_annotation(self, record: ImageRecord) -> None:
        """Announce that the caller wrote the annotation file of `record`. It also emits `annotation_saved`."""
        self.reload_requested.emit(record)
        self.annotation_saved.emit(record)

    def post_message(self, text: str) -> None:
        """Show `text` in the status bar for a few seconds."""
        self.message_posted.emit(text)

    def list_exemplar_sets(self) -> dict[str, Path]:
        return library.list_exemplar_sets()

    def save_exemplar_set(self, name: str, exemplars: Sequence[Exemplar]) -> Path:
        path = library.save_exemplar_set(name, exemplars)
        self.library_changed.emit()
        return path

    def list_models(self) -> dict[str, Path]:
        return library.list_models()

    def shut_down(self) -> None:
        self.closing.emit()
        self.worker.shut_down()
        shut_down_tasks()
        self.settings.sync()
