"""Each second of waiting is charged once, to those who held the engine then."""

import random

import pytest

from sidecar.config import parse_config
from sidecar.ledger import caused_wait
from sidecar.ledger.tracker import Arrival, Tracker
from sidecar.observers import Observer
from sidecar.stream.engine_times import EngineTimes
from sidecar.stream.routes import Routes
from tests.ledger.test_teams import key, teams
from tests.rig import WITH_TOKEN, has
from tests.wire import ANSWER, CHAT, DONE, delta, until

approx = pytest.approx


def totals(found):
    return [sum(team[name] for team in found.values()) for name in ("wait_s", "caused_wait_s")]


async def answer(rig, client, call):
    call.respond(ANSWER)
    return await rig.record(await client.whole())


async def test_waiting_in_the_queue_is_charged_to_the_one_that_held_the_slot(rig):
    await rig.start(admission={"max_concurrency": 1})
    await rig.ready()
    holder, call = await rig.chat(key("a"))
    waiter = await rig.enqueue(key("b"))
    rig.clock.advance(3)
    held = await answer(rig, holder, call)
    call = await rig.upstream.next()
    rig.clock.advance(1)
    waited = await answer(rig, waiter, call)
    found = await teams(rig)
    has(found[held["team"]], wait_s=0, caused_wait_s=3)
    has(found[waited["team"]], wait_s=3, caused_wait_s=0)
    has(await rig.record(holder), own_wait_s=0, caused_wait_s=3)
    has(await rig.record(waiter), own_wait_s=3, caused_wait_s=0)


async def test_a_long_stream_is_charged_while_it_still_runs(rig):
    await rig.start(admission={"max_concurrency": 1})
    await rig.ready()
    quiet = (await rig.call(0, key("quiet")))["team"]
    client, call = await rig.open_stream(key("long"))
    await rig.enqueue(key("quiet"))
    for _ in range(4):
        await rig.after(5, call, client, delta(content="x"))
    found = await teams(rig)
    (name,) = found.keys() - {quiet, "nobody"}
    assert found[quiet]["wait_s"] == approx(20)
    assert found[name]["caused_wait_s"] >= 15
    assert totals(found)[0] == approx(totals(found)[1])
    await rig.after(0, call, client, delta("stop") + DONE)


async def test_a_pause_is_charged_to_nobody(rig):
    await rig.start(WITH_TOKEN)
    await rig.operate("/api/queue/pause")
    client = await rig.enqueue(key("a"))
    rig.clock.advance(4)
    await rig.operate("/api/queue/resume")
    (await rig.upstream.next()).respond()
    await client.whole()
    found = await teams(rig)
    has(found.pop("nobody"), caused_wait_s=4)
    has(*found.values(), wait_s=4, caused_wait_s=0)


async def test_a_retry_adds_only_its_own_waiting_and_its_back_off_is_nobodys(rig):
    await rig.start(admission={"max_concurrency": 1})
    await rig.ready()
    name = (await rig.call(0, key("b"), model="other"))["team"]
    holder, call = await rig.chat(key("a"))
    leaver = await rig.enqueue(key("b"))
    rig.clock.advance(3)
    leaver.close()
    await until(lambda: not rig.sidecar.scheduler.queued)
    held = await answer(rig, holder, call)
    rig.clock.advance(2)
    retry = await rig.call(1, key("b") | {"X-Stainless-Retry-Count": "1"})
    has(retry, wait_s=5, own_wait_s=2)
    found = await teams(rig)
    has(found[name], wait_s=5)
    has(found[held["team"]], caused_wait_s=3)
    has(found["nobody"], caused_wait_s=2)


@pytest.mark.parametrize("stream", [True, False], ids=["streams", "whole replies"])
async def test_with_no_limit_a_flood_inside_the_engine_is_charged_to_its_key(rig, stream):
    """The engine has two slots, takes a second for each request, and reports nothing."""
    await rig.start()

    async def send(secret):
        return await (rig.open_stream(key(secret)) if stream else rig.chat(key(secret)))

    async def serve(requests):
        for start in range(0, len(requests), 2):
            running = requests[start : start + 2]
            rig.clock.advance(0.1)
            for client, call in running if stream else ():
                await rig.after(0, call, client, delta(content="x"))
            rig.clock.advance(0.9)
            for client, call in running:
                if stream:
                    call.finish(delta("stop") + DONE)
                else:
                    call.respond(ANSWER)
                await rig.record(await client.whole())

    for _ in range(4):
        await serve([await send("quiet")])
    quiet = (await rig.records())[0]["team"]
    await serve([await send("quiet" if number in (9, 25) else "flood") for number in range(30)])
    found, scrape, records = await teams(rig), await rig.scrape(), await rig.records()
    (flood,) = found.keys() - {quiet, "nobody"}
    waited, caused = totals(found)
    assert waited == approx(caused) == approx(210, rel=0.05)
    assert found[flood]["caused_wait_s"] > 0.85 * waited
    assert found[quiet]["wait_s"] == approx(16, rel=0.05)
    for name in (quiet, flood):
        own = [record for record in records if record["team"] == name]
        assert sum(r["caused_wait_s"] for r in own) == approx(found[name]["caused_wait_s"])
        assert sum(r["wait_s"] for r in own) == approx(found[name]["wait_s"])
        assert scrape("team_caused_wait_seconds_total", team=name) == found[name]["caused_wait_s"]


