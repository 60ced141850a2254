"""A part is one kind of thing that is saved, as rows with keys of its own choosing."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Generic, TypeVar

import msgspec

# A key and its row. None deletes.
Row = tuple[str, bytes | None]
_T = TypeVar("_T")


class Sharing(Enum):
    """What a sidecar does with a part while another one, which is running, writes the file."""

    # It starts with a copy.
    COPIED = auto()
    # It starts with a copy, and takes the latest when the other has gone.
    FOLLOWED = auto()
    # As that, and it writes its own changes meanwhile.
    COMMON = auto()
    # It takes nothing until the other has gone, or both would count or send it.
    EXCLUSIVE = auto()


class Part:
    name: str
    sharing = Sharing.COPIED

    def changes(self) -> Iterable[Row]:
        """Since the last call."""
        raise NotImplementedError

    def begin_again(self) -> None:
        """The next changes must be all of it."""
        raise NotImplementedError

    def restore(self, key: str, body: bytes) -> None:
        """From the file. Raises `msgspec.DecodeError` for a row that it cannot read."""
        raise NotImplementedError

    def receive(self, key: str, body: bytes | None) -> None:
        """From the sidecar that this one replaces."""
        if body:
            self.restore(key, body)

    def ahead(self) -> Iterable[Row] | None:
        """All of it, if it is too large to send at the moment of a handover."""
        return None

    def hand_over(self, send: Callable[[str, bytes | None], None]) -> None:
        """Another sidecar has taken over, and has been sent every change so far."""

    def later_changes(self) -> Iterable[Row]:
        """What that sidecar still needs from time to time."""
        return ()

    def predecessor_gone(self) -> None:
        """The sidecar that this one replaced will send no more."""

    def stopped(self) -> None:
        """This sidecar will do no more."""

    def set_kept(self, is_kept: bool) -> None:
        """Whether its changes are reaching the next sidecar."""


class Whole(Part, Generic[_T]):
    """One small value. If it `goes_on`, it is still sent after a handover."""

    def __init__(
        self,
        name: str,
        kind: type[_T],
        get: Callable[[], _T],
        put: Callable[[_T], None],
        sharing: Sharing = Sharing.COPIED,
        *,
        goes_on: bool = False,
    ) -> None:
        self.name, self.sharing = name, sharing
        self._kind, self._get, self._put, self._goes_on = kind, get, put, goes_on
        # What it starts with is no change, and must not overwrite another sidecar's.
        self._last = msgspec.json.encode(get()) if sharing is Sharing.COMMON else None

    def changes(self) -> Iterable[Row]:
        before, self._last = self._last, msgspec.json.encode(self._get())
        return [] if self._last == before else [("", self._last)]

    def begin_again(self) -> None:
        self._last = None

    def restore(self, key: str, body: bytes) -> None:
        self._put(msgspec.json.decode(body, type=self._kind))
        if self.sharing is Sharing.COMMON:
            self._last = msgspec.json.encode(self._get())

    def later_changes(self) -> Iterable[Row]:
        return self.changes() if self._goes_on else ()
