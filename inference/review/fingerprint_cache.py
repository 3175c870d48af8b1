"""Image fingerprints of a directory, cached so that a repeated check decodes only new images."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.duplicates import Fingerprint, compute_image_fingerprint
from ...annotation.errors import FileError
from ...annotation.storage import get_cache_directory, open_atomically

_CACHE_VERSION = 1
_MAX_THREAD_COUNT = 8


def load_fingerprints(directory: Path, records: Sequence[ImageRecord]) -> Iterator[Fingerprint | FileError]:
    """Yield one value per record, in order. The cache is also updated when the iterator is closed early."""
    digest = hashlib.sha256(os.fsencode(directory.absolute())).hexdigest()[:32]
    cache_path = get_cache_directory() / "fingerprints" / f"v{_CACHE_VERSION}-{digest}.npz"
    keys = [_get_cache_key(record) for record in records]
    stored = _read_cache(cache_path)
    cache = {key: stored[key] for key in keys if key in stored}
    cached_count = len(cache)
    executor = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREAD_COUNT), "fingerprints")
    try:
        futures = {
            key: executor.submit(compute_image_fingerprint, record)
            for key, record in zip(keys, records, strict=True)
            if key not in cache
        }
        for key in keys:
            try:
                if key in futures:
                    cache[key] = futures[key].result()
                yield cache[key]
            except FileError as error:
                yield error
    finally:
        executor.shutdown(cancel_futures=True)
        if len(cache) > cached_count:
            with suppress(FileError), open_atomically(cache_path, create_parents=True) as file:
                np.savez(file, keys=np.array(list(cache)), fingerprints=np.array(list(cache.values())))


def _get_cache_key(record: ImageRecord) -> str:
    identity = os.fsencode(record.image_path.absolute())
    with suppress(OSError):  # The decoder reports a missing file.
        status = record.image_path.stat()
        identity += f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    return hashlib.sha256(identity).hexdigest()[:32]


def _read_cache(path: Path) -> dict[str, Fingerprint]:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(zip(arrays["keys"].tolist(), arrays["fingerprints"], strict=True))
    except (BadZipFile, EOFError, KeyError, OSError, ValueError):
        return {}
