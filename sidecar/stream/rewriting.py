"""Rewrites a request's body, to ask for usage or for a remote service, keeping each value as it is.

A rewritten body is a list of pieces. Most are views of the original, so nothing large is copied.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from sidecar.stream.ask import dig
from sidecar.stream.request_json import Shortened, fields_of
from sidecar.stream.routes import Inference, Route

Body = list[bytes | memoryview]
_Fields = Mapping[str, bytes | msgspec.Raw]
_MAX_OPTIONS_BYTES = 64 * 1024
_OPTIONS_NAME = b'"stream_options"'
_FLAT_VALUE = re.compile(rb"\s*:\s*(null|\{[^{}]*\})")


def with_usage_requested(inference: Inference, body: bytes) -> Body | None:
    """The body to send instead, or None if there is nothing to ask for."""
    document = inference.document
    asks_already = dig(document, "stream_options", "include_usage")
    if asks_already or not (inference.route.dialect.usage_is_opt_in and inference.ask.stream):
        return None
    if document and "stream_options" not in document:
        return [memoryview(body)[: body.rindex(b"}")], b',"stream_options":{"include_usage":true}}']
    try:
        if isinstance(document, Shortened):
            return _asking_in_place(body)
        return _asking_for_usage(fields_of(body))
    except ValueError:
        return None


def bodies_for(route: Route, body: bytes, model: str, stream: bool) -> tuple[Body, Body | None]:
    """With the remote model's name; and one that also asks for usage, where that must be asked.

    Raises ValueError for a body that is not a JSON object.
    """
    fields = {**fields_of(body), "model": msgspec.json.encode(str(model))}
    asking = _asking_for_usage(fields)
    return _body_of(fields), asking if stream and route.dialect.usage_is_opt_in else None


def _body_of(fields: _Fields) -> Body:
    body: Body = []
    for name, text in fields.items():
        body += b"%b%b:" % (b"," if body else b"{", msgspec.json.encode(name)), memoryview(text)
    return [*body, b"}"]


def _asking_for_usage(fields: _Fields) -> Body | None:
    asking = _options_asking(fields.get("stream_options", b"null"))
    return _body_of({**fields, "stream_options": asking}) if asking else None


def _asking_in_place(body: bytes) -> Body | None:
    """For a body that has options, and cannot be split into fields in one turn of the loop."""
    end = body.find(_OPTIONS_NAME) + len(_OPTIONS_NAME)
    # A name that is there twice may be part of the prompt.
    if end < len(_OPTIONS_NAME) or body.find(_OPTIONS_NAME, end) >= 0:
        return None
    value = _FLAT_VALUE.match(body, end, end + _MAX_OPTIONS_BYTES)
    if not (value and (asking := _options_asking(value[1]))):
        return None
    return [memoryview(body)[: value.start(1)], asking, memoryview(body)[value.end(1) :]]


def _options_asking(text: bytes | msgspec.Raw) -> bytes | None:
    """None if they ask already. Raises ValueError if they are not a small object."""
    if len(text) > _MAX_OPTIONS_BYTES:
        raise ValueError("too many options")
    try:
        options: dict[str, Any] = msgspec.json.decode(text, type=dict | None) or {}
        if options.get("include_usage"):
            return None
        # vLLM ignores this one until usage is asked for, and then puts counts in every event.
        options.pop("continuous_usage_stats", None)
        return msgspec.json.encode(options | {"include_usage": True})
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("the options are not a JSON object") from None
