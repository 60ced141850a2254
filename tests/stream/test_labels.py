"""A body is read as what it is, whatever its content type says. Reads come at 1 s, 2 s, ..."""

import pytest

from tests.stream.drive import JSON, NDJSON, SSE, cuts, dump, expect, line, play
from tests.stream.writers import GENERATING, Chat, OllamaChat, chat

COMPLETED = {"outcome": "completed", "cause": None, "input_tokens": 31, "output_tokens": 9}
generating = pytest.mark.parametrize("writer", GENERATING)
each_label = pytest.mark.parametrize("label", [SSE, NDJSON, JSON, "text/plain"])


def story(w):
    return [w.opening() + w.text("It"), w.text(" is"), w.end(w.stop)]


@generating
@each_label
@pytest.mark.parametrize("event_end", [b"\n\n", b"\n", b"\r\n"])
def test_a_stream_under_any_label_and_with_no_blank_lines(writer, label, event_end):
    w = writer()
    reads = [read.replace(b"\n\n", event_end) for read in story(w)]
    record = play(w.path, w.request(True), reads, label)
    expect(record, stream=True, first_token_s=1, final_s=2, silence_s=1, **COMPLETED)


@pytest.mark.parametrize("asked", [True, False])
def test_json_lines_labelled_as_json_read_the_same_however_they_are_cut(asked):
    w = OllamaChat()
    for reads in cuts(b"".join(story(w))):
        expect(play(w.path, w.request(asked), reads, JSON), stream=True, **COMPLETED)


@generating
@pytest.mark.parametrize("around", [b"", b"\n"])
def test_a_whole_body_labelled_as_events(writer, around):
    w = writer()
    body = w.body(w.stop, "Paris").replace(b", ", b"," + around, 1)
    record = play(w.path, w.request(True), [around, body[:9], body[9:], around], SSE)
    expect(record, stream=False, first_token_s=None, **COMPLETED)


@each_label
def test_an_error_under_any_label(label):
    record = play(Chat.path, {"stream": True}, [dump({"error": {"code": 400}})], label)
    expect(record, outcome="client_error")


@each_label
def test_one_line_of_a_stream_is_not_a_whole_reply(label):
    piece = line({"choices": [{"delta": {"content": "It"}}]})
    expect(play(Chat.path, {"stream": True}, [piece], label), cause="truncated")


@pytest.mark.parametrize("reads", [[b"<html>", b"Sign in"], [b'{"choices"', b": ["], [b"Oops"]])
def test_a_page_or_a_cut_body_is_not_a_stream_in_another_format(reads):
    expect(play(Chat.path, {"stream": True}, reads, JSON), cause="bad_response")


def test_one_strange_event_does_not_hide_a_failure():
    reads = [b'data: {"cost": 1}\n\n', chat("stop")]
    expect(play(Chat.path, {"stream": True}, reads), outcome="unusable", cause="empty")
