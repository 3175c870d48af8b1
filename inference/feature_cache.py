"""A least-recently-used cache bounded in bytes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any


class BoundedCache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.byte_count = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get_value(self, key: Hashable) -> Any:
        """Return the value of `key`, or None."""
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def store_value(self, key: Hashable, value: Any, byte_count: int) -> None:
        self.byte_count += byte_count - self._entries.pop(key, (None, 0))[1]
        self._entries[key] = value, byte_count
        while self.byte_count > self.max_bytes:
            self.byte_count -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        self._entries.clear()
        self.byte_count = 0
