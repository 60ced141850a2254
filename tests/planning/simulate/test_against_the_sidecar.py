"""The same calls go to the simulator, and over sockets to a real sidecar and the fake engine."""

import asyncio
import random
from collections import Counter

import pytest

from sidecar.demo.engine import EngineSettings, FakeEngine
from sidecar.ledger.search import RequestSearch, newest_records
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate
from tests.wire import CHAT, until

TICK, STEP = 0.025, 0.025
ENGINE = {"slots": 2, "prefill_base_s": 0.5, "step_per_request_s": 0.01}
MODEL = EngineModel(**ENGINE, step_s=(STEP,))
CLASSES = {"interactive": {"targets": {"wait": None, "first_token": "2s", "completion": "5s"}}}


def drawn():
    draw = random.Random(4)
    return [
        (round(n * 0.45 / TICK), draw.choice(["interactive", "batch"]), draw.randint(20, 50))
        for n in range(14)
    ]


async def served(rig, engine, calls):
    """The clock moves only once the sidecar has seen all that the engine has done."""
    tracker, scheduler = rig.sidecar.tracker, rig.sidecar._proxy.admission.scheduler
    waiting, reading, tick = list(calls), [], 0

    def settled():
        sent = [t for t in tracker.in_flight.values() if t.dispatched_at is not None]
        inside = [*engine._model._running, *engine._model._waiting]
        made = sum(job.truth.output_tokens for job in inside)
        return (
            len(sent) == len(inside) == len(tracker.in_flight) - scheduler.queued
            and sum(t.reply.pace.events for t in sent) == made
        )

    while waiting or tracker.in_flight:
        if waiting and waiting[0][0] == tick:
            _, name, tokens = waiting.pop(0)
            body = {"model": "simulated", "stream": True, "max_tokens": tokens, "ignore_eos": True}
            # An identical request after a refusal would be taken for its retry.
            body["messages"] = [{"role": "user", "content": f"hello {tick}"}]
            client = await rig.send("POST", CHAT, body, {"X-Sidecar-Class": name})
            reading.append(asyncio.create_task(client.whole()))
            await until(lambda: len(newest_records(tracker, RequestSearch(), 99)) == len(reading))
        await until(settled)
        rig.clock.advance(TICK)
        tick += 1
        await until(settled)
    await asyncio.gather(*reading)
    return await rig.records()


@pytest.mark.parametrize(
    "admission",
    [{}, {"max_concurrency": 2}, {"max_concurrency": 2, "policy": "fifo", "max_queue": 2}],
    ids=["observing", "priority", "shedding"],
)
async def test_each_request_fares_the_same(rig, admission):
    engine = FakeEngine(EngineSettings(**ENGINE, step_s=STEP, prefill_rate=1e12), clock=rig.clock)
    upstreams, calls = [{"url": await engine.start()}], drawn()
    try:
        await rig.start(upstreams=upstreams, admission=admission, classes=CLASSES)
        await rig.ready()
        records = await served(rig, engine, calls)
        rig.clock.advance(61)  # No retry comes.
        verdicts = await rig.verdicts()
    finally:
        await engine.stop()
    ticks, names, tokens = map(list, zip(*calls, strict=True))
    demand = Demand.of_columns(
        at=[tick * TICK for tick in ticks], output_tokens=tokens, **{"class": names}
    )
    run = simulate(demand, Scenario(config=rig.sidecar.config, client_retries=0), MODEL)
    assert run.outcomes == Counter(record["outcome"] for record in records)
    assert ("rejected" in run.outcomes) == ("max_queue" in admission)
    # A real request joins a step that is under way, so it can be a step ahead for each
    # that had its slot before it.
    for column in ("first_token_s", "final_s"):
        real = [record[column] for record in records]
        assert run.calls.sort("at")[column].to_list() == pytest.approx(real, abs=0.15)
    assert 0 < run.on_time == verdicts["on_time met"]
    assert len(calls) - run.on_time == verdicts.get("on_time missed", 0)
