"""What is kept per image directory: cached inspections, model counts, groups and spot checks.

It is a SQLite file in the user's data directory, so the image directory may be read-only and is never changed.
"""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ...annotation.errors import FileError
from ...annotation.storage import get_data_directory

STORE_VERSION = 1
_LOCK_TIMEOUT_SECONDS = 30


class CountStore:
    """JSON values by namespace and key. Each write is one transaction; any thread or process may call."""

    def __init__(self, directory: Path) -> None:
        digest = hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:24]
        self.path = get_data_directory() / "counts" / f"{digest}.sqlite"

    def read_values(self, namespace: str) -> dict[str, Any]:
        with self._connect() as connection:
            rows = connection.execute("SELECT key, value FROM entries WHERE namespace = ? ORDER BY rowid", [namespace])
            return {json.loads(key): json.loads(value) for key, value in rows}

    def write_values(self, namespace: str, values: Mapping[str, Any]) -> None:
        """A value of None deletes its key."""
        # Keys are JSON-encoded because a file name need not be valid Unicode.
        written = [(namespace, json.dumps(key), json.dumps(item)) for key, item in values.items() if item is not None]
        deleted = [(namespace, json.dumps(key)) for key, item in values.items() if item is None]
        with self._connect() as connection:
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", written)
            connection.executemany("DELETE FROM entries WHERE namespace = ? AND key = ?", deleted)

    def delete_namespace(self, namespace: str) -> None:
        with self._connect() as connection:
            connection.execute("DELETE FROM entries WHERE namespace = ?", [namespace])

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection, connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                if version == 0:
                    connection.execute(
                        "CREATE TABLE IF NOT EXISTS entries (namespace, key, value, PRIMARY KEY (namespace, key))"
                    )
                    connection.execute(f"PRAGMA user_version = {STORE_VERSION}")
                elif version != STORE_VERSION:
                    raise FileError(self.path, f"count store version {version} is not supported; update MaskCount")
                yield connection
        except (OSError, sqlite3.Error, json.JSONDecodeError) as error:
            raise FileError(self.path, f"cannot use the count store: {error}") from error
