"""What is fuzzed. Each target takes any bytes, and raises only if the product is at fault.

An input is three bytes that choose the case, and then what is on the wire.
"""

import contextlib
import gzip
import json
import zlib
from unittest import mock

import brotli
import msgspec

from sidecar.config import parse_config
from sidecar.proxy import upstream
from sidecar.steps import at_once
from sidecar.stream import json_outline, json_pieces
from sidecar.stream.budget import Account, Budget
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.encoding import EncodingError, Inflater, zstd
from sidecar.stream.framing import JsonLines, ServerSentEvents, WholeBody
from sidecar.stream.routes import Routes
from sidecar.stream.substitute import bodies_for
from sidecar.stream.usage_request import UsageFilter, with_usage_requested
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
    at_once(with_usage_requested(inference, body))
    with contextlib.suppress(ValueError):
        at_once(bodies_for(inference.route, body, "remote", stream=True))
    _check(DRIVER.play(path, wire, [b"{}"], JSON))


def pieces(size, stretch, _, wire):
    """What is done in steps for a large body agrees with decoding it at once."""

    def outcome(read):
        try:
            return ascii(read())
        except (ValueError, RecursionError):
            return None

    def by_fields():
        fields = at_once(json_outline.find_fields(wire))
        return {name: json.loads(str(text, errors="replace")) for name, text in fields.items()}

    with mock.patch.object(json_pieces, "PIECE_BYTES", pick([7, 64, 1000], size)):
        in_pieces = outcome(lambda: at_once(json_pieces.decode_in_pieces(wire)))
    with mock.patch.object(json_outline, "_SHORTEST_STRETCH", pick([1, 2, 64], stretch)):
        outlined = outcome(by_fields)
    whole = outcome(lambda: json.loads(wire.decode("utf-8-sig", "replace")))
    # Each gives up at its own depth.
    if wire.count(b"[") + wire.count(b"{") < 200:
        assert in_pieces == whole
        assert outlined == whole or not _is_small_strict_object(wire)


def _is_small_strict_object(wire):
    with contextlib.suppress(ValueError):
        return len(wire) < 1024 and bool(msgspec.json.decode(wire, type=dict))
    return False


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
    target.__name__: target for target in (framing, encoding, reply, request, pieces, chunks)
}


def run(name, data):
    TARGETS[name](*data[:OPTIONS].ljust(OPTIONS, b"\0"), data[OPTIONS:])
