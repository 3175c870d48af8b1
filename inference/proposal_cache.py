"""The network's proposals on disk, keyed by a digest of their inputs. A missing or damaged entry is a cache miss."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..annotation.errors import FileError
from ..annotation.proposal import Proposal
from ..annotation.serialization import decode_file_value, encode_value
from ..annotation.storage import get_cache_directory, write_atomically

MAX_CACHE_BYTES = 4 * 1024**3
_METADATA_KEY = "proposal"


class ProposalCache:
    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._directory = get_cache_directory() / "proposals"
        self._max_bytes = max_bytes
        self._free_bytes = 0

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}.safetensors"

    def read_proposal(self, key: str) -> Proposal | None:
        try:
            with safe_open(self._get_path(key), "np") as file:
                values = json.loads(file.metadata()[_METADATA_KEY])
                values |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
            with suppress(OSError):
                os.utime(self._get_path(key))
            return decode_file_value(Proposal, values, "proposal", self._get_path(key))
        except (FileError, KeyError, OSError, SafetensorError, TypeError, ValueError):
            return None

    def write_proposal(self, key: str, proposal: Proposal) -> None:
        values = encode_value(proposal, keep_arrays=True)
        arrays = {name: np.ascontiguousarray(value) for name, value in values.items() if isinstance(value, np.ndarray)}
        header = {name: value for name, value in values.items() if name not in arrays}
        content = save(arrays, {_METADATA_KEY: json.dumps(header)})
        with suppress(FileError, OSError):
            write_atomically(self._get_path(key), content, create_parents=True)
            self._free_bytes -= len(content)
            if self._free_bytes < 0:
                self._evict_entries()

    def _evict_entries(self) -> None:
        """Delete the least recently used entries until a tenth of the capacity is free."""
        entries = sorted(
            ((path.stat(), path) for path in self._directory.glob("*.safetensors")), key=lambda entry: entry[0].st_mtime
        )
        self._free_bytes = self._max_bytes - sum(status.st_size for status, _ in entries)
        for status, path in entries[:-1]:
            if self._free_bytes >= self._max_bytes // 10:
                break
            path.unlink(missing_ok=True)
            self._free_bytes += status.st_size
