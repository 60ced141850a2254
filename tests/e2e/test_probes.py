"""The probes against both real servers, and in a real process whose GPU driver hangs."""

import asyncio
import contextlib
import json

import aiohttp
import httpx

from tests.e2e.clients import MODEL
from tests.e2e.processes import PATIENCE, eventually, ollama_server, sidecar_process
from tests.probes import stand_in
from tests.probes.watch import Watch, by_label, values
from tests.wire import CHAT, chat_body


async def test_llama_servers_queue_is_read(llama_url):
    endless = {"prompt": "Once", "n_predict": 2000, "ignore_eos": True, "stream": True}
    async with contextlib.AsyncExitStack() as stack:
        watch = await stack.enter_async_context(Watch(llama_url))
        http = await stack.enter_async_context(aiohttp.ClientSession(llama_url))
        read = values(await watch.first("engine"))
        for _ in range(3):
            stack.callback(asyncio.ensure_future(http.post("/completion", json=endless)).cancel)
        while (read["engine_running_requests"], read["engine_waiting_requests"]) != (2, 1):
            read = values(await watch.next("engine"))
    assert watch.kinds == ["upstream_ready"]
    environment = watch.probes.environment()
    assert environment["engine"] == "llamacpp"
    assert environment["models"][0]["size_bytes"] > 10**8


async def test_llama_server_without_metrics_is_nothing_to_probe(llama_tools_url):
    async with Watch(llama_tools_url) as watch:
        assert (await watch.first("engine")).ok is None


async def test_ollama_loads_a_model_once(tmp_path):
    with ollama_server(tmp_path) as url:
        async with Watch(url) as watch, aiohttp.ClientSession(url) as http:
            assert (await watch.first("engine")).samples == []
            before = json.dumps(watch.probes.environment())
            body = {"model": MODEL, "prompt": "Hi", "stream": False, "options": {"num_predict": 1}}
            reply = await (await http.post("/api/generate", json=body)).json()
            reading = await watch.next("engine", 30)
            watch.probes.model_load_seen("e", reply["model"], reply["load_duration"] / 1e9)
            await watch.next("engine", 200)
            assert json.dumps(watch.probes.environment()) == before
    assert sum(by_label(reading, "engine_loaded_model_bytes", "memory").values()) > 10**8
    assert watch.kinds == ["upstream_ready", "model_loaded"]
    assert watch.events[1].cold_start_s == reply["load_duration"] / 1e9
    assert {len(model["digest"]) for model in json.loads(before)["models"]} == {64}


def test_a_hung_driver_affects_neither_requests_nor_scrapes_nor_exit(
    llama_url, tmp_path, monkeypatch
):
    driver = stand_in.Driver(tmp_path / "driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in.build(tmp_path).parent))
    monkeypatch.setenv("STAND_IN_NVML", str(driver.folder))
    with sidecar_process(tmp_path, llama_url, probes={"interval": "50ms"}) as sidecar:
        eventually(lambda: sidecar.total("gpu_temperature_celsius") == 48, "a reading")
        assert sidecar.total("probe_up", probe="gpu") == 1
        driver.set("all", stand_in.HANG)
        eventually(driver.is_hanging, "the driver to hang")
        response = httpx.post(
            sidecar.url + CHAT, json=chat_body(max_tokens=2), timeout=PATIENCE, trust_env=False
        )
        assert sidecar.record(response.headers)["outcome"] == "completed"
        eventually(lambda: not sidecar.total("gpu_temperature_celsius"), "the readings to go")
        up = [s for s in sidecar.metrics() if s.name == "llm_sidecar_probe_up"]
        assert {s.labels["probe"]: s.value for s in up}.items() >= {"gpu": 0, "host": 1}.items()
        sidecar.process.terminate()
        assert sidecar.process.wait(PATIENCE) == 0
