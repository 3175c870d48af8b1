"""The Model menu: fine-tuning, choosing a model, and importing pretrained files."""

from functools import partial
from pathlib import Path

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from ...annotation.errors import FileError
from ...annotation.storage import read_bytes, write_atomically
from ...inference.model_info import SHIPPED_MODEL_PATH, read_model_info
from .commands import Command, fill_menu
from .context import WindowContext
from .tasks import BackgroundTask
from .theme import escape_mnemonics, show_message
from .training_dialog import TrainingDialog

_MODEL_FILTER = "Models (*.safetensors)"


class ModelMenu(QMenu):
    """Each directory remembers its model, since a fine-tuned model is specific to a crop."""

    def __init__(self, context: WindowContext, window: QWidget) -> None:
        super().__init__("&Model", window)
        self._context, self._window = context, window
        self._is_model_fixed = context.model_path is not None
        self._task = BackgroundTask("bundle-import")
        self.training_dialog: TrainingDialog | None = None
        self.improve_action: QAction = Command("&Improve Model…", self.start_training, (), "improve").create_action(
            self
        )
        self.improve_action.setToolTip("Improve the model with the finished images of this directory")
        self.addAction(self.improve_action)
        self.choice_menu = self.addMenu("&Use Model")
        self.choice_menu.aboutToShow.connect(self._list_models)
        commands = [
            Command("&Open Model File…", self._choose_model_file),
            Command("&Save a Copy of the Model…", self._save_model_copy),
            None,
            Command("Import Model &Bundle…", self._choose_bundle),
        ]
        fill_menu(self, commands)
        context.directory_changed.connect(self._restore_model)
        context.model_changed.connect(self._remember_model)

    def start_training(self) -> None:
        if self._context.directory is None:
            self._context.post_message("Open a directory and finish a few images first.")
            return
        if self.training_dialog is None or not self.training_dialog.is_running:
            if self.training_dialog is not None:
                self.training_dialog.deleteLater()
            self.training_dialog = TrainingDialog(self._context, self._context.directory, self._window)
        self.training_dialog.show()
        self.training_dialog.raise_()

    def use_model(self, path: Path | None) -> None:
        try:
            if path is not None:
                read_model_info(path)
        except FileError as error:
            show_message(self._window, "Cannot use the model", str(error))
        else:
            self._context.set_model_path(path)

    def import_bundle(self, directory: Path) -> None:
        from ...inference.pretrained import import_bundle

        def report_success(_: object) -> None:
            show_message(self._window, "Model bundle", "The model files are installed. Counting now works offline.")
            self._context.model_changed.emit()

        self._context.post_message("Importing the model files…")
        on_error = partial(show_message, self._window, "Cannot import the model bundle")
        self._task.submit(lambda: import_bundle(directory), report_success, on_error)

    def _remember_model(self) -> None:
        self._context.settings.setValue(self._context.get_directory_key("model"), str(self._context.model_path or ""))

    def _restore_model(self) -> None:
        name = str(self._context.settings.value(self._context.get_directory_key("model"), ""))
        if not self._is_model_fixed:
            self._context.set_model_path(Path(name) if name and Path(name).is_file() else None)

    def _list_models(self) -> None:
        self.choice_menu.clear()
        models: dict[Path | None, str] = {None: "Shipped model"}
        models |= {path: name for name, path in self._context.list_models().items()}
        if self._context.model_path:
            models.setdefault(self._context.model_path, self._context.model_path.name)
        for path, name in models.items():
            action = Command(escape_mnemonics(name), partial(self.use_model, path)).create_action(self.choice_menu)
            action.setCheckable(True)
            action.setChecked(path == self._context.model_path)
            self.choice_menu.addAction(action)

    def _choose_model_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self._window, "Open Model File", "", _MODEL_FILTER)[0]:
            self.use_model(Path(name))

    def _save_model_copy(self) -> None:
        source = self._context.model_path or SHIPPED_MODEL_PATH
        if name := QFileDialog.getSaveFileName(self._window, "Save a Copy of the Model", source.name, _MODEL_FILTER)[0]:
            write_atomically(Path(name), read_bytes(source))

    def _choose_bundle(self) -> None:
        if name := QFileDialog.getExistingDirectory(self._window, "Directory written by “maskcount download”"):
            self.import_bundle(Path(name))
