"""A form that runs an export or import in a thread, with progress, cancellation and a report."""

import threading
from collections.abc import Callable, Mapping

from PySide6.QtCore import QCoreApplication, Qt, Signal
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QFormLayout,
    QHBoxLayout,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from ....annotation.formats.transfer import ProgressCallback, TransferResult, format_count
from ..background import BackgroundExecutor
from ..context import WindowContext
from ..theme import create_label

type Transfer = Callable[[ProgressCallback, Callable[[], bool]], TransferResult]
"""Called in the thread with `on_progress` and `is_cancelled`."""

_MAX_LISTED_FAILURE_COUNT = 200


class TransferDialog(QDialog):
    """A subclass adds its rows to `form`, and connects `start_button` to a method that calls `start_transfer`."""

    transfer_completed = Signal(object)
    _progress_changed = Signal(int, int)

    def __init__(
        self, context: WindowContext, parent: QWidget | None, verb: str, formats: Mapping[str, tuple[str, str]]
    ) -> None:
        """`verb` is "Export" or "Import". `formats` maps each format to its title and description."""
        super().__init__(parent)
        self.context, self._verb, self._formats = context, verb, formats
        self._executor = BackgroundExecutor(verb.lower())
        self._cancellation = threading.Event()
        self._format_key = f"datasets/{verb.lower()}_format"
        self.setWindowTitle(f"{verb} Dataset")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(640)

        self.format_box = QComboBox()
        for name, (title, _) in formats.items():
            self.format_box.addItem(title, str(name))
        self.format_box.setCurrentIndex(max(self.format_box.findData(context.settings.value(self._format_key)), 0))
        self._description = create_label(role="muted", is_wrapped=True)
        self._form_widget = QWidget()
        self.form = QFormLayout(self._form_widget)
        self.form.setContentsMargins(0, 0, 0, 0)
        self.form.addRow("&Format", self.format_box)
        self.form.addRow("", self._description)
        self.progress_bar = QProgressBar()
        self.status_label = create_label(is_wrapped=True)
        self.report = QPlainTextEdit(readOnly=True)
        self.report.setMinimumHeight(130)
        self.start_button = QPushButton(verb, default=True)
        self.start_button.setProperty("role", "primary")
        self.close_button = QPushButton("Close", autoDefault=False)
        self.buttons = QHBoxLayout()
        self.buttons.addStretch()
        self.buttons.addWidget(self.close_button)
        self.buttons.addWidget(self.start_button)
        layout = QVBoxLayout(self)
        for widget in (self._form_widget, self.progress_bar, self.status_label):
            layout.addWidget(widget)
        layout.addWidget(self.report, 100)
        layout.addStretch(1)
        layout.addLayout(self.buttons)

        self._set_running(False, "")
        self._show_description()
        self.format_box.currentIndexChanged.connect(self._show_description)
        self.close_button.clicked.connect(self._cancel_or_close)
        self._progress_changed.connect(self._show_progress, Qt.ConnectionType.QueuedConnection)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.reject)

    @property
    def format_name(self) -> str:
        return str(self.format_box.currentData())

    @property
    def is_running(self) -> bool:
        return not self._executor.is_idle

    def start_transfer(self, transfer: Transfer) -> None:
        self.context.flush_edits()
        self.context.settings.setValue(self._format_key, self.format_name)
        self._cancellation.clear()
        self._set_running(True, f"{self._verb}ing…")
        self._executor.submit(
            lambda: transfer(self._progress_changed.emit, self._cancellation.is_set),
            self._show_result,
            self._show_error,
        )

    def done(self, result: int) -> None:
        self._cancellation.set()
        self._executor.shut_down()
        super().done(result)

    def _cancel_or_close(self) -> None:
        if self.is_running:
            self._cancellation.set()
            self.status_label.setText("Cancelling…")
        else:
            self.reject()

    def _set_running(self, is_running: bool, status: str) -> None:
        self._form_widget.setEnabled(not is_running)
        self.start_button.setEnabled(not is_running)
        self.close_button.setText("Cancel" if is_running else "Close")
        self.progress_bar.setRange(0, 0)
        self.progress_bar.setVisible(is_running)
        self.status_label.setText(status)
        self.report.hide()

    def _show_description(self) -> None:
        self._description.setText(self._formats[self.format_name][1])

    def _show_progress(self, completed: int, total: int) -> None:
        self.progress_bar.setRange(0, total)
        self.progress_bar.setValue(completed)

    def _show_error(self, message: str) -> None:
        self._set_running(False, "Cancelled." if self._cancellation.is_set() else message)

    def _show_result(self, result: TransferResult) -> None:
        status = f"Nothing was {self._verb.lower()}ed."
        if result.image_count:
            amounts = format_count(result.image_count, "image"), format_count(result.object_count, "object")
            status = f"{self._verb}ed {amounts[0]} with {amounts[1]} to {result.output}."
        if result.failures and result.image_count:
            status += f" {format_count(len(result.failures), 'input')} failed."
        self._set_running(False, status)
        lines = [f"Error: {failure}" for failure in result.failures[:_MAX_LISTED_FAILURE_COUNT]]
        if result.split_counts:
            lines.append(f"Splits: {', '.join(f'{name} {count:,}' for name, count in result.split_counts.items())}.")
        lines += [*result.describe_omissions(), *result.notes]
        self.report.setPlainText("\n".join(lines))
        self.report.setVisible(bool(lines))
        self.transfer_completed.emit(result)
