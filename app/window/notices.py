"""A stack of persistent messages that do not interrupt the user's work."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QWidget

from .theme import create_label
from .widgets.controls import create_button, create_tool_button
from .widgets.layout import create_column, create_row


class NoticeBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.texts: dict[str, str] = {}
        """Key -> text of each current notice. One that the user dismissed stays hidden until its text changes."""
        self._frames: dict[str, QFrame] = {}
        self._layout = create_column(spacing=2)
        self._layout.setContentsMargins(6, 2, 6, 2)
        self.setLayout(self._layout)
        self.hide()

    def set_notice(self, key: str, text: str, buttons: Mapping[str, Callable[[], object]] | None = None) -> None:
        """Show `text` in place of the notice with the same `key`; an empty `text` removes it."""
        if text != self.texts.get(key, ""):
            self._remove_frame(key)
            self.texts.pop(key, None)
            if text:
                self.texts[key], self._frames[key] = text, self._create_frame(key, text, buttons or {})
                self._layout.addWidget(self._frames[key])
                self.show()

    def _remove_frame(self, key: str) -> None:
        if key in self._frames:
            frame = self._frames.pop(key)
            frame.hide()
            frame.deleteLater()
        self.setVisible(bool(self._frames))

    def _create_frame(self, key: str, text: str, buttons: Mapping[str, Callable[[], object]]) -> QFrame:
        frame = QFrame()
        frame.setProperty("role", "warning")
        label = create_label(text, is_wrapped=True)
        label.setMinimumWidth(1)
        close_button = create_tool_button("Dismiss", lambda: self._remove_frame(key), "close")
        push_buttons = [create_button(title, callback) for title, callback in buttons.items()]
        for button in push_buttons:
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        layout = create_row(label, *push_buttons, close_button, stretched=label)
        layout.setContentsMargins(10, 3, 4, 3)
        frame.setLayout(layout)
        return frame
