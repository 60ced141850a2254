"""Both ends of a socket, driven by the test, so that it reads as a script of bytes."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass
from urllib.parse import urlsplit

import h11

CHAT = "/v1/chat/completions"
SSE = [("Content-Type", "text/event-stream")]
JSON = [("Content-Type", "application/json")]
DONE = b"data: [DONE]\n\n"


def event(document):
    return b"data: " + json.dumps(document).encode() + b"\n\n"


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def usage(prompt, completion):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return event({"choices": [], "usage": counts})


def chat_body(**fields):
    return {"model": "m", "messages": [{"role": "user", "content": "Hello"}], **fields}


ANSWER = {
    "choices": [{"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 3, "completion_tokens": 1},
}


async def until(condition, limit=10):
    """Waits for something that is about to happen. The limit only turns a hang into a failure."""
    async with asyncio.timeout(limit):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.002)
    return result


def _bytes(text):
    return text if isinstance(text, bytes) else str(text).encode()


def _head(first_line, headers):
    lines = [_bytes(first_line), *(_bytes(k) + b": " + _bytes(v) for k, v in headers)]
    return b"\r\n".join(lines) + b"\r\n\r\n"


class _End:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def write(self, data):
        self.writer.write(data)

    def close(self):
        self.writer.close()

    def reset(self):
        raw = self.writer.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.writer.transport.abort()


@dataclass
class Call:
    """A request that reached the upstream, and the means to answer it."""

    end: _End
    method: str
    target: bytes
    headers: list
    body: bytes
    closed: asyncio.Event

    def header(self, name):
        return next((v.decode() for k, v in self.headers if k.decode().lower() == name), None)

    def json(self):
        return json.loads(self.body)

    def start(self, status=200, headers=SSE):
        self.end.write(_head(f"HTTP/1.1 {status} X", [*headers, ("Transfer-Encoding", "chunked")]))

    def send(self, *chunks):
        self.end.write(b"".join(b"%x\r\n%b\r\n" % (len(c), c) for c in chunks if c))

    def finish(self, *chunks):
        self.send(*chunks)
        self.end.write(b"0\r\n\r\n")

    def stream(self, *chunks):
        self.start()
        self.finish(*chunks)

    def respond(self, body=ANSWER, status=200, headers=JSON):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.end.write(
            _head(f"HTTP/1.1 {status} X", [*headers, ("Content-Length", len(body))]) + body
        )


class ScriptedUpstream:
    """Hands each request to the test. It answers only the sidecar's own probes by itself."""

    def __init__(self):
        self.url = None
        self.probe_replies = {}
        self.calls = asyncio.Queue()
        self._ends = []

    async def start(self, path=None, ssl=None, port=0):
        if path:
            self._server = await asyncio.start_unix_server(self._serve, path, limit=2**20)
            self.url = f"unix:{path}"
        else:
            self._server = await asyncio.start_server(
                self._serve, "127.0.0.1", port, ssl=ssl, limit=2**20, backlog=1024
            )
            port = self._server.sockets[0].getsockname()[1]
            self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{port}"
        return self

    def stop(self):
        self._server.close()
        for end in self._ends:
            end.writer.transport.abort()

    async def next(self):
        return await asyncio.wait_for(self.calls.get(), 10)

    async def _serve(self, reader, writer):
        end, closed = _End(reader, writer), asyncio.Event()
        self._ends.append(end)
        try:
            while True:
                line, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
                method, target, _ = line.split(b" ")
                headers = [tuple(header.split(b": ", 1)) for header in lines]
                call = Call(end, method.decode(), target, headers, b"", closed)
                call.body = await reader.readexactly(int(call.header("content-length") or 0))
                if call.header("via") is None:
                    call.respond(*self.probe_replies.get(target.decode(), ({}, 404)))
                    continue
                self.calls.put_nowait(call)
                if call.header("upgrade"):
                    return
        except (asyncio.IncompleteReadError, OSError):
            closed.set()
            writer.close()


class BrokenResponseError(Exception):
    """The connection ended in a way that an HTTP client takes as a failure."""


class Client(_End):
    """One connection. h11 judges the responses, as it does inside the Python SDKs."""

    @classmethod
    async def connect(cls, url, ssl=None):
        parts = urlsplit(url)
        return cls(*await asyncio.open_connection(parts.hostname, parts.port, ssl=ssl))

    def request(self, method, target, body=None, headers=(), version="1.1"):
        headers = list(headers.items() if isinstance(headers, dict) else headers)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        if not any(name == "Host" for name, _ in headers):
            headers.insert(0, ("Host", "localhost"))
        if body is not None:
            headers.append(("Content-Length", len(body)))
        self.write(_head(b"%b %b HTTP/%b" % tuple(map(_bytes, (method, target, version))), headers))
        self.write(body or b"")
        self._parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=2**20)
        upgrade = [h for h in headers if h[0] == "Upgrade"]
        self._parser.send(h11.Request(method=method, target="/", headers=[("Host", "x"), *upgrade]))
        self._parser.send(h11.EndOfMessage())
        self.status, self.headers, self.body = None, [], bytearray()
        return self

    def header(self, name):
        return next((v.decode() for k, v in self.headers if k.decode().lower() == name), None)

    @property
    def id(self):
        return self.header("x-sidecar-request-id")

    def json(self):
        return json.loads(self.body)

    async def head(self):
        while self.status is None:
            await self._step()
        return self

    async def receive(self, ending):
        """Reads until the body so far ends with these bytes."""
        while not self.body.endswith(ending):
            assert not isinstance(await self._step(), h11.EndOfMessage)

    async def whole(self):
        while not isinstance(await self._step(), h11.EndOfMessage):
            pass
        return self

    async def _step(self):
        try:
            while (step := self._parser.next_event()) is h11.NEED_DATA:
                self._parser.receive_data(await asyncio.wait_for(self.reader.read(2**18), 10))
        except (h11.RemoteProtocolError, ConnectionError) as error:
            raise BrokenResponseError from error
        if isinstance(step, h11.Response | h11.InformationalResponse):
            self.status, self.headers = step.status_code, step.headers.raw_items()
        elif isinstance(step, h11.Data):
            self.body += step.data
        return step
