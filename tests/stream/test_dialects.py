"""One suite for every dialect. Reads come at 1 s, 2 s, ..., so a time names a read."""

import pytest

from sidecar.ledger.outcome import CLIENT_LEFT
from sidecar.record import Cause, Outcome
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.errors import Failure
from tests.stream.drive import JSON, Driver, cuts, dump, expect, play
from tests.stream.writers import EVERY, GENERATING, Tgi

CONNECTION_LOST = Failure(Outcome.UPSTREAM_ERROR, Cause.CONNECTION_LOST)
REPORTED = {"input_tokens": 31, "output_tokens": 9, "token_source": "reported"}
NOTHING_USABLE = {"outcome": "unusable", "first_usable_s": None, "final_s": None}


def writers(kinds, having="body"):
    chosen = [kind for kind in kinds if hasattr(kind, having)]
    return pytest.mark.parametrize("w", chosen, ids=lambda kind: kind.__name__, indirect=True)


every, generating = writers(EVERY), writers(GENERATING)
with_reasoning, with_calls = writers(GENERATING, "reasoning"), writers(GENERATING, "call_start")


@pytest.fixture
def w(request):
    return request.param()


def stream(w, *reads, wants_json=False, driver=None, **options):
    request = w.request(True, wants_json)
    return (driver or Driver()).play(w.path, request, reads, w.content_type, **options)


def whole(w, *reads, wants_json=False, **options):
    return play(w.path, w.request(False, wants_json), reads, JSON, **options)


def ending(w, text, reason):
    """The last text and then the end: two reads, but TGI puts both in one event."""
    return [w.last_text(text, reason), b""] if isinstance(w, Tgi) else [w.text(text), w.end(reason)]


def test_every_dialect_has_a_writer():
    assert {writer.name for writer in EVERY} == set(DIALECTS)


@generating
def test_a_stream_is_timed_by_its_output_alone(w):
    reads = [w.opening(), w.text("It"), w.text(" is"), *ending(w, " Paris", w.stop)]
    record = stream(w, *zip((1, 2, 3, 6, 6.5), reads, strict=True))
    expect(record, outcome="completed", cause=None, finish_reason=w.stop, dialect=w.name)
    expect(record, first_token_s=2, first_usable_s=2, final_s=6, ended_s=7, silence_s=3)
    expect(record, tpot_s=0.5, wait_s=2, engine_wait_source="upper_bound", **REPORTED)


@generating
def test_a_closing_token_with_no_text_does_not_move_the_final_output(w):
    record = stream(w, w.opening(), w.text("It"), w.text(" is"), w.end(w.stop))
    expect(record, final_s=3)


@generating
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stream_reads_the_same_however_it_is_cut(w, newline):
    body = w.opening() + w.text("é\u2028") + w.text("猫") + w.end(w.stop)
    driver = Driver()
    for reads in cuts(body.replace(b"\n", newline), count=30):
        expect(stream(w, *reads, driver=driver), outcome="completed", cause=None, **REPORTED)
        assert driver.reply.choices[0].answer.characters == 3


@generating
def test_text_cut_by_the_token_limit_is_completed(w):
    record = stream(w, w.opening(), *ending(w, "It", w.length))
    expect(record, outcome="completed", cause=None, finish_reason=w.length, tpot_s=None)


@generating
def test_whitespace_is_a_token_but_not_usable(w):
    record = stream(w, w.opening(), w.text("\n"), w.text(" "), w.text("Paris"), w.end(w.stop))
    expect(record, first_token_s=2, first_usable_s=4)


@generating
@pytest.mark.parametrize("text", [None, " \n"])
def test_a_stream_with_no_answer_is_unusable(w, text):
    record = stream(w, w.opening(), w.text(text) if text else b"", w.end(w.stop))
    expect(record, cause="empty", first_token_s=2 if text else None, **NOTHING_USABLE)


@generating
def test_inline_reasoning_is_not_usable(w):
    texts = ["<th", "ink>", "Hm", "</", "think>", "\n\n", "Paris"]
    record = stream(w, w.opening(), *map(w.text, texts), w.end(w.stop))
    expect(record, outcome="completed", first_token_s=2, first_usable_s=8, reasoning_tokens=None)


