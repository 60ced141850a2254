"""A Unix socket between two sidecars of one user, which carries messages and open sockets."""

import asyncio
import contextlib
import os
import socket
import struct
from collections import deque
from collections.abc import Sequence

import msgspec

from sidecar.config import Address
from sidecar.replacement.messages import Message

_LENGTH, _CREDENTIALS = struct.Struct("!I"), struct.Struct("iII")
_READ_BYTES, _MOST_SOCKETS = 2**16, 64
_LAST_WRITE_SECONDS = 5.0
_decode = msgspec.msgpack.Decoder(Message).decode


def meeting_address(listen: Address) -> str:
    """Where the sidecar on this address can be reached. It leaves no file, even after a kill."""
    return f"\0llm-slo-sidecar {Address(listen.canonical_host[:64], listen.port)}"


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, user, _ = _CREDENTIALS.unpack(peer)
        self.is_same_user: bool = user == os.geteuid()
        # Those that came with the messages, in their order.
        self.sockets: deque[socket.socket] = deque()
        self._socket = connection
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._inbox: asyncio.Queue[Message | None] = asyncio.Queue()
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        self._all_sent = asyncio.Event()
        self._all_sent.set()
        self._is_open = True
        self._loop.add_reader(connection.fileno(), self._read)

    @property
    def is_open(self) -> bool:
        return self._is_open

    def send(self, message: Message, sockets: Sequence[socket.socket] = ()) -> None:
        """The caller may close the sockets at once. Once the peer has gone, this does nothing."""
        if not self._is_open:
            return
        body = msgspec.msgpack.encode(message)
        # Not `socket.dup`, which can make the original blocking.
        copies = [os.dup(each.fileno()) for each in sockets]
        self._unsent.append((memoryview(_LENGTH.pack(len(body)) + body), copies))
        if len(self._unsent) == 1:
            self._write()

    async def receive(self) -> Message | None:
        """None once the peer has gone."""
        return await self._inbox.get() if self._is_open or not self._inbox.empty() else None

    async def flush(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._all_sent.wait(), _LAST_WRITE_SECONDS)

    def close(self) -> None:
        self._disconnect()
        while self.sockets:
            self.sockets.pop().close()

    def _disconnect(self) -> None:
        if self._is_open:
            self._is_open = False
            self._drop_unsent()
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._inbox.put_nowait(None)

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, _MOST_SOCKETS)
        except BlockingIOError:
            return
        except OSError:
            data, descriptors = b"", []
        self.sockets += (socket.socket(fileno=each) for each in descriptors)
        unread = self._unread
        unread += data
        while len(unread) >= _LENGTH.size:
            if len(unread) < (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
                break
            with contextlib.suppress(msgspec.DecodeError):  # It is of a later release.
                self._inbox.put_nowait(_decode(unread[_LENGTH.size : end]))
            del unread[:end]
        if not data:
            self._disconnect()

    def _write(self) -> None:
        while self._unsent:
            data, sockets = self._unsent[0]
            try:
                if sockets:
                    sent = socket.send_fds(self._socket, [data], sockets)
                else:
                    sent = self._socket.send(data)
            except BlockingIOError:
                self._all_sent.clear()
                self._loop.add_writer(self._socket.fileno(), self._write)
                return
            except OSError:  # What the peer sent before it went can still be read.
                break
            for each in sockets:
                os.close(each)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], []))
        self._drop_unsent()

    def _drop_unsent(self) -> None:
        while self._unsent:
            for each in self._unsent.pop()[1]:
                os.close(each)
        if not self._all_sent.is_set():
            self._loop.remove_writer(self._socket.fileno())
            self._all_sent.set()
