"""Computed values on disk, under keys that are derived from file content, so that renames and copies keep them."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from .storage import get_cache_directory

_LOCK_TIMEOUT_SECONDS = 10
_MAX_DATABASE_BYTES = 1024**3


class ContentCache:
    """JSON values by key, for any thread or process. A cache that cannot be used behaves as if it were empty.

    `namespace` is part of a file name. It should hold a version number that changes with the values' meaning.
    """

    def __init__(self, namespace: str) -> None:
        self.path = get_cache_directory() / "content" / f"{namespace}.sqlite"

    def read(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the values of those `keys` that are stored."""
        query = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"
        if key_list := list(keys):
            with suppress(OSError, sqlite3.Error, ValueError), self._connect() as connection:
                return {key: json.loads(value) for key, value in connection.execute(query, [json.dumps(key_list)])}
        return {}

    def write(self, values: Mapping[str, Any]) -> None:
        if rows := [(key, json.dumps(value)) for key, value in values.items()]:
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