@generating
def test_inline_reasoning_that_never_closes_is_unusable(w):
    record = stream(w, w.opening(), w.text("<think>"), w.text("Hm"), w.end(w.length))
    expect(record, cause="reasoning_only", first_token_s=2, **NOTHING_USABLE)
    expect(whole(w, w.body(w.length, "<think>Hm")), cause="reasoning_only", **NOTHING_USABLE)


@with_reasoning
def test_a_reasoning_field_is_the_first_token_but_not_usable(w):
    record = stream(w, w.opening(), w.reasoning("Hm"), w.text("Paris"), w.end(w.stop))
    expect(record, first_token_s=2, first_usable_s=3, reasoning_tokens=None, **REPORTED)


@with_reasoning
def test_a_reasoning_field_alone_is_unusable(w):
    record = stream(w, w.opening(), w.reasoning("Hm"), w.reasoning("m"), w.end(w.length))
    expect(record, cause="reasoning_only", first_token_s=2, silence_s=1, **NOTHING_USABLE)
    expect(whole(w, w.body(w.length, "", "Hm")), cause="reasoning_only", **NOTHING_USABLE)


@with_reasoning
def test_an_unclosed_tag_after_a_reasoning_field_is_still_reasoning(w):
    record = stream(w, w.opening(), w.reasoning("Hm"), w.text("<think>So"), w.end(w.length))
    expect(record, cause="reasoning_only", **NOTHING_USABLE)


@with_calls
def test_a_tool_call_is_usable_once_it_is_whole(w):
    fragments = ['{"a": "}\\', '"", "b": [{}]', "}"]
    record = stream(w, w.opening(), w.call_start(), *map(w.arguments, fragments), w.end(w.stop))
    expect(record, outcome="completed", cause=None, first_token_s=2, first_usable_s=5, final_s=5)
    expect(whole(w, w.body(w.stop, "", arguments="{}")), outcome="completed", cause=None)


@with_calls
def test_a_tool_call_with_no_arguments_is_usable(w):
    record = stream(w, w.opening(), w.call_start(), w.end(w.stop))
    expect(record, outcome="completed", cause=None, first_usable_s=2, final_s=2)


@with_calls
@pytest.mark.parametrize("arguments", ["", '{"city": "Par'])
def test_a_cut_tool_call_is_unusable(w, arguments):
    record = stream(w, w.opening(), w.call_start(), w.arguments(arguments), w.end(w.length))
    expect(record, cause="tool_call_cut", **NOTHING_USABLE)
    record = whole(w, w.body(w.length, "", arguments=arguments))
    expect(record, cause="tool_call_cut", **NOTHING_USABLE)


@with_calls
def test_text_and_then_a_cut_tool_call_is_completed(w):
    reads = [w.opening(), w.text("Let me see"), w.call_start(), w.arguments("{"), w.end(w.length)]
    expect(stream(w, *reads), outcome="completed", cause="tool_call_cut", first_usable_s=2)
    record = whole(w, w.body(w.length, "Let me see", arguments="{"))
    expect(record, outcome="completed", cause="tool_call_cut")


@generating
@pytest.mark.parametrize(
    ("text", "wants_json", "outcome", "cause"),
    [
        ('{"a": [1, "]}"', True, "unusable", "json_cut"),
        ('{"a": [1, "]}"', False, "completed", None),
        ('{"a": [1]}', True, "completed", None),
        ('<think>{</think>{"a": 1}', True, "completed", None),
    ],
)
def test_requested_json_must_be_whole(w, text, wants_json, outcome, cause):
    record = stream(w, w.opening(), *map(w.text, text), w.end(w.length), wants_json=wants_json)
    expect(record, outcome=outcome, cause=cause)
    expect(whole(w, w.body(w.length, text), wants_json=wants_json), outcome=outcome, cause=cause)


@generating
@pytest.mark.parametrize("texts", [[], ["It", " is"]])
def test_an_error_inside_a_200_is_a_failure(w, texts):
    record = stream(w, w.opening(), *map(w.text, texts), w.error())
    expect(record, status=200, outcome="upstream_error", cause="error_event", final_s=None)
    expect(record, first_token_s=2 if texts else None)


@generating
@pytest.mark.parametrize(
    ("stop", "cause"), [(None, "truncated"), (CONNECTION_LOST, "connection_lost")]
)
def test_a_stream_that_stops_before_its_end_is_a_failure(w, stop, cause):
    record = stream(w, w.opening(), w.text("It"), w.text(" is"), w.end(w.stop)[:20], stop=stop)
    expect(record, outcome="upstream_error", cause=cause, first_token_s=2, final_s=None)


