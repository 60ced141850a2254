"""Token counts for a stream whose client did not ask for usage."""

import gzip
import threading

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from sidecar.proxy import tokenizers
from tests.rig import has
from tests.wire import CHAT, DONE, JSON, SSE, chat_body, delta, event, until, usage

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
    await rig.start()
    options = {} if asked is None else {"stream_options": {"include_usage": asked}}
    client, call = await rig.chat({"Accept-Encoding": "gzip"}, stream=True, **options)
    answer(call)
    assert call.json() == chat_body(stream=True, stream_options={"include_usage": True})
    assert call.header("accept-encoding") == ("gzip" if asked else "identity")
    assert (await client.whole()).body == CONTENT + (usage(31, 20) if asked else b"") + DONE
    has(await rig.record(), token_source="reported", input_tokens=31, output_tokens=20)


async def test_the_usage_event_is_hidden_among_events_that_come_one_at_a_time(rig):
    await rig.start()
    client, call = await rig.open_stream()
    token = b'data: {"choices":[{"delta":{"content":"a"}}],"usage":null}\n\n'
    for _ in range(4):
        await rig.after(1, call, client, token)
    call.send(usage(31, 4))
    await until(lambda: rig.sidecar.tracker.in_flight[client.id].reply.usage.output)
    call.finish(DONE)
    assert (await client.whole()).body == token * 4 + DONE


