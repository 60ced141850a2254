"""Decodes a large or compressed request for measuring, at a cost that the caller cannot blow up.

Only the start of a long field is built. The rest stays as `msgspec.Raw`, which the decoder passes
over without building anything. The event loop gets a turn between passes.
"""

import contextlib
import itertools
import re
from bisect import bisect_right
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.steps import Steps
from sidecar.stream.ask import TokenIds
from sidecar.stream.blocks import Blocks
from sidecar.stream.condensing import Condenser
from sidecar.stream.encoding import EncodingError, Inflater
from sidecar.stream.json_text import Decoder
from sidecar.stream.media import DATA_URL

# One pass over this much takes under two milliseconds, whatever it holds.
STEP_BYTES = 512 * 1024
MAX_FIELDS = 1000
# A body within both of these is built whole.
_WHOLE_BYTES, _WHOLE_VALUES = 256 * 1024, 20_000
# Of a larger one, this much is built of each field, and of all together.
_FIELD_BYTES, _ALL_FIELDS_BYTES = 64 * 1024, 512 * 1024
# With more values than this, even to pass over them would hold up the loop.
_MAX_VALUES = 100_000
# Past the start of a field, only what could be an image or a file is opened.
_OPENED_BYTES, _MAX_OPENED_DEPTH = 8 * 1024, 8
# Such as a part's `type`, which says how to read the rest of it.
_LABEL_BYTES = 64
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
_TOKEN_IDS = re.compile(rb"\[\s{0,64}\d")
_BASE64 = re.compile(rb'"[\w+/\\]+')
# Text shrinks about fourfold. Far more than that is a bomb.
_MAX_INFLATION, _ALWAYS_INFLATED = 20, 256 * 1024
# msgspec takes microseconds over a float that is hard to round, and Python does not.
_decode = Decoder[Any](Any, float_hook=float).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


class Shortened(dict[str, Any]):
    """A body with too many values, or not strict JSON. Long arrays and strings lost their ends."""

    body_bytes = body_values = 0


class _FieldName(str):
    """A type of our own, so that the decoder calls back for each field and can be stopped."""


def decode_request(
    body: bytes, content_encoding: str, max_bytes: int
) -> Steps[dict[str, Any] | None]:
    """None if the body is not JSON. Empty if it is not an object, or could not be inflated."""
    try:
        if content_encoding:
            body = yield from _inflate(body, content_encoding, max_bytes)
        values = yield from _count_values(body)
        if len(body) <= _WHOLE_BYTES and values <= _WHOLE_VALUES:
            document = _decode(body)
        elif values <= _MAX_VALUES and (fields := (yield from _lenient_fields(body))):
            document = yield from _build_starts(fields)
        else:
            document = yield from _shorten(body, values)
    except EncodingError:
        return {}
    except ValueError:
        return None
    return document if isinstance(document, dict) else {}


def fields_of(text: bytes | Raw) -> dict[str, Raw]:
    """Each value in its exact spelling. Raises ValueError if it is not a JSON object."""
    seen = itertools.count(1)

    def name(_: type, text: str) -> _FieldName:
        if next(seen) > MAX_FIELDS:
            raise ValueError("too many fields")
        return _FieldName(text)

    try:
        fields = msgspec.json.decode(text, type=dict[_FieldName, Raw], dec_hook=name)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object") from None
    return {str(key): raw for key, raw in fields.items()}


def _inflate(body: bytes, content_encoding: str, max_bytes: int) -> Steps[bytes]:
    room = min(max_bytes, max(_ALWAYS_INFLATED, _MAX_INFLATION * len(body)))
    inflater, inflated, step = Inflater(content_encoding, room), Blocks(), STEP_BYTES // 8
    for start in range(0, len(body), step):
        if start:
            yield
        inflated.add(inflater.feed(body[start : start + step]))
        if inflated.size > room:
            raise EncodingError
    return (yield from inflated.take_whole())


