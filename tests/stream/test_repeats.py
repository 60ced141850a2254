"""Reading an event as a repeat of the one before gives exactly what decoding it would."""

import json
from unittest import mock

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from sidecar.stream.dialects.openai_chat import OpenAIChat
from sidecar.stream.repeats import Repeat
from tests.stream.drive import DONE, Driver
from tests.wire import CHAT, chat_body, delta

TEXTS = st.sampled_from(
    ["a", " ", "", "é", '"', "\n", ":", ",", "content", "m", "<think>", "</", "think>", "{", "}"]
    + ["think", ">", "<", "/think", "plain words"] * 2
)


@st.composite
def events(draw):
    fields = draw(
        st.sampled_from([["content"]] * 6 + [["reasoning"], ["refusal"], ["reasoning", "content"]])
    )
    choice = {
        "index": draw(st.sampled_from([0] * 6 + [1])),
        "delta": {f: draw(TEXTS) for f in fields},
    }
    event = json.dumps({"model": "m", "choices": [choice]}, ensure_ascii=False).encode()
    # Some only look like a repeat: they hold more, or are not valid.
    instead = [b'"a"'] * 4 + [b'"a"},"finish_reason":"abort","x":{"y":"a"', b'"\xff"', b'"']
    instead += [b'"\\ud83d"', b'"\\u003c/think>"', b'"a"\n\n', b'"a\nb"', b'"a","a"', b'"\\"']
    event = b"data: " + event.replace(b'"a"', draw(st.sampled_from(instead))) + b"\n\n"
    cut = draw(st.sampled_from([0] * 8 + [6, -1]))
    return [event[:cut], event[cut:]]


def play(chunks, **request):
    driver = Driver()
    record = driver.play(CHAT, chat_body(stream=True, **request), [*chunks, DONE])
    sizes = [(c.answer.characters, c.reasoning.characters) for c in driver.reply.choices.values()]
    return msgspec.structs.replace(record, id="", root_id=""), (driver.reply.pace.gap_counts, sizes)


@given(st.lists(events(), min_size=8, max_size=20), st.booleans(), st.integers(3, 20))
def test_the_record_is_the_same_without_it(parts, wants_json, joined_from):
    chunks = [chunk for part in parts[:joined_from] for chunk in part]
    chunks.append(b"".join(chunk for part in parts[joined_from:] for chunk in part))
    request = {"response_format": {"type": "json_object"}} if wants_json else {}
    with mock.patch.object(Repeat, "of", return_value=None):
        decoded = play(chunks, **request)
    assert play(chunks, **request) == decoded


def test_an_ordinary_stream_is_decoded_only_at_its_start():
    with mock.patch.object(Repeat, "of", wraps=Repeat.of) as learned:
        record, _ = play([delta(content=f" word{n}" + "\né" * (n % 3 // 2)) for n in range(50)])
    assert (learned.call_count, record.final_s) == (1, 50)


def test_events_that_arrive_together_are_repeats_too():
    events = [delta(content=f" word{n}") for n in range(50)]
    with mock.patch.object(
        OpenAIChat, "read_choice", autospec=True, side_effect=OpenAIChat.read_choice
    ) as decoded:
        _, (_, sizes) = play([*events[:2], b"".join(events[2:])])
    assert (decoded.call_count, sizes) == (2, [(340, 0)])


def test_a_closing_tag_is_seen_across_plain_repeats():
    texts = ["one", " two", " three", "<", "/think", ">", "Answer"]
    record, (_, sizes) = play([delta(content=text) for text in texts])
    assert (record.first_usable_s, sizes) == (7, [(6, 21)])
