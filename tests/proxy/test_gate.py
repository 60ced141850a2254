import pytest

from tests.rig import has
from tests.wire import CHAT, chat_body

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