async def test_the_usage_event_is_hidden_in_a_stream_that_was_buffered_and_called_json(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.respond(CONTENT + usage(31, 20) + DONE, 200, JSON)
    assert (await client.whole()).body == CONTENT + DONE


async def test_usage_that_rides_on_content_is_never_dropped(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    choice = {"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}
    body = (
        event({"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}) + DONE
    )
    call.respond(body, 200, SSE)
    assert (await client.whole()).body == body


async def test_a_request_that_does_not_stream_is_left_alone(rig):
    await rig.start()
    _, call = await rig.chat()
    assert call.json() == chat_body()


async def test_an_engine_that_refuses_the_option_fails_no_request(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.respond({"error": "unknown field stream_options"}, 400)
    answer(resent := await rig.upstream.next())
    assert resent.json() == chat_body(stream=True)
    assert (await client.whole()).body == CONTENT + DONE
    has(await rig.record(), outcome="completed", status=200)
    _, call = await rig.chat(stream=True)
    assert call.json() == chat_body(stream=True)


async def test_a_request_that_is_bad_anyway_does_not_turn_the_option_off(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.respond({"error": "first"}, 400)
    (await rig.upstream.next()).respond({"error": "second"}, 400)
    assert (await client.whole()).json() == {"error": "second"}
    _, call = await rig.chat(stream=True)
    assert "stream_options" in call.json()


async def is_asked(rig, headers=(), **fields):
    """Sends a stream that the engine answers well."""
    client, call = await rig.chat(headers, stream=True, **fields)
    answer(call)
    await rig.record(await client.whole())
    return "include_usage" in call.json().get("stream_options", {})


async def refuse(rig, status=400, **fields):
    """Sends a stream that the engine takes only as the client wrote it."""
    client, call = await rig.chat(stream=True, **fields)
    call.respond({"error": "Unsupported param: stream_options"}, status)
    answer(await rig.upstream.next())
    assert (await client.whole()).body == CONTENT + DONE
    await rig.record(client)


async def test_by_default_a_stream_of_20_tokens_is_counted_as_20_and_not_29(rig):
    tokens = delta(content="words ") * 16 + delta(content="word ") * 4 + delta("stop")
    await rig.start()
    for is_obeyed, counted, source in (True, 20, "reported"), (False, 29, "estimated"):
        client, call = await rig.chat(stream=True)
        assert call.json()["stream_options"] == {"include_usage": True}
        call.stream(tokens, usage(31, 20) if is_obeyed else b"", DONE)
        assert (await client.whole()).body == tokens + DONE
        has(await rig.record(client), output_tokens=counted, token_source=source)


@pytest.mark.parametrize("status", [400, 422, 500])
async def test_an_engine_that_refused_is_asked_again_much_later(rig, status):
    await rig.start()
    await refuse(rig, status)
    assert not await is_asked(rig)
    rig.clock.advance(601)
    assert await is_asked(rig)


async def test_any_other_server_error_reaches_the_client_and_is_not_sent_twice(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.respond({"error": "out of memory"}, 500)
    assert ((await client.whole()).status, client.json()) == (500, {"error": "out of memory"})
    assert rig.upstream.calls.empty()


async def test_a_callers_own_options_do_not_turn_it_off(rig):
    await rig.start()
    for _ in range(4):
        await refuse(rig, stream_options={"odd": 1})
    assert await is_asked(rig)


async def test_where_asking_has_worked_only_a_run_of_refusals_turns_it_off(rig):
    await rig.start()
    for refusals in 1, 2, 3:
        assert await is_asked(rig)
        for _ in range(refusals):
            await refuse(rig)
    assert not await is_asked(rig)


async def test_one_upstreams_refusal_says_nothing_of_another(rig):
    await rig.upstream.start()
    other = await rig.another_server()
    await rig.start(
        upstreams=[{"url": rig.upstream.url, "name": "old"}, {"url": other.url, "name": "new"}]
    )
    await rig.ready()
    await refuse(rig)
    clients = [await rig.send("POST", CHAT, chat_body(stream=True)) for _ in range(2)]
    old, new = await rig.upstream.next(), await other.next()
    assert ("stream_options" in old.json(), "stream_options" in new.json()) == (False, True)
    answer(old)
    answer(new)
    assert [(await client.whole()).body for client in clients] == [CONTENT + DONE] * 2


@pytest.mark.parametrize(
    "header",
    [
        {"Content-Digest": "sha-256=:abc:"},
        {"Content-MD5": "abc"},
        {"X-Hub-Signature-256": "abc"},
        {"Authorization": "AWS4-HMAC-SHA256 Credential=a"},
    ],
)
async def test_a_signed_body_is_left_alone(rig, header):
    await rig.start()
    assert not await is_asked(rig, header)


async def test_llamacpp_is_not_asked_unless_its_timings_fall_short(rig):
    await rig.start(upstreams=[{"url": (await rig.upstream.start()).url, "engine": "llamacpp"}])
    await until(lambda: rig.sidecar.upstreams[0].engine)
    assert not await is_asked(rig)
    assert await is_asked(rig)


async def test_an_unknown_engine_that_gives_timings_is_asked_only_once_for_that_model(rig):
    await rig.start()
    timings = {"timings": {"cache_n": 1, "prompt_n": 30, "predicted_n": 20}}
    client, call = await rig.chat(stream=True)
    call.stream(CONTENT, event({"choices": [], "usage": {"prompt_tokens": 31}} | timings), DONE)
    assert b'"timings"' in (await client.whole()).body
    await rig.record(client)
    assert await is_asked(rig, model="other")
    assert not await is_asked(rig)


async def test_an_engine_that_compresses_anyway_is_not_asked_again(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.respond(body := gzip.compress(CONTENT + DONE), 200, [*SSE, ("Content-Encoding", "gzip")])
    assert (await client.whole()).body == body
    await rig.record(client)
    assert not await is_asked(rig)


@pytest.mark.parametrize("headers", [SSE, [("Content-Type", "text/plain")]])
async def test_events_with_one_newline_flow_as_they_come(rig, headers):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.start(headers=headers)
    for line in (text := [delta(content="a")[:-1], delta("stop")[:-1]]):
        await rig.after(0.1, call, await client.head(), line)
    call.finish(usage(3, 1)[:-1], DONE[:-1])
    assert (await client.whole()).body == b"".join(text) + DONE[:-1]


async def test_vllms_last_choice_waits_only_a_moment_for_its_fingerprint(rig):
    await rig.start()
    client, call = await rig.open_stream()
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop", "stop_reason": None}
    call.send(last := event({"choices": [choice]}))
    await until(lambda: rig.sidecar.tracker.in_flight[client.id].reply.finish_reason)
    rig.clock.advance(0.1)
    await client.receive(last)
    call.finish(event({"choices": [], "usage": {"a": 1}, "system_fingerprint": "fp"}), DONE)
    assert (await client.whole()).body == last + DONE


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
    await rig.start(models=word_tokenizer, limits={"max_tokenizer_jobs": 1}, request_usage=False)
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
