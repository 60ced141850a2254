import asyncio
import contextlib

import aiohttp
import pytest

from sidecar.demo.engine import EngineFaults, EngineSettings, FakeEngine
from sidecar.probes import metrics_page
from sidecar.probes.engine_names import WANTED
from tests.probes.watch import values
from tests.wire import CHAT, chat_body, until

WAITING = "vllm:num_requests_waiting 3\n"


def engine(owner, page):
    models = {"data": [{"id": "m", "owned_by": owner}]}
    return {"/v1/models": models, "/health": 200, "/ready": 200, "/metrics": page}


@pytest.mark.parametrize("old_name", [False, True])
async def test_the_fake_engines_queue_is_read(start, old_name):
    settings = EngineSettings(model="m", slots=1, old_kv_cache_name=old_name)
    fake = FakeEngine(settings, EngineFaults(freeze_rate=1))
    url = await fake.start()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(fake.stop)
        http = await stack.enter_async_context(aiohttp.ClientSession(url))
        for _ in range(3):
            stack.callback(asyncio.ensure_future(http.post(CHAT, json=chat_body())).cancel)
        await until(lambda: fake.waiting == 2)
        read = values(await start(url).first("engine"), upstream="e")
    assert (read["engine_waiting_requests"], read["engine_running_requests"]) == (2, 1)
    assert 0 < read["engine_kv_cache_usage_ratio"] < 1
    assert read["engine_queued_requests_total"] == 0


@pytest.mark.parametrize(
    ("owner", "page", "ok"),
    [
        ("sglang", 404, None),
        ("llamacpp", 501, None),
        ("llamacpp", 400, None),
        ("vllm", "python_info 1\n", None),
        ("someone", 401, None),
        ("llamacpp", 401, False),
        ("vllm", 500, False),
        ("someone", WAITING, True),
    ],
)
async def test_metrics_that_are_off_are_told_from_metrics_that_fail(server, start, owner, page, ok):
    server.routes = engine(owner, page)
    assert (await start().first("engine")).ok is ok


async def test_readings_go_while_the_engine_fails_and_return_with_it(server, start):
    server.routes = engine("vllm", WAITING)
    watch = start()
    assert (await watch.first("engine")).valid_for == 9
    server.routes["/metrics"] = 500
    reading = await watch.next("engine")
    assert (reading.ok, reading.samples) == (False, ())
    server.routes["/metrics"] = WAITING
    assert values(await watch.next("engine")) == {"engine_waiting_requests": 3}


async def test_the_engines_key_goes_to_no_other_address(server, start):
    other = type(server)()
    await other.start()
    server.routes, other.routes = engine("vllm", 404), {"/metrics": WAITING}
    keyed = {"upstream": {"api_key_env": "KEY"}, "environ": {"KEY": "k"}}
    assert (await start(engine_metrics_url=other.url, **keyed).first("engine")).ok
    await other.stop()
    assert {request.headers.get("Authorization") for request in server.requests} == {"Bearer k"}
    assert {request.headers.get("Authorization") for request in other.requests} == {None}


async def test_llamacpp_is_scraped_seldom_and_never_while_it_sleeps(server, start):
    server.routes = engine("llamacpp", "llamacpp:requests_deferred 0\n")
    watch = start(interval="100ms")
    assert (await watch.first("engine")).valid_for == 9
    server.routes["/props"] = {"is_sleeping": True}
    assert (await watch.next("engine")).ok is None
    assert server.paths.count("/metrics") == 1
    assert "/slots" not in server.paths


@pytest.mark.parametrize(("page", "ok"), [("llamacpp:requests_deferred 0\n", True), (501, None)])
async def test_llamacpps_slots_are_read_with_or_without_its_metrics(server, start, page, ok):
    server.routes = engine("llamacpp", page) | {"/props": {"total_slots": 4}}
    reading = await start().first("engine")
    assert (reading.ok, values(reading)["engine_slots"]) == (ok, 4)


