"""The one least-recently-used cache."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable

import cachetools


class LruCache[K: Hashable, V]:
    """A thread-safe cache whose values' sizes sum to at most `max_size`. A larger value is not stored.

    `get_size` returns the size of a value, such as its byte count. By default every value has size 1.
    """

    def __init__(self, max_size: int, get_size: Callable[[V], int] | None = None) -> None:
        self.max_size = max_size
        self._values = cachetools.LRUCache[K, V](max_size, get_size)
        self._lock = threading.RLock()

    @property
    def size(self) -> int:
        return int(self._values.currsize)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, key: K) -> bool:
        return key in self._values

    def __setitem__(self, key: K, value: V) -> None:
        with self._lock:
            if self._values.getsizeof(value) <= self.max_size:
                self._values[key] = value
            else:
                self._values.pop(key, None)

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._values.get(key)

    def get_or_compute(self, key: K, compute: Callable[[], V]) -> V:
        """Return the value of `key`, storing the result of `compute` if it has none. `compute` holds no lock."""
        value = self.get(key)
        if value is None:
            value = self[key] = compute()
        return value

    def pop(self, key: K) -> V | None:
        with self._lock:
            return self._values.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
