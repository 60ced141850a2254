"""Accepts a port's connections.

The event loop's own server takes one in each turn, so on a busy loop thousands wait unseen in the
kernel's queue. It also shows no socket until a TLS handshake is over.
"""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import Callable, Sequence

from sidecar.config import Address
from sidecar.proxy.client import ClientConnection
from sidecar.proxy.port import Port
from sidecar.proxy.watchdog import NO_HANDSHAKE_LIMIT

# The kernel lowers this to its own maximum. The usual 128 drops connections in a burst.
_BACKLOG = 65535
# Each is a request to start in the next turn, which running streams wait for.
_ACCEPTS_PER_TURN = 32
_TRY_AGAIN_AFTER = 0.02


class Listener:
    def __init__(
        self,
        port: Port,
        new_connection: Callable[[], ClientConnection],
        tls: ssl.SSLContext | None = None,
        drops_stalled_after: float | None = None,
    ) -> None:
        self.sockets: list[socket.socket] = []
        self.port = port
        self.address: Address | None = None
        self._new_connection = new_connection
        self._tls, self._drops_stalled_after = tls, drops_stalled_after
        self._is_accepting = False
        self._loop = port.loop
        self._opening: set[asyncio.Task[None]] = set()
        self._spare: socket.socket | None = None

    async def listen(self, address: Address, given: Sequence[socket.socket] = ()) -> Address:
        """Raises OSError. The answer has the port that was chosen, if 0 was given.

        Sockets that are `given` may be in use by another process, and are left as they are.
        """
        self.sockets += given
        if not given:
            await self._bind(address)
        self.address = Address(address.host, self.sockets[0].getsockname()[1])
        return self.address

    def start(self) -> None:
        self._is_accepting, limit = True, self._drops_stalled_after
        for listening in self.sockets:
            listening.setblocking(False)
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                milliseconds = min(int((limit or 0) * 1000), 2**31 - 1)
                listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
            self._watch(listening)
        self._keep_a_spare()

    def stop(self) -> None:
        """New connections wait in the kernel."""
        self._is_accepting = False
        for listening in self.sockets:
            self._loop.remove_reader(listening.fileno())

    def close(self) -> None:
        self.stop()
        while self.sockets:
            self.sockets.pop().close()
        if self._spare:
            self._spare.close()

    def adopt(self, idle: socket.socket) -> None:
        """Serves a connection that another process accepted."""
        try:
            peer = idle.getpeername()[0]
        except OSError:  # The client has reset it.
            idle.close()
        else:
            self._serve(idle, peer, was_used=True)

    async def _bind(self, address: Address) -> None:
        found = await self._loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        for family, _, _, _, place in dict.fromkeys(found):
            try:
                self.sockets.append(socket.create_server(place, family=family, backlog=_BACKLOG))
            except OSError as error:
                # `localhost` may name an IPv6 address on a machine that has none.
                if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    raise
                failure = error
        if not self.sockets:
            raise failure

    def _watch(self, listening: socket.socket) -> None:
        if self._is_accepting:
            self._loop.add_reader(listening.fileno(), self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        # First, or a connection would take the file that a shortage has just given back.
        self._keep_a_spare()
        for count in range(_ACCEPTS_PER_TURN):
            # Only the first is known to be there, and no idle one should be closed for nothing.
            if count and self.port.is_short_of_files:
                return
            if not self.port.make_room_in_files():
                self._pause(listening)
                return
            try:
                accepted, peer = listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:
                self._turn_away(listening)
                return
            self._serve(accepted, peer[0], was_used=False)

    def _serve(self, accepted: socket.socket, peer: str, *, was_used: bool) -> None:
        connection = self._new_connection()
        connection.accepted(accepted, peer, in_tls=self._tls is not None, was_used=was_used)
        self._opening.add(task := self._loop.create_task(self._open(connection, accepted)))
        task.add_done_callback(self._opening.discard)

    async def _open(self, connection: ClientConnection, accepted: socket.socket) -> None:
        limit = NO_HANDSHAKE_LIMIT if self._tls else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls, ssl_handshake_timeout=limit
            )
        except OSError:  # The handshake failed.
            connection.evict()

    def _turn_away(self, listening: socket.socket) -> None:
        """With no file left, the spare one is used to close those that would otherwise hang."""
        if self._spare:
            self._spare.close()
            self._spare = None
        with contextlib.suppress(OSError):
            for _ in range(_ACCEPTS_PER_TURN):
                listening.accept()[0].close()
        self._keep_a_spare()
        self._pause(listening)

    def _keep_a_spare(self) -> None:
        with contextlib.suppress(OSError):
            self._spare = self._spare or socket.socket()

    def _pause(self, listening: socket.socket) -> None:
        self._loop.remove_reader(listening.fileno())
        self._loop.call_later(_TRY_AGAIN_AFTER, self._watch, listening)
