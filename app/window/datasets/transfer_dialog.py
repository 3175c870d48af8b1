"""A form that runs an export or import in a thread, with progress, cancellation and a report."""

from collections.abc import Callable, Mapping
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from ....annotation.concurrency import ProgressCallback
from ....annotation.errors import format_quantity
from ....annotation.formats.transfer import TransferResult
from ..context import WindowContext
from ..tasks import BackgroundTask
from ..theme import create_label
from ..widgets.controls import ProgressRow, create_button, create_combo_box
from ..widgets.dialogs import Dialog
from ..widgets.layout import create_column, create_form, create_panel, create_row, set_panel_layout

_MAX_LISTED_FAILURE_COUNT = 200


class TransferDialog(Dialog):
    """A subclass adds its rows to `form`, and implements `start` with `start_transfer`."""

    transfer_completed = Signal(object)

    def __init__(
        self, context: WindowContext, parent: QWidget | None, verb: str, formats: Mapping[str, tuple[str, str]]
    ) -> None:
        """`verb` is "Export" or "Import". `formats` maps each format to its title and description."""
        super().__init__(parent, f"{verb} Dataset")
        self.context = context
        self.task = BackgroundTask(verb.lower())
        self._verb = verb
        self._formats = formats
        self._format_key = f"datasets/{verb.lower()}_format"
        self.setMinimumWidth(640)

        self.format_box = create_combo_box("Format", [(title, str(name)) for name, (title, _) in formats.items()])
        self.format_box.setCurrentIndex(max(self.format_box.findData(context.settings.value(self._format_key)), 0))
        self._description = create_label(role="muted", is_wrapped=True)
        self.form = create_form({"&Format": self.format_box, "": self._description})
        self._form_panel = create_panel(self.form, 0)
        self.progress = ProgressRow()
        self.report = QPlainTextEdit(readOnly=True)
        self.report.setAccessibleName("Report")
        self.start_button = create_button(verb, self.start, is_primary=True)
        self.close_button = create_button("Close", self._cancel_or_close)
        self.buttons = create_row(None, self.close_button, self.start_button)
        self.column = create_column(self._form_panel, self.progress, self.report, self.buttons, stretched=self.report)
        set_panel_layout(self, self.column)

        self._show_description()
        self.format_box.currentIndexChanged.connect(self._show_description)
        self.finished.connect(self.task.shut_down)

    @property
    def format_name(self) -> str:
        return str(self.format_box.currentData())

    @property
    def is_transferring(self) -> bool:
        return not self._form_panel.isEnabled()

    def start(self) -> None:
        raise NotImplementedError

    def start_transfer(self, transfer: Callable[[ProgressCallback], TransferResult]) -> None:
        """Call `transfer(on_progress)` in the thread."""
        self.context.directory_state.flush_edits()
        self.context.settings.setValue(self._format_key, self.format_name)
        self._set_transferring(True)
        show_progress = partial(self.progress.show_progress, f"{self._verb}ing…")
        show_progress()
        self.task.start(transfer, show_progress, self._show_result, self._end_transfer)

    def show_report(self, result: TransferResult) -> None:
        errors = [f"Error: {failure}" for failure in result.failures[:_MAX_LISTED_FAILURE_COUNT]]
        self.report.setPlainText("\n".join([*errors, *result.describe_omissions(), *result.notes]))

    def _cancel_or_close(self) -> None:
        if self.is_transferring:
            self.task.cancel()
            self._end_transfer("Cancelled.")
        else:
            self.reject()

    def _set_transferring(self, is_transferring: bool) -> None:
        self._form_panel.setEnabled(not is_transferring)
        self.start_button.setEnabled(not is_transferring)
        self.close_button.set_title("Cancel" if is_transferring else "Close")

    def _end_transfer(self, status: str) -> None:
        self._set_transferring(False)
        self.progress.show_text(status)

    def _show_description(self) -> None:
        self._description.setText(self._formats[self.format_name][1])

    def _show_result(self, result: TransferResult) -> None:
        status = f"Nothing was {self._verb.lower()}ed."
        if result.image_count:
            status = f"{self._verb}ed {result.describe_amounts()} to {result.output}."
            if result.failures:
                status += f" {format_quantity(len(result.failures), 'input')} failed."
        self._end_transfer(status)
        self.show_report(result)
        self.transfer_completed.emit(result)
