"""The simulated engine, against recordings of real vLLM."""

import asyncio
import json

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fake_clock import FakeClock
from tests.recordings import vllm_body, vllm_capture

REPORTING = {"request_metrics": True, "prompt_tokens_details": True}
TIMES = {"queue_time_ms", "time_to_first_token_ms", "generation_time_ms", "mean_itl_ms"}


def outline(body):
    """For each event, what a proxy could tell from it, without the words and the numbers."""
    outlines = []
    for text in body.replace("data: ", "").strip().split("\n\n"):
        event = {} if text == "[DONE]" else json.loads(text)
        choice, usage = (event.get("choices") or [{}])[0], event.get("usage") or {}
        said = choice.get("delta") or choice.get("message") or {}
        outlines.append(
            {
                "object": event.get("object"),
                "role": said.get("role"),
                "text": bool(said.get("content") or choice.get("text")),
                "finish": choice.get("finish_reason"),
                "fingerprint": bool(event.get("system_fingerprint")),
                "usage": {key for key, value in usage.items() if value},
                "metrics": {k for k, v in (event.get("metrics") or {}).items() if v is not None},
                "error": {k: v for k, v in event.get("error", {}).items() if k != "message"},
            }
        )
    return outlines


def send(served, exchange):
    request = exchange["request"]
    headers = {"X-Request-Id": "r"}
    return served.http.post(request["path"], json=request["body"], headers=headers)


async def scrape(served):
    return await (await served.http.get("/metrics")).text()


@pytest.mark.parametrize("reported", [False, True], ids=["default", "reporting"])
@pytest.mark.parametrize("way", ["", "_stream", "_stream_usage"])
@pytest.mark.parametrize("api", ["chat", "completions"])
async def test_a_reply_has_the_same_events_with_the_same_parts(serve, api, way, reported):
    real = vllm_capture(api + way, reported)
    served = await serve(any_model=True, step_s=0.001, **(REPORTING if reported else {}))
    response = await send(served, real)
    assert response.headers["Content-Type"].startswith(
        dict(real["response"]["headers"])["content-type"]
    )
    assert outline(await response.text()) == outline(vllm_body(real))


async def test_a_stream_that_stops_by_itself_ends_with_an_empty_event(serve):
    real = vllm_capture("chat_stream_stop")
    served = await serve(any_model=True, answer_tokens=5)
    ours = await (await send(served, real)).text()
    assert outline(ours)[-4:] == outline(vllm_body(real))[-4:]


async def test_a_frozen_core_sends_only_heads_and_hides_the_freeze_from_its_figures(serve):
    real = vllm_capture("runs/frozen_core", reported=True)
    thawed, stream = real["marks"]["thawed"], real["exchanges"][-1]
    head, first = stream["response"]["headers_ms"], stream["response"]["chunks"][0][0]
    assert stream["sent_ms"] + head < thawed < stream["sent_ms"] + first
    assert [status for ms, status, _page in real["polls"] if ms < thawed] == [200]
    reported = json.loads(vllm_body(real["exchanges"][0]))["metrics"]
    assert sum(reported[time] for time in TIMES) < thawed / 2

    clock = FakeClock()
    served = await serve(clock, any_model=True, **REPORTING)
    before = await scrape(served)
    served.engine.set_faults(freeze_core=True)
    response = await send(served, stream)
    clock.advance(12)
    assert (await served.http.get("/health")).status == 200
    assert await scrape(served) == before
    assert not response.content.read_nowait()
    served.engine.clear_faults()
    clock.advance(1)
    body = await response.text()
    assert outline(body)[0]["role"] == "assistant"
    metrics = json.loads(body.split("data: ")[-2])["metrics"]
    assert sum(metrics[time] for time in TIMES) < 1
    assert served.engine.truth["r"].started_at == 12
    assert await scrape(served) != before


async def test_a_queued_stream_gets_its_role_frame_only_with_its_first_token(serve):
    last = max(
        vllm_capture("runs/queue_stream")["exchanges"], key=lambda e: e["response"]["ended_ms"]
    )
    (role_ms, _), (token_ms, _), *_ = last["response"]["chunks"]
    assert token_ms - role_ms < (role_ms - last["response"]["headers_ms"]) / 10

    served = await serve(clock := FakeClock(), any_model=True, prefill_base_s=1, step_s=1)
    response = await send(served, last)
    await scrape(served)
    assert not response.content.read_nowait()
    clock.advance(1.5)
    assert outline((await response.content.readany()).decode()) == outline(vllm_body(last))[:2]


async def test_a_killed_core_fails_every_request_and_the_server_exits(serve):
    real = vllm_capture("runs/killed_core", reported=True)
    assert real["polls"][-1][1] is None
    exchanges = [e for e in real["exchanges"] if "completions" in e["request"]["path"]]
    served = await serve(FakeClock(), any_model=True, slots=2)
    calls = [asyncio.ensure_future(send(served, exchange)) for exchange in exchanges]
    await served.until(lambda: served.engine.waiting == 2)
    assert (await served.http.post("/simulated/kill")).status == 200
    for exchange, response in zip(exchanges, await asyncio.gather(*calls), strict=True):
        assert response.status == exchange["response"]["status"]
        assert outline(await response.text()) == outline(vllm_body(exchange))
    await served.engine.stopped.wait()
    with pytest.raises(aiohttp.ClientConnectionError):
        await served.http.get("/health")


async def test_its_metrics_have_vllms_names_and_labels(serve):
    def series(page):
        samples = (s for family in text_string_to_metric_families(page) for s in family.samples)
        return {(s.name, *sorted(s.labels)) for s in samples if s.name.startswith("vllm:")}

    ours = series(await scrape(await serve()))
    assert ours
    assert ours - series(vllm_body(vllm_capture("probes/metrics"))) == set()
