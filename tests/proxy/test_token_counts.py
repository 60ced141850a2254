"""The two opt-ins for a stream that reports no usage."""

import threading

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from sidecar.proxy import tokenizers
from tests.rig import has
from tests.wire import DONE, SSE, chat_body, delta, event, until, usage

CONTENT = delta(content="one two three four ") * 5 + delta("stop")


def answer(call, honours_usage=True):
    asked = call.json().get("stream_options", {}).get("include_usage")
    call.stream(CONTENT, usage(31, 20) if asked and honours_usage else b"", DONE)


@pytest.mark.parametrize("request_usage", [False, True])
async def test_without_reported_usage_counts_are_marked_as_estimates(rig, request_usage):
    await rig.start(request_usage=request_usage)
    client, call = await rig.chat(stream=True)
    answer(call, honours_usage=False)
    assert ("stream_options" in call.json()) is request_usage
    has(await rig.record(await client.whole()), token_source="estimated", output_tokens=24)
    assert (await rig.scrape())("tokens_total", source="reported") == 0


@pytest.mark.parametrize("asked", [None, False, True])
async def test_only_a_client_that_asked_sees_the_usage_event(rig, asked):
    await rig.start(request_usage=True)
    options = {} if asked is None else {"stream_options": {"include_usage": asked}}
    client, call = await rig.chat({"Accept-Encoding": "gzip"}, stream=True, **options)
    answer(call)
    assert call.json() == chat_body(stream=True, stream_options={"include_usage": True})
    assert call.header("accept-encoding") == ("gzip" if asked else "identity")
    assert (await client.whole()).body == CONTENT + (usage(31, 20) if asked else b"") + DONE
    has(await rig.record(), token_source="reported", input_tokens=31, output_tokens=20)


async def test_the_usage_event_is_hidden_among_events_that_come_one_at_a_time(rig):
    await rig.start(request_usage=True)
    client, call = await rig.open_stream()
    token = b'data: {"choices":[{"delta":{"content":"a"}}],"usage":null}\n\n'
    for _ in range(4):
        await rig.after(1, call, client, token)
    call.send(usage(31, 4))
    await until(lambda: rig.sidecar.tracker.in_flight[client.id].reply.usage.output)
    call.finish(DONE)
    assert (await client.whole()).body == token * 4 + DONE


async def test_usage_that_rides_on_content_is_never_dropped(rig):
    await rig.start(request_usage=True)
    client, call = await rig.chat(stream=True)
    choice = {"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}
    body = (
        event({"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}) + DONE
    )
    call.respond(body, 200, SSE)
    assert (await client.whole()).body == body


async def test_a_request_that_does_not_stream_is_left_alone(rig):
    await rig.start(request_usage=True)
    _, call = await rig.chat()
    assert call.json() == chat_body()


async def test_an_engine_that_refuses_the_option_fails_no_request(rig):
    await rig.start(request_usage=True)
    client, call = await rig.chat(stream=True)
    call.respond({"error": "unknown field stream_options"}, 400)
    answer(resent := await rig.upstream.next())
    assert resent.json() == chat_body(stream=True)
    assert (await client.whole()).body == CONTENT + DONE
    has(await rig.record(), outcome="completed", status=200)
    _, call = await rig.chat(stream=True)
    assert call.json() == chat_body(stream=True)


async def test_a_request_that_is_bad_anyway_does_not_turn_the_option_off(rig):
    await rig.start(request_usage=True)
    client, call = await rig.chat(stream=True)
    call.respond({"error": "first"}, 400)
    (await rig.upstream.next()).respond({"error": "second"}, 400)
    assert (await client.whole()).json() == {"error": "second"}
    _, call = await rig.chat(stream=True)
    assert "stream_options" in call.json()


@pytest.fixture
def word_tokenizer(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return {"m": {"tokenizer": tmp_path}}


async def test_a_tokenizer_counts_what_the_engine_did_not(rig, word_tokenizer):
    await rig.start(models=word_tokenizer)
    client, call = await rig.chat(
        stream=True, messages=[{"role": "user", "content": "a b c \ud83d"}]
    )
    call.stream(delta(reasoning="let me see"), CONTENT, DONE)
    record = await rig.record(await client.whole())
    has(record, token_source="tokenizer", input_tokens=5, output_tokens=23, reasoning_tokens=3)

    client, call = await rig.chat(stream=True)
    call.stream(CONTENT, usage(31, 21), DONE)
    has(await rig.record(await client.whole()), token_source="reported", output_tokens=21)


async def test_a_bulky_prompt_that_is_not_json_is_estimated(rig, word_tokenizer):
    await rig.start(models=word_tokenizer)
    body = b'{"model":"m","stream":true,"messages":[%b,]}' % (b'"a",' * 30_000)
    client = await rig.send("POST", "/v1/chat/completions", body)
    (await rig.upstream.next()).stream(CONTENT, DONE)
    has(await rig.record(await client.whole()), model="m", token_source="estimated")


async def test_a_busy_tokenizer_holds_up_no_request(rig, word_tokenizer, monkeypatch):
    release, count = threading.Event(), tokenizers._count
    monkeypatch.setattr(tokenizers, "_count", lambda *args: release.wait(10) and count(*args))
    await rig.start(models=word_tokenizer, limits={"max_tokenizer_jobs": 1})
    client, call = await rig.chat(stream=True)
    answer(call)
    first_id = (await client.whole()).id
    client.request("POST", "/v1/chat/completions", chat_body(stream=True))
    answer(await rig.upstream.next())
    has(await rig.record(await client.whole()), token_source="estimated")
    scrape = await rig.scrape()
    assert scrape("arrivals_total") == scrape("requests_total") + scrape("in_flight_requests") == 2
    assert scrape("incidents_total", kind="tokenizer_busy") == 1
    assert rig.sidecar.tracker.find(first_id).outcome is None
    release.set()
    await until(lambda: rig.sidecar.tracker.find(first_id).token_source == "tokenizer")
