"""Whatever a caller or an engine sends, measuring it never raises and the record can be written."""

import json
import random
import re

import msgspec
import pytest

from tests.stream.drive import JSON, Driver
from tests.stream.writers import EVERY, GENERATING

JUNK = [None, True, -1, 0, 1.5, 10**40, float("nan"), "", "x", "\ud83d", [], [None], [[1]], {}]
JUNK += [{"type": []}, {"a": "\ud83d"}, [{}]]
DRIVER = Driver()


def spoiled(document):
    """The document with each of its parts in turn replaced by each kind of junk."""
    yield from JUNK
    if isinstance(document, dict):
        for key, value in document.items():
            yield from (document | {key: junk} for junk in spoiled(value))
    elif isinstance(document, list):
        for i, value in enumerate(document):
            yield from ([*document[:i], junk, *document[i + 1 :]] for junk in spoiled(value))


def spoiled_texts(text):
    return (json.dumps(junk).encode() for junk in spoiled(json.loads(text)))


def survives(w, request, body, content_type):
    record = DRIVER.play(w.path, request, [body], content_type)
    assert msgspec.json.decode(msgspec.json.encode(record))["outcome"]


def story(w):
    parts = [w.opening(), w.reasoning("Hm") if hasattr(w, "reasoning") else b"", w.text("It")]
    if hasattr(w, "call_start"):
        parts += [w.call_start(), w.arguments("{}")]
    return b"".join([*parts, w.end(w.length), w.error()])


@pytest.mark.parametrize("writer", GENERATING)
def test_junk_in_any_field_of_any_event(writer):
    w = writer()
    body = story(w)
    for event in re.finditer(rb"\{.*\}", body):
        for junk in spoiled_texts(event[0]):
            spoiled_body = body[: event.start()] + junk + body[event.end() :]
            survives(w, w.request(True), spoiled_body, w.content_type)


@pytest.mark.parametrize("writer", EVERY)
def test_junk_in_any_field_of_a_whole_body(writer):
    w = writer()
    more = {"reasoning": "Hm", "arguments": "{}"} if hasattr(w, "call_start") else {}
    for body in spoiled_texts(w.body(w.stop, "It", **more)):
        survives(w, w.request(False), body, JSON)


@pytest.mark.parametrize("writer", GENERATING)
def test_junk_in_any_field_of_a_request(writer):
    w = writer()
    body = story(w)
    request = w.request(True, wants_json=True) | {"n": 2, "sampling_params": {"n": 2}}
    for key, value in request.items():
        for junk in spoiled(value):
            survives(w, json.dumps(request | {key: junk}).encode(), body, w.content_type)


@pytest.mark.parametrize("writer", GENERATING)
def test_damaged_bytes(writer):
    w, chance = writer(), random.Random(0)
    body = story(w)
    for _ in range(100):
        at = chance.randrange(len(body))
        noise = chance.choice([chance.randbytes(3), b"\n\n", b"[" * 5000, b"9" * 5000, b""])
        survives(w, w.request(True), body[:at] + noise + body[at + 3 :], w.content_type)
