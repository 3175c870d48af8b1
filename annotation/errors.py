"""Expected failures. Each message is one line that the command line and the window show as it is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class MaskCountError(Exception):
    """Base class of every expected failure."""


class FileError(MaskCountError):
    """A file cannot be read or written. The message names the file and the cause."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = Path(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class StaleFileError(FileError):
    """The file changed after the version on which a change is based."""


class EditError(MaskCountError):
    """An edit does not apply to the annotation in its current state."""


class ExemplarError(MaskCountError):
    """The exemplars are missing or outside the limits."""


class DownloadError(MaskCountError):
    """A pretrained model is absent and cannot be fetched."""


class OperationCancelledError(MaskCountError):
    """The caller's `is_cancelled` callback returned true."""


@contextmanager
def translate_os_errors(path: Path | str, action: str) -> Iterator[None]:
    """Turn an OSError in the block into a FileError whose cause starts with "cannot `action`"."""
    try:
        yield
    except OSError as error:
        raise FileError(path, f"cannot {action}: {describe_os_error(error)}") from error


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_os_error(error: OSError) -> str:
    """Return the cause of `error` without its path and error number."""
    return error.strerror or str(error)
