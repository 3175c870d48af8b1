"""The editor's questions for a line of text."""

import html
from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QWidget

from ....inference.review.workflow import add_comment
from ..canvas.viewport import Point
from .region_tool import replace_region
from .session import EditorSession, Tool


class Prompts:
    def __init__(self, session: EditorSession, dialog_parent: QWidget) -> None:
        self._session = session
        self._dialog_parent = dialog_parent

    def ask_text(
        self,
        title: str,
        prompt: str,
        on_answer: Callable[[str], object],
        text: str = "",
        on_cancel: Callable[[], object] = lambda: None,
    ) -> None:
        """Return at once. An empty answer counts as cancelling."""
        dialog = QInputDialog(self._dialog_parent)
        dialog.setWindowTitle(title)
        dialog.setLabelText(f"<p>{html.escape(prompt)}</p>")
        dialog.setTextValue(text)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.textValueSelected.connect(lambda answer: on_answer(answer.strip()) if answer.strip() else on_cancel())
        dialog.rejected.connect(on_cancel)
        dialog.open()

    def rename_region(self, index: int) -> None:
        session, region = self._session, self._session.annotation.regions[index]

        def apply_name(name: str) -> None:
            if session.annotation.regions[index : index + 1] == (region,):
                session.apply_edit(replace_region(session.annotation, index, replace(region, name=name)))

        self.ask_text("Rename Region", "Name of the region:", apply_name, region.name)

    def add_comment(self, point: Point) -> None:
        session = self._session
        session.set_tool(Tool.POINT)
        if session.check_editable():
            self.ask_text(
                "Add Comment",
                "Comment on this position:",
                lambda text: session.apply_edit(add_comment(session.annotation, point, text)),
            )
