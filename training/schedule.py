"""When a directory is due for automatic fine-tuning, and whether its output can be written. Imports no torch."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..annotation.errors import FileError, translate_os_errors
from ..annotation.project import ProjectSection, read_project

MIN_FINISHED_COUNT = 5
_GROWTH_FACTOR = 1.5


@dataclass(frozen=True)
class _FineTuningState:
    finished_count: int = 0
    """The number of finished images at the latest attempt."""


_SECTION = ProjectSection("fine_tuning", _FineTuningState)


def is_fine_tuning_due(directory: Path, finished_count: int) -> bool:
    """Return whether the finished images have reached MIN_FINISHED_COUNT, or grown by half since the last attempt."""
    project = read_project(directory)
    due_count = max(MIN_FINISHED_COUNT, _GROWTH_FACTOR * _SECTION.read(project).finished_count)
    return finished_count >= due_count and not project.is_read_only


def record_fine_tuning(directory: Path, finished_count: int) -> None:
    """Record an attempt, whether or not it gave a better model."""
    _SECTION.update(directory, lambda state: _FineTuningState(finished_count))


def check_output_path(output_path: Path) -> None:
    """Raise FileError if a model cannot be written to `output_path`."""
    if output_path.is_dir():
        raise FileError(output_path, "it is a directory; expected the path of a model file")
    directory = next(parent for parent in output_path.resolve().parents if parent.exists())
    with translate_os_errors(output_path, "write"):
        tempfile.TemporaryFile(dir=directory).close()
