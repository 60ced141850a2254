"""Real requests through a real sidecar, to a collector."""

import json
import sys

import httpx
import pytest

from tests.agents import Agent
from tests.e2e.processes import eventually, free_addresses, running
from tests.rig import Scrape
from tests.telemetry.otel.collector import Collector
from tests.telemetry.otel.feed import CALLER_SPAN, TRACE_ID, TRACEPARENT
from tests.wire import ANSWER, CHAT, DONE, chat_body, delta, event, until

STOP = delta(finish="stop") + DONE
OFF = {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}


@pytest.fixture
def traced(rig, set_variables):
    async def traced(collector, variables=None, **settings):
        await rig.start(set_variables(collector.environ(**variables or {})), **settings)

    return traced


async def request_spans(collector, count):
    await until(lambda: len(collector.requests()) >= count)
    assert len(collector.requests()) == count
    return collector.requests()


async def test_a_stream_joins_its_callers_trace_and_shows_its_phases(each_collector, rig, traced):
    await traced(each_collector, {"OTEL_METRIC_EXPORT_INTERVAL": 20})
    client, call = await rig.open_stream({"traceparent": TRACEPARENT, "tracestate": "a=b"})
    await rig.after(2, call, client, delta(reasoning_content="Hm"))
    await rig.after(3, call, client, delta(content="Hi"))
    await rig.after(1, call, client, delta(content="!"))
    call.finish(STOP)
    await client.whole()
    [span] = await request_spans(each_collector, 1)
    assert (span.trace_id, span.parent_id, span.is_error) == (TRACE_ID, CALLER_SPAN, False)
    sent = [value.decode() for name, value in call.headers if name.lower().startswith(b"trace")]
    assert sorted(sent) == [f"00-{TRACE_ID}-{span.id}-01", "a=b"]
    assert each_collector.phases(span) == {
        "engine_wait": (0, 2),
        "reasoning": (2, 5),
        "generation": (5, 6),
    }
    assert span.attributes["llm_sidecar.id"] == client.id
    assert (await rig.record(client))["trace_id"] == TRACE_ID
    await until(lambda: any(export.signal == "metrics" for export in each_collector.exports))
    await until(lambda: "gen_ai.server.time_to_first_token" in each_collector.histograms())
    [point] = each_collector.histograms()["gen_ai.server.time_to_first_token"].data_points
    assert (point.count, point.sum) == (1, 2)


@pytest.mark.parametrize(
    ("target", "path"), [(f"{CHAT}?key=SECRET", CHAT), ("/users/SECRET/ask?SECRET", "/users/*/ask")]
)
async def test_a_spans_path_holds_nothing_of_the_callers(collector, rig, traced, target, path):
    await traced(collector, routes=[{"path": "/users/*/ask", "dialect": "openai_chat"}])
    client = await rig.connect()
    client.request("POST", target, chat_body())
    (await rig.upstream.next()).respond(ANSWER)
    await client.whole()
    [span] = await request_spans(collector, 1)
    assert (span.attributes["url.path"], span.attributes["url.scheme"]) == (path, "http")
    assert "SECRET" not in repr([(each.name, each.attributes) for each in collector.spans()])


async def test_an_error_inside_a_200_is_an_error_span(each_collector, rig, traced):
    await traced(each_collector)
    client, call = await rig.open_stream()
    call.finish(delta(content="a"), delta(content="b"), event({"error": {"message": "x"}}), DONE)
    await client.whole()
    [span] = await request_spans(each_collector, 1)
    assert span.is_error
    assert span.attributes["error.type"] == "upstream_error"
    assert span.attributes["http.response.status_code"] == 200


async def test_seven_who_leave_and_one_who_stays_are_eight_spans(each_collector, rig, traced):
    await traced(each_collector)
    for stays in [False] * 7 + [True]:
        client, call = await rig.open_stream()
        for chunk in [delta(content="a")] * 3 + [STOP] * stays:
            await rig.after(1, call, client, chunk)
        client.close()
        await rig.record(client)
    spans = await request_spans(each_collector, 8)
    outcomes = [span.attributes["llm_sidecar.outcome"] for span in spans]
    assert outcomes == ["cancelled"] * 7 + ["completed"]
    assert [each_collector.phases(span)["generation"] for span in spans] == [(1, 3)] * 8


