"""Results go to stdout; progress, notes and errors go to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text


def print_note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class ResultPrinter:
    """Prints rows as JSON lines at once, or as a table of `columns` at the end. A failure makes the exit status 1."""

    def __init__(self, columns: Sequence[str], *, as_json: bool) -> None:
        self._columns, self._as_json = columns, as_json
        self._rows: list[list[Text]] = []
        self._has_failure = False

    def print_row(self, row: Mapping[str, Any]) -> None:
        if self._as_json:
            print(json.dumps(row) + "\n", end="", flush=True)  # One write, since `torchrun` processes share stdout.
        else:
            self._rows.append([Text(_format_value(row.get(column))) for column in self._columns])

    def print_failure(self, error: Exception) -> None:
        self._has_failure = True
        print_note(f"error: {error}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._rows:
            table = Table(*(column.replace("_", " ") for column in self._columns), box=None, pad_edge=False)
            for row in self._rows:
                table.add_row(*row)
            Console(width=10_000).print(table)
        if error is None and self._has_failure:
            raise typer.Exit(1)


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, list | tuple):
        return ", ".join(f"{item:g}" if isinstance(item, float) else str(item) for item in value)
    return "" if value is None else str(value)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield an `on_progress(completed, total)` callback that draws a bar if stderr is a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty(), disable=not console.is_terminal
    ) as progress:
        task = progress.add_task(description, total=None)
        yield lambda completed, total: progress.update(task, completed=completed, total=total)
