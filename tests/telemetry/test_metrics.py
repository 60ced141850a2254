import asyncio
import subprocess

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from sidecar.observers import Reading, Sample
from sidecar.record import Outcome
from sidecar.steps import at_once
from sidecar.telemetry import catalogue as m
from sidecar.telemetry import exposition, metrics
from sidecar.telemetry.catalogue import CATALOGUE
from sidecar.telemetry.exposition import Exposition
from tests.programs import require
from tests.wire import ANSWER, CHAT, DONE, chat_body, delta, until


async def serve(rig, client, model, status=200, reply=ANSWER):
    client.request("POST", CHAT, chat_body(model=model), {"X-Sidecar-Tenant": repr(model)})
    (await rig.upstream.next()).respond(reply, status)
    await client.whole()


async def test_known_series_exist_at_zero_before_the_upstream_does(rig):
    await rig.upstream.start()
    rig.upstream.stop()
    await rig.start(models={"named": {}})
    scrape = await rig.scrape()
    for name in ("interactive", "long_running", "batch"):
        assert scrape("arrivals_total", class_=name, origin="client") == 0
        assert scrape("oldest_wait_seconds", class_=name) == 0
        assert len(scrape.select("in_flight_requests", class_=name)) == 3
        assert len(scrape.select("requests_total", class_=name, model="named")) == len(Outcome)
    assert scrape("upstream_up", upstream="engine") == 0
    assert scrape("slo_target_seconds", class_="interactive", objective="wait") == 5
    assert scrape("slo_goal_ratio", class_="batch") == 0.95


async def test_the_gauges_follow_requests_that_have_not_ended(rig):
    await rig.start()
    await rig.chat()
    rig.clock.advance(10)
    streaming, call = await rig.open_stream()
    await rig.after(10, call, streaming, delta(content="a") * 3)
    await rig.open_stream()
    rig.clock.advance(4)
    await rig.open_stream()
    scrape = await rig.scrape()
    assert scrape("in_flight_requests", phase="awaiting_output") == 3
    assert scrape("in_flight_requests", phase="streaming") == 1
    assert scrape("oldest_wait_seconds", class_="interactive") == 4
    assert (scrape("output_events_total"), scrape("requests_total")) == (3, 0)
    call.finish(DONE)
    await streaming.whole()
    assert (await rig.scrape())("output_events_total") == 3


async def test_a_long_queue_is_counted_at_one_instant_and_judged_in_steps(rig, monkeypatch):
    monkeypatch.setattr(metrics, "_REQUESTS_PER_STEP", 2)
    await rig.start(admission={"max_concurrency": 1})
    await rig.chat()
    clients = [await rig.enqueue() for _ in range(5)]
    rig.clock.advance(10)
    assert (await rig.scrape())("overdue_requests", objective="wait") == 5
    steps = rig.sidecar._metrics.snapshot_in_steps()
    next(steps)
    clients[-1].close()
    await until(lambda: len(rig.sidecar.tracker.in_flight) == 5)
    numbers = at_once(steps).numbers
    totals = [sum(numbers[each].values()) for each in (m.ARRIVALS, m.OUTCOMES, m.IN_FLIGHT)]
    assert totals == [6, 0, 6]
    assert numbers[m.OVERDUE]["interactive", "wait"] == 4
    assert numbers[m.OLDEST_WAIT]["interactive",] == 10


async def test_those_who_gave_up_are_in_the_wait_histogram(rig):
    await rig.start()
    client, _ = await rig.open_stream()
    rig.clock.advance(42)
    client.close()
    await rig.record()
    assert (await rig.scrape())("wait_seconds_sum", stream="true") == 42


async def test_token_types_do_not_overlap(rig):
    await rig.start()
    counts = {
        "prompt_tokens": 100,
        "completion_tokens": 30,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 25},
    }
    await serve(rig, await rig.connect(), "m", reply=ANSWER | {"usage": counts})
    samples = (await rig.scrape()).select(
        "tokens_total", class_="interactive", model="m", source="reported"
    )
    assert {sample.labels["type"]: sample.value for sample in samples} == {
        "input_uncached": 40,
        "input_cached": 60,
        "output_answer": 5,
        "output_reasoning": 25,
    }