async def one_trace(collector):
    """Its root, once that has come, and the root's children in order."""
    (root,) = await until(lambda: [span for span in collector.spans() if not span.parent_id])
    assert {span.trace_id for span in collector.spans()} == {root.trace_id}
    children = [span for span in collector.spans() if span.parent_id == root.id]
    return root, sorted(children, key=lambda span: span.message.start_time_unix_nano)


def duration(span):
    return round((span.message.end_time_unix_nano - span.message.start_time_unix_nano) / 1e9, 3)


@pytest.mark.parametrize("sampled", [True, False])
async def test_a_call_and_its_retry_are_one_trace(collector, rig, traced, sampled):
    await traced(collector, {} if sampled else OFF, tracing={"keep_failed_and_late": True})
    sent = []
    for count, status in enumerate((503, 200)):
        client, call = await rig.chat({"x-stainless-retry-count": count})
        sent.append(call.header("traceparent").split("-")[1:3])
        rig.clock.advance(1)
        call.respond(status=status)
        await rig.record(await client.whole())
        rig.clock.advance(2)
    root, (first, pause, second) = await one_trace(collector)
    assert (root.name, root.is_error, duration(root)) == ("chat m (retried)", False, 4)
    assert (first.is_error, pause.name, duration(pause)) == (True, "retry_wait", 2)
    assert sent == [[root.trace_id, first.id], [root.trace_id, second.id]]
    assert second.links == [(first.trace_id, first.id)]
    assert second.attributes["http.request.resend_count"] == 1
    assert second.attributes["llm_sidecar.before_s"] == 3


async def test_a_retry_that_overtakes_the_first_attempt_shares_its_root(collector, rig, traced):
    await traced(collector)
    slow, slow_call = await rig.chat({"x-stainless-retry-count": 0})
    rig.clock.advance(1)
    await rig.call(1, {"x-stainless-retry-count": 1})
    rig.clock.advance(1)
    slow_call.respond(status=500)
    await slow.whole()
    root, children = await one_trace(collector)
    assert (root.name, root.is_error, duration(root)) == ("chat m (retried)", False, 3)
    assert [span.is_error for span in children] == [True, False]


@pytest.mark.parametrize("ending", ["window", "stop"])
async def test_a_failure_gets_its_root_once_no_retry_can_come(collector, rig, traced, ending):
    await traced(collector)
    await rig.call(1, status=500)
    await request_spans(collector, 1)
    if ending == "window":
        rig.clock.advance(61)
    else:
        await rig.sidecar.stop()
    root, [attempt] = await one_trace(collector)
    assert (root.name, root.is_error, duration(root)) == (f"{attempt.name} (failed)", True, 1)
    assert root.attributes["llm_sidecar.late"]


async def test_a_callers_mistake_is_a_root_at_once(collector, rig, traced):
    await traced(collector)
    await rig.call(status=400)
    root, _ = await one_trace(collector)
    assert root.is_request


async def test_retries_in_a_callers_trace_stay_under_its_span(collector, rig, traced):
    await traced(collector)
    for count, status in enumerate((503, 200)):
        await rig.call(0, {"traceparent": TRACEPARENT, "x-stainless-retry-count": count}, status)
        rig.clock.advance(1)
    await rig.sidecar.stop()
    assert [(s.is_request, s.parent_id) for s in collector.spans()] == [(True, CALLER_SPAN)] * 2


@pytest.mark.parametrize("sampled", [True, False])
async def test_a_task_takes_in_a_first_attempt_that_failed(collector, rig, traced, sampled):
    await traced(collector, {} if sampled else OFF, tracing={"keep_failed_and_late": True})
    agent = Agent("Question")
    client, call = await agent.send(rig)
    rig.clock.advance(1)
    call.respond(status=503)
    await rig.record(await client.whole())
    for calls in ([("call_0", {})], []):
        rig.clock.advance(2)
        await agent.step(rig, *calls)
    await rig.sidecar.stop()
    root, children = await one_trace(collector)
    assert (root.name, duration(root)) == ("invoke_agent", 7)
    steps = [("request" if span.is_request else span.name, duration(span)) for span in children]
    request = "request", 1
    assert steps == [request, ("retry_wait", 2), request, ("between_calls", 2), request]


