"""Lock files for a directory that several machines share.

They rely only on exclusive file creation, since byte-range locks are unreliable on network file systems.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from .dataset import ImageRecord
from .errors import FileError, describe_os_error
from .model import get_user_name
from .platforms import is_process_running, remove_file
from .serialization import decode_file_value

LOCK_VERSION = 1
REFRESH_INTERVAL_SECONDS = 20
EXPIRY_SECONDS = 120
_MAX_LOCK_FILE_BYTES = 4096


class LockedError(FileError):
    """Another user or process holds the lock of the file."""


class ReadOnlyError(FileError):
    """This user cannot write to the directory of the file."""


@dataclass(frozen=True)
class _LockContent:
    user: str = "another user"
    host: str = ""
    process_id: int = 0
    token: str = ""


# The locks that this process holds, by token. The editor and the review workspace share the lock of one image.
_reference_counts: dict[str, int] = {}
# Each file has its own mutexes, so that I/O on a blocked share delays no other file's lock.
_mutexes: WeakValueDictionary[tuple[Path, str], threading.RLock] = WeakValueDictionary()
_mutexes_mutex = threading.Lock()


def _get_mutex(path: Path, purpose: str) -> threading.RLock:
    with _mutexes_mutex:
        return _mutexes.setdefault((path.absolute(), purpose), threading.RLock())


class FileLock:
    """An advisory lock on `target_path`. Instances with the same process and `user_name` share it.

    A lock expires when its process has ended, or EXPIRY_SECONDS after its last refresh.
    """

    def __init__(self, target_path: Path, user_name: str | None = None) -> None:
        self.target_path = target_path
        self.path = target_path.with_name(f".{target_path.name}.lock")
        self.user_name = user_name or get_user_name()
        self._token: str | None = None
        self._mutex = _get_mutex(self.path, "references")

    @property
    def is_held(self) -> bool:
        """Whether the last `acquire` or `refresh` succeeded and `release` has not been called."""
        return self._token is not None

    def acquire(self) -> bool:
        """Return whether the lock is now held, without waiting. Raises FileError if the directory is not writable."""
        with self._mutex:
            if self.refresh():
                return True
            try:
                content = self._read_content()
                if content is not None and self._is_shared(content):
                    self._add_reference(content.token)
                    return self.refresh()
                if content is not None and not (self._is_expired(content) and self._remove_expired(content)):
                    return False
                return self._create_file()
            except OSError as error:
                error_type = ReadOnlyError if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) else FileError
                raise error_type(self.target_path, f"cannot create a lock file: {describe_os_error(error)}") from error

    def refresh(self) -> bool:
        """Renew the lock; call it every REFRESH_INTERVAL_SECONDS. Return False if it is not held any more."""
        with self._mutex:
            with suppress(OSError):
                if self._owns_file():
                    os.utime(self.path)
                    return True
            self.release()
            return False

    def release(self) -> None:
        with self._mutex:
            if self._token is None:
                return
            _reference_counts[self._token] -= 1
            if not _reference_counts[self._token]:
                del _reference_counts[self._token]
                with suppress(OSError):
                    if self._owns_file():
                        remove_file(self.path)
            self._token = None

    def get_holder_name(self) -> str | None:
        """Return the user whose lock makes `acquire` fail, or None."""
        try:
            content = self._read_content()
            if content is None or self._is_shared(content) or self._is_expired(content):
                return None
        except OSError:
            return None
        return content.user

    @contextmanager
    def hold(self, timeout_seconds: float = 0, *, allow_read_only: bool = False) -> Iterator[bool]:
        """Hold the lock during the block, also against this process's other threads that call `hold`.

        Raises LockedError if it is not free within `timeout_seconds`. With `allow_read_only`, a directory that is not
        writable yields False instead of raising ReadOnlyError.
        """
        with _get_mutex(self.path, "block"):
            try:
                self._wait_until_acquired(time.monotonic() + timeout_seconds)
            except ReadOnlyError:
                if not allow_read_only:
                    raise
            try:
                yield self.is_held
            finally:
                self.release()

    def _wait_until_acquired(self, deadline: float) -> None:
        while not self.acquire():
            if time.monotonic() >= deadline:
                raise LockedError(self.target_path, f"{self.get_holder_name() or _LockContent.user} has it open")
            time.sleep(random.uniform(0.005, 0.03))

    def _add_reference(self, token: str) -> None:
        self._token = token
        _reference_counts[token] = _reference_counts.get(token, 0) + 1

    def _create_file(self) -> bool:
        content = _LockContent(self.user_name, socket.gethostname(), os.getpid(), secrets.token_hex(8))
        try:
            with self.path.open("x", encoding="utf-8") as file:
                json.dump({"version": LOCK_VERSION, **asdict(content)}, file)
        except FileExistsError:
            return False
        self._add_reference(content.token)
        return True

    def _read_content(self) -> _LockContent | None:
        try:
            with self.path.open("rb") as file:
                return decode_file_value(_LockContent, json.loads(file.read(_MAX_LOCK_FILE_BYTES)), "lock", self.path)
        except FileNotFoundError:
            return None
        except (FileError, PermissionError, RecursionError, ValueError):
            return _LockContent()  # The holder has not finished writing, or crashed while writing.

    def _owns_file(self) -> bool:
        content = self._read_content() if self._token else None
        return content is not None and content.token == self._token

    def _is_shared(self, content: _LockContent) -> bool:
        is_own_process = content.token in _reference_counts and content.process_id == os.getpid()
        return is_own_process and content.user == self.user_name

    def _is_expired(self, content: _LockContent) -> bool:
        if content.host == socket.gethostname() and not is_process_running(content.process_id):
            return True
        return _measure_file_age(self.path) > EXPIRY_SECONDS

    def _remove_expired(self, content: _LockContent) -> bool:
        """Of the processes that found `content` expired, let one remove it, so that none removes its successor."""
        digest = hashlib.sha256(f"{self.path.name} {content.token}".encode(errors="replace")).hexdigest()[:16]
        marker_path = self.path.with_name(f".{digest}.takeover.lock")
        if _measure_file_age(marker_path) > EXPIRY_SECONDS:
            marker_path.unlink(missing_ok=True)
        try:
            marker_path.touch(exist_ok=False)
        except FileExistsError:
            return False
        try:
            is_expired = self._read_content() == content and self._is_expired(content)
            if is_expired:
                remove_file(self.path)
            return is_expired
        finally:
            marker_path.unlink(missing_ok=True)


class ImageLock(FileLock):
    """The lock on the annotation of an image. An image that another user has locked is read-only."""

    def __init__(self, record: ImageRecord, user_name: str | None = None) -> None:
        super().__init__(record.annotation_path, user_name)


def _measure_file_age(path: Path) -> float:
    """Return the seconds since `path` was modified, by the file server's clock; 0 if it does not exist."""
    try:
        modification_time = path.stat().st_mtime
    except FileNotFoundError:
        return 0
    probe_path = path.with_name(f".{secrets.token_hex(6)}.maskcount.tmp")
    probe_path.touch()
    try:
        return probe_path.stat().st_mtime - modification_time
    finally:
        probe_path.unlink()
