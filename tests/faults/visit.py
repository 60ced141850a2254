"""One request, with both of its ends in the hands of a script, and the generator's note of it."""

import asyncio
import contextlib
import json
import random
import socket
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest

from tests.faults.child import PATIENCE
from tests.wire import CHAT, BrokenResponseError, Client, chat_body, delta

TAG_HEADER = "x-visit"
TOKEN = delta(content="Hi")


@dataclass(slots=True)
class Note:
    """What the generator knows of a request, without asking the sidecar."""

    tag: str
    script: str
    # None only when the sidecar was killed at about that moment.
    arrived: bool | None = True
    # Each is `outcome` or `outcome/cause`.
    endings: tuple[str, ...] = ()
    # None if it was owed no particular bytes.
    exact: bool | None = None
    began_at: float = 0.0
    ended_at: float = 0.0
    # Set if it was under way when the sidecar was killed, or so shortly before that it may be lost.
    at_risk: bool = False


class Connection(Client):
    """Holds back what `request` writes, so that a script can send it in any way."""

    unsent = b""

    async def _step(self):
        # `Client` gives up sooner than a time limit of the sidecar's may pass on a busy machine.
        for _ in range(PATIENCE // 10 - 1):
            with contextlib.suppress(TimeoutError):
                return await super()._step()
        return await super()._step()

    def write(self, data):
        self.unsent += data

    async def send(self, count=None, *, drip=False):
        data = self.unsent[:count]
        self.unsent = self.unsent[len(data) :]
        for piece in (data[at : at + 1] for at in range(len(data))) if drip else (data,):
            self.writer.write(piece)
            await asyncio.sleep(0.001 if drip else 0)


class Visit:
    def __init__(self, url, note, seed):
        self.note = note
        self.random = random.Random(seed)
        self.client = None
        # If not, the sidecar asks, and the usage event is not for the client.
        self.asks_for_usage = True
        self.calls = asyncio.Queue()
        self.on_call = self.calls.put_nowait
        self._url = urlsplit(url)
        note.began_at = time.monotonic()

    def expect(self, *endings):
        self.note.endings = endings

    async def connect(self, receive_buffer=None):
        raw = socket.socket()
        raw.setblocking(False)
        if receive_buffer:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        try:
            await asyncio.get_running_loop().sock_connect(raw, (self._url.hostname, self._url.port))
        except BaseException:
            raw.close()
            raise
        self.client = Connection(*await asyncio.open_connection(sock=raw))

    async def prepare(self, headers=(), *, stream=True, padding=0):
        """Leaves the request in `client.unsent`."""
        if self.client is None:
            await self.connect()
        tag = self.note.tag
        body = chat_body(stream=stream, user=tag + " " * padding)
        self.forwarded = body | ({"stream_options": {"include_usage": True}} if stream else {})
        self.body = json.dumps(self.forwarded if self.asks_for_usage else body).encode()
        # The task's hash finds the request in the journal, even if no response ever gave its id.
        own = {TAG_HEADER: tag, "X-Sidecar-Task": tag, "Content-Type": "application/json"}
        return self.client.request("POST", CHAT, self.body, own | dict(headers))

    async def ask(self, headers=(), **options):
        await (await self.prepare(headers, **options)).send()

    async def called(self):
        call = await asyncio.wait_for(self.calls.get(), PATIENCE)
        is_same = call.body == self.body if self.asks_for_usage else call.json() == self.forwarded
        assert is_same, "the upstream got another body than was sent"
        return call

    async def streaming(self, headers=()):
        """Returns once the client has its first token."""
        await self.ask(headers)
        call = await self.called()
        call.start()
        call.send(TOKEN)
        await self.client.receive(TOKEN)
        return call

    async def uploading(self, *, padding=0):
        """Returns once the sidecar is reading a body whose second half is not sent."""
        client = await self.prepare({"Expect": "100-continue"}, padding=padding)
        await client.send(-len(self.body))
        assert (await client.head()).status == 100
        client.status = None
        await client.send(len(self.body) // 2)

    async def receives(self, body, status=200):
        self.note.exact = False
        await self.client.whole()
        self.note.exact = (self.client.status, self.client.body) == (status, body)
        assert self.calls.empty(), "it was sent to the upstream twice"

    async def is_told(self, status):
        await self.client.whole()
        assert self.client.status == status, f"got {self.client.status}, not {status}"
        assert self.client.json()["error"]["message"].startswith("sidecar:")

    async def is_broken_off(self):
        with pytest.raises(BrokenResponseError):
            await self.client.whole()

    def leave(self):
        self.random.choice((self.client.close, self.client.reset))()

    def close(self):
        self.note.ended_at = time.monotonic()
        if self.client:
            self.client.writer.transport.abort()


async def hung_up(call):
    """The sidecar closed its connection to the upstream, which is what stops an engine."""
    await asyncio.wait_for(call.closed.wait(), PATIENCE)
