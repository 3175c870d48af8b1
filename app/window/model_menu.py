"""The Model menu: training, choosing a model, and importing pretrained files."""

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QInputDialog, QMenu, QWidget

from ...annotation.errors import FileError
from ...annotation.storage import read_bytes, write_atomically
from ...inference.model_info import SHIPPED_MODEL_PATH, read_model_info
from ...training.schedule import MIN_FINISHED_COUNT
from . import library
from .commands import Command, fill_menu
from .context import WindowContext
from .tasks import BackgroundTask
from .theme import escape_mnemonics, show_message
from .training import Trainer
from .training_dialog import TrainingDialog

_MODEL_FILTER = "Models (*.safetensors)"
_LIGHT_MODEL_MINUTES, _MIN_LIGHT_MODEL_MINUTES = 20, 5
_LIGHT_MODEL_PROMPT = (
    "A light model counts one kind of object and needs no exemplar boxes.\n"
    "It learns only from this directory's {:,} finished images.\n\nTrain for at most this many minutes:"
)


class ModelMenu(QMenu):
    """Each directory has its own model, since a fine-tuned model is specific to a crop."""

    def __init__(self, context: WindowContext, window: QWidget) -> None:
        super().__init__("&Model", window)
        self._context = context
        self._state = context.directory_state
        self._window = window
        self._task = BackgroundTask("bundle-import")
        self.trainer = Trainer(context)
        self.training_dialog: TrainingDialog | None = None
        self.improve_action = Command("&Improve Model…", self.improve_model, (), "improve").create_action(self)
        self.improve_action.setToolTip("Improve the model with the finished images of this directory")
        automatic_command = Command(
            "Improve &Automatically", self.trainer.set_automatic, is_checked=self.trainer.is_automatic
        )
        light_command = Command("Train a &Light Model…", self.train_light_model)
        fill_menu(self, [self.improve_action, automatic_command, light_command, None])
        self.choice_menu = self.addMenu("&Use Model")
        self.choice_menu.aboutToShow.connect(self._list_models)
        commands = [
            Command("&Open Model File…", self._choose_model_file),
            Command("&Save a Copy of the Model…", self._save_model_copy),
            None,
            Command("Import Model &Bundle…", self._choose_bundle),
        ]
        fill_menu(self, commands)

    def improve_model(self) -> None:
        if not self._can_start_training():
            return
        if self.trainer.has_tunable_model:
            self.trainer.start_fine_tuning()
            self.show_training_dialog()
        else:
            text = "This model cannot be improved. Train a new light model, or choose another under Model ▸ Use Model."
            show_message(self._window, "Improve Model", text)

    def train_light_model(self) -> None:
        if not self._can_start_training():
            return
        title, finished_count = "Train a Light Model", self.trainer.count_finished_images()
        if finished_count < MIN_FINISHED_COUNT:
            show_message(
                self._window, title, f"Finish {MIN_FINISHED_COUNT} images first; {finished_count} are finished."
            )
            return
        prompt = _LIGHT_MODEL_PROMPT.format(finished_count)
        minutes, is_accepted = QInputDialog.getInt(
            self._window, title, prompt, _LIGHT_MODEL_MINUTES, _MIN_LIGHT_MODEL_MINUTES
        )
        if is_accepted:
            self.trainer.start_light_model(minutes)
            self.show_training_dialog()

    def show_training_dialog(self) -> None:
        self.training_dialog = self.training_dialog or TrainingDialog(self.trainer, self._window)
        self.training_dialog.show()
        self.training_dialog.raise_()

    def use_model(self, path: Path | None) -> None:
        try:
            if path is not None:
                read_model_info(path)
        except FileError as error:
            show_message(self._window, "Cannot use the model", str(error))
        else:
            self._state.set_model_path(path)

    def import_bundle(self, directory: Path) -> None:
        from ...inference.pretrained import import_bundle

        def report_success(_: object) -> None:
            show_message(self._window, "Model bundle", "The model files are installed. Counting now works offline.")
            self._state.model_changed.emit()

        self._context.post_message("Importing the model files…")
        on_error = partial(show_message, self._window, "Cannot import the model bundle")
        self._task.submit(lambda: import_bundle(directory), report_success, on_error)

    def _can_start_training(self) -> bool:
        """Show the run in progress instead, or say what is missing."""
        if self.trainer.is_running:
            self.show_training_dialog()
        elif self._state.path is None:
            self._context.post_message("Open a directory and finish a few images first.")
        return not self.trainer.is_running and self._state.path is not None

    def _list_models(self) -> None:
        self.choice_menu.clear()
        models: dict[Path | None, str] = {None: "Shipped model"}
        models |= {path: name for name, path in library.list_models().items()}
        if current_path := self._state.model_path:  # The directory has its own copy of a model from the library.
            models = {path: name for path, name in models.items() if not path or path.name != current_path.name}
            models[current_path] = current_path.stem
        for path, name in models.items():
            action = self.choice_menu.addAction(escape_mnemonics(name), partial(self.use_model, path))
            action.setCheckable(True)
            action.setChecked(path == current_path)

    def _choose_model_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self._window, "Open Model File", "", _MODEL_FILTER)[0]:
            self.use_model(Path(name))

    def _save_model_copy(self) -> None:
        source = self._state.model_path or SHIPPED_MODEL_PATH
        if name := QFileDialog.getSaveFileName(self._window, "Save a Copy of the Model", source.name, _MODEL_FILTER)[0]:
            write_atomically(Path(name), read_bytes(source))

    def _choose_bundle(self) -> None:
        if name := QFileDialog.getExistingDirectory(self._window, "Directory written by “maskcount download”"):
            self.import_bundle(Path(name))
