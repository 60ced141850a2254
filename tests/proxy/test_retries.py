import asyncio

import pytest

from tests.proxy.test_failover import two_upstreams
from tests.rig import has
from tests.wire import JSON, BrokenResponseError, delta, until

NO = {"error": {"message": "no"}}


async def test_a_retry_is_a_new_request_in_the_lineage(rig):
    await rig.start(retries={"max_retries": 2, "backoff": 0})
    client, call = await rig.chat({"X-Sidecar-Task": "job"})
    rig.clock.advance(1)
    call.end.reset()
    (call := await rig.upstream.next()).respond(NO, 503)
    (await rig.upstream.next()).respond()
    assert (await client.whole()).status == 200
    first, second, third = sorted(await rig.records(), key=lambda record: record["attempt"])
    has(first, outcome="upstream_error", cause="connection_lost", link=None)
    has(second, status=503, cause="error_status", link="sidecar", parent_id=first["id"])
    has(third, id=client.id, root_id=first["id"], before_s=1, final_s=1, outcome="completed")
    assert (await rig.verdicts())["on_time met"] == 1
    scrape = await rig.scrape()
    assert (scrape("arrivals_total", origin="client"), scrape("retries_total")) == (1, 2)
    has(await (await rig.admin("/api/tasks/job")).json(), calls=1, requests=3)


@pytest.mark.parametrize("status", [400, 404, 500])
async def test_an_error_that_would_only_recur_is_not_retried(rig, status):
    await rig.start(retries={"max_retries": 2})
    has(await rig.call(status=status), status=status, attempt=1)


async def test_nothing_is_retried_once_the_client_has_a_byte(rig):
    await rig.start(retries={"max_retries": 2, "backoff": 0})
    client, call = await rig.open_stream()
    call.end.reset()
    with pytest.raises(BrokenResponseError):
        await client.whole()
    has(await rig.record(), outcome="upstream_error")


@pytest.mark.parametrize(("retry_after", "size"), [("30", 5), ("Fri, 1 Jan 2100", 5), ("0", 10**5)])
async def test_an_error_that_is_not_retried_arrives_unchanged(rig, retry_after, size):
    await rig.start(retries={"max_retries": 1})
    client, call = await rig.chat()
    call.respond(b"x" * size, 429, [("Retry-After", retry_after)])
    await client.whole()
    assert (client.status, client.header("retry-after")) == (429, retry_after)
    assert client.body == b"x" * size
    has(await rig.record(), outcome="rejected", status=429)


async def test_a_retry_waits_as_asked_and_its_client_may_leave_meanwhile(rig):
    await rig.start(retries={"max_retries": 2})
    client, call = await rig.chat()
    in_flight = rig.sidecar.tracker.in_flight
    call.respond(NO, 429, [("Retry-After", "3")])
    await until(lambda: [t.attempt for t in in_flight.values()] == [2])
    # The pause's timer is set a turn of the loop later, and a scrape takes several.
    await rig.scrape()
    rig.clock.advance(2.9)
    assert (await rig.scrape())("in_flight_requests", phase="queued") == 1
    rig.clock.advance(0.1)
    (await rig.upstream.next()).respond(NO, 503)
    await until(lambda: [t.attempt for t in in_flight.values()] == [3])
    client.close()
    last = max(await rig.records(), key=lambda record: record["attempt"])
    has(last, outcome="abandoned", cause="queued")


async def test_a_retry_goes_at_once_to_another_upstream(rig):
    other = await two_upstreams(rig, retries={"max_retries": 1})
    client, call = await rig.chat(stream=True)
    call.respond(NO, 503, [("Retry-After", "30")])
    (await other.next()).stream(delta("stop", content="a"))
    has(await rig.record(await client.whole()), outcome="completed", upstream="b", attempt=2)


async def test_layers_of_retries_do_not_multiply_an_outage(rig):
    await rig.start(retries={"max_retries": 2, "budget": 0.1, "backoff": 0})
    calls = 0

    async def refuse_all():
        nonlocal calls
        while call := await rig.upstream.calls.get():
            calls += 1
            call.respond(NO, 503, [*JSON, ("Retry-After", "0")])

    refusing = asyncio.create_task(refuse_all())
    for caller in range(50):
        for count in range(3):
            headers = {"Authorization": f"Bearer {caller}", "X-Stainless-Retry-Count": count}
            client = await rig.send("POST", "/v1/completions", {"prompt": "a"}, headers)
            assert ((await client.whole()).status, client.header("retry-after")) == (503, "0")
    refusing.cancel()
    assert calls == 150 + 15 + 3
    scrape = await rig.scrape()
    assert scrape("retries_total", link="sidecar") == 18
    assert scrape("retries_total", link="inferred") == 100
    assert scrape("incidents_total", kind="retry_budget_spent") > 0
