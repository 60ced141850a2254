"""Upstreams with different models, behind one port."""

import pytest

from sidecar.probes.list_refresh import LEAST_INTERVAL
from tests.rig import has
from tests.wire import CHAT, chat_body, until


def listing(*models, owner="vllm"):
    return {"data": [{"id": model, "owned_by": owner} for model in models]}


def serves(server, *models):
    server.probe_replies["/v1/models"] = listing(*models), 200
    return server


async def two_models(rig, **settings):
    a, b = serves(await rig.upstream.start(), "x"), serves(await rig.another_server(), "y")
    upstreams = [{"url": a.url, "name": "a"}, {"url": b.url, "name": "b"}]
    await rig.start(upstreams=upstreams, **settings)
    await rig.ready()
    return a, b


async def ask(rig, model, path=CHAT):
    return await rig.send("POST", path, chat_body(model=model))


async def test_each_goes_to_its_own_engine_past_the_others_queue(rig):
    a, b = await two_models(rig, admission={"max_concurrency": 1})
    await rig.chat(model="x")
    await rig.enqueue(model="x")
    client = await ask(rig, "y")
    (await b.next()).respond()
    has(await rig.record(await client.whole()), upstream="b", outcome="completed")
    assert (rig.sidecar.scheduler.queued, a.calls.qsize()) == (1, 0)
    state = await (await rig.admin("/api/queue")).json()
    assert [upstream["models"] for upstream in state["upstreams"]] == [["x"], ["y"]]


@pytest.mark.parametrize(
    ("path", "is_its_shape"),
    [
        (CHAT, lambda error: error["code"] == "unknown_model"),
        ("/api/chat", lambda error: "model not found" in error),
        ("/v1/messages", lambda error: error["type"] == "not_found_error"),
    ],
)
async def test_a_model_that_nobody_serves_is_the_callers_mistake(rig, path, is_its_shape):
    await two_models(rig)
    client = await (await ask(rig, "z", path)).whole()
    assert client.status == 404
    assert is_its_shape(client.json()["error"])
    has(await rig.record(), outcome="client_error", cause="unknown_model", upstream=None)


async def test_a_new_model_is_found_at_once_and_the_lists_are_not_read_for_each_request(rig):
    _, b = await two_models(rig)
    assert (await (await ask(rig, "z")).whole()).status == 404
    serves(b, "y", "z")
    clients = [await ask(rig, "z") for _ in range(3)]
    await until(lambda: len(rig.sidecar.tracker.in_flight) == 3)
    assert "z" not in rig.sidecar.upstreams[1].model_list.names
    await until(lambda: rig.clock.advance(LEAST_INTERVAL / 10) or b.calls.qsize())
    for _ in clients:
        (await b.next()).respond()
    assert [(await client.whole()).status for client in clients] == [200] * 3


async def test_a_model_whose_engine_is_down_is_an_outage(rig):
    a, b = await two_models(rig, admission={"max_wait": "30s"})
    b.stop()
    client = await rig.enqueue(model="y")
    await until(lambda: not rig.sidecar.upstreams[1].ready)
    rig.clock.advance(30.2)
    assert ((await client.whole()).status, a.calls.qsize()) == (503, 0)
    has(await rig.record(), outcome="upstream_error", cause="not_ready")


async def test_a_retry_backs_off_although_another_models_engine_is_ready(rig):
    a, b = await two_models(rig, retries={"max_retries": 1})
    client = await ask(rig, "y")
    (await b.next()).respond({}, 429, [("Retry-After", "60")])
    assert ((await client.whole()).status, a.calls.qsize()) == (429, 0)


async def test_a_waiting_request_moves_to_an_engine_that_turns_out_to_have_its_model(rig):
    _, b = await two_models(rig, admission={"max_concurrency": 1})
    await rig.chat(model="x")
    await rig.enqueue(model="x")
    serves(b, "x", "y")
    rig.clock.advance(30)
    assert (await b.next()).json()["model"] == "x"


