"""What waits to go to the store. It has no I/O and no clock."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any, Protocol, TypeVar

import msgspec

from sidecar.fleet.sealing import JunkError

T = TypeVar("T")
Question = dict[str, Any]
# Bounded, so that junk cannot become a time or a count that nothing else could handle.
Number = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


class Query(Protocol):
    """The store's time is ours plus `offset`."""

    def question(self, offset: float) -> Question:
        """Made when it is sent, so that several changes go as one."""

    def answered(self, answer: bytes, offset: float, now: float) -> None:
        """Raises JunkError before it changes anything."""

    def unanswered(self, now: float) -> None:
        """Carry on alone."""


def read_answer(answer: bytes, kind: type[T]) -> T:
    try:
        # The store keeps numbers as text.
        return msgspec.json.decode(answer, type=kind, strict=False)
    except (ValueError, msgspec.DecodeError):
        raise JunkError from None


class Outbox:
    def __init__(self, size: int) -> None:
        self.open = False
        self.dropped = 0
        self.on_query: Callable[[], None] = lambda: None
        self._size = size
        # A dict as an ordered set.
        self._waiting: dict[Query, None] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def send(self, query: Query) -> bool:
        """False if no answer will come."""
        if query in self._waiting:
            return True
        if not self.open or len(self._waiting) >= self._size:
            self.dropped += 1
            return False
        self._waiting[query] = None
        self.on_query()
        return True

    def take(self, most: int) -> list[Query]:
        taken = list(islice(self._waiting, most))
        for query in taken:
            del self._waiting[query]
        return taken
