import pytest

from tests.wire import CHAT, JSON, chat_body

APP = "https://app.example"
ALLOW = "Access-Control-Allow-Origin"
PREFLIGHT = {"Origin": APP, "Access-Control-Request-Method": "POST"}


async def served(rig, origin, *allowing):
    client, call = await rig.chat({"Origin": origin})
    call.respond(headers=[*JSON, *allowing])
    return await client.whole()


async def failed(rig, headers):
    client, call = await rig.chat(headers)
    call.end.write(b"not HTTP\r\n\r\n")
    assert (await client.whole()).status == 502
    return client


async def test_a_browser_can_read_a_refusal_and_when_to_retry(rig):
    await rig.start(admission={"max_concurrency": 1, "max_wait": "100ms"})
    await served(rig, APP, (ALLOW, APP), ("Access-Control-Allow-Credentials", "true"))
    await rig.chat({"Origin": APP})
    third = await rig.enqueue({"Origin": APP})
    rig.clock.advance(0.3)
    assert ((await third.whole()).status, third.header(ALLOW.lower())) == (429, APP)
    assert third.header("access-control-allow-credentials") == "true"
    assert "Retry-After" in third.header("access-control-expose-headers")
    assert third.header("vary") == "Origin"


@pytest.mark.parametrize(("allowed", "told"), [(APP, None), ("*", "*")])
async def test_another_origin_can_only_if_the_engine_allows_all(rig, allowed, told):
    await rig.start()
    await served(rig, APP, (ALLOW, allowed))
    assert (await failed(rig, {"Origin": "https://other.example"})).header(ALLOW.lower()) == told
    assert (await failed(rig, {})).header(ALLOW.lower()) is None


@pytest.mark.parametrize("now", [[], [(ALLOW, "https://other.example")]])
async def test_an_origin_that_the_engine_stops_allowing_is_forgotten(rig, now):
    await rig.start()
    await served(rig, APP, (ALLOW, APP))
    await served(rig, APP, *now)
    assert (await failed(rig, {"Origin": APP})).header(ALLOW.lower()) is None


async def test_with_the_engine_down_the_preflight_passes_so_that_the_error_can_be_read(rig):
    await rig.start()
    client = await rig.send("OPTIONS", CHAT, headers=PREFLIGHT)
    allowing = [(ALLOW, APP), ("Access-Control-Allow-Headers", "authorization")]
    (await rig.upstream.next()).respond(b"", 200, allowing)
    await client.whole()
    rig.upstream.stop()
    again = await (await rig.send("OPTIONS", CHAT, headers=PREFLIGHT)).whole()
    assert (again.status, again.header("access-control-allow-headers")) == (204, "authorization")
    error = await (await rig.send("POST", CHAT, chat_body(), {"Origin": APP})).whole()
    assert (error.status, error.header(ALLOW.lower())) == (502, APP)
    stranger = await rig.send("OPTIONS", CHAT, headers=PREFLIGHT | {"Origin": "https://b.example"})
    assert (await stranger.whole()).status == 502


async def test_only_so_many_origins_are_remembered(rig, monkeypatch):
    monkeypatch.setattr("sidecar.proxy.cors._MAX_ORIGINS", 2)
    await rig.start()
    for origin in APP, "https://b.example", "https://c.example":
        await served(rig, origin, (ALLOW, origin))
    assert (await failed(rig, {"Origin": APP})).header(ALLOW.lower()) is None
