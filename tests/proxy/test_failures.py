"""When the upstream fails, the client can tell, and so can the record."""

import json

import anthropic
import ollama
import openai
import pytest

from sidecar.stream.reader import ResponseReader
from sidecar.telemetry.metrics import Metrics
from tests.rig import has
from tests.wire import CHAT, DONE, BrokenResponseError, chat_body, delta, event, until

MESSAGES = [{"role": "user", "content": "Hello"}]


async def test_a_dead_upstream_gives_a_502_that_each_sdk_shows(rig):
    await rig.start()
    rig.upstream.stop()
    url, problem = rig.sidecar.url, "sidecar: cannot connect to the upstream: Connection refused"
    with pytest.raises(openai.InternalServerError) as raised:
        await openai.AsyncOpenAI(
            base_url=f"{url}/v1", api_key="k", max_retries=0
        ).chat.completions.create(model="m", messages=MESSAGES)
    assert (raised.value.code, raised.value.body["message"]) == ("connect_failed", problem)
    with pytest.raises(anthropic.InternalServerError) as raised:
        await anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0).messages.create(
            model="m", messages=MESSAGES, max_tokens=1
        )
    assert raised.value.body == {
        "type": "error",
        "error": {"type": "api_error", "message": problem},
    }
    with pytest.raises(ollama.ResponseError) as raised:
        await ollama.AsyncClient(url).chat(model="m", messages=MESSAGES)
    assert (raised.value.status_code, raised.value.error) == (502, problem)
    records = await rig.records()
    assert len(records) == 3
    for record in records:
        has(record, status=502, outcome="upstream_error", cause="connect_failed", wait_s=None)
    scrape = await rig.scrape()
    assert (scrape("arrivals_total"), scrape("in_flight_requests")) == (3, 0)


async def test_errors_on_the_routes_beside_inference_are_in_their_sdks_shape_too(rig):
    await rig.start()
    rig.upstream.stop()
    url, problem = rig.sidecar.url, "sidecar: cannot connect to the upstream: Connection refused"
    with pytest.raises(ollama.ResponseError) as raised:
        await ollama.AsyncClient(url).list()
    assert raised.value.error == problem
    client = anthropic.AsyncAnthropic(base_url=url, api_key="k", max_retries=0)
    with pytest.raises(anthropic.InternalServerError) as raised:
        await client.messages.count_tokens(model="m", messages=MESSAGES)
    assert raised.value.body["type"] == "error"


@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("how", ["close", "reset", "garbage"])
async def test_a_broken_stream_reaches_the_client_as_broken(rig, how, version):
    await rig.start()
    client = await rig.send("POST", CHAT, chat_body(stream=True), version=version)
    call = await rig.upstream.next()
    call.start()
    await rig.after(1, call, client, delta(content="Hi"))
    call.end.write(b"zz\r\n") if how == "garbage" else getattr(call.end, how)()
    with pytest.raises(BrokenResponseError):
        await client.whole()
    cause = "bad_response" if how == "garbage" else "connection_lost"
    has(await rig.record(), status=200, outcome="upstream_error", cause=cause, final_s=None)


async def test_a_short_body_reaches_the_client_as_broken(rig):
    await rig.start()
    client = await rig.send("GET", "/file")
    call = await rig.upstream.next()
    call.end.write(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
    call.end.close()
    with pytest.raises(BrokenResponseError):
        await client.whole()
    assert client.body == b"half"


@pytest.mark.parametrize("whole", [True, False])
async def test_a_body_that_ends_by_closing_is_clean_only_if_its_dialect_ended(rig, whole):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.end.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    call.end.write(delta(content="Hi") + (DONE if whole else b""))
    call.end.close()
    if whole:
        await client.whole()
    else:
        with pytest.raises(BrokenResponseError):
            await client.whole()
    has(await rig.record(), outcome="completed" if whole else "upstream_error")


@pytest.mark.parametrize(
    ("tail", "outcome", "cause"),
    [(b"", "upstream_error", "truncated"), (delta("stop"), "completed", None)],
    ids=["no end", "finish reason only"],
)
async def test_a_clean_end_without_done_is_relayed_as_it_is(rig, tail, outcome, cause):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.stream(body := delta(content="a") * 4 + tail)
    assert (await client.whole()).body == body
    has(await rig.record(), outcome=outcome, cause=cause)


@pytest.mark.parametrize("deltas", [0, 2])
async def test_an_error_event_inside_a_200_is_an_error_with_no_usable_sample(rig, deltas):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.stream(body := delta(content="a") * deltas + event({"error": {"code": 500}}) + DONE)
    assert (await client.whole()).body == body
    has(await rig.record(), status=200, outcome="upstream_error", cause="error_event", final_s=None)
    scrape = await rig.scrape()
    assert scrape("time_to_first_usable_seconds_count") == 0
    assert scrape("time_to_final_seconds_count") == 0


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX-Endless: " + b"a" * 2_000_000,
    ],
    ids=["not http", "two lengths", "length and chunks", "unasked upgrade", "endless header"],
)
async def test_a_reply_that_is_not_valid_http_gives_a_502(rig, reply):
    await rig.start()
    client, call = await rig.chat()
    call.end.write(reply)
    assert (await client.whole()).status == 502
    has(await rig.record(), outcome="upstream_error", cause="bad_response")
    await until(call.closed.is_set)


async def test_a_refusal_passes_on_with_its_retry_after(rig):
    await rig.start()
    client, call = await rig.chat()
    call.respond({"error": "server busy, please try again"}, 503, [("Retry-After", "7")])
    assert ((await client.whole()).status, client.header("retry-after")) == (503, "7")
    has(await rig.record(), outcome="rejected", cause="engine_queue_full")
    assert rig.upstream.calls.empty()


async def test_a_malformed_body_is_forwarded_and_any_error_is_the_callers(rig):
    await rig.start()
    client = await rig.send("POST", CHAT, b'{"model": ')
    call = await rig.upstream.next()
    call.respond({"error": {"code": 500}}, 500)
    assert (call.body, (await client.whole()).status) == (b'{"model": ', 500)
    has(await rig.record(), outcome="client_error", cause="malformed_body", model=None)


async def test_a_fault_in_measuring_is_counted_and_the_response_goes_on(rig, monkeypatch, caplog):
    def fault(*arguments):
        raise KeyError("words of a prompt")

    monkeypatch.setattr(ResponseReader, "feed", fault)
    rig.expected_faults = {"measuring": 1}
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(content="Hi"))
    call.finish(DONE)
    assert (await client.whole()).body == delta(content="Hi") + DONE
    has(
        await rig.record(), outcome="completed", cause="unreadable", first_token_s=None, wait_s=None
    )
    assert (await rig.scrape())("faults_total", component="measuring") == 1
    assert "internal fault" in caplog.text


async def test_a_fault_in_an_observer_is_counted_and_the_response_goes_on(rig, monkeypatch):
    monkeypatch.setattr(Metrics, "request_arrived", lambda *arguments: 1 / 0)
    rig.expected_faults = {"metrics": 1}
    await rig.start()
    client, call = await rig.chat()
    call.respond()
    assert json.loads((await client.whole()).body)["choices"]
    has(await rig.record(), outcome="completed")
