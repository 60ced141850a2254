"""A real sidecar in front of a scripted Ollama."""

import asyncio

import pytest

from sidecar.observers import Observer
from tests.wire import DONE, delta, until


class Ollama(Observer):
    def __init__(self, rig):
        self.rig = rig
        self._readings = []

    def probed(self, reading):
        if reading.probe == "engine":
            self._readings.append(reading)

    async def lists(self, *models, status=200):
        """Returns once the probe has read it, with no time passing."""
        listed = [{"name": name, "size": 9, "size_vram": 9} for name in models]
        reply = {"models": listed} if status == 200 else {}
        self.rig.upstream.probe_replies["/api/ps"] = reply, status
        # The first of these may have been under way already.
        for _ in range(2):
            self._readings.clear()
            self.rig.sidecar._probes._upstreams["engine"].poller.wake()
            await until(lambda: self._readings)

    async def counted(self):
        scrape = await self.rig.scrape()
        return scrape("on_demand_loads_total"), scrape("on_demand_load_seconds_total")


@pytest.fixture
async def ollama(rig):
    rig.upstream.probe_replies["/api/version"] = {"version": "0.24.0"}, 200
    await rig.start()
    await rig.ready()
    rig.sidecar.observers.add(ollama := Ollama(rig))
    await ollama.lists("warm:latest")
    return ollama


@pytest.mark.parametrize(
    ("models", "status"),
    [
        pytest.param(["cold:latest"], 200, id="listed as it begins"),
        pytest.param([], 200, id="listed when it ends"),
        pytest.param([], 500, id="no list meanwhile"),
    ],
)
async def test_a_load_is_counted_as_it_passes_and_ends_at_the_first_output(
    rig, ollama, models, status
):
    client, call = await rig.open_stream(model="Cold")
    await ollama.lists(*models, status=status)
    await rig.open_stream(model="cold:latest")
    rig.clock.advance(20)
    assert await ollama.counted() == (1, 20)
    await rig.after(10, call, client, delta(content="Hi"))
    rig.clock.advance(10)
    assert await ollama.counted() == (1, 30)


async def test_an_answer_that_comes_and_goes_between_two_looks_ends_the_load(rig, ollama):
    client, call = await rig.open_stream(model="cold")
    rig.clock.advance(3)
    assert await ollama.counted() == (1, 3)
    await rig.after(0.25, call, client, delta(content="Hi"))
    rig.clock.advance(0.25)
    call.finish(delta("stop"), DONE)
    await rig.record(await client.whole())
    assert await ollama.counted() == (1, 3.25)


async def test_without_a_stream_it_lasts_until_the_first_reply_and_the_next_is_no_load(rig, ollama):
    client, call = await rig.chat(model="cold")
    await ollama.lists("cold:latest")
    rig.clock.advance(8)
    call.respond()
    await rig.record(await client.whole())
    await rig.call(30, model="cold")
    assert await ollama.counted() == (1, 8)


async def test_a_wait_for_a_model_in_memory_is_no_load(rig, ollama):
    await rig.open_stream(model="WARM")
    rig.clock.advance(30)
    assert await ollama.counted() == (0, 0)


@pytest.mark.parametrize(("seconds", "counted"), [(1.75, (0, 0)), (2, (1, 2))])
async def test_a_failure_ends_it_and_a_quick_one_is_not_counted(rig, ollama, seconds, counted):
    client, call = await rig.chat(model="missing")
    rig.clock.advance(seconds)
    await ollama.counted()
    call.respond({"error": "model not found"}, 404)
    await rig.record(await client.whole())
    rig.clock.advance(30)
    assert await ollama.counted() == counted


async def test_loads_that_overlap_share_their_seconds(rig, ollama):
    await asyncio.gather(rig.chat(model="one"), rig.chat(model="two"))
    rig.clock.advance(10)
    assert await ollama.counted() == (2, 10)


async def test_a_model_that_was_put_out_is_loaded_again(rig, ollama):
    await rig.call(1, model="warm")
    await ollama.lists()
    await rig.open_stream(model="warm")
    rig.clock.advance(10)
    assert await ollama.counted() == (1, 10)


async def test_other_engines_have_no_such_series(rig):
    await rig.start()
    await rig.ready()
    await rig.open_stream()
    rig.clock.advance(10)
    assert not (await rig.scrape()).select("on_demand_loads_total")
