"""Decodes a request's body for measuring, at a cost that the caller cannot blow up."""

from typing import Any

import msgspec

from sidecar.stream.encoding import EncodingError, Inflater
from sidecar.stream.json_text import ANY_JSON

# Skipping text is fast. What is slow is building values, and nearly each has a comma after it.
_MAX_VALUES = 20_000
# Text shrinks about fourfold. Far more than that is a bomb.
_MAX_INFLATION = 20
_ALWAYS_INFLATED = 256 * 1024
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Bulky(bytes):
    """The JSON text of a field that has too many values to decode on the event loop."""


def decode_request(body: bytes, content_encoding: str, max_bytes: int) -> dict[str, Any] | None:
    """None if the body is not JSON. Empty if it is not an object, or could not be inflated."""
    try:
        if content_encoding:
            limit = min(max_bytes, max(_ALWAYS_INFLATED, _MAX_INFLATION * len(body)))
            body = Inflater(content_encoding, limit).feed(body)
        if len(body) > _MAX_VALUES and body.count(b",") > _MAX_VALUES:
            return _decode_shallowly(body)
        document = ANY_JSON.decode(body)
    except EncodingError:
        return {}
    except ValueError:
        return None
    return document if isinstance(document, dict) else {}


def _decode_shallowly(body: bytes) -> dict[str, Any]:
    try:
        fields = _FIELDS.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # Some engines are more lenient, and it would cost too much to find out.
        return {}
    document: dict[str, Any] = {}
    budget = _MAX_VALUES
    for name, raw in fields.items():
        text = bytes(raw)
        # A string is one value, however many commas it has.
        values = 1 if text.startswith(b'"') else text.count(b",") + 1
        if values > budget:
            document[name] = Bulky(text)
        else:
            document[name], budget = ANY_JSON.decode(text), budget - values
        if len(document) > _MAX_VALUES:
            break
    return document
