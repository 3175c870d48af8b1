"""The `maskcount` entry point. It imports only the subcommand that runs."""

from __future__ import annotations

import importlib
import sys

import typer

from ...annotation.errors import MaskCountError
from ...annotation.version import VERSION

# Subcommand -> module in this package that defines `run_command`.
_MODULE_NAMES = {
    "count": "count",
    "evaluate": "evaluate",
    "train": "train",
    "export": "export",
    "import": "import_dataset",
    "check": "check",
    "compare": "compare",
    "report": "report",
    "words": "words",
    "download": "download",
    "open": "open_window",
}
_HELP = "Count small, crowded objects in images. `maskcount [PATH]` opens the window."


def _select_no_subcommand() -> None:
    """Make typer build a command group even when one subcommand is registered."""


def run_command_line(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if "--version" in arguments:
        print(f"maskcount {VERSION}")
        return
    if arguments[:1] in (["--help"], ["-h"]):
        names = list(_MODULE_NAMES)
    else:
        arguments = _move_subcommand_first(arguments)
        names = arguments[:1]
    application = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    application.callback(help=_HELP)(_select_no_subcommand)
    for name in names:
        application.command(name)(importlib.import_module(f"maskcount.app.cli.{_MODULE_NAMES[name]}").run_command)
    try:
        application(arguments, prog_name="maskcount")
    except MaskCountError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def _move_subcommand_first(arguments: list[str]) -> list[str]:
    """Allow shared options before the subcommand, and default to `open`."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        index += 2 if arguments[index] in ("--model", "--device", "--seed") else 1
    if index < len(arguments) and arguments[index] in _MODULE_NAMES:
        return [arguments[index], *arguments[:index], *arguments[index + 1 :]]
    return ["open", *arguments]