async def test_only_failed_and_late_requests_survive_sampling(collector, rig, traced):
    off = {"OTEL_TRACES_SAMPLER": "always_off"}
    await traced(collector, off, tracing={"keep_failed_and_late": True})
    for seconds, ending in ((1, STOP), (11, STOP), (1, b"")):
        client, call = await rig.open_stream()
        assert call.header("traceparent").endswith("-00")
        await rig.after(seconds, call, client, delta(content="a"))
        call.finish(ending)
        await rig.record(client)
    kept = [span.trace_id for span in await request_spans(collector, 2)]
    assert [record["trace_id"] for record in await rig.records()] == [None, *kept]


@pytest.mark.parametrize("headers", [{}, {"traceparent": TRACEPARENT, "tracestate": "a=b"}])
async def test_with_no_propagator_the_upstream_gets_what_was_sent(collector, rig, traced, headers):
    await traced(collector, {"OTEL_PROPAGATORS": "none"})
    _, call = await rig.chat(headers)
    for name in ("traceparent", "tracestate"):
        assert call.header(name) == headers.get(name)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_process_exits_at_sigterm_though_its_collector_never_replies(protocol, tmp_path):
    listen, admin, no_engine = free_addresses(3)
    command = [sys.executable, "-m", "sidecar", "serve", "--upstream", f"http://{no_engine}"]
    command += ["--listen", listen, "--admin-listen", admin]
    with Collector(protocol, "silent") as collector, httpx.Client(trust_env=False) as http:
        environ = collector.environ(
            SIDECAR_STATE_DIR=tmp_path / "state",
            OTEL_EXPORTER_OTLP_TIMEOUT=600,
            OTEL_BSP_MAX_QUEUE_SIZE=16,
        )
        with running(command, f"http://{admin}/healthz", tmp_path, **environ) as process:
            for _ in range(40):
                assert http.post(f"http://{listen}{CHAT}", json=chat_body()).status_code == 502
            eventually(lambda: collector.attempts, "an export")
            scrape = Scrape(http.get(f"http://{admin}/metrics").text)
            assert scrape("exporter_dropped_total", exporter="otlp_traces") > 0
            process.terminate()
            assert process.wait(30) == 0
    lines = [json.loads(line) for line in (tmp_path / "output.log").read_text().splitlines()]
    lost = sorted(line["exporter"] for line in lines if "dropped" in line and "exporter" in line)
    assert lost == ["otlp_metrics", "otlp_traces"]


@pytest.mark.parametrize("headers", [{}, {"X-Sidecar-Task": "job"}], ids=["inferred", "named"])
async def test_a_tasks_calls_share_one_trace_under_its_span(collector, rig, traced, headers):
    await traced(collector, tasks={"idle": "5s"})
    agent = Agent("Question", headers=headers)
    records = [await agent.step(rig, *calls) for calls in ([("call_0", {})], [("call_1", {})], [])]
    alone = await rig.call()
    rig.clock.advance(6)
    (root,) = await until(lambda: [s for s in collector.spans() if s.name == "invoke_agent"])
    calls = [span for span in collector.requests() if span.parent_id == root.id]
    assert [span.attributes["llm_sidecar.id"] for span in calls] == [r["id"] for r in records]
    assert {span.trace_id for span in calls} == {r["trace_id"] for r in records} == {root.trace_id}
    assert root.attributes["llm_sidecar.task.calls"] == 3
    assert len({span.attributes["llm_sidecar.task.id"] for span in (root, *calls)}) == 1
    assert (root.is_error, root.attributes["llm_sidecar.late"]) == (False, False)
    assert alone["trace_id"] != root.trace_id


async def test_a_task_with_no_result_is_an_error(collector, rig, traced):
    await traced(collector, tasks={"idle": "5s"})
    await rig.call(headers={"X-Sidecar-Task": "job"}, status=500)
    rig.clock.advance(6)
    (root,) = await until(lambda: [s for s in collector.spans() if s.name == "invoke_agent"])
    assert (root.is_error, root.message.status.message) == (True, "no result")
    assert root.attributes["llm_sidecar.late"]
