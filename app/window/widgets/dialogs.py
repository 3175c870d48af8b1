"""The base of every dialog, and a prompt for a line of text."""

import html
from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QDialog, QInputDialog, QWidget

from .layout import LayoutItem, create_column, set_panel_layout


class Dialog(QDialog):
    def __init__(
        self, parent: QWidget | None, title: str, size: QSize | None = None, *, is_reused: bool = False
    ) -> None:
        """Unless it `is_reused`, closing deletes it."""
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose, not is_reused)
        if size:
            self.resize(size)

    def set_rows(self, *rows: LayoutItem, stretched: LayoutItem = None) -> None:
        set_panel_layout(self, create_column(*rows, stretched=stretched))


def get_large_size(parent: QWidget) -> QSize:
    """Return a dialog size that is almost that of the window of `parent`."""
    return parent.window().size() * 0.9


def ask_text(
    parent: QWidget,
    title: str,
    prompt: str,
    on_answer: Callable[[str], object],
    text: str = "",
    on_cancel: Callable[[], object] = lambda: None,
) -> None:
    """Return at once. An empty answer counts as cancelling."""
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText(f"<p>{html.escape(prompt)}</p>")
    dialog.setTextValue(text)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.textValueSelected.connect(lambda answer: on_answer(answer.strip()) if answer.strip() else on_cancel())
    dialog.rejected.connect(on_cancel)
    dialog.open()
