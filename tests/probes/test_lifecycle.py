import pytest

from tests.wire import until

LOADING = (503, {"error": {"message": "Loading model"}})


def vllm(tokens, version="1"):
    return {
        "/v1/models": {"data": [{"id": "m", "owned_by": "vllm"}]},
        "/version": {"version": version},
        "/health": 200,
        "/metrics": f"vllm:generation_tokens_total {tokens}\n",
    }


async def test_a_first_load_is_a_cold_start_and_no_restart(server, start):
    server.default = LOADING
    watch = start()
    await watch.check_health()
    server.routes = vllm(0)
    watch.clock.advance(40)
    await watch.check_health()
    assert watch.kinds == ["model_loading", "upstream_ready"]
    assert [event.cold_start_s for event in watch.events] == [None, 40]


async def test_an_outage_is_one_restart_timed_from_the_load(server, start):
    server.routes = vllm(500)
    watch = start()
    await watch.first("engine")
    before = watch.probes.environment()
    await server.stop()
    await watch.check_health()
    assert watch.probes.environment() == before
    assert (before["engine"], before["engine_version"]) == ("vllm", "1")
    server.routes, server.default = {}, LOADING
    await server.start()
    watch.clock.advance(100)
    await watch.check_health()
    server.routes = vllm(1)
    watch.clock.advance(30)
    await until(lambda: watch.status.ready and watch.of("engine")[-1].ok)
    assert watch.kinds == [
        "upstream_ready",
        "upstream_down",
        "model_loading",
        "engine_restarted",
        "upstream_ready",
    ]
    assert [event.cold_start_s for event in watch.events] == [None, None, None, None, 30]
    assert watch.events[3].detail["unready_s"] == 130


async def test_a_restart_between_two_checks_is_seen_and_the_version_read_again(server, start):
    server.routes = vllm(500)
    watch = start()
    await watch.first("engine")
    server.routes = vllm(3, version="2")
    await watch.next("engine")
    await watch.next("engine")
    await watch.check_health()
    assert watch.kinds == ["upstream_ready", "engine_restarted"]
    assert watch.probes.environment()["engine_version"] == "2"


async def test_llamacpp_shows_a_restart_in_a_header(server, start):
    server.routes = {"/metrics": "llamacpp:requests_deferred 0\n"}
    server.headers = {"Server": "llama.cpp", "Process-Start-Time-Unix": "471966493"}
    watch = start()
    await watch.first("engine")
    server.headers["Process-Start-Time-Unix"] = "499000000"
    await watch.next("engine")
    assert watch.events[-1].detail == {"seen_by": "start_time"}


@pytest.mark.parametrize(
    ("engine", "status", "at_first"),
    [
        ("sglang", 503, "model_loading"),
        ("triton", 400, "model_loading"),
        ("vllm", 503, "upstream_down"),
    ],
)
async def test_a_bare_refusal_is_a_load_only_at_first(server, start, engine, status, at_first):
    watch = start(upstream={"engine": engine})
    for server.default in (status, 200, status):
        await watch.check_health()
    assert watch.kinds == [at_first, "upstream_ready", "upstream_down"]
