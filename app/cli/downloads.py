"""Shows the download of pretrained models on stderr."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TaskID

from ...inference.pretrained import DownloadCallback
from .output import print_note


@contextmanager
def show_downloads() -> Iterator[DownloadCallback]:
    """Yield an `on_download` callback. Nothing is printed unless it is called."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}

    def update_download(name: str, completed_bytes: int, total_bytes: int) -> None:
        if name not in tasks:
            print_note(f"Downloading {name} ({total_bytes / 1e6:.0f} MB), which is needed once.")
            tasks[name] = progress.add_task(name, total=total_bytes)
            progress.start()
        progress.update(tasks[name], completed=completed_bytes)
        if completed_bytes == total_bytes:
            progress.stop()

    try:
        yield update_download
    finally:
        progress.stop()
