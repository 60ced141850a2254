"""Collects the parts' changes, and gives them to the file or to the sidecar that took over."""

import asyncio
import contextlib
import logging
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec

from sidecar.clock import Clock, wait
from sidecar.logs import fields
from sidecar.observers import Faults
from sidecar.saved_state.disk import Disk
from sidecar.saved_state.file import SERVICE_PART, Found, StateFile
from sidecar.saved_state.part import Part, Sharing
from sidecar.saved_state.service import ServicePart
from sidecar.steps import Steps, at_once, in_turns

log = logging.getLogger(__name__)

_SAVE_SECONDS, _RETRY_SECONDS = 0.5, 5.0
_ROWS_IN_A_STEP = 100
Send = Callable[[str, str, bytes | None], None]


class SavedState:
    def __init__(self, parts: Iterable[Part], clock: Clock, faults: Faults) -> None:
        self._parts = {part.name: part for part in parts}
        self._clock, self._faults, self._disk = clock, faults, Disk()
        self._file: StateFile | None = None
        self._is_open = self._is_replaced = False
        # The file has yet to be read as its last writer left it.
        self._awaits_last_writer = False
        # The file has missed some changes, so all of it must be written again.
        self._is_behind = True
        self._unwritten: dict[tuple[str, str], bytes | None] = {}
        # The parts that have changed here since the file was last read or written.
        self._newer_here: set[str] = set()
        self._retry_at = -math.inf
        self._logged: set[str] = set()
        self._send: Send | None = None
        # Sidecars that are about to take over, and the parts that they are sent ahead.
        self._sends_ahead: list[Send] = []
        self._sent_ahead: set[str] = set()
        self._writing, self._due = asyncio.Lock(), asyncio.Event()

    async def open(self, file: StateFile, *, restore: bool) -> None:
        """It restores nothing if a predecessor has sent its state."""
        self._file, self._awaits_last_writer = file, restore
        with self._disk_trouble():
            await self._open(file, is_late=False)

    def take(self, part: str, key: str, body: bytes | None) -> None:
        """From the sidecar that this one replaces."""
        if part in self._parts:
            with self._reading():
                self._parts[part].receive(key, body)

    def predecessor_gone(self) -> None:
        for part in self._parts.values():
            with self._faults.contained("measuring"):
                part.predecessor_gone()

    async def run(self) -> None:
        while True:
            await wait(self._clock, _SAVE_SECONDS, self._due)
            self._due.clear()
            with self._faults.contained("measuring"):
                await self._save()

    async def write(self) -> None:
        """For the last time. It lets go of the file."""
        self._retry_at = -math.inf
        await self._save()
        if file := self._file:
            for part in self._parts.values():
                with self._faults.contained("measuring"):
                    part.stopped()
            self._file = None
            with contextlib.suppress(OSError):
                await self._disk.do(file.close)

    async def send_ahead(self, send: Send) -> None:
        """The large parts, a little at a time. `hand_over` must follow with no pause."""

        def steps() -> Steps[None]:
            for name, part in self._parts.items():
                with self._faults.contained("measuring"):
                    if (rows := part.ahead()) is not None:
                        self._sent_ahead.add(name)
                        for count, row in enumerate(rows, 1):
                            send(name, *row)
                            if not count % _ROWS_IN_A_STEP:
                                yield

        self._sends_ahead.append(send)
        try:
            await in_turns(steps())
        finally:
            self._sends_ahead.remove(send)

    def hand_over(self, send: Send) -> None:
        """Sends all that was not sent ahead, and later changes in place of writing them."""
        for name, part in self._parts.items():
            if name not in self._sent_ahead:
                part.begin_again()
        self._send = send
        at_once(self._collect())
        self._is_replaced = True
        for name, part in self._parts.items():
            part.hand_over(partial(send, name))
        self._set_kept(True)
        self._due.set()

    def take_back(self) -> None:
        """The sidecar that took over has gone. The file is left for the next one to start from."""
        self._send = None

    async def _open(self, file: StateFile, *, is_late: bool) -> None:
        service = self._parts[SERVICE_PART]
        assert isinstance(service, ServicePart)
        restores = self._awaits_last_writer
        found = await self._disk.do(partial(file.open, service.upstreams() if restores else ()))
        self._is_open = True
        if restores:
            await in_turns(self._restore(found, is_late=is_late))
            service.choose_journal(found.journals_of_others)
        self._set_kept(file.is_writer or not (restores or found.problem))
        if found.problem:
            self._log_trouble(found.problem)

    def _restore(self, found: Found, *, is_late: bool) -> Steps[None]:
        """`is_late`: this sidecar is serving, and has learned things for itself."""
        left_out = {Sharing.COPIED} if is_late else set()
        if found.has_other_writer:
            left_out.add(Sharing.EXCLUSIVE)
        self._awaits_last_writer = found.has_other_writer
        for count, (name, key, body) in enumerate(found.rows, 1):
            if not count % _ROWS_IN_A_STEP:
                yield
            part = self._parts.get(name)
            if part and part.sharing not in left_out and name not in self._newer_here:
                with self._reading():
                    part.restore(key, body or b"")

    async def _save(self) -> None:
        async with self._writing:
            if not self._is_replaced:
                await in_turns(self._collect())
            if (file := self._file) and self._clock.now() >= self._retry_at:
                with self._disk_trouble():
                    await (self._leave(file) if self._is_replaced else self._write(file))
            if self._is_behind and not self._is_replaced:
                self._unwritten = self._common_changes()
            for name, part in self._parts.items() if self._is_replaced else ():
                with self._faults.contained("measuring"):
                    for row in part.later_changes():
                        if self._send:
                            self._send(name, *row)

    async def _write(self, file: StateFile) -> None:
        is_everything = self._is_behind
        if is_everything:
            if not await self._become_writer(file) or self._is_replaced:
                return
            for part in self._parts.values():
                part.begin_again()
            await in_turns(self._collect())
        changes, self._unwritten = self._unwritten, {}
        if changes:
            # Until it is known to be done, since this may fail or be cancelled.
            self._is_behind = True
            await self._disk.do(partial(file.write, changes, is_everything=is_everything))
            self._is_behind = False
            self._set_kept(True)

    async def _become_writer(self, file: StateFile) -> bool:
        if not self._is_open:
            await self._open(file, is_late=True)
        is_writer = await self._disk.do(file.claim)
        if is_writer and self._awaits_last_writer:
            found = await self._disk.do(partial(file.open, ()))
            await in_turns(self._collect())
            await in_turns(self._restore(found, is_late=True))
        elif not is_writer and (changes := self._common_changes()):
            await self._disk.do(partial(file.write, changes))
            self._unwritten = {k: v for k, v in self._unwritten.items() if changes.get(k) != v}
            self._newer_here.clear()
        return is_writer

    async def _leave(self, file: StateFile) -> None:
        """The successor writes from now on."""
        changes, self._unwritten = self._unwritten, {}
        if file.is_writer:
            try:
                if changes and not self._is_behind:
                    await self._disk.do(partial(file.write, changes))
            finally:
                await self._disk.do(file.stop_writing)

    def _collect(self) -> Steps[None]:
        for name, part in self._parts.items():
            if self._is_replaced:
                return
            with self._faults.contained("measuring"):
                for count, (key, body) in enumerate(part.changes(), 1):
                    self._note(part, key, body)
                    if not count % _ROWS_IN_A_STEP:
                        yield
                if part.sharing is Sharing.COMMON and (name, "") in self._unwritten:
                    self._newer_here.add(name)

    def _note(self, part: Part, key: str, body: bytes | None) -> None:
        # To the end, since rows are restored in the order in which they were written.
        self._unwritten.pop((part.name, key), None)
        self._unwritten[part.name, key] = body
        for send in self._sends_ahead if part.name in self._sent_ahead else ():
            send(part.name, key, body)
        if self._send:
            self._send(part.name, key, body)

    def _common_changes(self) -> dict[tuple[str, str], bytes | None]:
        return {
            row: body
            for row, body in self._unwritten.items()
            if self._parts[row[0]].sharing is Sharing.COMMON
        }

    def _set_kept(self, is_kept: bool) -> None:
        for part in self._parts.values():
            part.set_kept(is_kept or self._is_replaced)

    @contextlib.contextmanager
    def _disk_trouble(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._is_behind, self._retry_at = True, self._clock.now() + _RETRY_SECONDS
            self._set_kept(False)
            self._log_trouble(str(error))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        with self._faults.contained("measuring"):
            try:
                yield
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self._log_once("some saved state cannot be read, and is left out", str(error))

    def _log_trouble(self, reason: str) -> None:
        self._log_once("cannot use the saved state, so a restart may forget things", reason)

    def _log_once(self, message: str, reason: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            file = self._file and str(self._file.path)
            log.warning(message, extra=fields(file=file, reason=reason))