def _count_values(body: bytes) -> Steps[int]:
    """At least as many as it has. Commas decide, unless arrays and objects far outnumber them."""
    commas = brackets = 0
    for start in range(0, len(body), 4 * STEP_BYTES):
        if start:
            yield
        marks = body[start : start + 4 * STEP_BYTES].translate(None, _NOT_MARKS)
        commas += (found := marks.count(b","))
        brackets += len(marks) - found
    return max(commas, brackets // 2)


def _lenient_fields(body: bytes) -> Steps[dict[str, Raw] | None]:
    try:
        return fields_of(body)
    except ValueError:
        yield
    # Clients that cut text by its length send half of a surrogate pair, and engines accept that.
    if (mended := body.replace(rb"\ud", rb"\u0")) is body:
        return None
    yield
    try:
        return fields_of(mended)
    except ValueError:
        return None


def _build_starts(fields: dict[str, Raw]) -> Steps[dict[str, Any]]:
    builder, document, left = _StartBuilder(), {}, _ALL_FIELDS_BYTES
    yield from builder.spend(sum(map(len, fields.values())))
    # The smallest first, so that a prompt cannot use up the room before `model` and `stream`.
    for name, raw in sorted(fields.items(), key=lambda field: len(field[1])):
        builder.room = min(_FIELD_BYTES, left)
        left -= min(len(raw), builder.room)
        document[name] = yield from builder.build(raw, 0)
    return document


class _StartBuilder:
    """Builds values until text does not fit in `room`. Later ones are only searched for media."""

    def __init__(self) -> None:
        self.room = 0
        self._work = 0

    def build(self, raw: Raw, depth: int) -> Steps[Any]:
        if len(raw) <= max(self.room, _LABEL_BYTES):
            self.room -= len(raw)
            yield from self.spend(8 * len(raw))
            return _decode(bytes(raw))
        start = bytes(memoryview(raw)[:200])
        if url := DATA_URL.match(start.decode("latin-1").replace("\\/", "/"), 1):
            return url[0]
        if _TOKEN_IDS.match(start):
            return TokenIds(bytes(raw).count(b",") + 1)
        if start[:1] in b"[{" and len(raw) >= _OPENED_BYTES and depth < _MAX_OPENED_DEPTH:
            with contextlib.suppress(ValueError, RecursionError):
                opened = _decode_items(raw) if start[:1] == b"[" else fields_of(raw)
                yield from self.spend(len(raw))
                return (yield from self._build_inside(opened, depth + 1))
        if not _BASE64.fullmatch(start):
            self.room = 0
        return raw

    def spend(self, work: int) -> Steps[None]:
        """`work` is in bytes passed over."""
        self._work += work + 1024
        if self._work > 4 * STEP_BYTES:
            self._work = 0
            yield

    def _build_inside(self, opened: Any, depth: int) -> Steps[Any]:
        if type(opened) is dict:
            for name, raw in opened.items():
                opened[name] = yield from self.build(raw, depth)
            return opened
        sizes = list(map(len, opened))
        # Those that fit are built in one call.
        fit = bisect_right(list(itertools.accumulate(sizes)), self.room)
        self.room -= sum(sizes[:fit])
        opened[:fit] = _decode(b"[%b]" % b",".join(opened[:fit]))
        for position in range(fit, len(sizes)):
            if self.room > 0 or sizes[position] >= _OPENED_BYTES:
                opened[position] = yield from self.build(opened[position], depth)
        return opened


def _shorten(body: bytes, values: int) -> Steps[dict[str, Any]]:
    condenser, piece, due = Condenser(_WHOLE_BYTES), 8 * 1024, 0
    for start in range(0, len(body), piece):
        # To keep a mark costs about as much as to pass over this many bytes.
        if (work := start + 64 * condenser.marks) >= due:
            due = work + STEP_BYTES // 4
            yield
        condenser.feed(body[start : start + piece])
    if (text := condenser.result()) is None or not isinstance(document := _decode(text), dict):
        return {}  # It may still be JSON, and it would cost too much to find out.
    shortened = Shortened(document)
    shortened.body_bytes, shortened.body_values = len(body), values
    return shortened