@generating
@pytest.mark.parametrize(
    ("reads", "outcome"), [(1, "abandoned"), (2, "abandoned"), (3, "cancelled"), (4, "completed")]
)
def test_a_client_that_leaves_is_judged_by_what_it_had(w, reads, outcome):
    story = [w.opening(), w.text("<think>Hm</think>"), w.text("Paris"), w.end(w.stop)]
    expect(stream(w, *story[:reads], stop=CLIENT_LEFT), outcome=outcome)


@generating
def test_a_cancelled_stream_has_partial_tokens(w):
    record = stream(w, w.opening(), *map(w.text, ["It", " is", " a"]), stop=CLIENT_LEFT)
    expect(record, outcome="cancelled", output_tokens=3, final_s=None)


@generating
def test_an_oversized_event_is_skipped_and_reading_resumes(w):
    driver = Driver(limits={"max_parse_bytes": "1KiB"})
    huge = type(w)().text("x" * 5000)
    record = stream(w, w.opening(), huge, w.text("Paris"), w.end(w.stop), driver=driver)
    expect(record, outcome="completed", **REPORTED)
    assert driver.reply.skipped_events == 1


@generating
def test_a_whole_body_has_no_stream_times(w):
    body = w.body(w.stop, "Paris")
    record = whole(w, body[:9], body[9:])
    expect(record, outcome="completed", finish_reason=w.stop, stream=False, **REPORTED)
    expect(record, first_token_s=None, tpot_s=None, silence_s=None, first_usable_s=2, final_s=2)
    expect(record, engine_wait_s=None, engine_wait_source="unknown", wait_s=None)


@generating
def test_a_whole_body_with_no_answer_is_unusable(w):
    expect(whole(w, w.body(w.stop, "")), cause="empty", **NOTHING_USABLE)


@generating
def test_the_response_decides_whether_it_is_a_stream(w):
    record = play(w.path, w.request(True), [w.body(w.stop, "Paris")], JSON)
    expect(record, outcome="completed", stream=False, first_token_s=None)


@every
def test_a_whole_body_completes_at_its_last_byte(w):
    body = w.body(w.stop, "Paris")
    expect(whole(w, body[:9], body[9:]), outcome="completed", dialect=w.name, final_s=2)


@every
def test_a_whole_body_that_breaks_off_is_a_failure(w):
    record = whole(w, w.body(w.stop, "Paris")[:-5], stop=CONNECTION_LOST)
    expect(record, outcome="upstream_error", cause="connection_lost", final_s=None)


@writers(EVERY[:-1])
@pytest.mark.parametrize("body", [b"", b"{}", b"<html>Sign in</html>", b'{"choices": [', b"null"])
def test_a_200_that_is_not_the_dialect_is_a_failure(w, body):
    expect(whole(w, body), outcome="upstream_error", cause="bad_response")


@writers(EVERY[:-1])
def test_an_error_as_the_whole_body_of_a_200_is_a_failure(w):
    expect(whole(w, dump({"error": "boom"})), outcome="upstream_error", cause="error_event")


@every
@pytest.mark.parametrize(
    ("status", "message", "outcome", "cause"),
    [
        (400, "queue", "client_error", "bad_request"),
        (408, "", "upstream_error", "error_status"),
        (424, "", "upstream_error", "error_status"),
        (429, "Slow down", "rejected", "rate_limited"),
        (503, "The request queue is full.", "rejected", "engine_queue_full"),
        (503, "The engine is dead", "upstream_error", "error_status"),
        (500, "queue", "upstream_error", "error_status"),
        (301, "", "client_error", "redirected"),
        (307, "", "client_error", "redirected"),
    ],
)
def test_an_error_status_has_no_output(w, status, message, outcome, cause):
    body = dump({"error": {"message": message}})
    record = play(w.path, w.request(True), [body[:24], body[24:]], JSON, status=status)
    expect(record, outcome=outcome, cause=cause, first_token_s=None, first_usable_s=None)
    expect(record, final_s=None, input_tokens=None, output_tokens=None, token_source="unknown")


@every
def test_the_sidecars_own_error_carries_its_message(w):
    error = DIALECTS[w.name].error_body(502, "connect_failed", "no upstream")["error"]
    assert (error if w.name in ("ollama", "tgi") else error["message"]) == "no upstream"
