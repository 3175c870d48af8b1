"""Atomic writes, bounded reads and the per-user directories."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs

from .errors import FileError, describe_os_error, translate_os_errors
from .limits import MAX_ANNOTATION_FILE_BYTES
from .platforms import remove_file, replace_file, retry_sharing_violation


def get_data_directory() -> Path:
    """Return the directory of the user's models, exemplar sets, recovery files and logs."""
    return Path(os.environ.get("MASKCOUNT_DATA_DIRECTORY") or platformdirs.user_data_dir("maskcount", appauthor=False))


def get_cache_directory() -> Path:
    """Return the directory of files that can be computed again."""
    return Path(
        os.environ.get("MASKCOUNT_CACHE_DIRECTORY") or platformdirs.user_cache_dir("maskcount", appauthor=False)
    )


@contextmanager
def open_atomically(path: Path, *, create_parents: bool = False) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` when the block ends. A failure or a kill leaves `path` unchanged.

    `create_parents` is off by default: recreating the mount point of a removed card would hide the removal.
    """
    target_path = path.resolve()
    temporary_path = target_path.with_name(f".{secrets.token_hex(6)}.maskcount.tmp")
    try:
        if create_parents:
            target_path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(target_path, temporary_path)
        replace_file(temporary_path, target_path)
    except OSError as error:
        raise FileError(path, f"cannot write: {describe_os_error(error)}") from error
    finally:
        with suppress(OSError):
            remove_file(temporary_path)


def write_atomically(path: Path, content: bytes, *, create_parents: bool = False) -> None:
    with open_atomically(path, create_parents=create_parents) as file:
        file.write(content)


def read_bytes(path: Path, max_bytes: int = MAX_ANNOTATION_FILE_BYTES) -> bytes:
    with translate_os_errors(path, "read"):
        byte_count = path.stat().st_size
        if byte_count > max_bytes:
            raise FileError(path, f"file size {byte_count:,} bytes exceeds the limit of {max_bytes:,} bytes")
        return retry_sharing_violation(path.read_bytes)


def read_text(path: Path, max_bytes: int = MAX_ANNOTATION_FILE_BYTES) -> str:
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _create_encoding_error(path, error) from error


def _create_encoding_error(path: Path, error: UnicodeDecodeError) -> FileError:
    return FileError(path, f"the text encoding is not UTF-8 (byte {error.start}); save the file as UTF-8")


def parse_json(content: bytes, path: Path) -> Any:
    """Parse the content of the JSON file `path`."""
    try:
        return json.loads(content)
    except UnicodeDecodeError as error:
        raise _create_encoding_error(path, error) from error
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"invalid JSON: {error}") from error


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)
