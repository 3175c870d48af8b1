"""The command line as a process: its streams, exit status and teardown."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from maskcount.annotation.platforms import IS_LINUX

SCRIPT = """
import atexit, sys, threading, time, types
from maskcount.app.cli import main
from maskcount.app.cli.output import ResultPrinter

class Sentinel:
    def __del__(self, write=sys.stderr.write):
        write("teardown")

def run_command(name: str, as_json: bool = False):
    sys.sentinel = Sentinel()
    if name == "fail":
        atexit.register(print, "handler")
        threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
        sys.exit(3)
    with ResultPrinter(["image"], as_json=as_json) as printer:
        printer.print_row({"image": name})

sys.modules["maskcount.app.cli.count"] = types.SimpleNamespace(run_command=run_command, __spec__=None)
main.run_command_line()
"""


def run_process(*arguments, stdout=subprocess.PIPE, encoding="utf-8"):
    environment = os.environ | {"PYTHONIOENCODING": encoding, "PYTHONUNBUFFERED": ""}
    command = [sys.executable, "-c", SCRIPT, *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment, encoding=encoding)


def test_name_outside_the_output_encoding_is_escaped():
    result = run_process("count", "果园 é.jpg", encoding="cp1252")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[1].strip() == r"\u679c\u56ed é.jpg"


@pytest.mark.skipif(not IS_LINUX, reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [("count", "a.jpg"), ("count", "a.jpg", "--as-json"), ("--version",)])
def test_full_disk_gives_one_line(arguments):
    with Path("/dev/full").open("w") as stdout:
        result = run_process(*arguments, stdout=stdout)
    assert (result.returncode, result.stderr) == (1, "error: input or output failed: No space left on device\n")


def test_exit_waits_for_threads_and_handlers_but_skips_teardown():
    result = run_process("count", "fail")
    assert (result.returncode, result.stdout.split(), result.stderr) == (3, ["thread", "handler"], "")
