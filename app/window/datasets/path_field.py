"""A field for the path of a file or directory."""

import os
from itertools import chain, count, filterfalse
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from ..widgets.controls import create_button
from ..widgets.layout import create_row


class PathField(QWidget):
    """A line edit with buttons that open a file dialog."""

    def __init__(self, placeholder: str = "", *, accepts_files: bool = False) -> None:
        super().__init__()
        self.edit = QLineEdit(placeholderText=placeholder)
        self.setFocusProxy(self.edit)
        buttons = [create_button("File…", self._choose_file)] if accepts_files else []
        buttons.append(create_button("Directory…", self._choose_directory))
        self.setLayout(create_row(self.edit, *buttons, stretched=self.edit))

    def get_path(self) -> Path | None:
        # Windows Explorer's "Copy as path" adds the quotation marks.
        text = self.edit.text().strip().strip('"')
        return Path(os.path.expanduser(text)).absolute() if text else None  # noqa: PTH111 (never raises)

    def suggest_path(self, path: Path) -> None:
        """Show `path`, with a number appended if it exists, unless the user has chosen a path."""
        if not self.edit.isModified():
            candidates = chain([path], (path.with_name(f"{path.name}-{number}") for number in count(2)))
            self.edit.setText(str(next(filterfalse(os.path.lexists, candidates))))

    def _choose_file(self) -> None:
        self._set_chosen_path(QFileDialog.getOpenFileName(self, dir=self.edit.text())[0])

    def _choose_directory(self) -> None:
        self._set_chosen_path(QFileDialog.getExistingDirectory(self, dir=self.edit.text()))

    def _set_chosen_path(self, name: str) -> None:
        if name:
            self.edit.setText(name)
            self.edit.setModified(True)
