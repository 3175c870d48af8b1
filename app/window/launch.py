"""Starts the application."""

import signal
import sys
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from .context import WindowContext
from .exception_log import ExceptionLog
from .main_window import MainWindow

# The main thread waits this long for a background thread to release the interpreter; the default is 5 ms.
SWITCH_INTERVAL_SECONDS = 0.0005


def open_window(path: Path | None = None, model_path: Path | None = None, device: str = "auto", seed: int = 0) -> None:
    """Show the window on an image, a LabelMe file or a directory, and return when it is closed."""
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    application = QApplication.instance() or QApplication(["maskcount"])
    application.setApplicationName("MaskCount")
    QApplication.setDesktopFileName("maskcount")
    exception_log = ExceptionLog()
    window = MainWindow(WindowContext(model_path and model_path.absolute(), device, seed))
    exception_log.reported.connect(window.report_error)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: QTimer.singleShot(0, window, window.close))
    # Python runs signal handlers only while it executes bytecode.
    signal_timer = QTimer(window, interval=300)
    signal_timer.timeout.connect(lambda: None)
    signal_timer.start()
    window.show()
    application.processEvents()
    if path is None or path.is_dir():
        window.restore_workspace()
    if path is not None:
        window.open_path(path)
    QTimer.singleShot(200, window, window.preload_model)
    try:
        application.exec()
    finally:
        exception_log.uninstall()
