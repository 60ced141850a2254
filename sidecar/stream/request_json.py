"""Decodes a request's body for measuring, at a cost that the caller cannot blow up.

A large body is taken in steps, each at most one pass over it, so that the event loop can relay
tokens between them.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from sidecar.steps import Steps
from sidecar.stream.blocks import Blocks
from sidecar.stream.encoding import EncodingError, Inflater
from sidecar.stream.json_outline import find_fields
from sidecar.stream.json_pieces import PIECE_BYTES, decode_in_pieces
from sidecar.stream.json_text import ANY_JSON, Decoder
from sidecar.stream.media import find_media

# About two milliseconds of the slowest kind of JSON.
STEP_BYTES = 512 * 1024
# Skipping text is fast. What is slow is building values, and each has a comma or a bracket.
_MAX_VALUES = 20_000
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
# Pieces cost up to four times the CPU, which a usual prompt of this size is not worth.
_WHOLE_BYTES = 2 * 1024 * 1024
# The time to read an integer grows with the square of its length.
_DIGITS_AS_ZEROS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 200
# Text outside ASCII is slow to build too. This allows 4 MB, more than any model's context.
_WIDE_BYTES_PER_VALUE = 200
_ASCII = bytes(range(128))
# Text shrinks about fourfold. Far more than that is a bomb.
_MAX_INFLATION = 20
_ALWAYS_INFLATED = 256 * 1024
# msgspec takes microseconds over a float that is hard to round, and Python does not.
_MANY_FLOATS: Decoder[Any] = Decoder(Any, float_hook=float)


class Bulky(msgspec.Struct, gc=False):
    """A field that is too much work to decode on the event loop."""

    # Its text, still inside the body, because a copy would be long work too. It may not be JSON.
    text: memoryview
    # How many parts of it are media, and how many of its bytes they take.
    media: int = 0
    media_bytes: int = 0


def slices(text: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(text[start : start + STEP_BYTES]) for start in range(0, len(text), STEP_BYTES))


def decode_request(
    body: bytes, content_encoding: str, max_bytes: int
) -> Steps[dict[str, Any] | None]:
    """None if the body is not JSON. Empty if it is not an object, or could not be inflated."""
    try:
        if content_encoding:
            body = yield from _inflate(body, content_encoding, max_bytes)
        if len(body) <= _MAX_VALUES:
            document = ANY_JSON.decode(body)
        elif (yield from _weight(body)) <= _MAX_VALUES:
            document = yield from _build(body)
        else:
            return (yield from _decode_shallowly(body))
    except EncodingError:
        return {}
    except ValueError:
        return None
    if len(body) > STEP_BYTES:
        yield
    return document if isinstance(document, dict) else {}


def _build(text: bytes | memoryview) -> Steps[Any]:
    """Few values can still be slow: escapes, long numbers, or a second, more lenient reading."""
    if len(text) <= _WHOLE_BYTES:
        text = bytes(text)
        if len(text) <= PIECE_BYTES or _LONG_NUMBER not in text.translate(_DIGITS_AS_ZEROS):
            return _MANY_FLOATS.decode(text)
    return (yield from decode_in_pieces(text))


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


def _weight(text: bytes | memoryview, *, is_string: bool = False) -> Steps[int]:
    """The work of decoding it, in values. Counted only until it is too much."""
    if len(text) <= STEP_BYTES:
        return 0 if is_string else _values(bytes(text))
    weight = 0
    for part in slices(text):
        yield
        wide = 0 if part.isascii() else len(part.translate(None, _ASCII))
        wide += 6 * part.count(b"\\u") if b"\\" in part else 0
        weight += (0 if is_string else _values(part)) + wide // _WIDE_BYTES_PER_VALUE
        if weight > _MAX_VALUES:
            break
    yield
    return weight


def _values(text: bytes) -> int:
    """Commas decide, unless arrays and objects far outnumber them, as when they nest."""
    marks = text.translate(None, _NOT_MARKS)
    commas = marks.count(b",")
    return max(commas, (len(marks) - commas) // 2)


def _decode_shallowly(body: bytes) -> Steps[dict[str, Any]]:
    try:
        fields = yield from find_fields(body)
    except ValueError:
        # It may still be JSON of another shape, and it would cost too much to find out.
        return {}
    document: dict[str, Any] = {}
    budget, in_this_step = _MAX_VALUES, 0
    # The smallest first, so that a prompt cannot use up the budget before `model` and `stream`.
    for name, text in sorted(fields.items(), key=lambda field: len(field[1])):
        if (in_this_step := in_this_step + len(text)) > PIECE_BYTES:
            in_this_step = len(text)
            yield
        values = 1 + (yield from _weight(text, is_string=bytes(text[:1]) == b'"'))
        if values > budget:
            document[name] = Bulky(text, *(yield from find_media(text)))
        else:
            document[name], budget = (yield from _build(text)), budget - values
        if len(text) > STEP_BYTES:
            in_this_step = 0
            yield
    return document
