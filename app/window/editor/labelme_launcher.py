"""Starts labelme, which is a separate program."""

import importlib.util
import shutil
import sys

from PySide6.QtCore import QProcess

from ....annotation.dataset import ImageRecord


def find_labelme_command() -> list[str]:
    """Return the command that starts labelme, which is empty if it is not installed."""
    if executable := shutil.which("labelme"):
        return [executable]
    return [sys.executable, "-P", "-m", "labelme"] if importlib.util.find_spec("labelme") else []


def start_labelme(record: ImageRecord) -> None:
    program, *arguments = find_labelme_command()
    path = record.annotation_path if record.annotation_path.exists() else record.image_path
    QProcess.startDetached(program, [*arguments, str(path.absolute())])
