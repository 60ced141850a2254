"""A sorted list from which any item can be taken."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Ranked(Generic[T]):
    """Keys must be unique, and must not change while their item is in the list."""

    __slots__ = ("_items", "_key", "_keys")

    def __init__(self, key: Callable[[T], tuple[float, ...]]) -> None:
        self._key = key
        self._keys: list[tuple[float, ...]] = []
        self._items: list[T] = []

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __getitem__(self, position: int) -> T:
        return self._items[position]

    def count_before(self, item: T) -> int:
        return bisect_left(self._keys, self._key(item))

    def add(self, item: T) -> None:
        key = self._key(item)
        position = bisect_left(self._keys, key)
        self._keys.insert(position, key)
        self._items.insert(position, item)

    def discard(self, item: T) -> None:
        position = self.count_before(item)
        if position < len(self._items) and self._items[position] is item:
            del self._keys[position], self._items[position]
