"""Grouping and interleaving of items. Both keep the items' order."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, zip_longest


def group_items[T, K: Hashable](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    """Unlike `itertools.groupby`, it needs no sorted `items`. The keys are in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups


def interleave_items[T](groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first item of each group, then the second, and so on. No item may be None."""
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)
