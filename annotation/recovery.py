"""The lowest level of the write path: a write reaches its file or waits in a recovery file, which every read sees."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from .errors import FileError, StaleFileError, translate_os_errors
from .platforms import remove_file
from .signatures import compute_content_digest, get_file_signature
from .storage import get_data_directory, read_bytes, read_json, write_atomically

PROJECT_DATA_DIRECTORY_NAME = "maskcount-project-files"
"""The one directory that a write may create."""
RECOVERY_VERSION = 1
_VERSION_KEY = "maskcount_recovery"


@dataclass(frozen=True)
class Write:
    path: Path
    content: bytes
    known_digests: frozenset[str]
    """Digests of the versions of the file that `content` supersedes."""
    image_path: Path | None = None
    """None for a file of the project, which all users share: there a version that is not known takes precedence."""
    needs_image_file: bool = False
    """The write waits until its image exists; for a file of the project, until the directory has any entry."""


def get_recovery_directory() -> Path:
    return get_data_directory() / "recovery"


def get_recovery_path(path: Path) -> Path:
    return get_recovery_directory() / f"{compute_content_digest(os.fsencode(path.absolute()))}.json"


def read_stored_content(path: Path) -> bytes | None:
    """Return the content of the file itself, or None if it does not exist."""
    return read_bytes(path) if os.path.lexists(path) else None


def read_deferred_write(path: Path) -> Write | None:
    recovery_path = get_recovery_path(path)
    if os.path.lexists(recovery_path):
        with suppress(FileError):  # Another thread may just have committed and removed it.
            write = _read_recovery_file(recovery_path)
            if write.image_path or compute_content_digest(read_stored_content(path)) in write.known_digests:
                return write
    return None


def read_latest_content(path: Path) -> bytes | None:
    """Return the content that waits for `path`, else that of the file, else None. Raises FileError."""
    write = read_deferred_write(path)
    return write.content if write else read_stored_content(path)


def list_deferred_writes() -> Iterator[Write]:
    for recovery_path in get_recovery_directory().glob("*.json"):
        with suppress(FileError):
            yield _read_recovery_file(recovery_path)


def defer_write(write: Write) -> None:
    document = {
        _VERSION_KEY: RECOVERY_VERSION,
        "image_path": write.image_path and str(write.image_path),
        "annotation_path": str(write.path),
        "known_digests": sorted(write.known_digests),
        "needs_image_file": write.needs_image_file,
        "content": write.content.decode(),
    }
    write_atomically(get_recovery_path(write.path), json.dumps(document).encode(), create_parents=True)


def discard_deferred_write(path: Path) -> None:
    with suppress(OSError):
        remove_file(get_recovery_path(path))


def commit_write(write: Write) -> Path | None:
    """Write the file. If another writer has changed it, return the path of the copy that keeps the losing version."""
    is_project_data = write.path.parent.name == PROJECT_DATA_DIRECTORY_NAME
    # An unmounted card leaves an empty, writable mount point, in which the file would be hidden later.
    if write.needs_image_file and write.image_path and get_file_signature(write.image_path) is None:
        cause = "is no longer reachable" if _is_empty(write.image_path.parent) else "was renamed, moved or deleted"
        raise FileError(write.image_path, f"the image {cause}")
    if write.needs_image_file and not write.image_path and _is_empty(write.path.parents[1 if is_project_data else 0]):
        raise FileError(write.path, "its directory is no longer reachable")
    stored_content, copy_path = read_stored_content(write.path), None
    if stored_content != write.content:
        if stored_content is not None and compute_content_digest(stored_content) not in write.known_digests:
            copy_path = write_conflict_copy(write.path, stored_content if write.image_path else write.content)
        if write.image_path or not copy_path:
            write_atomically(write.path, write.content, create_parents=is_project_data)
    with suppress(FileError):
        deferred_content = _read_recovery_file(get_recovery_path(write.path)).content
        if deferred_content == write.content or compute_content_digest(deferred_content) in write.known_digests:
            discard_deferred_write(write.path)
    return copy_path


def replace_content(
    path: Path, old_content: bytes | None, new_content: bytes | None, *, is_deferred: bool, image_path: Path | None
) -> None:
    """Replace the latest content of `path`, where None is no file. Raises StaleFileError if it is not `old_content`."""
    # Other tools ignore the lock, so the content is compared immediately before it is replaced.
    deferred = read_deferred_write(path)
    if (deferred.content if deferred else read_stored_content(path)) != old_content:
        raise StaleFileError(path, "it has a newer edit, which this change would overwrite")
    if deferred and new_content == read_stored_content(path):
        discard_deferred_write(path)
    elif new_content is not None:
        known_digests = frozenset([compute_content_digest(old_content), *(deferred.known_digests if deferred else ())])
        write = Write(
            path, new_content, known_digests, image_path, needs_image_file=deferred is not None or is_deferred
        )
        (defer_write if is_deferred else commit_write)(write)
    else:
        with translate_os_errors(path, "delete"):
            remove_file(path)


def write_conflict_copy(path: Path, content: bytes) -> Path:
    """Write `content` beside `path`, under a suffix that no tool takes for an annotation."""
    suffix = f"conflict-{datetime.now():%Y%m%d-%H%M%S}-{compute_content_digest(content)[:4]}"
    copy_path = path.with_name(f"{path.name}.{suffix}")
    write_atomically(copy_path, content)
    return copy_path


def _is_empty(directory: Path) -> bool:
    return not any(directory.glob("[!.]*"))


def _read_recovery_file(recovery_path: Path) -> Write:
    document = read_json(recovery_path)
    try:
        if document[_VERSION_KEY] != RECOVERY_VERSION:
            raise ValueError(f"version {document[_VERSION_KEY]!r} is not supported; update MaskCount")
        return Write(
            Path(document["annotation_path"]),
            document["content"].encode(),
            frozenset(document["known_digests"]),
            document["image_path"] and Path(document["image_path"]),
            bool(document["needs_image_file"]),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FileError(recovery_path, f"malformed recovery file: {type(error).__name__}: {error}") from error
