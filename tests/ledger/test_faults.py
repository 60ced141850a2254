"""A fault of our own is counted. The client is answered, and the request still has its record."""

import pytest

from sidecar.engine_wait.estimator import EngineWaits
from sidecar.ledger.lineage import Lineages
from sidecar.ledger.tasks import Tasks
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.verdicts import Judge
from tests.rig import has
from tests.wire import ANSWER


@pytest.fixture
def fail_once(rig, monkeypatch):
    def break_method(owner, name):
        original = getattr(owner, name)

        def broken(*arguments, **keywords):
            monkeypatch.setattr(owner, name, original)
            raise RuntimeError("a fault of our own")

        monkeypatch.setattr(owner, name, broken)
        rig.expected_faults = {"measuring": 1}

    return break_method


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Timeline, "end"),
        (EngineWaits, "_split"),
        (Timeline, "record"),
        (Timeline, "token_counts"),
        (Judge, "ended"),
        (Lineages, "leave"),
        (Tasks, "call_ended"),
    ],
)
async def test_a_fault_at_the_end_loses_no_request(rig, fail_once, owner, name):
    await rig.start()
    client, call = await rig.chat({"X-Sidecar-Task": "job"})
    fail_once(owner, name)
    call.respond(ANSWER)
    assert (await client.whole()).json() == ANSWER
    has(await rig.record(), outcome="completed", status=200)
    rig.clock.advance(100)
    scrape = await rig.scrape()
    assert scrape("arrivals_total") == scrape("requests_total", outcome="completed") == 1
    assert "on_time missed" not in await rig.verdicts()


@pytest.mark.parametrize(
    ("owner", "name"), [(Lineages, "find"), (Tasks, "call_began"), (Judge, "arrived")]
)
async def test_a_fault_at_the_start_loses_no_request(rig, fail_once, owner, name):
    await rig.start()
    fail_once(owner, name)
    has(await rig.call(1, {"X-Sidecar-Task": "job"}), outcome="completed", final_s=1)
    assert (await rig.scrape())("arrivals_total") == 1


@pytest.mark.parametrize(("owner", "name"), [(Lineages, "repeat"), (Judge, "arrived")])
async def test_a_fault_in_linking_our_own_retry_does_not_reach_the_client(
    rig, fail_once, owner, name
):
    await rig.start(retries={"max_retries": 1, "backoff": 0})
    client, call = await rig.chat()
    fail_once(owner, name)
    call.respond({}, 503)
    (await rig.upstream.next()).respond(ANSWER)
    assert (await client.whole()).json() == ANSWER
    outcomes = {record["outcome"] for record in await rig.records()}
    assert outcomes == {"upstream_error", "completed"}
