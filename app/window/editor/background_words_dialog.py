"""The editable list of background words, with suggestions from a local vision-language model."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import QSize
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from ....inference.model_info import read_background_words
from ....inference.vision_language import DEFAULT_MODEL_NAME
from ..context import WindowContext
from ..theme import create_label
from ..widgets.controls import create_button, create_button_box
from ..widgets.dialogs import Dialog
from ..widgets.layout import create_row
from ..worker.client import WorkerTask
from ..worker.process import Priority, suggest_words
from .session import EditorSession

_MODEL_NAME_SETTING = "vision_language_model"


class BackgroundWordsDialog(Dialog):
    """Accepting it stores the words in the project."""

    def __init__(self, context: WindowContext, session: EditorSession, parent: QWidget) -> None:
        super().__init__(parent, "Background Words", QSize(460, 460))
        self._context = context
        self._session = session
        self._task = WorkerTask(context.worker, self._show_suggestions, self._show_outcome, priority=Priority.PROPOSAL)
        self.word_field = QPlainTextEdit()
        self._show_words(session.project.background_words or read_background_words())
        self.model_field = QLineEdit(str(context.settings.value(_MODEL_NAME_SETTING, DEFAULT_MODEL_NAME)))
        self.model_field.setToolTip("The name of a vision-language model")
        self.suggest_button = create_button("Suggest", self._request_suggestions)
        self.suggest_button.setEnabled(session.record is not None)
        note = (
            "Suggest describes this image with the model named above. It is downloaded once and runs on this machine."
        )
        self.status_label = create_label(note, "muted", is_wrapped=True)
        defaults_button = create_button("Restore Defaults", lambda: self._show_words(read_background_words()))
        buttons = create_row(defaults_button, create_button_box(self))
        prompt = create_label("One per line. The word that fits an image best is used.")
        suggestion_row = create_row(self.model_field, self.suggest_button)
        self.set_rows(prompt, self.word_field, suggestion_row, self.status_label, buttons)
        self.finished.connect(lambda: self._task.cancel())
        self.accepted.connect(self._store_words)

    def _store_words(self) -> None:
        words = tuple(dict.fromkeys(filter(None, map(str.strip, self.word_field.toPlainText().splitlines()))))
        words = () if words == read_background_words() else words
        self._context.directory_state.update_project(lambda project: replace(project, background_words=words))
        self._context.settings.setValue(_MODEL_NAME_SETTING, self.model_field.text().strip() or DEFAULT_MODEL_NAME)

    def _show_words(self, words: Sequence[str]) -> None:
        self.word_field.setPlainText("\n".join(words))

    def _request_suggestions(self) -> None:
        session, model_name = self._session, self.model_field.text().strip() or DEFAULT_MODEL_NAME
        assert session.record is not None
        self.suggest_button.setEnabled(False)
        self.status_label.setText("Asking the model. This can take minutes, and counting waits for it…")
        self._task.start(suggest_words, session.record, session.labels, model_name)

    def _show_suggestions(self, words: list[str]) -> None:
        self._show_words(words)
        self._show_outcome(f"The model suggested {len(words)} words.")

    def _show_outcome(self, text: str) -> None:
        self.status_label.setText(text)
        self.suggest_button.setEnabled(True)
