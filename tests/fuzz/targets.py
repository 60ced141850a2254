"""What is fuzzed. Each target takes any bytes, and raises only if the product is at fault.

An input is three bytes that choose the case, and then what is on the wire.
"""

import contextlib
import gzip
import re
import zlib
from unittest import mock

import brotli
import msgspec

from sidecar.config import parse_config
from sidecar.proxy import upstream
from sidecar.steps import at_once
from sidecar.stream import request_json
from sidecar.stream.budget import Account, Budget
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.encoding import EncodingError, Inflater, zstd
from sidecar.stream.framing import JsonLines, ServerSentEvents, WholeBody
from sidecar.stream.json_text import ANY_JSON, NOT_STRICT
from sidecar.stream.rewriting import bodies_for, with_usage_requested
from sidecar.stream.routes import Routes
from sidecar.stream.usage_filter import UsageFilter
from tests.proxy.test_whole_chunks import CHUNKED, body_of, receive
from tests.stream.drive import JSON, NDJSON, SSE, Driver

OPTIONS = 3
NAMES = list(DIALECTS)
CONTENT_TYPES = [SSE, NDJSON, JSON, "text/plain"]
STATUSES = [200, 200, 429, 503]
READ_SIZES = [2**20, 1, 7, 64, 1000]
COMPRESSORS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
    "gzip, br": lambda data: brotli.compress(gzip.compress(data, mtime=0), quality=1),
}
REQUESTS = [
    b'{"model":"m","stream":true,"prompt":"a"}',
    b'{"model":"m","stream":false,"prompt":["a","b"],"n":2}',
    b'{"model":"preopened","stream":true,"prompt":"a"}',
    b'{"stream":true,"format":"json","json_schema":{"a":1},"output_format":1}',
]
SETTINGS = {
    "routes": [{"path": f"/{name}", "dialect": name} for name in NAMES],
    "models": {"preopened": {"reasoning": "preopened"}},
    "limits": {"max_lineages": 10, "recent_requests": 10},
}
DRIVER = Driver(**SETTINGS)
ROUTES = Routes(parse_config(SETTINGS).routes, "", 2**20, max_depth=256)
_INFLATED_BYTES = 2**16
_NEVER = re.compile(rb"(?!)")


def pick(options, byte):
    return options[byte % len(options)]


def reads(wire, size):
    return [wire[start : start + size] for start in range(0, len(wire), size)]


def _cut(wire, size):
    """Only so many reads, which is as telling as thousands and much faster."""
    return [*reads(wire[: 100 * size], size), wire[100 * size :]]


def framing(kind, cap, cut, wire):
    """The events do not depend on the reads, and only usage is ever filtered out."""

    def events(chunks):
        cutter = pick([ServerSentEvents, JsonLines, WholeBody], kind)(
            pick([2**20, 8, 64, 500], cap), Account(Budget(2**30))
        )
        return [event for chunk in chunks for event in cutter.feed(chunk)] + cutter.finish()

    by_event = [part + b"\n\n" for part in wire.split(b"\n\n")]
    by_event[-1] = by_event[-1][:-2]
    chunks = _cut(wire, pick(READ_SIZES, cut))
    assert events(chunks) == events([wire]) == events(by_event)
    usage_filter = UsageFilter()
    passed = b"".join(map(usage_filter.feed, chunks)) + usage_filter.flush()
    assert passed == wire or b'"usage"' in wire
    skipping, feeding = UsageFilter(), UsageFilter()
    skipped = [each if skipping.lets_through(each) else skipping.feed(each) for each in by_event]
    assert (
        b"".join(skipped) + skipping.flush()
        == b"".join(map(feeding.feed, by_event)) + feeding.flush()
    )


def encoding(coding, is_plain, cut, wire):
    """Whatever was compressed comes back, and nothing inflates past the cap."""
    name = pick(list(COMPRESSORS), coding)
    is_plain = is_plain % 2 and len(wire) <= _INFLATED_BYTES // 2
    body = COMPRESSORS[name](wire) if is_plain else wire
    inflater = Inflater(name, _INFLATED_BYTES, Account(Budget(2**20)))
    with contextlib.nullcontext() if is_plain else contextlib.suppress(EncodingError):
        pieces = [inflater.feed(chunk) for chunk in reads(body, pick(READ_SIZES, cut))]
        assert all(len(piece) <= _INFLATED_BYTES for piece in pieces)
        assert not is_plain or b"".join(pieces) == wire


def reply(dialect, case, cut, wire):
    """Any response ends in a record that can be written."""
    # Whole events are what take the reader's fast paths.
    size = pick([None, None, None, *READ_SIZES], cut)
    chunks = _cut(wire, size) if size else wire.replace(b"\n\n", b"\n\n\0").split(b"\0")
    path, request = f"/{pick(NAMES, dialect)}", pick(REQUESTS, case >> 2)
    status = pick(STATUSES, case >> 4)
    _check(DRIVER.play(path, request, chunks, pick(CONTENT_TYPES, case), status=status))


def request(dialect, coding, _, wire):
    """Any body can be recognised, rewritten and recorded."""
    path = f"/{pick(NAMES, dialect)}"
    name = pick(["", "", "", *COMPRESSORS], coding)
    body = COMPRESSORS[name](wire) if name and coding < 128 else wire
    inference = ROUTES.recognise("POST", path, body, name)
    with_usage_requested(inference, body)
    with contextlib.suppress(ValueError):
        bodies_for(inference.route, body, "remote", stream=True)
    _check(DRIVER.play(path, wire, [b"{}"], JSON))


def partly(room, opened, _, wire):
    """What is left unbuilt of a large body is still all there, in its place."""

    def whole(value):
        if isinstance(value, msgspec.Raw):
            return ANY_JSON.decode(bytes(value))
        if isinstance(value, dict):
            return {name: whole(each) for name, each in value.items()}
        return [*map(whole, value)] if isinstance(value, list) else value

    sizes = {"_FIELD_BYTES": pick([0, 20, 200], room), "_OPENED_BYTES": pick([2, 80], opened)}
    with mock.patch.multiple(request_json, _WHOLE_BYTES=0, _TOKEN_IDS=_NEVER, **sizes):
        document = at_once(request_json.decode_request(wire, "", 2**20))
    with contextlib.suppress(*NOT_STRICT):
        expected = msgspec.json.decode(wire, type=dict)
        if len(wire) < 1024 and b"base64," not in wire and wire.count(b"[") < 200:
            assert whole(document) == expected


def chunks(head, _, __, wire):
    """Skipping the parser for whole chunks changes nothing. A zero byte ends a read."""

    def received():
        sink = receive(
            [pick([CHUNKED, CHUNKED, b"HTTP/1.1 200 OK\r\nAge: "], head), *wire.split(b"\0")]
        )
        others = [call[0] for call in sink.method_calls if call[0] not in ("on_body", "on_chunk")]
        return body_of(sink), others

    with mock.patch.object(upstream, "_CHUNK_BYTES", {}):
        parsed = received()
    assert received() == parsed


def _check(record):
    assert msgspec.json.decode(msgspec.json.encode(record))["outcome"]


TARGETS = {
    target.__name__: target for target in (framing, encoding, reply, request, partly, chunks)
}


def run(name, data):
    TARGETS[name](*data[:OPTIONS].ljust(OPTIONS, b"\0"), data[OPTIONS:])
