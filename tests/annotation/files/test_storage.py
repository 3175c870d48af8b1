import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.errors import FileError
from maskcount.annotation.platforms import IS_WINDOWS
from maskcount.annotation.storage import read_bytes, write_atomically

WRITE_AND_WAIT = """
import sys
from pathlib import Path
from maskcount.annotation.storage import open_atomically, write_atomically
write_atomically(Path(sys.argv[1]), b"saved edit")
with open_atomically(Path(sys.argv[1])) as file:
    file.write(b"partial")
    file.flush()
    print(flush=True)
    input()
"""


def test_kill_during_a_save_keeps_the_previous_save(tmp_path):
    command = [sys.executable, "-c", WRITE_AND_WAIT, tmp_path / "a.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
        process.wait()
    assert (tmp_path / "a.json").read_bytes() == b"saved edit"
    assert find_image_records(tmp_path) == []


@pytest.mark.parametrize(
    ("owner", "name", "code"), [(os, "fsync", errno.ENOSPC), (Path, "open", errno.EROFS), (os, "replace", errno.EACCES)]
)
def test_failed_save_names_the_cause_and_keeps_the_file(tmp_path, monkeypatch, owner, name, code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    (tmp_path / "a.json").write_bytes(b"old")
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        with pytest.raises(FileError, match=rf"a\.json: cannot write: {os.strerror(code)}"):
            write_atomically(tmp_path / "a.json", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_vanished_directory_is_not_recreated(tmp_path):
    with pytest.raises(FileError, match="No such file"):
        write_atomically(tmp_path / "card" / "a.json", b"new")
    assert not (tmp_path / "card").exists()


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no mode bits, and links need a privilege")
def test_save_keeps_links_and_permissions(tmp_path):
    target_path = tmp_path / "target.json"
    target_path.touch()
    target_path.chmod(0o660)
    (tmp_path / "a.json").symlink_to(target_path)
    write_atomically(tmp_path / "a.json", b"new")
    assert (target_path.read_bytes(), target_path.stat().st_mode & 0o777) == (b"new", 0o660)


def test_file_past_the_size_limit_is_refused(tmp_path):
    (tmp_path / "a.json").write_bytes(b"12345")
    with pytest.raises(FileError, match="5 bytes exceeds the limit of 4"):
        read_bytes(tmp_path / "a.json", 4)
