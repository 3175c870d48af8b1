"""The drop-down list of what to count with."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QComboBox

from ....annotation.exemplars import read_exemplars
from ....inference.survey.counting import CountSetup
from ....inference.survey.survey import Survey
from ..context import WindowContext


class SourceSelector(QComboBox):
    """Offers the directory's earlier setups, the saved exemplar sets and models, and boxes that are in its files."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self._factories: dict[str, Callable[[], CountSetup]] = {}
        self._base_model_path = context.model_path
        self._is_activating = False
        self.setPlaceholderText("Choose saved examples")
        self.setAccessibleName("Count with")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(24)
        context.model_changed.connect(self._follow_model)

    def list_sources(self, survey: Survey, selected_title: str = "") -> None:
        """Select `selected_title`, else the survey's setup. Another crop's examples are never selected unasked."""
        factories: dict[str, Callable[[], CountSetup]] = {}
        for setup in survey.list_setups():
            factories.setdefault(
                setup.title, partial(CountSetup.create, setup.title, setup.model_path, setup.exemplars)
            )
        paths = self._context.list_exemplar_sets()
        reference = next((entry for entry in survey.entries.values() if survey.has_exemplars(entry.name)), None)
        if reference:
            paths[f"The boxes in {reference.name}"] = reference.record.annotation_path
        for name, path in paths.items():
            title = self.get_exemplar_title(name)
            factories[title] = partial(self._read_setup, title, path)
        models = self._context.list_models()
        if self._base_model_path and self._base_model_path not in models.values():
            models[self._base_model_path.stem] = self._base_model_path
        for name, path in models.items():
            factories[f"Counter: {name}"] = partial(CountSetup.create, f"Counter: {name}", path)
        self._factories = factories
        self.clear()
        self.addItems(list(factories))
        if selected_title not in factories:
            selected_title = survey.setup.title if survey.setup else ""
        self.setCurrentIndex(self.findText(selected_title))

    def get_exemplar_title(self, name: str) -> str:
        return f"{name} ({self._base_model_path.stem})" if self._base_model_path else name

    def create_setup(self) -> CountSetup:
        """Read the files of the selected source. Raises FileError."""
        return self._factories[self.currentText()]()

    def activate_setup(self, setup: CountSetup) -> None:
        """Make the worker and the editor use `setup`, so that an opened image shows the same points."""
        self._is_activating = True
        self._context.set_model_path(setup.model_path)
        self._is_activating = False
        self._context.set_active_exemplars(setup.exemplars)

    def _read_setup(self, title: str, path: Path) -> CountSetup:
        return CountSetup.create(title, self._base_model_path, read_exemplars(path))

    def _follow_model(self) -> None:
        """Exemplars are used with the model that was chosen elsewhere, not with one that was last counted with."""
        if not self._is_activating:
            self._base_model_path = self._context.model_path
