import json
from pathlib import Path

import pytest

from tests.probes.watch import by_label

CAPTURE = json.loads((Path(__file__).parent / "captures/ollama_api_ps.json").read_text())
LOADED = json.loads(CAPTURE["response"]["chunks"][0][1])
EMPTY = {"models": []}
MODEL = "smollm2:latest"


@pytest.fixture
async def ollama(server, start):
    server.routes = {"/api/version": {"version": "0.24.0"}, "/api/ps": EMPTY}
    watch = start()
    await watch.first("engine")

    async def lists(answer, after=2):
        server.routes["/api/ps"] = answer
        return await watch.next("engine", after)

    watch.lists = lists
    return watch


def loads(watch):
    return [(e.model, e.cold_start_s) for e in watch.events if e.kind == "model_loaded"]


async def test_a_loaded_models_memory_is_split(ollama):
    reading = await ollama.lists({"models": [LOADED["models"][0] | {"size_vram": 3 * 10**8}]})
    split = by_label(reading, "engine_loaded_model_bytes", "memory")
    assert split == {"gpu": 300_000_000, "host": 63_472_128}


@pytest.mark.parametrize("listed_first", [True, False])
@pytest.mark.parametrize("spelling", ["SmolLM2", MODEL])
async def test_one_load_is_one_event_whoever_sees_it_first(ollama, listed_first, spelling):
    if listed_first:
        await ollama.lists(LOADED)
    ollama.probes.model_load_seen("e", spelling, 4.5)
    for _ in range(2):
        await ollama.lists(LOADED, after=200)
        # Another request that waited for the same load.
        ollama.probes.model_load_seen("e", spelling, 3.0)
    await ollama.lists(EMPTY)
    assert loads(ollama) == [(MODEL, 4.5)]


async def test_a_model_that_is_loaded_again_has_another_event(ollama):
    for seconds in (4.5, 2.0):
        await ollama.lists(LOADED)
        ollama.probes.model_load_seen("e", None, seconds)
        await ollama.lists(EMPTY)
    assert loads(ollama) == [(MODEL, 4.5), (MODEL, 2.0)]


@pytest.mark.parametrize(("then", "after"), [(LOADED, 120), (EMPTY, 2)])
async def test_a_load_that_no_reply_reports_has_no_duration(ollama, then, after):
    await ollama.lists(LOADED)
    assert loads(ollama) == []
    await ollama.lists(then, after)
    await ollama.lists(then, after)
    assert loads(ollama) == [(MODEL, None)]
    assert ollama.events[-1].at == "2023-11-14T22:13:22.000000Z"


async def test_a_model_that_was_loaded_before_the_sidecar_started_is_no_load(server, start):
    server.routes = {"/api/version": {"version": "0.24.0"}, "/api/ps": LOADED}
    watch = start()
    await watch.first("engine")
    await watch.next("engine", 200)
    assert loads(watch) == []


async def test_a_list_of_the_wrong_shape_is_survived(ollama):
    reading = await ollama.lists({"models": [7, {"name": 1}, {"name": "m", "size": "big"}]})
    assert (reading.ok, reading.samples) == (True, [])
    assert (await ollama.lists("<html>")).ok is False
