"""The File menu's entries."""

from PySide6.QtWidgets import QWidget

from ..context import WindowContext
from .export_dialog import ExportDialog
from .import_dialog import ImportDialog


def show_export_dialog(context: WindowContext, parent: QWidget) -> None:
    ExportDialog(context, parent).open()


def show_import_dialog(context: WindowContext, parent: QWidget) -> None:
    ImportDialog(context, parent).open()
