import asyncio

import pytest

from sidecar.config import Address
from sidecar.proxy.engine_admin import administers
from tests.rig import has
from tests.wire import CHAT, chat_body, until

OLLAMA = {"/": (b"Ollama is running", 200, []), "/api/version": ({"version": "0.24.0"}, 200)}


async def passes(rig, host):
    client = await rig.send("GET", "/api/tags", headers={"Host": host})
    (await rig.upstream.next()).respond()
    return (await client.whole()).status == 200


async def test_in_front_of_ollama_a_foreign_host_is_refused_from_the_first_request(rig):
    rig.upstream.probe_replies = OLLAMA
    await rig.start(allowed_hosts=["*.corp.example"])
    client = await rig.send("POST", "/api/chat", chat_body(), {"Host": "rebound.example:8800"})
    assert (await client.whole()).status == 403
    assert "allowed_hosts" in client.json()["error"]
    has(await rig.record(), outcome="client_error", cause="forbidden")
    assert rig.upstream.calls.empty()
    for host in ("localhost:8800", "127.0.0.1", "[::1]:8800", "box.local", "LLM.corp.example:443"):
        assert await passes(rig, host)


async def test_other_engines_take_any_host(rig):
    await rig.start()
    assert await passes(rig, "llm.example")


async def test_a_foreign_host_is_not_let_through_to_an_engine_that_is_not_yet_known(rig):
    await rig.upstream.start()
    rig.upstream.stop()
    await rig.start()
    client = await (await rig.send("GET", "/", headers={"Host": "llm.example"})).whole()
    assert "a foreign Host cannot be checked" in client.json()["error"]["message"]


@pytest.mark.parametrize(
    ("target", "status"),
    [("/metrics", 403), ("/v1/models/../../metrics", 400), ("/metrics/%2E%2E/v1/models", 400)],
)
async def test_an_allowlist_restricts_the_other_routes(rig, target, status):
    await rig.start(allowed_paths=["/v1/models*"])
    assert (await (await rig.send("GET", target)).whole()).status == status
    await rig.send("GET", "/v1/models/m")
    assert (await rig.upstream.next()).target == b"/v1/models/m"
    assert (await rig.chat())[1].target == CHAT.encode()


@pytest.mark.parametrize("path", ["//v1/chat//completions/", "/v1/x/../chat/%63ompletions?key=k"])
async def test_no_spelling_of_a_route_goes_unmeasured(rig, path):
    await rig.start()
    client, call = await rig.chat(path=path)
    call.respond()
    assert call.target == path.encode()
    has(await rig.record(await client.whole()), route=CHAT)


@pytest.fixture
def exposed(monkeypatch):
    """The sidecar takes its listener for an open one, though it is on loopback."""
    monkeypatch.setattr(Address, "is_loopback", False)


async def status_of(rig, request, headers=()):
    client = await rig.send(*request.split(), b"{}", headers)
    answered = asyncio.ensure_future(client.whole())
    await until(lambda: answered.done() or not rig.upstream.calls.empty())
    if not answered.done():
        (await rig.upstream.next()).respond()
    return (await answered).status


ADMINISTERING = """
    DELETE /api/delete, POST /api/pull, POST /api/push, POST /api/create, POST /api/copy,
    POST /api/blobs/sha256:ab, POST /api/signout, DELETE /api/user/keys/k,
    POST /v1/load_lora_adapter, POST /v1/unload_lora_adapter, POST /adapters, DELETE /adapters/a,
    POST /sleep?level=2, POST /wake_up, POST /start_profile, POST /reset_prefix_cache,
    POST /collective_rpc, POST /pause, POST /inference/v1/abort_requests, POST /scale_elastic_ep,
    POST /update_weights, POST /finish_weight_update, POST /checkpoint/restore,
    GET /flush_cache, GET /stop_profile, GET /release_memory_occupation, PUT /set_internal_state,
    POST /update_weights_from_disk, POST /init_weights_update_group, PUT /hicache/storage-backend,
    POST /slots/0?action=erase, POST /props, POST /lora-adapters, POST /models/unload, POST /tools,
    POST /models, DELETE /models?model=m, GET /cors-proxy,
    POST /v2/repository/models/m/load, POST /v2/logging, POST /v2/models/m/trace/setting,
    POST /v2/cudasharedmemory/region/r/register, POST /v1/models/m/unload,
    POST /x/api/pull, POST //api//pull/, POST /api/%70ull, POST /api%2Fpull, POST /API/Pull,
    POST /api/x/../pull, POST /api/pull;a=b, POST /api/%2570ull, POST /api\\pull, POST /api/pull%00,
    POST /slots/.., POST /v1/completions#/../../sleep
"""
ORDINARY = """
    GET /api/tags, POST /api/show, GET /v1/models, GET /props, GET /slots, GET /load, GET /metrics,
    POST /tokenize, POST /v1/responses/r/cancel, DELETE /v1/responses/r, GET /is_sleeping,
    OPTIONS /api/delete, POST /v2/repository/index, POST /v2/models/load/infer,
    POST /adapters/a/v1/chat/completions
"""


@pytest.mark.parametrize(("requests", "expected"), [(ADMINISTERING, True), (ORDINARY, False)])
def test_which_routes_administer_an_engine(requests, expected):
    for method, target in map(str.split, requests.split(",")):
        assert administers(method, target.partition("?")[0]) is expected, target


async def test_an_open_listener_keeps_callers_from_administering_the_engine(rig, exposed):
    await rig.start()
    client = await (await rig.send("DELETE", "/api/delete", {"model": "m"})).whole()
    assert client.status == 403
    assert "allowed_paths" in client.json()["error"]
    assert await status_of(rig, "POST http://localhost/sleep?level=1") == 403
    redirect = {"X-Vertex-Ai-Triton-Redirect": "v2/repository/models/m/unload"}
    assert await status_of(rig, "POST /predict", redirect) == 403
    assert await status_of(rig, "POST /api/show") == await status_of(rig, f"POST {CHAT}") == 200


async def test_a_loopback_listener_lets_them(rig):
    await rig.start()
    assert await status_of(rig, "DELETE /api/delete") == 200


async def test_a_base_path_does_not_hide_such_a_route(rig, exposed):
    await rig.start(upstreams=[{"url": (await rig.upstream.start()).url + "/api"}])
    assert await status_of(rig, "DELETE /delete") == 403


async def test_naming_one_opens_it_and_a_wildcard_opens_none(rig, exposed):
    await rig.start(allowed_paths=["/*", "/api/*", "/api/pull", "/api/blobs/*"])
    for request in "POST /api/pull", "POST /api/blobs/sha256:ab", "POST /tokenize":
        assert await status_of(rig, request) == 200
    for request in "DELETE /api/delete", "POST /sleep", "POST /api/pull#/api/delete":
        assert await status_of(rig, request) == 403


async def test_an_allowlist_still_shuts_off_prefixes_and_routes_outside_v1(rig):
    await rig.start(allowed_paths=["/pooling"])
    for path in "/invocations", "/score", "/other" + CHAT:
        assert await status_of(rig, f"POST {path}") == 403
    for path in "/pooling", "/v1/rerank", "/api/chat":
        assert await status_of(rig, f"POST {path}") == 200
    assert await status_of(rig, f"OPTIONS {CHAT}", {"Access-Control-Request-Method": "POST"}) == 200
