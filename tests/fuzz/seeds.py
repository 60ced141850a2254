"""Inputs to start from, and a way to change them that keeps their JSON whole."""

import json
import random
import re

import msgspec

from sidecar.stream.dialects.base import Payload
from sidecar.stream.routes import Routes
from tests.fuzz.targets import COMPRESSORS, CONTENT_TYPES, NAMES, OPTIONS
from tests.proxy.test_whole_chunks import chunk
from tests.recordings import RECORDINGS
from tests.stream.drive import JSON, dump
from tests.stream.test_junk import JUNK, story
from tests.stream.writers import EVERY, GENERATING

MAX_BYTES = 8192
_DOCUMENT = re.compile(rb"[{\[].*[}\]]")
_VALUES = [*JUNK, 2**63, -(2**63), 1e308, float("inf"), 10**400, "<think>", "</think>", "{", "}"]
_VALUES += ["abort", "length", "\\", " ", "503", "٤٠٤"]


def _exchanges():
    """Recordings of real servers, then scripted replies for the engines that were not recorded."""
    for recording in RECORDINGS:
        headers = {name.lower(): value for name, value in recording.headers}
        content_type = headers.get("content-type", JSON).partition(";")[0]
        yield recording.path, recording.request_body, content_type, recording.body
    for w in (writer() for writer in GENERATING):
        yield w.path, dump(w.request(True, wants_json=True)), w.content_type, story(w)
    for w in (writer() for writer in EVERY):
        yield w.path, dump(w.request(False)), JSON, w.body(w.stop, "It")


def seeds(target):
    routes = Routes([], "", 2**20)
    for number, (path, request, content_type, body) in enumerate(_exchanges()):
        inference = routes.recognise("POST", path, request)
        dialect = NAMES.index(inference.route.dialect.name if inference else "opaque")
        kind = CONTENT_TYPES.index(content_type) if content_type in CONTENT_TYPES else 3
        coding = number % len(COMPRESSORS)
        if len(body) > MAX_BYTES // 2:  # A stream's middle is more of the same.
            body = body[: MAX_BYTES // 4] + body[-MAX_BYTES // 4 :]
        yield {
            "framing": bytes([kind, 0, number % 5]) + body,
            "encoding": bytes([coding, 0, 3]) + [*COMPRESSORS.values()][coding](body),
            "reply": bytes([dialect, kind, 0]) + body,
            "chunks": bytes([number, 0, 0])
            + b"".join(chunk(line) + b"\0" for line in body.splitlines()[:8] if line),
            "partly": bytes([number, number, 0]) + request,
            "request": bytes([dialect, 0, 0]) + request,
        }[target]


def _field_names(shape):
    own = [field.encode_name for field in msgspec.structs.fields(shape)]
    return own + [name for kind in shape.__subclasses__() for name in _field_names(kind)]


_FIELDS = sorted({*_field_names(Payload), "stream_options", "n", "prompt", "status_code"})


def change_a_value(data, seed):
    """Replaces or adds one value in one JSON document. None if the input has no such document."""
    chance = random.Random(seed)
    try:
        found = chance.choice(list(_DOCUMENT.finditer(data, OPTIONS)))
        document = _changed(json.loads(found[0]), chance)
        text = json.dumps(document, separators=(",", ":")).encode()
    except (IndexError, ValueError, RecursionError):
        return None
    # Around the depth at which a decoder succeeds and whatever walks its result does not.
    depth = chance.choice([2, 300, chance.randrange(900, 1000)])
    text = text.replace(b'"DEEP"', b"[" * depth + b"]" * depth)
    return data[: found.start()] + text + data[found.end() :]


def _changed(value, chance):
    if isinstance(value, dict) and chance.random() < 0.9:
        key = chance.choice(list(value) if value and chance.random() < 0.7 else _FIELDS)
        return value | {key: _changed(value.get(key), chance)}
    if isinstance(value, list) and value and chance.random() < 0.8:
        at = chance.randrange(len(value))
        return [*value[:at], _changed(value[at], chance), *value[at + chance.randrange(2) :]]
    return "DEEP" if chance.random() < 0.1 else chance.choice(_VALUES)
