"""Computed values on disk, under keys that are derived from file content, so that renames and copies keep them."""

from __future__ import annotations

import base64
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .serialization import decode_value, encode_value
from .storage import get_cache_directory

_LOCK_TIMEOUT_SECONDS = 10
_MAX_DATABASE_BYTES = 1024**3
_ARRAY_KEY = " array"  # No label starts with a space.


class ContentCache[T]:
    """Values of `value_type` by key, for any thread or process. A cache that cannot be used behaves as if empty.

    `namespace` is part of a file name. It should hold a version number that changes with the values' meaning.
    """

    def __init__(self, namespace: str, value_type: type[T]) -> None:
        self.path = get_cache_directory() / "content" / f"{namespace}.sqlite"
        self._value_type = value_type

    def read(self, keys: Iterable[str]) -> dict[str, T]:
        """Return the values of those `keys` that are stored."""
        query = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"
        if key_list := list(keys):
            with suppress(OSError, sqlite3.Error, ValueError), self._connect() as connection:
                return {
                    key: decode_value(self._value_type, json.loads(text, object_hook=_decode_array), key)
                    for key, text in connection.execute(query, [json.dumps(key_list)])
                }
        return {}

    def write(self, values: Mapping[str, T]) -> None:
        encoded = encode_value(values, keep_arrays=True)
        if rows := [(key, json.dumps(value, default=_encode_array)) for key, value in encoded.items()]:
            with suppress(OSError, sqlite3.Error), self._connect() as connection:
                if self.path.stat().st_size > _MAX_DATABASE_BYTES:
                    connection.execute("DELETE FROM entries WHERE rowid < (SELECT avg(rowid) FROM entries)")
                connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection, connection:
                connection.executescript(
                    "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL;"
                    "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)"
                )
                yield connection
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError:  # The file is corrupt.
                self.path.unlink()
            raise


def _encode_array(array: NDArray[Any]) -> dict[str, Any]:
    return {_ARRAY_KEY: [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]}


def _decode_array(document: dict[str, Any]) -> Any:
    if _ARRAY_KEY not in document:
        return document
    dtype, shape, content = document[_ARRAY_KEY]
    return np.frombuffer(base64.b64decode(content), dtype).reshape(shape)
