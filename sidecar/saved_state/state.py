"""Collects the parts' changes, and gives them to the file or to the sidecar that took over."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

import msgspec

from sidecar.clock import Clock, wait
from sidecar.logs import fields
from sidecar.observers import Faults
from sidecar.saved_state.file import StateFile

log = logging.getLogger(__name__)

_SAVE_SECONDS = 0.5
_T = TypeVar("_T")


class Part(Protocol):
    name: str

    def changes(self) -> Iterable[tuple[str, bytes | None]]:
        """By key, since the last call. None deletes."""

    def restore(self, key: str, body: bytes | None) -> None: ...

    def hand_over(self) -> None:
        """Another sidecar has taken over. The next changes must give it all that it needs."""


class Whole(Generic[_T]):
    """A part that is one small value. After a handover it is sent once, unless it `goes_on`."""

    def __init__(
        self,
        name: str,
        kind: type[_T],
        get: Callable[[], _T],
        put: Callable[[_T], None],
        *,
        goes_on: bool = False,
    ) -> None:
        self.name, self._kind, self._get, self._put, self._goes_on = name, kind, get, put, goes_on
        self._last: bytes | None = None
        self._is_replaced = False

    def changes(self) -> Iterable[tuple[str, bytes | None]]:
        if self._is_replaced and self._last and not self._goes_on:
            return []
        before, self._last = self._last, msgspec.json.encode(self._get())
        return [] if self._last == before else [("", self._last)]

    def restore(self, key: str, body: bytes | None) -> None:
        if body:
            self._put(msgspec.json.decode(body, type=self._kind))

    def hand_over(self) -> None:
        self._is_replaced, self._last = True, None


class SavedState:
    def __init__(self, parts: Iterable[Part], clock: Clock, faults: Faults) -> None:
        self._parts = {part.name: part for part in parts}
        self._clock, self._faults = clock, faults
        self._file: StateFile | None = None
        self._unwritten: dict[tuple[str, str], bytes | None] = {}
        self._send: Callable[[str, str, bytes | None], None] | None = None

    async def open(self, file: StateFile, *, restore: bool) -> None:
        """It restores nothing if a predecessor has sent its state."""
        self._file = file
        try:
            saved = await asyncio.to_thread(file.read) if restore else {}
        except (OSError, sqlite3.Error) as error:
            log.warning("cannot read the saved state", extra=fields(reason=str(error)))
            return
        for (part, key), body in saved.items():
            self.take(part, key, body)

    def take(self, part: str, key: str, body: bytes | None) -> None:
        with self._faults.contained("measuring"):
            if part in self._parts:
                self._parts[part].restore(key, body)

    async def run(self) -> None:
        while True:
            await wait(self._clock, _SAVE_SECONDS, asyncio.Event())
            await self.write()

    def save(self) -> None:
        for name, part in self._parts.items():
            with self._faults.contained("measuring"):
                for key, body in part.changes():
                    if self._send:
                        self._send(name, key, body)
                    else:
                        self._unwritten[name, key] = body

    async def write(self) -> None:
        self.save()
        changes, self._unwritten = self._unwritten, {}
        if self._file and changes:
            try:
                await asyncio.to_thread(self._file.write, changes)
            except (OSError, sqlite3.Error):
                self._unwritten = changes | self._unwritten

    def hand_over(self, send: Callable[[str, str, bytes | None], None]) -> None:
        """Sends everything now, and each later change in place of writing it."""
        self._send, self._unwritten = send, {}
        for part in self._parts.values():
            part.hand_over()
        self.save()

    def take_back(self) -> None:
        """The sidecar that took over has gone."""
        self._send = self._file = None
