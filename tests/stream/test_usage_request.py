import json

import pytest

from sidecar.stream.rewriting import with_usage_requested
from sidecar.stream.routes import Routes
from sidecar.stream.usage_filter import UsageFilter
from tests.stream.drive import DONE, cuts, dump, every_cut, sse
from tests.stream.writers import Chat, chat, counts, usage


def rewritten(body, path=Chat.path):
    pieces = with_usage_requested(Routes([], "", 2**20).recognise("POST", path, body), body)
    return pieces and b"".join(pieces)


def filtered(reads):
    usage_filter = UsageFilter()
    return b"".join(map(usage_filter.feed, reads)) + usage_filter.flush()


@pytest.mark.parametrize("path", [Chat.path, "/v1/completions"])
@pytest.mark.parametrize("options", [None, {}, {"include_usage": False}, {"other": 1}])
def test_usage_is_asked_for_and_other_options_are_kept(path, options):
    body = rewritten(dump({"stream": True, "stream_options": options}), path)
    asked = (options or {}) | {"include_usage": True}
    assert json.loads(body) == {"stream": True, "stream_options": asked}


def test_other_fields_keep_their_spelling_and_order():
    fields = b'"stream":true,"z":1.10,"seed":123456789012345678901234567890,"a":{"b": "\\u00e9"}'
    assert rewritten(b"{%s}" % fields) == b'{%s,"stream_options":{"include_usage":true}}' % fields


@pytest.mark.parametrize(
    "body",
    [
        b"{}",
        b'{"stream": true, "stream_options": {"include_usage": true}}',
        b'{"stream": true, "stream_options": "junk"}',
        b'{"stream": true, "stream_options": {}, "temperature": NaN}',
        b'{"stream": true',
    ],
)
def test_a_body_is_left_alone_when_asking_is_needless_or_unsafe(body):
    assert rewritten(body) is None


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages", "/api/chat", "/completion"])
def test_dialects_that_always_report_are_not_asked(path):
    assert rewritten(b'{"stream": true}', path) is None


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_only_the_usage_event_is_dropped_under_every_cut(newline):
    kept = [
        b": ping\n\n",
        chat(content='"usage"'),
        sse({"choices": [{"delta": {"content": "It"}}], "usage": counts()}),
        sse({"choices": [], "usage": None}),
        sse({"error": "boom", "usage": counts()}),
        b'data: "usage" {\n\n',
    ]
    sent = b"".join([*kept, usage(), DONE, b"data: cut"]).replace(b"\n", newline)
    for reads in every_cut(sent):
        assert filtered(reads) == b"".join([*kept, DONE, b"data: cut"]).replace(b"\n", newline)


def test_a_whole_event_is_never_held_back():
    assert UsageFilter().feed(chat(content="It")) == chat(content="It")


def test_a_long_event_flows_before_it_ends():
    event = chat(content="x" * 40_000)
    assert len(UsageFilter().feed(event[:-2])) > 39_000
    for reads in cuts(event + usage() + DONE):
        assert filtered(reads) == event + DONE


def test_running_counts_that_asking_would_turn_on_stay_off():
    body = rewritten(dump({"stream": True, "stream_options": {"continuous_usage_stats": True}}))
    assert json.loads(body)["stream_options"] == {"include_usage": True}


TOKEN = b'data: {"choices":[{"delta":{"content":"It"},"finish_reason":null}]}\n\n'
VLLM_LAST = b'data: {"choices":[{"finish_reason":"stop","stop_reason":null}]%b,"kv":null}\n\n'
FINGERPRINT = b',"system_fingerprint":"vllm-0.36"'
USAGE = b'data: {"choices":[],"usage":{"prompt_tokens":3}%b,"metrics":{"queue_time_ms":1}}\n\n'


