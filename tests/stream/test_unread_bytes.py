"""Bytes that may be output hold off the time limits. What is known to be none does not."""

import pytest

from tests.rig import has
from tests.stream.drive import DONE, JSON, NDJSON, SSE, expect, named, play, sse
from tests.stream.writers import Chat, chat
from tests.wire import BrokenResponseError, until

LIMITS = {"first_token": "2s", "silence": "2s"}
UNREAD = {
    "text in events": (SSE, b"", b"data: word\n\n"),
    "text with single newlines": (SSE, b"", b"data: word\n"),
    "bare lines": (SSE, b": hello\n\n", b"word\n"),
    "an event with no end": (SSE, b'data: {"choices":[{"delta":{"content":"', b"word"),
    "another dialect": (SSE, b"", named("content_block_delta", delta={"text": "word"})),
    "an unknown field": (SSE, b"", chat(musing="word")),
    "a field of another type": (SSE, b"", sse({"choices": "word"})),
    "unknown lines": (NDJSON, b"", b'{"word": 1}\n'),
    "plain text": ("text/plain", b"", b"word "),
    "JSON with no breaks": (JSON, b"", b'{"word": 1}'),
    "one long object": (JSON, b'{"text": "', b"word"),
}
KEEP_ALIVES = {
    "a comment": [b": ping\n\n"],
    "a comment in pieces": [b": pi", b"ng\n\n"],
    "blank lines": [b"\n"],
    "a ping": [named("ping")],
    "a ping in pieces": [b"event: ping\n", b'data: {"ty', b'pe": "ping"}\n\n'],
    "a ping as text": [b"data: keep-alive\n\n"],
    "an empty object": [b"data: {}\n\n"],
    "an empty delta": [chat(role="assistant", content="")],
}


@pytest.mark.parametrize(("label", "start", "piece"), UNREAD.values(), ids=UNREAD)
async def test_flowing_bytes_are_never_cut_or_judged_late(rig, label, start, piece):
    targets = {"wait": "4s", "first_token": "4s", "silence": "4s"}
    await rig.start(timeouts=LIMITS, classes={"default": {"targets": targets}})
    client, call = await rig.chat(stream=True)
    call.start(200, [("Content-Type", label)])
    await rig.after(1, call, client, start + piece)
    for number in range(2, 7):
        rig.clock.advance(1.5)
        call.send(piece)
        await client.receive(start + piece * number)
    (timeline,) = rig.sidecar.tracker.in_flight.values()
    assert "missed" not in timeline.verdicts.values()
    call.finish()
    assert (await client.whole()).body == start + piece * 6
    assert (await rig.record())["outcome"] != "timeout"


@pytest.mark.parametrize("pieces", KEEP_ALIVES.values(), ids=KEEP_ALIVES)
@pytest.mark.parametrize("limit", LIMITS)
async def test_keep_alives_hold_off_no_limit(rig, pieces, limit):
    await rig.start(timeouts=LIMITS)
    client, call = await rig.open_stream()
    if limit == "silence":
        await rig.after(0, call, client, chat(content="It"))
    for piece in pieces * 2:
        rig.clock.advance(0.75 / len(pieces))
        received = client.body + piece
        call.send(piece)
        await client.receive(bytes(received))
    rig.clock.advance(0.5)
    with pytest.raises(BrokenResponseError):
        await client.whole()
    await until(call.closed.is_set)
    has(await rig.record(), cause=f"{limit}_timeout", ended_s=2)


@pytest.mark.parametrize("case", ["text in events", "another dialect", "plain text"])
def test_a_stream_that_was_never_read_invents_nothing(case):
    label, _, piece = UNREAD[case]
    record = play(Chat.path, {"stream": True}, [piece] * 3, label)
    expect(record, outcome="completed", cause="unreadable", stream=True, final_s=3)
    expect(record, first_token_s=None, wait_s=None, silence_s=None, output_tokens=None)


def test_unread_bytes_are_not_silence_and_do_not_hide_the_silence_before_them():
    text, unknown = chat(content="It"), chat(musing="Hm")
    assert play(Chat.path, {}, [text, *[unknown] * 5, text, DONE]).silence_s == 1
    assert play(Chat.path, {}, [text, *map(bytes, zip(text[:-1])), DONE]).silence_s == 1
    assert play(Chat.path, {}, [text, (9, text[:9]), (9, text[9:]), (9, DONE)]).silence_s == 8
    ping = named("ping")
    assert play(Chat.path, {}, [text, ping[:-4], ping[-4:], text, DONE]).silence_s == 3


def test_plain_text_that_is_labelled_as_events_is_not_a_failure():
    expect(play(Chat.path, {}, [b"word "] * 3), outcome="completed", cause="unreadable", final_s=3)
    expect(play(Chat.path, {}, [b"Oops"]), cause="truncated")
    expect(play(Chat.path, {}, [b"data: {", b'"choices"', b": ["]), cause="truncated")
