"""Plays a response into the measuring code as the proxy does, with no socket and no clock."""

import json
import random
from itertools import pairwise

from sidecar.config import parse_config
from sidecar.ledger.tracker import Arrival, Tracker
from sidecar.observers import Observer
from sidecar.stream.reader import ResponseReader
from sidecar.stream.routes import Routes, normalise_path

SSE = "text/event-stream"
NDJSON = "application/x-ndjson"
JSON = "application/json"
DONE = b"data: [DONE]\n\n"
# Not zero, so that a time which was never made relative to submission shows.
SUBMITTED_AT = 1024.0


class Driver:
    def __init__(self, **settings):
        config = parse_config({"routes": [{"path": "/v2/*", "dialect": "opaque"}], **settings})
        self._max_bytes = config.limits.max_parse_bytes
        self._routes = Routes(config.routes, "", config.limits.max_request_bytes)
        self._tracker = Tracker(config, Observer())
        self.reply = None

    def play(self, path, request, chunks, content_type=SSE, *, status=200, headers=(), stop=None):
        """Returns the record. Chunks are (seconds, bytes), or bytes that come at 1 s, 2 s, ...

        The exchange ends half a second after the last: cleanly, unless `stop` says otherwise.
        """
        headers = {"content-type": content_type, **dict(headers)}
        timeline = self._arrive(path, request if isinstance(request, bytes) else dump(request))
        dialect, self.reply = timeline.route.dialect, timeline.reply
        timeline.status = status
        reader = ResponseReader.of(dialect, self.reply, status, headers, self._max_bytes)
        at = 0
        for position, chunk in enumerate(chunks, 1):
            at, data = chunk if isinstance(chunk, tuple) else (position, chunk)
            # As the proxy's meter does.
            if not (reader.repeat and reader.repeat.read(data, SUBMITTED_AT + at)):
                reader.feed(data, SUBMITTED_AT + at)
        ended_at = SUBMITTED_AT + at + 0.5
        if stop is None:
            reader.finish(ended_at)
        timeline.end(stop, ended_at)
        record = self._tracker.close(timeline)
        self._tracker.advance(SUBMITTED_AT)
        return record

    def _arrive(self, path, body):
        path = normalise_path(path)
        arrival = Arrival(
            inference=self._routes.recognise("POST", path, body),
            path=path,
            headers={},
            trusted=False,
            wall=0.0,
            arrived_at=SUBMITTED_AT,
            uploaded_at=SUBMITTED_AT,
        )
        timeline = self._tracker.arrive(arrival)
        timeline.upstream, timeline.dispatched_at = "engine", SUBMITTED_AT
        return timeline


def play(*arguments, **options):
    return Driver().play(*arguments, **options)


def expect(record, **fields):
    __tracebackhide__ = True
    actual = {name: getattr(record, name) for name in fields}
    assert actual == fields, f"{actual} != {fields}"


def dump(document):
    return json.dumps(document, ensure_ascii=False).encode()


def sse(document, name=None):
    return (b"event: %s\n" % name.encode() if name else b"") + b"data: %s\n\n" % dump(document)


def named(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def line(document):
    return dump(document) + b"\n"


def cuts(data, count=10, seed=0):
    """Ways to cut `data` into reads: whole, byte by byte, and at seeded random places."""
    yield [data]
    yield [data[i : i + 1] for i in range(len(data))]
    chance = random.Random(seed)
    for _ in range(count):
        places = sorted(chance.choices(range(len(data) + 1), k=chance.choice((1, 3, 10, 100))))
        yield [data[a:b] for a, b in pairwise([0, *places, len(data)]) if a < b]


def every_cut(data):
    """Byte by byte, and in two at every offset."""
    yield [data[i : i + 1] for i in range(len(data))]
    for offset in range(len(data) + 1):
        yield [part for part in (data[:offset], data[offset:]) if part]
