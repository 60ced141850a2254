"""Offers this sidecar's sockets to one that would replace it, and hands over to the first."""

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

from sidecar.config import Address
from sidecar.journal.layout import JournalRow
from sidecar.logs import fields
from sidecar.proxy.client import ClientConnection
from sidecar.replacement import messages
from sidecar.replacement.channel import Channel, meeting_address
from sidecar.replacement.messages import Offer, PortName, TakeOver
from sidecar.replacement.parts import ReplacedParts
from sidecar.replacement.slots import BorrowedSlots
from sidecar.scheduling.ticket import Ticket

log = logging.getLogger(__name__)

# A transport does not say when its buffer is empty.
_POLL = 0.01
# A connection that cannot be passed on, as one in TLS, is closed once it has been idle this long.
_IDLE_SECONDS = 10.0


def _send_saved(channel: Channel, part: str, key: str, body: bytes | None) -> None:
    channel.send(messages.Saved(part, key, body))


class Handover:
    def __init__(
        self,
        parts: ReplacedParts,
        earlier_tickets: Callable[[], Iterable[Ticket]],
        on_replaced: Callable[[int], None],
    ) -> None:
        """`earlier_tickets` are a predecessor's, and `on_replaced` gets the new process's id."""
        # Set once it has been replaced, and has no connection left.
        self.finished = asyncio.Event()
        self.successor: Channel | None = None
        self._parts, self._earlier_tickets, self._on_replaced = parts, earlier_tickets, on_replaced
        self._meeting: socket.socket | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._journal_handed_over: asyncio.Task[None] | None = None
        self._passed_ports: list[PortName] = []
        self._activated = False

    def offer(self, listen: Address, *, activated: bool) -> None:
        if sys.platform != "linux":
            return
        self._activated, meeting = activated, socket.socket(socket.AF_UNIX)
        try:
            meeting.bind(meeting_address(listen))
            meeting.listen()
        except OSError as error:
            meeting.close()
            log.warning("this sidecar cannot be replaced", extra=fields(reason=error.strerror))
            return
        meeting.setblocking(False)
        asyncio.get_running_loop().add_reader(meeting.fileno(), self._accept, meeting)
        self._meeting = meeting

    async def withdraw(self) -> None:
        """Ends the offer. Afterwards the journal is with whoever will write its last rows."""
        self._close_meeting()
        if self._journal_handed_over:
            await self._journal_handed_over

    async def close(self) -> None:
        self._close_meeting()
        if self.successor:
            await self.successor.flush()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _close_meeting(self) -> None:
        if meeting := self._meeting:
            self._meeting = None
            asyncio.get_running_loop().remove_reader(meeting.fileno())
            meeting.close()

    def _accept(self, meeting: socket.socket) -> None:
        try:
            channel = Channel(meeting.accept()[0])
        except OSError:
            return
        if not channel.is_same_user:
            channel.close()
            return
        self._tasks.add(task := asyncio.create_task(self._meet(channel), name="handover"))
        task.add_done_callback(self._tasks.discard)

    async def _meet(self, channel: Channel) -> None:
        try:
            self._send_offer(channel)
            if not isinstance(wanted := await channel.receive(), TakeOver):
                return
            await self._parts.saved.send_ahead(partial(_send_saved, channel))
            if self.successor:
                channel.send(messages.Refusal("another sidecar has taken over meanwhile"))
            elif self._meeting and channel.is_open:
                await self._hand_over(channel, wanted)
        finally:
            channel.close()

    def _send_offer(self, channel: Channel) -> None:
        parts, urls = self._parts, self._parts.config().urls_by_name
        listening = [(n, each) for n, port in parts.listeners.items() for each in port.sockets]
        offer = Offer(
            version=messages.VERSION,
            ports=[name for name, _ in listening],
            addresses={name: str(port.address) for name, port in parts.listeners.items()},
            activated=self._activated,
            upstreams={
                urls[each.name]: sorted(each.listed_models) if each.ready else None
                for each in parts.upstreams
                if each.name in urls
            },
            journal=str(parts.journal.file) if parts.journal else None,
        )
        channel.send(offer, [each for _, each in listening])

    async def _hand_over(self, channel: Channel, wanted: TakeOver) -> None:
        parts, journal = self._parts, self._parts.journal if wanted.shares_journal else None
        self.successor, self._passed_ports = channel, wanted.ports
        self._close_meeting()
        for listener in parts.listeners.values():
            listener.close()
        parts.proxy.serve_while_draining()
        self._on_replaced(channel.pid)
        # The state first, so that a pause holds the claims.
        parts.saved.hand_over(partial(_send_saved, channel))
        slots = BorrowedSlots(parts.proxy.admission, channel.send, parts.configure)
        slots.begin([*parts.proxy.tickets(), *self._earlier_tickets()])
        if journal:
            channel.send(messages.Runs(journal.runs))
            self._journal_handed_over = asyncio.create_task(self._free_journal(channel))
        channel.send(messages.HandedOver())
        for name, listener in parts.listeners.items():
            listener.port.on_idle = partial(self._pass_on, name)
        self._tasks.add(asyncio.create_task(self._empty_ports(), name="handover"))
        while message := await channel.receive():
            if isinstance(message, messages.Answer):
                with parts.faults.contained("proxy"):
                    slots.answered(message)
        log.warning("the sidecar that took over has gone, so this one finishes alone")
        self._passed_ports = []
        slots.end()
        parts.saved.take_back()
        if journal and self._journal_handed_over:
            await self._journal_handed_over
            journal.take_back()

    async def _free_journal(self, channel: Channel) -> None:
        def send(row: JournalRow) -> None:
            channel.send(messages.Row(row.table, row.at, row.id, row.body, row.run or ""))

        if journal := self._parts.journal:
            await journal.hand_over(send)
        channel.send(messages.JournalFree())

    async def _empty_ports(self) -> None:
        listeners = self._parts.listeners
        while self._parts.proxy.has_work() or any(each.port.open for each in listeners.values()):
            for name, listener in listeners.items():
                for connection in list(listener.port.idle):
                    self._pass_on(name, cast(ClientConnection, connection))
            await asyncio.sleep(_POLL)
        self.finished.set()

    def _pass_on(self, name: PortName, connection: ClientConnection) -> None:
        """If it cannot be passed on, its next response tells the client to open another."""
        connection.closes_after_response = True
        if not connection.is_between_requests:
            return
        parts, channel, idle = self._parts, self.successor, connection.plain_socket
        if not (channel and idle and name in self._passed_ports):
            connection.transport.resume_reading()
            unused = parts.clock.now() - parts.listeners[name].port.idle[connection]
            if unused >= _IDLE_SECONDS and not connection.has_unread_bytes():
                connection.close()
            return
        # Its next request waits in the kernel until the last response has left.
        connection.transport.pause_reading()
        if not connection.unsent_bytes:
            with contextlib.suppress(OSError):  # There is no file to spare for the copy yet.
                channel.send(messages.IdleConnection(name), [idle])
                connection.evict()
