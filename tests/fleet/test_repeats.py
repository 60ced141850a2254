"""Retries with no header: the same on one sidecar, through a store, and in merged journals."""

import itertools

import pytest

from tests.fleet.replicas import attempt, verdicts_in
from tests.wire import ANSWER, until


class Spread:
    """Sends identical requests to each sidecar in turn."""

    def __init__(self, fleet, rigs, live):
        self.fleet, self._rigs, self._live = fleet, itertools.cycle(rigs), live
        self._ids = []

    async def call(self, status, then=0.5, headers=(), seconds=1):
        await self.together([status], then, headers, seconds)

    async def together(self, statuses, then=0.5, headers=(), seconds=1):
        """A status of None is a client that leaves."""
        sent = []
        for rig in itertools.islice(self._rigs, len(statuses)):
            sent.append((rig, *await rig.chat(headers)))
            self._ids.append(next(reversed(rig.sidecar.tracker.in_flight)))
            await self.fleet.wait(0.01)
        await self.fleet.wait(seconds)
        for (rig, client, call), status, id_ in zip(
            sent, statuses, self._ids[-len(sent) :], strict=True
        ):
            if status is None:
                client.close()
            else:
                call.respond(ANSWER if status == 200 else {}, status)
            await until(lambda rig=rig, id_=id_: id_ not in rig.sidecar.tracker.in_flight)
            await self.fleet.wait(0.01)
        await self.fleet.wait(then)

    async def expect(self, roots, met, missed, arranged=list):
        """`roots` has, for each request, the number of its lineage's first."""
        await self.fleet.wait(61)
        counted = await self.fleet.verdicts()
        records = {r["id"]: r for rig in self.fleet.rigs for r in await rig.records()}
        trace = await self.fleet.merged()
        rows = {row["id"]: row for row in trace.requests.to_dicts()}
        views = [(rows, verdicts_in(trace)), (records, counted)]
        for found, verdicts in views[: 1 + self._live]:
            numbers = [self._ids.index(found[id_]["root_id"]) for id_ in self._ids]
            assert arranged(numbers) == arranged(roots)
            on_time = verdicts.get("on_time met", 0), verdicts.get("on_time missed", 0)
            assert on_time == (met, missed)
        return [rows[id_] for id_ in self._ids]


@pytest.fixture(params=["one sidecar", "a store", "journals"])
async def spread(request, fleet):
    if request.param == "one sidecar":
        return Spread(fleet, [await fleet.add()], live=True)
    store = request.getfixturevalue("valkey") if request.param == "a store" else None
    return Spread(fleet, [await fleet.add(store) for _ in range(2)], live=bool(store))


@pytest.mark.parametrize("failure", [503, None])
async def test_a_repeat_is_joined_after_a_failure_and_not_after_a_success(spread, failure):
    for status in (failure, 200, 200):
        await spread.call(status)
    rows = await spread.expect([0, 0, 2], met=2, missed=0)
    assert [(row["link"], row["attempt"]) for row in rows] == [
        (None, 1),
        ("repeated", 2),
        (None, 1),
    ]
    assert [row["final_s"] for row in rows[1:]] == pytest.approx([2.53, 1.01], abs=1e-3)


async def test_requests_that_fail_together_stay_apart_and_each_get_one_retry(spread):
    await spread.together([503] * 3)
    await spread.together([200] * 4)
    # Nothing tells which retry is whose.
    await spread.expect([0, 1, 2, 0, 1, 2, 6], met=4, missed=0, arranged=sorted)


async def test_one_sent_beside_a_request_that_is_then_abandoned_is_no_retry(spread):
    await spread.together([None, 200], seconds=0.05)
    await spread.expect([0, 1], met=1, missed=1)


async def test_a_retry_is_joined_if_its_original_was_seen_to_leave_a_moment_late(fleet):
    a, b = await fleet.add(), await fleet.add(skew=-0.05)
    client, _ = await a.chat()
    await fleet.wait(3)
    client.close()
    await a.records()
    await fleet.call(b, 1)
    assert (await fleet.merged()).requests["link"].to_list() == [None, "repeated"]


async def test_nothing_is_joined_after_a_client_error_or_past_the_window(spread):
    await spread.call(400)
    await spread.call(503, then=60.5)
    await spread.call(200)
    await spread.expect([0, 1, 2], met=1, missed=1)


async def test_a_new_sdk_call_is_a_repeat_and_its_counted_retries_follow_it(spread):
    for retries, status in [(0, 503), (1, 503), (2, 503), (0, 503), (1, 200)]:
        await spread.call(status, 0.1, attempt(retries), seconds=0.1)
    rows = await spread.expect([0] * 5, met=1, missed=0)
    assert [row["link"] for row in rows] == [None, "inferred", "inferred", "repeated", "inferred"]


@pytest.mark.parametrize(("every", "length"), [(1, 10), (20, 5)])
async def test_a_health_check_goes_on_missing_through_an_outage(spread, every, length):
    for _ in range(2 * length + 1):
        await spread.call(503, then=every)
    await spread.expect([0] * length + [length] * length + [2 * length], met=0, missed=3)
