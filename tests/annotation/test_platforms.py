import ntpath
import os
import subprocess
import sys
import threading
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from maskcount.annotation import platforms
from maskcount.annotation.errors import FileError
from maskcount.annotation.locks import FileLock
from maskcount.annotation.storage import write_atomically


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(platforms, "IS_WINDOWS", True)


def test_path_on_another_drive_stays_absolute(monkeypatch):
    monkeypatch.setattr(platforms, "os", SimpleNamespace(path=ntpath, sep="\\"))
    image_path = PureWindowsPath(r"E:\DCIM\a.jpg")
    assert platforms.make_relative_path(image_path, PureWindowsPath(r"E:\out")) == "../DCIM/a.jpg"
    assert platforms.make_relative_path(image_path, PureWindowsPath(r"C:\out")) == "E:/DCIM/a.jpg"


def test_wildcards_expand_on_windows_and_brackets_stay_literal(tmp_path, monkeypatch, windows):
    monkeypatch.chdir(tmp_path)
    for name in ("b[1].jpg", "a[1].jpg", "a1.jpg"):
        Path(name).touch()
    arguments = ["count", "*[1].jpg", "*.png", "a[1].jpg"]
    assert platforms.expand_wildcards(arguments) == ["count", "a[1].jpg", "b[1].jpg", "*.png", "a[1].jpg"]
    monkeypatch.setattr(platforms, "IS_WINDOWS", False)
    assert platforms.expand_wildcards(arguments) == arguments


def test_process_pools_have_at_most_61_processes_on_windows(windows):
    assert [platforms.limit_process_count(count) for count in (8, 128)] == [8, 61]


def test_save_retries_a_sharing_violation_and_then_reports_it(tmp_path, monkeypatch, windows):
    failures, replace = [PermissionError(13, "Access is denied")] * 2, Path.replace

    def replace_unless_shared(source, target):
        if failures:
            raise failures.pop()
        return replace(source, target)

    monkeypatch.setattr(platforms, "_RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(Path, "replace", replace_unless_shared)
    write_atomically(tmp_path / "a.json", b"first")
    failures += [PermissionError(13, "Access is denied")] * 3
    with pytest.raises(FileError, match="Access is denied"):
        write_atomically(tmp_path / "a.json", b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_lock_that_is_being_read_is_released(tmp_path, monkeypatch, windows):
    failures, unlink = [PermissionError(13, "Access is denied")] * 2, Path.unlink

    def unlink_unless_shared(path, missing_ok=False):
        if failures:
            raise failures.pop()
        unlink(path, missing_ok)

    with FileLock(tmp_path / "a.json").hold():
        monkeypatch.setattr(Path, "unlink", unlink_unless_shared)
    assert (failures, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("is_removed", [False, True])
def test_file_that_another_reader_has_open_is_replaced_or_removed(tmp_path, is_removed):
    path = tmp_path / "a.json"
    path.write_bytes(b"old")
    reader = threading.Timer(0.05, path.open("rb").close)
    reader.start()
    if is_removed:
        platforms.remove_file(path)
    else:
        write_atomically(path, b"new")
    reader.join()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ([] if is_removed else [b"new"])


def test_ended_process_is_not_running():
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as process:
        assert platforms.is_process_running(process.pid)
        process.communicate(b"\n")
    assert not platforms.is_process_running(process.pid)
    assert not platforms.is_process_running(2**70)


@pytest.mark.skipif(not platforms.IS_LINUX, reason="needs sched_setaffinity")
def test_cpu_count_follows_the_affinity_mask():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        assert platforms.count_usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, cpus)