@pytest.mark.parametrize("buckets", [None, ["1ms", "1s"]])
async def test_buckets_span_the_limits_and_have_an_edge_at_each_target(rig, buckets):
    await rig.start(
        classes={"interactive": {"targets": {"wait": "3.3s"}}},
        timeouts={"first_token": "3h"},
        metrics={"buckets": buckets},
    )
    edges = {sample.labels["le"] for sample in (await rig.scrape()).select("wait_seconds_bucket")}
    assert {"0.001", "3.3", "10.0", "600.0", "3600.0", "10800.0"} <= edges
    assert ("0.005" in edges) is (buckets is None)


async def test_names_that_the_engine_refused_get_no_series(rig):
    await rig.start()
    client = await rig.connect()
    for n in range(50):
        await serve(rig, client, f"junk-{n}", 404)
    scrape = await rig.scrape()
    assert scrape.label_values("model") == {"other"}
    assert "junk" not in scrape.text


async def test_junk_that_an_engine_accepts_is_bounded_and_gives_way_to_a_real_name(rig):
    await rig.start(limits={"max_models": 3}, models={"configured": {}})
    client = await rig.connect()
    for name in [
        *(f"junk-{n}" for n in range(100)),
        *["real"] * 10,
        *(f"j{n}" for n in range(100)),
    ]:
        await serve(rig, client, name)
    scrape = await rig.scrape()
    assert len(scrape.label_values("model")) == 5
    assert {"real", "configured", "other"} < scrape.label_values("model")
    assert scrape("requests_total", model="real") == 7
    assert scrape("requests_total") == scrape("time_to_final_seconds_count") == 210


async def test_a_model_that_the_engine_lists_cannot_be_crowded_out(rig):
    rig.upstream.probe_replies = {"/v1/models": ({"data": [{"id": "listed"}]}, 200)}
    await rig.start(limits={"max_models": 1})
    await rig.ready()
    assert (await rig.scrape())("requests_total", model="listed") == 0
    client = await rig.connect()
    for _ in range(20):
        await serve(rig, client, "popular-junk")
    await serve(rig, client, "listed", 500)
    await serve(rig, client, "alias", reply=ANSWER | {"model": "listed"})
    scrape = await rig.scrape()
    assert scrape.label_values("model") == {"listed", "other"}
    assert scrape("requests_total", model="listed") == 2


