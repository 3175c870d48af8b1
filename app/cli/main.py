"""The `maskcount` entry point. It imports only the subcommand that runs."""

from __future__ import annotations

import atexit
import importlib
import io
import logging
import os
import sys
from contextlib import suppress

import typer

from ...annotation.errors import MaskCountError, describe_os_error
from ...annotation.platforms import expand_wildcards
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
    "doctor": "doctor",
    "open": "open_window",
}
_HELP = "Count small, crowded objects in images. `maskcount [PATH]` opens the window."


def _select_no_subcommand() -> None:
    """Make typer build a command group even when one subcommand is registered."""


def run_command_line(arguments: list[str] | None = None) -> None:
    """Run the subcommand in `arguments`. Without them, act as the process's entry point."""
    if arguments is not None:
        _run_subcommand(arguments)
        return
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A file name may not exist in the stream's encoding.
    arguments = expand_wildcards(sys.argv[1:])
    exit_statuses: list[int] = []
    if "--version" in arguments or _is_help_request(arguments) or _move_subcommand_first(arguments)[0] != "open":
        # Handlers run in reverse order, so this one follows those of all libraries. Qt needs its destructors to run.
        atexit.register(_exit_without_teardown, exit_statuses)
    try:
        _run_subcommand(arguments)
    except SystemExit as request:
        if isinstance(request.code, int):
            exit_statuses.append(request.code)
        raise


def _exit_without_teardown(exit_statuses: list[int]) -> None:
    """Freeing torch's objects and libraries takes about a tenth of the time of a short command."""
    if exit_statuses:
        logging.shutdown()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):  # `_run_subcommand` has reported it.
                stream.flush()
        os._exit(exit_statuses[0])


def _run_subcommand(arguments: list[str]) -> None:
    try:
        try:
            _dispatch_arguments(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except BrokenPipeError:
        sys.exit(1)
    except (MaskCountError, OSError) as error:
        print(f"error: {_describe_error(error)}", file=sys.stderr)
        sys.exit(1)


def _describe_error(error: MaskCountError | OSError) -> str:
    if isinstance(error, MaskCountError):
        return str(error)
    return f"{error.filename or 'input or output failed'}: {describe_os_error(error)}"


def _is_help_request(arguments: list[str]) -> bool:
    return arguments[:1] in (["--help"], ["-h"])


def _dispatch_arguments(arguments: list[str]) -> None:
    if "--version" in arguments:
        print(f"maskcount {VERSION}")
        sys.exit(0)
    if _is_help_request(arguments):
        names = list(_MODULE_NAMES)
    else:
        arguments = _move_subcommand_first(arguments)
        names = arguments[:1]
    application = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    application.callback(help=_HELP)(_select_no_subcommand)
    for name in names:
        application.command(name)(importlib.import_module(f".{_MODULE_NAMES[name]}", __package__).run_command)
    application(arguments, prog_name="maskcount")


def _move_subcommand_first(arguments: list[str]) -> list[str]:
    """Allow shared options before the subcommand, and default to `open`."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        index += 2 if arguments[index] in ("--model", "--device", "--seed") else 1
    if index < len(arguments) and arguments[index] in _MODULE_NAMES:
        return [arguments[index], *arguments[:index], *arguments[index + 1 :]]
    return ["open", *arguments]
