"""A sorted list from which any item can be taken."""

from bisect import bisect_left
from collections.abc import Callable
from typing import TypeVar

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

    def add(self, item: T) -> None:
        key, keys = self._key(item), self._keys
        position = bisect_left(keys, key) if keys and key < keys[-1] else len(keys)
        keys.insert(position, key)
        self.insert(position, item)

    def discard(self, item: T) -> None:
        position = 0 if self and self[0] is item else self.count_before(item)
        if position < len(self) and self[position] is item:
            del self._keys[position], self[position]