def play(requests, ticks):
    """Each request is (key, upstream, arrives, is sent, begins, ends). Returns records by it."""
    tracker, routes = Tracker(parse_config({}), Observer()), Routes([], "", 1000)
    timelines, records, seen = {}, {}, []
    events = [(at, -1, "tick") for at in ticks]
    for number, (_, _, arrives, sent, _, ends) in enumerate(requests):
        events += [(arrives, number, "1 arrive"), (sent, number, "2 send"), (ends, number, "3 end")]
    for now, number, what in sorted(events):
        secret, upstream, _, sent, begins, _ = requests[number]
        if what == "1 arrive":
            body = b'{"prompt": "%d"}' % number
            timelines[number] = tracker.arrive(
                Arrival(
                    inference=routes.recognise("POST", CHAT, body),
                    path=CHAT,
                    headers={"x-api-key": secret},
                    trusted=False,
                    wall=now,
                    arrived_at=now,
                    uploaded_at=now,
                    body=body,
                )
            )
            if sent > now:
                timelines[number].enqueued()
        elif what == "2 send":
            tracker.dispatch(timelines[number], upstream, now)
        elif what == "3 end":
            timeline, reply = timelines[number], timelines[number].reply
            timeline.engine_answered(200)
            reply.now = now
            reply.text(0, "Hi")
            reply.report_times(EngineTimes(queue=begins - sent))
            reply.close()
            tracker.end(timeline, None, now)
            records[number] = tracker.close(timeline)
        else:
            seen.append(tracker.team_totals(now))
    tracker.shut_down(now)
    assert not +tracker._faults.counts
    return records, [*seen, tracker.team_totals(now)]


def random_requests(rng, longest):
    requests = []
    for _ in range(rng.randint(1, 40)):
        arrives = 100 + rng.uniform(0, 3 * longest)
        sent = arrives + rng.choice([0, rng.uniform(0.1, longest)])
        begins = sent + rng.choice([0, rng.uniform(0.1, longest)])
        ends = begins + rng.uniform(0.1, longest)
        requests.append((rng.choice("abc"), rng.choice("xy"), arrives, sent, begins, ends))
    return requests


def by_brute_force(requests):
    moments = sorted({at for request in requests for at in request[2:]})
    charged = [0.0] * len(requests)
    for start, end in zip(moments, moments[1:], strict=False):  # noqa: RUF007
        holders = [n for n, r in enumerate(requests) if r[4] <= start < r[5]]
        for _, upstream, arrives, sent, begins, _ in requests:
            if arrives <= start < begins:
                blamed = [n for n in holders if start < sent or requests[n][1] == upstream]
                for number in blamed:
                    charged[number] += (end - start) / len(blamed)
    return charged


def test_the_sidecars_own_delay_is_charged_to_nobody(monkeypatch):
    monkeypatch.setattr("sidecar.ledger.timeline.Timeline.enqueued", lambda _: None)
    requests = [("a", "x", 100, 100, 100, 105), ("b", "x", 101, 103, 103, 104)]
    records, snapshots = play(requests, [102])
    assert (records[0].caused_wait_s, snapshots[-1]["nobody"].caused_wait_s) == (0, 2)


def assert_totals_are_equal_and_never_fall(snapshots):
    for before, after in zip([{}, *snapshots], snapshots, strict=False):
        waited = sum(team.wait_s for team in after.values())
        assert waited == approx(sum(team.caused_wait_s for team in after.values()))
        for name, team in before.items():
            assert after[name].wait_s >= team.wait_s
            assert after[name].caused_wait_s >= team.caused_wait_s


@pytest.mark.parametrize("seed", range(40))
def test_the_charges_are_those_of_visiting_every_request_at_every_moment(seed):
    rng = random.Random(seed)
    requests = random_requests(rng, longest=4)
    records, snapshots = play(requests, [100 + rng.uniform(0, 24) for _ in range(60)])
    charged = [records[number].caused_wait_s for number in range(len(requests))]
    assert charged == approx(by_brute_force(requests), abs=1e-6)
    assert_totals_are_equal_and_never_fall(snapshots)


@pytest.mark.parametrize("seed", range(40))
def test_requests_too_long_to_wait_for_still_add_up(seed, monkeypatch):
    monkeypatch.setattr(caused_wait, "_MOST_PENDING", [5, 10_000][seed % 2])
    monkeypatch.setattr(caused_wait, "_CHANGES_PER_SWEEP", [3, 3, 4000][seed % 3])
    rng = random.Random(seed)
    requests = random_requests(rng, longest=500)
    records, snapshots = play(requests, [100 + rng.uniform(0, 3000) for _ in range(60)])
    assert_totals_are_equal_and_never_fall(snapshots)
    waited = sum(begins - arrives for _, _, arrives, _, begins, _ in requests)
    # More, where a wait that was seen in flight is longer than the one reported at the end.
    assert sum(team.wait_s for team in snapshots[-1].values()) >= waited - 1e-6
    for name in snapshots[-1].keys() - {"nobody"}:
        own = [record for record in records.values() if record.team == name]
        assert sum(r.caused_wait_s for r in own) == approx(snapshots[-1][name].caused_wait_s)
        assert sum(r.own_wait_s for r in own) == approx(snapshots[-1][name].wait_s)
