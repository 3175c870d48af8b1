"""Everything that differs between Linux, Windows and macOS. No other module tests the platform."""

from __future__ import annotations

import ctypes
import glob
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
IS_MACOS = sys.platform == "darwin"
IS_LINUX = sys.platform == "linux"

# WaitForMultipleObjects takes 63 handles, of which a process pool uses two itself.
_MAX_WINDOWS_PROCESS_COUNT = 61
_RETRY_DELAYS_SECONDS = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)

_BELOW_NORMAL_PRIORITY_CLASS = 0x4000
_ERROR_ACCESS_DENIED = 5
_SYNCHRONIZE = 0x100000
_WAIT_TIMEOUT = 0x102


def count_usable_cpus() -> int:
    """Return the number of logical CPUs in this process's affinity mask."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1  # New in Python 3.13.


def limit_process_count(process_count: int) -> int:
    """Return `process_count`, reduced to the largest process pool that the platform allows."""
    return min(process_count, _MAX_WINDOWS_PROCESS_COUNT) if IS_WINDOWS else process_count


def retry_sharing_violation[T](operation: Callable[[], T]) -> T:
    """Return the result of a file `operation`, retrying it for 1.6 s on Windows while it raises PermissionError.

    Windows refuses to replace or delete a file that another program has open, such as a virus scanner or a sync client.
    """
    for delay_seconds in _RETRY_DELAYS_SECONDS if IS_WINDOWS else ():
        try:
            return operation()
        except PermissionError:
            time.sleep(delay_seconds)
    return operation()


def replace_file(source_path: Path, target_path: Path) -> None:
    retry_sharing_violation(lambda: source_path.replace(target_path))


def remove_file(path: Path) -> None:
    """Delete `path` if it exists."""
    retry_sharing_violation(lambda: path.unlink(missing_ok=True))


def make_relative_path(path: Path, start_directory: Path) -> str:
    """Return `path` relative to `start_directory`, with forward slashes. It is absolute if their drives differ."""
    try:
        return os.path.relpath(path, start_directory).replace(os.sep, "/")
    except ValueError:
        return os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100 (`resolve` turns a mapped drive into a share)


def expand_wildcards(arguments: Iterable[str]) -> list[str]:
    """Expand `*` and `?` in command-line `arguments` on Windows, whose shells leave that to the program."""
    expanded: list[str] = []
    for argument in arguments:
        is_pattern = IS_WINDOWS and ("*" in argument or "?" in argument)
        # Brackets are ordinary characters in Windows file names.
        matches = sorted(glob.glob(argument.replace("[", "[[]"))) if is_pattern else []  # noqa: PTH207
        expanded += matches or [argument]
    return expanded


def is_process_running(process_id: int) -> bool:
    """Return False only if it is certain that no process of this machine has `process_id`."""
    if process_id <= 0:
        return True
    if process_id >= 2**31:
        return False
    if sys.platform == "win32":
        # `os.kill` with signal 0 would send Ctrl+C.
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.OpenProcess.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(kernel.OpenProcess(_SYNCHRONIZE, False, process_id))
        if not handle:
            return ctypes.get_last_error() == _ERROR_ACCESS_DENIED
        try:
            return bool(kernel.WaitForSingleObject(handle, 0) == _WAIT_TIMEOUT)
        finally:
            kernel.CloseHandle(handle)
    try:
        with suppress(PermissionError):  # The process belongs to another user.
            os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def lower_process_priority() -> None:
    """Make this process yield the CPU to interactive ones."""
    if sys.platform == "win32":
        current_process = ctypes.c_void_p(-1)
        ctypes.WinDLL("kernel32").SetPriorityClass(current_process, _BELOW_NORMAL_PRIORITY_CLASS)
    else:
        with suppress(OSError):
            os.nice(5)


def has_display() -> bool:
    return not IS_LINUX or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))
