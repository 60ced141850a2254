"""Sorted lists from which any item can be taken."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Ranked(list[T]):
    """Keys must be unique, and must not change while their item is in the list.

    It is a list so that reading it is quick. Change it only with `add` and `discard`.
    """

    __slots__ = ("_key", "_keys")

    def __init__(self, key: Callable[[T], tuple[float, ...]]) -> None:
        self._key = key
        self._keys: list[tuple[float, ...]] = []

    def count_before(self, item: T) -> int:
        return bisect_left(self._keys, self._key(item))

    def count_below(self, key: tuple[float, ...]) -> int:
        return bisect_left(self._keys, key)

    def add(self, item: T) -> None:
        key, keys = self._key(item), self._keys
        position = bisect_left(keys, key) if keys and key < keys[-1] else len(keys)
        keys.insert(position, key)
        self.insert(position, item)

    def discard(self, item: T) -> None:
        position = 0 if self and self[0] is item else self.count_before(item)
        if position < len(self) and self[position] is item:
            del self._keys[position], self[position]


class LazilyRanked(Generic[T]):
    """For items whose keys change often. They are sorted only when the order is read."""

    def __init__(self, key: Callable[[T], tuple[float, ...]]) -> None:
        self.members: dict[T, None] = {}
        self._key = key
        self._changed: dict[T, None] = {}
        self._sorted_by: dict[T, tuple[float, ...]] = {}
        self._ranked: Ranked[T] = Ranked(self._sorted_by.__getitem__)

    def put(self, item: T) -> None:
        """Adds the item, or notes that its key has changed."""
        self.members[item] = self._changed[item] = None

    def drop(self, item: T) -> None:
        del self.members[item]
        self._changed.pop(item, None)
        if item in self._sorted_by:
            self._ranked.discard(item)
            del self._sorted_by[item]

    def lowest(self) -> T:
        return next(iter(self.members)) if len(self.members) == 1 else self.ranked()[0]

    def ranked(self) -> Ranked[T]:
        for item in self._changed:
            if item in self._sorted_by:
                self._ranked.discard(item)
            self._sorted_by[item] = self._key(item)
            self._ranked.add(item)
        self._changed.clear()
        return self._ranked
