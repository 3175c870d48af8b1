"""The editable list of background words, with suggestions from a local vision-language model."""

from collections.abc import Sequence
from typing import override

from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QHBoxLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from ....inference.model_info import read_background_words
from ....inference.vision_language import DEFAULT_MODEL_NAME
from ..context import WindowContext
from ..theme import create_label
from ..worker.client import WorkerRequest
from .proposer import BACKGROUND_WORDS_SETTING
from .session import EditorSession

_MODEL_NAME_SETTING = "vision_language_model"


class BackgroundWordsDialog(QDialog):
    """Accepting it stores the words in the settings."""

    def __init__(self, context: WindowContext, session: EditorSession, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Background Words")
        self._context, self._session = context, session
        self._request: WorkerRequest | None = None
        self.word_field = QPlainTextEdit()
        self._show_words(context.read_list_setting(BACKGROUND_WORDS_SETTING) or read_background_words())
        self.model_field = QLineEdit(str(context.settings.value(_MODEL_NAME_SETTING, DEFAULT_MODEL_NAME)))
        self.model_field.setToolTip("The name of a vision-language model")
        self.suggest_button = QPushButton("Suggest", autoDefault=False)
        self.suggest_button.setEnabled(session.record is not None)
        self.suggest_button.clicked.connect(self._request_suggestions)
        note = (
            "Suggest describes this image with the model named above. It is downloaded once and runs on this machine."
        )
        self.status_label = create_label(note, "muted", is_wrapped=True)
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel | kinds.RestoreDefaults)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        buttons.button(kinds.RestoreDefaults).clicked.connect(lambda: self._show_words(read_background_words()))
        suggestion_row = QHBoxLayout()
        suggestion_row.addWidget(self.model_field)
        suggestion_row.addWidget(self.suggest_button)
        layout = QVBoxLayout(self)
        layout.addWidget(create_label("One per line. The word that fits an image best is used."))
        layout.addWidget(self.word_field)
        layout.addLayout(suggestion_row)
        layout.addWidget(self.status_label)
        layout.addWidget(buttons)
        self.resize(460, 460)

    @override
    def done(self, result: int) -> None:
        if self._request is not None:
            self._request.cancel()
        if result == QDialog.DialogCode.Accepted:
            words = tuple(dict.fromkeys(filter(None, map(str.strip, self.word_field.toPlainText().splitlines()))))
            self._context.settings.setValue(
                BACKGROUND_WORDS_SETTING, [] if words == read_background_words() else list(words)
            )
            self._context.settings.setValue(_MODEL_NAME_SETTING, self.model_field.text().strip() or DEFAULT_MODEL_NAME)
        super().done(result)

    def _show_words(self, words: Sequence[str]) -> None:
        self.word_field.setPlainText("\n".join(words))

    def _request_suggestions(self) -> None:
        session, model_name = self._session, self.model_field.text().strip() or DEFAULT_MODEL_NAME
        assert session.record is not None
        self.suggest_button.setEnabled(False)
        self.status_label.setText("Asking the model. This can take minutes, and counting waits for it…")
        self._request = self._context.worker.suggest_words(session.record, session.labels, model_name)
        self._request.value_received.connect(self._show_suggestions)
        self._request.failed.connect(self._show_outcome)

    def _show_suggestions(self, words: list[str]) -> None:
        self._show_words(words)
        self._show_outcome(f"The model suggested {len(words)} words.")

    def _show_outcome(self, text: str) -> None:
        self.status_label.setText(text)
        self.suggest_button.setEnabled(True)
