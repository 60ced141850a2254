import pytest

from sidecar.fleet.lineages import SharedLineage
from tests.fleet.replicas import attempt, verdicts_in
from tests.rig import has
from tests.telemetry.otel.collector import Collector
from tests.wire import ANSWER, until

ON_TIME = {"wait met": 1, "completion met": 1, "on_time met": 1}


def signal(link, retries, earlier):
    if link == "header":
        return {"X-Sidecar-Retry-Of": earlier["id"]} if earlier else {}
    return {"Idempotency-Key": "order-17"} if link == "idempotency_key" else attempt(retries)


@pytest.mark.parametrize("link", ["header", "idempotency_key", "inferred"])
async def test_a_retry_on_another_replica_is_one_lineage_whatever_the_clocks(valkey, fleet, link):
    a, b = await fleet.add(valkey), await fleet.add(valkey, skew=-900)
    first = await fleet.call(a, 1, signal(link, 0, None) | {"X-Sidecar-Deadline": "9s"}, 503)
    await fleet.wait(0.5)
    second = await fleet.call(b, 1, signal(link, 1, first), 503)
    third = await fleet.call(a, 1, signal(link, 2, second))
    has(second, root_id=first["id"], parent_id=first["id"], attempt=2, link=link, before_s=1.5)
    has(second, deadline_s=9)
    has(third, root_id=first["id"], parent_id=second["id"], attempt=3, link=link, final_s=3.5)
    await fleet.wait(100)
    assert await fleet.verdicts() == ON_TIME | {"deadline met": 1}
    assert await fleet.total("retries_total", link=link) == await fleet.total("retries_total") == 2
    trace = await fleet.merged()
    assert verdicts_in(trace) == ON_TIME | {"deadline met": 1}
    assert not [note for note in trace.notes if "Linked" in note]


async def test_a_first_attempt_is_announced_by_its_look_up(valkey, fleet, monkeypatch):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    with monkeypatch.context() as patch:
        # A retry with no back-off gets to the store before any later word of its original.
        patch.setattr(SharedLineage, "publish", lambda self: None)
        first = await fleet.call(a, 1, attempt(0), 503)
    has(await fleet.call(b, 1, attempt(1)), root_id=first["id"], attempt=2, link="inferred")
    await fleet.wait(100)
    assert await fleet.verdicts() == ON_TIME


async def test_a_trace_gets_its_root_when_the_retry_goes_to_another_replica(valkey, fleet):
    with Collector() as collector:
        environ = collector.environ(OTEL_METRICS_EXPORTER="none")
        a, b = await fleet.add(valkey, environ=environ), await fleet.add(valkey)
        first = await fleet.call(a, 1, attempt(0), 503)
        second = await fleet.call(a, 1, attempt(1), 503)
        await fleet.call(b, 1, attempt(2))
        [root] = await until(lambda: [span for span in collector.spans() if not span.parent_id])
        assert first["trace_id"] == second["trace_id"] == root.trace_id
        assert [span.parent_id for span in collector.requests()] == [root.id] * 2


async def test_a_miss_already_counted_stands_and_is_not_counted_again(valkey, fleet):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    await fleet.call(a, 1, attempt(0), 503)
    await fleet.wait(6)
    assert await a.verdicts() == {"wait missed": 1, "on_time missed": 1}
    has(await fleet.call(b, 1, attempt(1)), verdicts={"completion": "met"})
    await fleet.wait(100)
    assert await fleet.verdicts() == {"wait missed": 1, "on_time missed": 1, "completion met": 1}


async def test_an_attempt_left_running_on_the_first_replica_counts_no_miss(valkey, fleet):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    client, call = await a.open_stream(attempt(0))
    await fleet.wait(2)
    has(await fleet.stream(b, 1, 1, attempt(1)), first_token_s=3, root_id=client.id)
    await fleet.wait(30)
    call.finish()
    has(await a.record(await client.whole()), verdicts={})
    await fleet.wait(100)
    met = {f"{o} met": 1 for o in ("wait", "first_token", "silence", "completion", "on_time")}
    assert await fleet.verdicts() == met
    assert verdicts_in(await fleet.merged()) == met


@pytest.mark.parametrize("store", [True, False], indirect=True)
@pytest.mark.parametrize("link", ["header", "idempotency_key", "inferred"])
async def test_callers_never_cross(store, fleet, link):
    a, b = await fleet.add(store), await fleet.add(store)
    first = await fleet.call(a, 1, signal(link, 0, None) | {"Authorization": "Bearer a"}, 503)
    for stranger in ({"Authorization": "Bearer b"}, attempt(1) | {"X-Sidecar-Tenant": "t"}):
        await fleet.call(b, 1, signal(link, 1, first) | stranger)
    assert (await fleet.merged()).requests["root"].to_list() == [True] * 3


@pytest.mark.parametrize("store", [True, False], indirect=True)
async def test_what_completed_or_is_past_the_window_is_not_joined(store, fleet):
    a, b = await fleet.add(store), await fleet.add(store)
    await fleet.call(a, 1, {"Idempotency-Key": "done"})
    await fleet.wait(0.1)
    has(await fleet.call(b, 1, {"Idempotency-Key": "done"}), link=None)
    await fleet.call(a, 1, attempt(0), 503)
    await fleet.wait(61)
    has(await fleet.call(b, 1, attempt(1)), link="unmatched")
    assert (await fleet.merged()).requests["root"].all()


async def test_no_request_waits_for_a_look_up(valkey, fleet):
    a, b = (
        await fleet.add(valkey),
        await fleet.add(valkey, retries={"max_retries": 1, "backoff": 0}),
    )
    first = await fleet.call(a, 1, attempt(0), 503)
    with valkey.frozen():
        client, call = await b.chat(attempt(1))
        fleet.time.advance(1)
        call.respond({}, 503)
        (await b.upstream.next()).respond(ANSWER)
        assert (await client.whole()).json() == ANSWER
        scrape = await b.scrape()
        assert scrape("arrivals_total") == 2
    await until(lambda: not b.sidecar.tracker.in_flight)
    second, third = sorted(await b.records(), key=lambda record: record["attempt"])
    has(second, root_id=first["id"], attempt=2, link="inferred", before_s=1, ended_s=2)
    has(third, root_id=first["id"], attempt=3, link="sidecar", parent_id=second["id"], final_s=2)
    await fleet.wait(100)
    assert await fleet.verdicts() == ON_TIME
    assert await fleet.total("retry_amplification_ratio", class_="interactive") == 1 + 3


async def test_a_retry_is_joined_after_its_first_replica_has_gone(valkey, fleet):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    first = await fleet.call(a, 1, attempt(0), 503)
    await fleet.stop(a)
    has(await fleet.call(b, 1, attempt(1)), root_id=first["id"], final_s=2, verdicts={})
    missed = {"wait missed": 1, "completion missed": 1, "on_time missed": 1}
    assert verdicts_in(await fleet.merged()) == missed


async def test_a_journal_alone_links_a_retry_that_a_slow_clock_puts_first(fleet):
    a, b = await fleet.add(), await fleet.add(skew=-1.5)
    first = await fleet.call(a, 1, attempt(0), 503)
    await fleet.call(b, 1, attempt(1))
    await fleet.wait(100)
    trace = await fleet.merged()
    has(trace.requests.row(0, named=True), root_id=first["id"], attempt=2, before_s=0, final_s=1)
    assert verdicts_in(trace) == ON_TIME
