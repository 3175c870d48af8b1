import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from maskcount.annotation.dataset import ImageRecord
from maskcount.annotation.errors import FileError
from maskcount.annotation.locks import EXPIRY_SECONDS, ImageLock, LockedError
from maskcount.annotation.project import read_project


@pytest.fixture
def record(tmp_path):
    return ImageRecord(tmp_path / "a.png", tmp_path / "a.json")


def write_lock(record, host, process_id, age_seconds=0):
    path = ImageLock(record).path
    path.write_text(json.dumps({"version": 1, "user": "ben", "host": host, "process_id": process_id, "token": "t"}))
    os.utime(path, (time.time() - age_seconds,) * 2)


def get_ended_process_id():
    process = subprocess.Popen([sys.executable, "-S", "-c", ""])
    process.wait()
    return process.pid


def test_lock_excludes_another_user_until_it_is_released(record):
    first, second = ImageLock(record, "anna"), ImageLock(record, "ben")
    assert first.acquire()
    assert not second.acquire()
    assert second.get_holder_name() == "anna"
    with pytest.raises(LockedError, match="anna has it open"), second.hold():
        pass
    first.release()
    with second.hold():
        assert second.refresh()
    assert list(record.image_path.parent.iterdir()) == []


def test_one_user_in_one_process_shares_the_lock(record):
    editor_lock = ImageLock(record, "anna")
    assert editor_lock.acquire()
    with ImageLock(record, "anna").hold():
        assert editor_lock.get_holder_name() is None
    assert not ImageLock(record, "ben").acquire()
    editor_lock.release()
    assert not editor_lock.path.exists()


def test_same_user_on_another_host_is_excluded(record):
    write_lock(record, "another-host", os.getpid())
    assert not ImageLock(record, "ben").acquire()


@pytest.mark.skipif(os.name != "posix", reason="elsewhere a lock expires by age only")
def test_lock_of_an_ended_process_is_taken_at_once(record):
    write_lock(record, socket.gethostname(), get_ended_process_id())
    with ImageLock(record, "anna").hold():
        assert ImageLock(record, "ben").get_holder_name() == "anna"


@pytest.mark.parametrize("content", [None, b"", b"[1]", b"\xff"])
def test_lock_expires_without_refresh(record, content):
    write_lock(record, "another-host", 1)
    lock = ImageLock(record, "anna")
    if content is not None:
        lock.path.write_bytes(content)
    assert not lock.acquire()
    os.utime(lock.path, (time.time() - EXPIRY_SECONDS - 5,) * 2)
    assert lock.get_holder_name() is None
    assert lock.acquire()
    lock.release()


def test_holder_of_an_expired_lock_notices_and_leaves_the_successor_alone(record):
    first, second = ImageLock(record, "anna"), ImageLock(record, "ben")
    assert first.acquire()
    os.utime(first.path, (time.time() - EXPIRY_SECONDS - 5,) * 2)
    with second.hold():
        assert not first.refresh()
        first.release()
        assert second.refresh()


def test_missing_directory_is_a_file_error(tmp_path):
    with pytest.raises(FileError, match="cannot create a lock file"):
        ImageLock(ImageRecord(tmp_path / "gone/a.png", tmp_path / "gone/a.json")).acquire()


def test_eight_processes_lose_no_update(tmp_path, fakes):
    records = [fakes.write_image(tmp_path, name, fakes.create_annotation()) for name in "ab"]
    for record in records:  # All processes start by competing for an expired lock.
        write_lock(record, "another-host", 1, EXPIRY_SECONDS + 5)
    names, round_count = [f"user{index}" for index in range(8)], 10
    command = [sys.executable, Path(__file__).with_name("review_teammate.py"), tmp_path]
    processes = [
        subprocess.Popen([*command, name, str(round_count)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for name in names
    ]
    try:
        for process in processes:
            assert process.stdout.readline().strip() == b"ready"
        for process in processes:
            process.stdin.close()
        assert [process.wait(120) for process in processes] == [0] * 8
    finally:
        for process in processes:
            process.kill()
            process.stdout.close()
    for record in records:
        authors = Counter(comment.author for comment in record.read_annotation().comments)
        assert authors == dict.fromkeys(names, round_count)
    assert len(set(read_project(tmp_path).labels)) == 8 * round_count
    assert list(tmp_path.glob(".*")) == []