async def test_promtool_finds_nothing_wrong(rig):
    promtool = require("promtool", "install Prometheus")
    await rig.start()
    await serve(rig, await rig.connect(), 'quote " and \\ and\nnewline')
    text = (await rig.scrape()).text
    result = subprocess.run(  # noqa: ASYNC221
        [promtool, "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


async def test_openmetrics_is_served_on_request_and_matches_the_catalogue(rig):
    await rig.start()
    response = await rig.admin("/metrics", headers={"Accept": "application/openmetrics-text"})
    assert response.content_type == "application/openmetrics-text"
    families = {f.name: f for f in text_string_to_metric_families(await response.text())}
    by_name = {metric.name.removesuffix("_total"): metric for metric in CATALOGUE}
    ours = [family for name, family in families.items() if not name.startswith("process_")]
    assert len(ours) > 40
    for family in ours:
        metric = by_name[family.name]
        assert family.type == metric.kind
        assert set(family.samples[0].labels) - {"le"} == set(metric.labels)


async def test_a_well_used_name_keeps_its_seat(rig):
    await rig.start(limits={"max_models": 1})
    client = await rig.connect()
    for name in ["real"] * 10 + ["flood"] * 30:
        await serve(rig, client, name)
    assert (await rig.scrape())("requests_total", model="real") == 10


async def test_ollamas_spellings_of_a_model_share_one_label(rig):
    await rig.upstream.start()
    await rig.start(upstreams=[{"url": rig.upstream.url, "engine": "ollama"}])
    client = await rig.connect()
    for name in ("qwen", "Qwen:latest", "qwen:latest"):
        await serve(rig, client, name)
    assert (await rig.scrape())("requests_total", model="qwen") == 3


async def test_a_quick_failure_does_not_flatter_the_wait(rig):
    await rig.start()
    client, call = await rig.chat(stream=True)
    call.respond({"error": {"message": "broken"}}, 500)
    await client.whole()
    scrape = await rig.scrape()
    assert scrape("outcomes_total", outcome="upstream_error") == 1
    assert scrape("wait_seconds_count") == 0


async def test_the_phases_add_up_to_the_whole_and_unreceived_work_is_waste(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(2, call, client, delta(reasoning="abcd") * 3)
    await rig.after(3, call, client, delta(reasoning="abcd"))
    rig.clock.advance(1)
    client.close()
    await rig.record()
    scrape = await rig.scrape()
    spent = {s.labels["phase"]: s.value for s in scrape.select("phase_seconds_total") if s.value}
    assert spent == {"engine_wait": 2, "reasoning": 3, "unsplit": 1}
    assert scrape("wasted_seconds_total") == 6  # The wait is only a bound, and holds the prefill.
    assert scrape("wasted_tokens_total", type="output") == 4


async def test_a_reading_is_withdrawn_once_it_is_stale(rig):
    await rig.start()
    labels = {"gpu": "0", "uuid": "GPU-a"}
    samples = [Sample("gpu_memory_used_bytes", labels, 7)]
    rig.sidecar.observers.probed(Reading("other", True, 0.1, samples, valid_for=5))
    rig.clock.advance(5)
    scrape = await rig.scrape()
    assert (scrape("gpu_memory_used_bytes", **labels), scrape("probe_up", probe="other")) == (7, 1)
    rig.clock.advance(0.1)
    scrape = await rig.scrape()
    assert not scrape.select("gpu_memory_used_bytes", **labels)
    assert scrape("probe_up", probe="other") == 0


async def test_a_restart_and_its_cold_start_are_counted(rig):
    await rig.start()
    await rig.ready()
    rig.upstream.probe_replies = {"/v1/models": ({"error": "Loading model"}, 503)}
    rig.clock.advance(2)
    await until(lambda: not rig.sidecar.upstreams[0].ready)
    assert (await rig.scrape())("upstream_loading") == 1
    rig.upstream.probe_replies = {}
    rig.clock.advance(40)
    await rig.ready()
    scrape = await rig.scrape()
    assert (scrape("upstream_loading"), scrape("engine_restarts_total")) == (0, 1)
    assert scrape("cold_start_seconds_sum") == 40


async def test_short_and_long_times_each_land_between_finite_edges(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(95, call, client, delta(content="a"))
    for _ in range(5):
        await rig.after(149, call, client, delta(content="a"))
    call.finish(DONE)
    await rig.record()
    scrape = await rig.scrape()
    for name, below, above in (("first_token", "60.0", "120.0"), ("final", "600.0", "1200.0")):
        counts = [scrape(f"time_to_{name}_seconds_bucket", le=edge) for edge in (below, above)]
        assert counts == [0, 1]


async def test_a_scrape_with_labels_at_their_cap_holds_up_neither_tokens_nor_health(
    rig, monkeypatch
):
    await rig.start()
    for number in range(rig.sidecar.config.limits.max_models):
        await rig.call(model=f"model-{number}")
    client, call = await rig.open_stream()
    render, lines, released = exposition._parts, [], asyncio.Event()

    def held_open(*arguments):
        for part in render(*arguments):
            lines.append(part.count(b"\n"))
            yield part
        # The bound only turns a scrape that never yields into a failure.
        for _ in range(50_000):
            if released.is_set():
                return
            yield b""

    monkeypatch.setattr(exposition, "_parts", held_open)
    scraping = asyncio.create_task(rig.admin("/metrics"))
    await until(lambda: lines)
    await rig.after(0.02, call, client, delta(content="a"))
    assert (await rig.admin("/healthz")).status == 200
    assert not scraping.done()
    released.set()
    assert (await scraping).status == 200
    assert sum(lines) > 20_000
    assert max(lines) < 100


async def test_a_page_that_reuses_the_last_is_the_same_as_a_fresh_one(rig):
    def page(writer, series, accept):
        parts = list(writer.page(series, accept)[1])
        lines = b"".join(parts).splitlines()
        return [line for line in lines if b"process_" not in line], len(parts)

    await rig.start(limits={"max_models": 2})
    kept = Exposition()
    # The third model takes the seat of another, which moves series about.
    for model, accept in zip(
        "abcccccc", ["", "", "application/openmetrics-text"] * 3, strict=False
    ):
        await rig.call(model=model)
        series = at_once(rig.sidecar._metrics.snapshot_in_steps())
        assert page(kept, series, accept)[0] == page(Exposition(), series, accept)[0]
    assert page(kept, series, accept)[1] == 1