def scheduler(slots, **more):
    return {"effective_max_running_requests_per_dp": slots} | more


@pytest.mark.parametrize("route", ["/server_info", "/get_server_info"])
@pytest.mark.parametrize(
    ("states", "slots"),
    [
        ([scheduler(48), scheduler(48)], 96),
        ([scheduler(48, max_running_requests_cap=8, attn_dp_size=1)] * 2, 16),
        ([scheduler(48, max_running_requests_cap=8, attn_dp_size=2)] * 2, 8),
        ([scheduler(48), {}], None),
        ([scheduler("48")], None),
        (7, None),
    ],
)
async def test_sglangs_slots_are_its_schedulers_added_up(server, start, route, states, slots):
    server.routes = engine("sglang", "sglang:num_queue_reqs 0\n")
    server.routes[route] = {"internal_states": states}
    watch = start()
    await watch.first("engine")
    asked = server.paths.count(route)
    assert values(await watch.next("engine")).get("engine_slots") == slots
    assert server.paths.count(route) == asked


async def test_llamacpps_router_is_read_without_loading_or_waking_a_model(server, start):
    states = {"org/a&b:Q4": "loaded", "b": "loaded", "cold": "unloaded", "asleep": "sleeping"}
    tokens, scraped = {"org/a&b:Q4": 100, "b": 30}, set()

    async def models(request):
        listed = ({"id": name, "status": {"value": state}} for name, state in states.items())
        return {"data": [entry | {"owned_by": "llamacpp"} for entry in listed]}

    async def props(request):
        return {"total_slots": 2} if request.query else {"role": "router"}

    async def metrics(request):
        scraped.add(model := request.query["model"])
        return f"llamacpp:requests_deferred 3\nllamacpp:tokens_predicted_total {tokens[model]}\n"

    server.routes = {"/v1/models": models, "/health": 200, "/props": props, "/metrics": metrics}
    watch = start()
    expected = {"engine_waiting_requests": 6, "engine_output_tokens_total": 130}
    assert values(await watch.first("engine")) == expected
    states["org/a&b:Q4"] = states["asleep"] = "unloaded"
    tokens["b"] += 5
    expected = {"engine_waiting_requests": 3, "engine_output_tokens_total": 135, "engine_slots": 2}
    assert values(await watch.next("engine")) == expected
    assert scraped == tokens.keys()
    assert {request.query["autoload"] for request in server.requests if request.query} == {"false"}
    assert "engine_restarted" not in watch.kinds


async def test_a_probe_that_is_switched_off_asks_nothing(server, start):
    server.routes = engine("vllm", WAITING)
    watch = start(engine=False)
    await watch.check_health()
    await watch.next("host")
    assert {reading.probe for reading in watch.readings} == {"host", "event_loop"}


async def test_other_work_runs_while_a_large_page_is_parsed(server, start, monkeypatch):
    server.routes = engine("vllm", 'vllm:x_bucket{le="1"} 1\n' * 200_000 + WAITING)
    slices, ran = WANTED.slices, []

    def checked_slices(page):
        for count, found in enumerate(slices(page)):
            assert len(ran) == count
            asyncio.get_running_loop().call_soon(ran.append, count)
            yield found

    monkeypatch.setattr(WANTED, "slices", checked_slices)
    assert values(await start().first("engine")) == {"engine_waiting_requests": 3}
    assert len(ran) > 100


@pytest.mark.parametrize(("bound", "value"), [("MAX_PAGE_BYTES", 100), ("MAX_SERIES", 5)])
async def test_part_of_a_page_is_never_added_up(server, start, monkeypatch, bound, value):
    monkeypatch.setattr(metrics_page, bound, value)
    server.routes = engine("vllm", WAITING * 10)
    reading = await start().first("engine")
    assert (reading.ok, reading.samples) == (False, ())
