import asyncio
import functools
import itertools
import json
import socket

import aiohttp
import pytest
from aiohttp import web

from sidecar.demo.engine import EngineFaults
from sidecar.demo.engine_model import EngineJob, TimingModel
from sidecar.demo.engine_requests import read_work
from sidecar.demo.engine_truth import Truth
from sidecar.demo.traffic import (
    DEMO_ENGINE,
    FREEZE_AT_S,
    PlannedRequest,
    arrivals,
    send_one,
    send_traffic,
)
from tests.fake_clock import FakeClock

CLASSES = {"interactive", "long_running", "batch"}


def plan(seed, seconds):
    return list(itertools.takewhile(lambda arrival: arrival.at_s < seconds, arrivals(seed)))


def rehearse(seed, seconds):
    """Each arrival with its truth, after that long on the demo engine's model."""
    clock = FakeClock()
    model = TimingModel(DEMO_ENGINE, clock)
    results = []
    for arrival in plan(seed, seconds):
        clock.advance(arrival.at_s - clock.now())
        work = read_work("chat", json.dumps(arrival.body()).encode(), DEMO_ENGINE)
        truth = Truth(id="", route="", received_at=clock.now(), input_tokens=work.input_tokens)
        done = functools.partial(truth.end, "completed", 0)
        job = EngineJob(truth, work.output_tokens, lambda index: None, done, work.blocks)
        model.submit(job)
        clock.call_later(arrival.patience_s, functools.partial(model.cancel, job))
        results.append((arrival, truth))
    clock.advance(seconds - clock.now())
    return results


def test_the_seed_decides_the_plan():
    assert plan(1, 60) == plan(1, 60) != plan(2, 60)


def test_the_mix_is_mostly_interactive_streams():
    mix = plan(0, 600)
    assert 0.7 < sum(a.request_class == "interactive" and a.stream for a in mix) / len(mix) < 0.95
    assert {a.stream for a in mix if a.request_class == "batch"} == {True, False}
    assert 0.02 < sum(a.patience_s < 5 for a in mix) / len(mix) < 0.12


@pytest.mark.parametrize("seed", range(10))
def test_ten_calm_seconds_show_every_class(seed):
    results = rehearse(seed, 10)
    assert {arrival.request_class for arrival, truth in results if truth.ending} == CLASSES
    assert max(truth.queue_s or 0 for _, truth in results) < 1


@pytest.mark.parametrize("seed", range(10))
def test_the_flood_makes_an_incident_that_has_time_to_close_before_the_freeze(seed):
    late = [a.at_s + t.queue_s for a, t in rehearse(seed, FREEZE_AT_S) if (t.queue_s or 0) > 5]
    assert min(late) + 15 < max(late) < FREEZE_AT_S - 35


async def test_it_sends_without_waiting_for_replies_and_hangs_up_when_cancelled():
    arrived, left = asyncio.Queue(), asyncio.Queue()

    async def never_answer(request):
        arrived.put_nowait(request.headers.get("X-Sidecar-Class"))
        try:
            await asyncio.Event().wait()
        finally:
            left.put_nowait(None)

    runner = web.ServerRunner(web.Server(never_answer, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    traffic = asyncio.ensure_future(send_traffic(url, seed=0))
    assert {await arrived.get() for _ in range(3)} == {None, "long_running", "batch"}
    traffic.cancel()
    with pytest.raises(asyncio.CancelledError):
        await traffic
    for _ in range(3):
        await left.get()
    await runner.cleanup()


async def test_a_patient_client_reads_to_the_end_and_an_impatient_one_leaves(serve):
    served = await serve()
    async with aiohttp.ClientSession() as session:
        await send_one(session, served.url, PlannedRequest(0, "interactive", True, 10, 40, 60))
        served.engine.set_faults(freeze_rate=1)
        await send_one(session, served.url, PlannedRequest(0, "interactive", True, 10, 40, 0.2))
        await served.until(lambda: len(served.engine.truth) == 2 and not served.engine.running)
    endings = [(truth.ending, truth.output_tokens) for truth in served.engine.truth]
    assert endings == [("completed", 40), ("client_left", 0)]


async def test_a_cut_stream_or_a_dead_server_does_not_stop_the_traffic(serve):
    served = await serve(faults=EngineFaults(cut_rate=1))
    arrival = PlannedRequest(0, "batch", True, 10, 40, 60)
    async with aiohttp.ClientSession() as session:
        await send_one(session, served.url, arrival)
        with socket.socket() as not_listening:
            not_listening.bind(("127.0.0.1", 0))
            await send_one(session, f"http://127.0.0.1:{not_listening.getsockname()[1]}", arrival)
    assert [truth.ending for truth in served.engine.truth] == ["cut"]
