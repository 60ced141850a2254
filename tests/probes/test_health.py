import asyncio
import logging

import pytest

from sidecar.observers import UpstreamStatus
from sidecar.probes import health
from sidecar.probes.client import NoAnswerError, UpstreamClient
from sidecar.probes.health import HealthProbe

OLLAMA = {"/api/version": {"version": "0.24.0"}, "/v1/models": {"data": [{"id": "m:latest"}]}}
VLLM = {"/health": 200, "/v1/models": {"data": [{"id": "m:latest", "owned_by": "vllm"}]}}


class HandClock:
    def __init__(self):
        self.time = 0.0
        self.timers = asyncio.Queue()

    def now(self):
        return self.time

    def call_later(self, delay, callback):
        self.timers.put_nowait((delay, callback))
        return asyncio.Future()


@pytest.fixture
def clock():
    return HandClock()


@pytest.fixture
async def watch(server, clock):
    probes = []

    def watch(routes, **settings):
        server.routes = dict(routes)
        status = UpstreamStatus("engine")
        probes.append(HealthProbe(server.upstream(**settings), status, clock, timeout=0.5))
        return probes[-1], status

    yield watch
    for probe in probes:
        await probe.close()


async def test_one_check_fills_the_status(watch):
    probe, status = watch(OLLAMA)
    await probe.refresh()
    models = [{"name": "m:latest", "digest": None, "size_bytes": None}]
    assert status == UpstreamStatus("engine", True, "ollama", "0.24.0", {"m", "m:latest"}, models)


@pytest.mark.parametrize(
    ("engine", "path", "answer", "ready"),
    [
        ("vllm", "/health", 200, True),
        ("vllm", "/health", 401, True),
        ("llamacpp", "/health", 503, False),
        ("sglang", "/ready", 503, False),
        ("sglang", "/ready", 404, True),
        ("triton", "/v2/health/ready", 400, False),
        ("unknown", "/v1/models", 404, True),
        ("unknown", "/v1/models", 502, False),
    ],
)
async def test_readiness_comes_from_the_engines_own_route(watch, engine, path, answer, ready):
    probe, status = watch({path: answer}, engine=engine)
    await probe.refresh()
    assert (status.engine, status.ready) == (engine, ready)


@pytest.mark.parametrize("models", [{"data": [{"id": "m", "owned_by": "sglang"}]}, 401])
async def test_sglang_is_never_made_to_generate(watch, server, models):
    probe, status = watch({"/v1/models": models})
    await probe.refresh()
    assert status.ready
    assert not [path for path in server.paths if path.startswith("/health")]


async def test_a_slow_reply_leaves_it_ready(watch, server):
    probe, status = watch(VLLM)
    await probe.refresh()
    server.routes["/health"] = server.hang
    for _ in range(health.CONNECT_TIMEOUTS_TO_FAIL):
        await probe.refresh()
    assert (status.ready, status.engine) == (True, "vllm")


async def test_a_host_that_stops_accepting_becomes_unready(watch, monkeypatch):
    async def time_out(self, path):
        raise NoAnswerError("connect_timeout", "connecting timed out")

    probe, status = watch(VLLM)
    await probe.refresh()
    monkeypatch.setattr(UpstreamClient, "get", time_out)
    seen = []
    for _ in range(3):
        await probe.refresh()
        seen.append(status.ready)
    assert seen == [True, True, False]


async def test_the_engine_stays_undecided_until_it_has_answered(watch, server):
    probe, status = watch(OLLAMA | {"/api/version": server.hang})
    await probe.refresh()
    assert status.engine is None
    server.routes = OLLAMA
    await probe.refresh()
    assert (status.engine, status.listed_models) == ("ollama", {"m", "m:latest"})


async def test_the_engine_is_named_again_after_an_outage(watch, server):
    probe, status = watch(VLLM)
    await probe.refresh()
    await server.stop()
    await probe.refresh()
    assert (status.ready, status.engine) == (False, None)
    server.routes = OLLAMA
    await server.start()
    await probe.refresh()
    assert (status.ready, status.engine) == (True, "ollama")


async def test_a_swap_between_two_checks_is_noticed(watch, server):
    probe, status = watch(VLLM)
    await probe.refresh()
    server.routes = OLLAMA
    await probe.refresh()
    assert status.engine == "ollama"


async def test_models_are_listed_again_when_due_and_bounded(watch, server, clock):
    probe, status = watch(VLLM)
    await probe.refresh()
    names = ["x" * 1000, *map(str, range(5000))]
    server.routes["/v1/models"] = {"data": [{"id": name} for name in names]}
    await probe.refresh()
    assert status.listed_models == {"m:latest"}
    clock.time += health.MODELS_INTERVAL
    await probe.refresh()
    assert status.listed_models == set(names[1 : health.MAX_LISTED_MODELS])


async def test_callers_share_a_check_that_outlives_any_of_them(watch, server):
    probe, status = watch(VLLM)
    callers = [asyncio.create_task(probe.refresh()) for _ in range(5)]
    await asyncio.sleep(0)
    callers[0].cancel()
    await asyncio.gather(*callers[1:])
    assert status.ready
    assert server.paths.count("/health") == 1


async def test_it_checks_faster_while_unready_and_logs_each_change_once(
    watch, server, clock, caplog
):
    caplog.set_level(logging.INFO, "sidecar")
    probe, _ = watch(VLLM | {"/health": 503})
    running = asyncio.create_task(probe.run())
    delays = []
    for next_answer in (503, 200, 200, 200):
        delay, wake = await clock.timers.get()
        delays.append(delay)
        server.routes["/health"] = next_answer
        wake()
    running.cancel()
    assert delays == [0.5, 0.5, 2, 2]
    assert caplog.messages == ["upstream is not ready", "upstream is ready"]


async def test_a_fault_in_the_check_is_logged_not_raised(watch, monkeypatch, caplog):
    monkeypatch.setattr(health, "identify", None)
    probe, _ = watch(VLLM)
    await probe.refresh()
    await probe.refresh()
    assert caplog.messages == ["health check failed"]
