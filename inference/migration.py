"""Opens a directory, after moving into it what MaskCount 0.1 stored under its path in the user's data directory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..annotation.dataset import ImageRecord
from ..annotation.index import DirectoryIndex, ProgressCallback


def open_directory(
    directory: Path,
    records: Sequence[ImageRecord] | None = None,
    *,
    assume_finished: bool = False,
    on_progress: ProgressCallback | None = None,
) -> DirectoryIndex:
    """Return the refreshed index of `directory`. Raises FileError."""
    index = DirectoryIndex(directory, records, assume_finished=assume_finished)
    index.refresh(on_progress=on_progress)
    migrate_directory(index)
    return index


def migrate_directory(index: DirectoryIndex) -> None:
    """Import what MaskCount 0.1 stored for the directory."""