def test_vllms_fingerprint_goes_back_where_it_would_have_been():
    events = [TOKEN, VLLM_LAST % b"", USAGE % FINGERPRINT, DONE]
    for reads in events, [b"".join(events)]:
        assert filtered(reads) == TOKEN + VLLM_LAST % FINGERPRINT + DONE
    for reads in every_cut(b"".join(events)):
        passed = filtered(reads)
        # It is lost if the last choice's event has gone ahead.
        assert passed in [TOKEN + VLLM_LAST % each + DONE for each in (FINGERPRINT, b"")]


def test_a_fingerprint_that_the_client_has_is_not_sent_again():
    for reads in every_cut(VLLM_LAST % FINGERPRINT + USAGE % FINGERPRINT + DONE):
        assert filtered(reads) == VLLM_LAST % FINGERPRINT + DONE


def test_llamacpps_timings_go_back_to_its_last_choice():
    last, timings = b'data: {"choices":[{"finish_reason":"stop"}],"id":"a"%b}\n\n', b',"timings":{}'
    assert filtered([TOKEN, last % b"" + USAGE % timings]) == TOKEN + last % timings


def test_ollamas_counts_of_zero_are_taken_out():
    text, zeros = b'data: {"choices":[{"text":"a"}]%b}\n\n', b',"usage":{"a":0,"total_tokens":0}'
    assert filtered([text % zeros, text % zeros, USAGE % b""]) == text % b"" * 2


def test_usage_stays_where_the_server_sends_it_to_everyone():
    events = [sse({"choices": [{"delta": {}}], "usage": counts()}), VLLM_LAST % b"", usage()]
    assert filtered(events) == b"".join(events)


def test_a_named_event_is_not_left_without_data():
    passed = filtered([TOKEN, b"event: chunk\n", USAGE % b"", DONE])
    empty = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":null}]}\n\n'
    assert passed == TOKEN + b"event: chunk\n" + empty + DONE


@pytest.mark.parametrize(
    "piece",
    [TOKEN[:-1], TOKEN[:-2], TOKEN[:30], b"plain text", b"data: text", b'data: {"a":1}', b'{"a":'],
)
def test_what_cannot_be_the_usage_event_is_never_held_back(piece):
    usage_filter = UsageFilter()
    assert [usage_filter.feed(piece) for _ in range(3)] == [piece] * 3


LAST = chat("stop")
each_newline = pytest.mark.parametrize("newline", [b"\n", b"\r\n"])


@each_newline
@pytest.mark.parametrize(
    "shape",
    [b"event: chunk\n%b\n\n", b"id: 1\nevent: a\n%b\n\n", b"%b\nid: 1\n\n", b"event: a\n%b\n"],
)
def test_the_usage_events_name_and_id_go_with_it(shape, newline):
    def stream(*events):
        return b"".join(shape % event.strip() for event in events).replace(b"\n", newline)

    for reads in every_cut(stream(TOKEN, LAST, usage(), DONE)):
        assert filtered(reads) == stream(TOKEN, LAST, DONE)


def test_a_name_with_no_data_is_passed_on():
    sent = TOKEN + LAST + b"event: ping\n\n" + DONE + b"id: 1\nev"
    for reads in every_cut(sent):
        assert filtered(reads) == sent


def test_the_usage_event_is_dropped_from_json_lines():
    token, last, counted = (event[6:-1] for event in (TOKEN, LAST, usage()))
    assert filtered([token, last, counted]) == token + last
    assert filtered([counted]) == counted


def test_litellms_usage_event_is_dropped_although_it_has_a_choice():
    counted = sse({"choices": [{"index": 0, "delta": {}}], "usage": counts()})
    assert filtered([TOKEN, LAST, counted, DONE]) == TOKEN + LAST + DONE


@pytest.mark.parametrize(
    "event",
    [
        sse({"response": "It", "usage": counts()}),
        sse({"choices": [{"delta": {"content": "It"}}], "usage": counts(0, 0)}),
        sse({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": counts()}),
    ],
)
def test_an_event_that_has_more_than_usage_is_left_alone(event):
    assert filtered([TOKEN, event, DONE]) == TOKEN + event + DONE
