"""Label identity: case, white space and Unicode form never make two labels."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Protocol, Self


class _Labelled(Protocol):
    def map_labels(self, get_new_label: Callable[[str], str]) -> Self: ...


def normalize_label(label: str) -> str:
    """Return the form in which `label` is stored: composed, with single spaces between words and none outside."""
    return unicodedata.normalize("NFC", " ".join(label.split()))


@lru_cache(maxsize=4096)
def get_label_key(label: str) -> str:
    """Return a value that is equal for all spellings of one label."""
    return normalize_label(unicodedata.normalize("NFKD", label).casefold())


class LabelSet:
    """Immutable, ordered labels with one spelling each: the first in `names`.

    `renames` maps the former names of renamed labels to their current ones.
    """

    def __init__(self, names: Iterable[str] = (), renames: Mapping[str, str] | None = None) -> None:
        self._spellings: dict[str, str] = {}
        for name in names:
            self._spellings.setdefault(get_label_key(name), normalize_label(name))
        self._renames = {get_label_key(old): new for old, new in (renames or {}).items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._spellings.values())

    def __len__(self) -> int:
        return len(self._spellings)

    def __contains__(self, label: str) -> bool:
        return get_label_key(label) in self._spellings

    def index(self, label: str) -> int:
        return list(self._spellings).index(get_label_key(label))

    def extend(self, names: Iterable[str]) -> LabelSet:
        return LabelSet([*self, *names], self._renames)

    def get_spelling(self, label: str) -> str:
        """Return this set's spelling of `label`, or the normalized `label` if it is not a member."""
        return self._spellings.get(get_label_key(label)) or normalize_label(label)

    def get_current_label(self, label: str) -> str:
        """Like `get_spelling`, for a stored `label` that may have been renamed since."""
        return self.get_spelling(label if label in self else self._renames.get(get_label_key(label), label))

    def respell[T: _Labelled](self, annotation: T) -> T:
        """Return `annotation` with this set's spellings."""
        return annotation.map_labels(self.get_spelling)
