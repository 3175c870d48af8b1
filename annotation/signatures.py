"""Whether a file changed, and whether two files hold the same image."""

from __future__ import annotations

import hashlib
from pathlib import Path

from .errors import translate_os_errors

type FileSignature = tuple[int, int, int, int]

_MAX_FULLY_HASHED_BYTES = 1024**2
# In an uncompressed file, a local change alters neither the size nor the later bytes, so samples could miss it.
_MAX_FULLY_HASHED_UNCOMPRESSED_BYTES = 256 * 1024**2
_UNCOMPRESSED_MAGIC_NUMBERS = (b"II", b"MM", b"BM")
_SAMPLE_COUNT = 8
_SAMPLE_BYTES = 16 * 1024


def get_file_signature(path: Path) -> FileSignature | None:
    """Return a value that changes when the file does, or None if it is unreachable."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def compute_content_digest(content: bytes | None) -> str:
    """Return an empty string for None, which stands for no file."""
    return "" if content is None else hashlib.sha256(content).hexdigest()[:16]


def compute_image_digest(path: Path) -> str:
    """Return a digest that every copy of the image file shares. A large file is sampled. Raises FileError."""
    with translate_os_errors(path, "read the image"), path.open("rb") as file:
        is_uncompressed = file.read(2) in _UNCOMPRESSED_MAGIC_NUMBERS
        byte_count = file.seek(0, 2)
        if byte_count <= (_MAX_FULLY_HASHED_UNCOMPRESSED_BYTES if is_uncompressed else _MAX_FULLY_HASHED_BYTES):
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
        digest = hashlib.sha256(str(byte_count).encode())
        for index in range(_SAMPLE_COUNT):
            file.seek((byte_count - _SAMPLE_BYTES) * index // (_SAMPLE_COUNT - 1))
            digest.update(file.read(_SAMPLE_BYTES))
        return digest.hexdigest()[:24]
