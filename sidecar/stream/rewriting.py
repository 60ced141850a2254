"""Takes a request's body apart and puts it together, with each value in its exact spelling."""

import itertools
from typing import Any

import msgspec

from sidecar.steps import Steps
from sidecar.stream.blocks import Blocks
from sidecar.stream.json_outline import MAX_FIELDS, find_fields
from sidecar.stream.request_json import STEP_BYTES, slices

Fields = dict[str, bytes | memoryview]
_MAX_OPTIONS_BYTES = 64 * 1024


class _Name(str):
    """A type of our own, so that the decoder calls back for each field and can be stopped."""


def fields_of(body: bytes) -> Steps[Fields]:
    """Raises ValueError if it is not a JSON object. The values of a large one are not checked."""
    if len(body) > STEP_BYTES:
        return dict((yield from find_fields(body)))
    seen = itertools.count(1)

    def name(_: type, text: str) -> _Name:
        if next(seen) > MAX_FIELDS:
            raise ValueError("too many fields")
        return _Name(text)

    try:
        fields = msgspec.json.decode(body, type=dict[_Name, msgspec.Raw], dec_hook=name)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a JSON object") from None
    return {str(key): memoryview(raw) for key, raw in fields.items()}


def body_of(fields: Fields) -> Steps[bytes]:
    body, in_this_step = Blocks(), 0
    for position, (name, text) in enumerate(fields.items()):
        body.add(b"%b%b:" % (b"," if position else b"{", msgspec.json.encode(name)))
        for part in slices(text):
            body.add(part)
            if (in_this_step := in_this_step + len(part)) >= STEP_BYTES:
                in_this_step = 0
                yield
    body.add(b"}")
    return (yield from body.take_whole())


def asking_for_usage(fields: Fields) -> Fields | None:
    """None if they ask already. Raises ValueError if their options are not a small object."""
    text = fields.get("stream_options", b"null")
    if len(text) > _MAX_OPTIONS_BYTES:
        raise ValueError("too many options")
    try:
        options: dict[str, Any] = msgspec.json.decode(text, type=dict | None) or {}
        if options.get("include_usage"):
            return None
        # vLLM ignores this one until usage is asked for, and then puts counts in every event.
        options.pop("continuous_usage_stats", None)
        return fields | {"stream_options": msgspec.json.encode(options | {"include_usage": True})}
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("the options are not a JSON object") from None
