"""A desktop launcher that starts this installation."""

import re
import shlex
import sys
from pathlib import Path

from PySide6.QtCore import QFile, QStandardPaths

from ...annotation.errors import FileError
from ...annotation.platforms import IS_MACOS, IS_WINDOWS
from ...annotation.storage import write_atomically
from ...inference.model_info import RESOURCE_DIRECTORY


def _quote_desktop_argument(argument: str) -> str:
    """Quote for the Exec key of the Desktop Entry Specification, which unescapes twice."""
    quoted = re.sub(r'["`$\\]', r"\\\g<0>", argument)
    return '"' + quoted.replace("\\", "\\\\").replace("%", "%%") + '"'


def _write_launcher(path: Path, text: str) -> Path:
    write_atomically(path, text.encode(errors="surrogateescape"), create_parents=True)
    path.chmod(0o755)
    return path


def create_desktop_shortcut() -> Path:
    """Create the launcher on the desktop, and on Linux also in the application menu. Return the desktop's file."""
    desktop = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DesktopLocation))
    # -P keeps the launcher's working directory off the module search path.
    command = [sys.executable, "-P", "-m", "maskcount"]
    if IS_WINDOWS:
        path, executable = desktop / "MaskCount.lnk", QFile(str(Path(sys.executable).with_name("maskcount.exe")))
        if not executable.exists() or not executable.link(str(path)):
            raise FileError(path, f"cannot link to {executable.fileName()}: {executable.errorString()}")
        return path
    if IS_MACOS:
        return _write_launcher(desktop / "MaskCount.command", f"#!/bin/sh\nexec {shlex.join(command)}\n")
    entry = (
        "[Desktop Entry]\nType=Application\nName=MaskCount\nComment=Count objects in images\n"
        f"Exec={' '.join(map(_quote_desktop_argument, command))} %f\n"
        f"Icon={RESOURCE_DIRECTORY / 'icons' / 'application.svg'}\nTerminal=false\nCategories=Graphics;Science;\n"
    )
    applications = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.ApplicationsLocation))
    _write_launcher(applications / "maskcount.desktop", entry)
    return _write_launcher(desktop / "maskcount.desktop", entry)