@pytest.mark.parametrize(
    ("path", "key", "name"), [("/v1/models", "data", "id"), ("/api/tags", "models", "name")]
)
async def test_lists_are_merged_with_the_callers_credentials(rig, path, key, name):
    servers = await two_models(rig)
    headers = {"Authorization": "Bearer mine", "Accept-Encoding": "gzip"}
    client = await rig.send("GET", path, None, headers)
    many = [f"model {n}" for n in range(5000)]
    for server, models in zip(servers, (["x", "both"], ["both", *many]), strict=True):
        call = await server.next()
        assert (call.header("authorization"), call.header("accept-encoding")) == (
            "Bearer mine",
            None,
        )
        call.respond({key: [{name: model} for model in models]})
    assert [entry[name] for entry in (await client.whole()).json()[key]] == ["x", "both", *many]
    again = client.request("GET", path)
    for server, status in zip(servers, (404, 401), strict=True):
        (await server.next()).respond({"error": status}, status)
    assert ((await again.whole()).status, again.json()) == (401, {"error": 401})


@pytest.mark.parametrize("trouble", ["refuses", "hangs", "dies", "junk"])
async def test_a_list_leaves_out_an_engine_that_gives_none(rig, trouble):
    a, b = await two_models(rig)
    client = await rig.send("GET", "/v1/models")
    call = await a.next()
    (await b.next()).respond(listing("y"))
    await rig.admin("/healthz")
    {
        "refuses": lambda: call.respond(listing("secret"), 403),
        "hangs": lambda: rig.clock.advance(5),
        "dies": call.end.reset,
        "junk": lambda: call.respond(b"[1"),
    }[trouble]()
    assert [entry["id"] for entry in (await client.whole()).json()["data"]] == ["y"]


@pytest.mark.parametrize("path", ["/v1/models/{}", "/api/show", "/tokenize"])
async def test_other_calls_go_where_their_model_is(rig, path):
    _, b = await two_models(rig)

    async def call(model):
        if "{}" in path:
            return await rig.send("GET", path.format(model))
        return await rig.send("POST", path, {"model": model})

    client = await call("y")
    (await b.next()).respond({})
    assert (await client.whole()).status == 200
    assert (await (await call("z")).whole()).status == 404


async def test_a_pull_goes_to_ollama(rig):
    a, b = serves(await rig.upstream.start(), "x"), serves(await rig.another_server(), "y:latest")
    await rig.start(upstreams=[{"url": a.url}, {"url": b.url, "engine": "ollama"}])
    await rig.ready()
    await rig.send("POST", "/api/pull", {"model": "x"})
    assert (await b.next()).target == b"/api/pull"


async def incident(rig, seconds, meanwhile):
    for _ in range(seconds // 5):
        for _ in range(meanwhile):
            await rig.call(model="x")
        rig.clock.advance(5)
        await rig.admin("/healthz")
    incidents = (await (await rig.admin("/api/incidents")).json())["incidents"]
    return [(each["cause"], each["upstream"]) for each in incidents]


async def test_the_judge_sees_one_small_models_outage_beside_a_busy_engine(rig):
    _, b = await two_models(rig)
    b.stop()
    await rig.enqueue(model="y")
    await until(lambda: not rig.sidecar.upstreams[1].ready)
    assert await incident(rig, 60, meanwhile=5) == [("engine_down", "b")]


async def test_a_drained_engine_may_be_stopped_and_its_requests_are_held_by_the_operator(rig):
    _, b = await two_models(rig)
    rig.sidecar.control.set_drained("b", True)
    b.stop()
    await until(lambda: rig.clock.advance(0.5) or not rig.sidecar.upstreams[1].ready)
    assert await incident(rig, 700, meanwhile=0) == []
    scrape = await rig.scrape()
    assert (scrape("upstream_drained"), scrape.select("upstream_up", upstream="b")) == (1, [])
    for _ in range(4):
        await rig.enqueue(model="y")
    assert await incident(rig, 60, meanwhile=1) == [("held_by_operator", "b")]
