"""The sidecar that this one replaces, as this one sees it."""

import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Self

from sidecar.config import Address
from sidecar.journal.layout import JournalRow, Table
from sidecar.probes.upstream_set import FIRST_CHECK_WITHIN, loss_of_service
from sidecar.replacement import messages
from sidecar.replacement.channel import Channel, meeting_address
from sidecar.replacement.messages import Message, Offer, PortName
from sidecar.replacement.parts import ReplacedParts
from sidecar.replacement.slots import LentSlots

_ANSWERS_WITHIN = 30.0


class ReplaceError(Exception):
    pass


class Predecessor:
    def __init__(self, channel: Channel, offer: Offer, parts: ReplacedParts) -> None:
        self.offer, self.pid = offer, channel.pid
        self.slots = LentSlots(parts.proxy.admission, channel.send, parts.clock)
        self._channel, self._parts = channel, parts
        self._sockets = [(port, channel.sockets.popleft()) for port in offer.ports]
        self._taken: set[PortName] = set()

    @classmethod
    async def find(cls, parts: ReplacedParts) -> Self | None:
        """None if no sidecar listens on this one's address. Raises `ReplaceError`."""
        if sys.platform != "linux":
            raise ReplaceError("--replace needs Linux")
        listen, connection = parts.config().listen, socket.socket(socket.AF_UNIX)
        connection.settimeout(_ANSWERS_WITHIN)
        if connection.connect_ex(meeting_address(listen)):
            connection.close()
            return None
        channel = Channel(connection)
        try:
            if not channel.is_same_user:
                raise ReplaceError(f"the sidecar on {listen} belongs to another user")
            offer = await asyncio.wait_for(channel.receive(), _ANSWERS_WITHIN)
            if isinstance(offer, Offer) and offer.version == messages.VERSION:
                return cls(channel, offer, parts)
            if offer is not None:
                raise ReplaceError(f"the sidecar on {listen} is of a release that needs a restart")
        except TimeoutError:
            channel.close()
            raise ReplaceError(f"the sidecar on {listen} does not answer") from None
        except ReplaceError:
            channel.close()
            raise
        return None

    def sockets_for(self, port: PortName, address: Address) -> list[socket.socket]:
        """Its listening sockets, if it has this port on this address."""
        theirs = self.offer.addresses.get(port)
        if theirs is None or meeting_address(Address.parse(theirs)) != meeting_address(address):
            return []
        self._taken.add(port)
        return [
            socket.socket(fileno=os.dup(each.fileno()))
            for name, each in self._sockets
            if name == port
        ]

    async def take_over(self) -> bool:
        """False if it has exited instead. Raises `ReplaceError`, and then it goes on as it was."""
        config, journal = self._parts.config(), self._parts.journal
        await self._check_upstreams()
        theirs = self.offer.journal
        shares = bool(journal and theirs and journal.continues(Path(theirs)))
        if journal and not shares and (problem := await journal.try_to_start()):
            raise ReplaceError(f"cannot write the journal {journal.file}: {problem}")
        ports = [port for port in self._taken if not (config.tls and port == "listen")]
        self._close_sockets()
        self._channel.send(messages.TakeOver(ports, shares))
        while message := await self._channel.receive():
            if isinstance(message, messages.Refusal):
                raise ReplaceError(message.reason)
            if isinstance(message, messages.HandedOver):
                return True
            self._handle(message)
        self.slots.release_all()
        return False

    async def serve(self) -> None:
        """Its slots, rows and connections, until it exits."""
        try:
            while message := await self._channel.receive():
                self._handle(message)
        finally:
            self.close()
            self.slots.release_all()
            self._parts.saved.predecessor_gone()
            if journal := self._parts.journal:
                journal.write_for([])
                journal.start()

    def close(self) -> None:
        self._close_sockets()
        self._channel.close()

    async def _check_upstreams(self) -> None:
        parts, theirs = self._parts, self.offer.upstreams
        urls = parts.config().urls_by_name
        checks = {name: asyncio.create_task(parts.probes.check_health(name)) for name in urls}
        await asyncio.wait(checks.values(), timeout=FIRST_CHECK_WITHIN)
        for status in parts.upstreams:
            # A busy engine can be slow to answer, and must not look down for that.
            if (
                checks[status.name].cancel()
                and (models := theirs.get(urls[status.name])) is not None
            ):
                status.ready, status.listed_models = True, frozenset(models)
        unready = [s.name for s in parts.upstreams if not s.ready and urls[s.name] not in theirs]
        before = {url: models for url, models in theirs.items() if models is not None}
        if loss := loss_of_service(before, parts.upstreams, unready):
            raise ReplaceError(f"{loss}, so the running sidecar goes on")

    def _close_sockets(self) -> None:
        while self._sockets:
            self._sockets.pop()[1].close()

    def _handle(self, message: Message) -> None:
        parts, journal = self._parts, self._parts.journal
        with parts.faults.contained("proxy"):
            match message:
                case messages.Claim():
                    self.slots.claimed(message)
                case messages.Release(number):
                    self.slots.released(number)
                case messages.Saved(part, key, body):
                    parts.saved.take(part, key, body)
                # At the open-file limit, the kernel closes the socket that came with it.
                case messages.IdleConnection(port) if self._channel.sockets:
                    parts.listeners[port].adopt(self._channel.sockets.popleft())
                case messages.Row(table, at, row_id, body, run) if journal:
                    journal.add_row(JournalRow(Table(table), at, row_id, body, run))
                case messages.Runs(names) if journal:
                    journal.write_for(names)
                case messages.JournalFree() if journal:
                    journal.start()
