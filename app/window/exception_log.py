"""An unexpected exception saves the edits, writes a log, and tells the user where it is."""

import logging
import platform
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from types import TracebackType
from typing import override

from PySide6.QtCore import QObject, Qt, Signal

from ...annotation.errors import MaskCountError
from ...annotation.storage import get_data_directory
from ...annotation.version import VERSION

_MAX_LOG_BYTES = 1_000_000


class _NotifyingHandler(RotatingFileHandler):
    on_record: Callable[[str], object]

    @override
    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        self.on_record(f"An unexpected error occurred. Your edits are kept. The details are in {self.baseFilename}")


class ExceptionLog(QObject):
    """Handles uncaught exceptions of all threads, and errors that the package logs, until `uninstall`."""

    reported = Signal(str)
    """A message for the user, emitted in the main thread."""
    _report_received = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.path = get_data_directory() / "logs" / "maskcount.log"
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._report_received.connect(self.reported, Qt.ConnectionType.QueuedConnection)
        self._handler = _NotifyingHandler(self.path, "a", _MAX_LOG_BYTES, 2, "utf-8", delay=True, errors="replace")
        self._handler.on_record = self._report_received.emit
        self._handler.setLevel(logging.ERROR)
        environment = f"MaskCount {VERSION}, Python {platform.python_version()}, {sys.platform}"
        self._handler.setFormatter(logging.Formatter(f"%(asctime)s {environment}: %(message)s"))
        self._logger = logging.getLogger("maskcount")
        self._logger.addHandler(self._handler)
        self._previous_hooks = sys.excepthook, threading.excepthook
        sys.excepthook = self._handle_exception
        threading.excepthook = lambda info: self._handle_exception(info.exc_type, info.exc_value, info.exc_traceback)

    def uninstall(self) -> None:
        sys.excepthook, threading.excepthook = self._previous_hooks
        self._logger.removeHandler(self._handler)
        self._handler.close()

    def _handle_exception(self, _: type[BaseException], error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, MaskCountError):
            self._report_received.emit(str(error))
        else:
            self._logger.error("Uncaught exception", exc_info=error)
