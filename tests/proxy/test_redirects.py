import asyncio

import aiohttp
import pytest

from sidecar.config import UpstreamUrl
from sidecar.proxy.locations import through_proxy
from tests.wire import ANSWER, CHAT, chat_body


@pytest.mark.parametrize("status", [307, 308])
async def test_a_client_that_follows_keeps_its_key_and_stays_behind_the_proxy(rig, status):
    async def post():
        url, key = f"{rig.sidecar.url}{CHAT}/", {"Authorization": "Bearer k"}
        async with aiohttp.request("POST", url, json=chat_body(), headers=key) as response:
            return response.status, await response.json()

    await rig.start()
    posting = asyncio.create_task(post())
    call = await rig.upstream.next()
    call.respond(b"", status, [("Location", f"http://{call.header('host')}{CHAT}")])
    followed = await rig.upstream.next()
    assert (followed.target, followed.header("authorization")) == (CHAT.encode(), "Bearer k")
    followed.respond()
    assert await posting == (200, ANSWER)


async def test_other_routes_and_statuses_are_rewritten_too(rig):
    await rig.start(upstreams=[{"url": (await rig.upstream.start()).url + "/llm"}])
    client = await rig.send("GET", "/ui")
    (await rig.upstream.next()).respond(b"", 201, [("location", f"{rig.upstream.url}/llm/ui/")])
    assert (await client.whole()).header("location") == "/ui/"


@pytest.mark.parametrize(
    ("upstream", "location", "expected"),
    [
        ("http://engine:8000", "http://engine:8000/a?b=%2F#c", "/a?b=%2F#c"),
        ("http://engine:8000", "HTTPS://ENGINE:8000", "/"),
        ("http://engine:8000", "//engine:8000?a", "/?a"),
        ("https://engine", "https://engine:443/a", "/a"),
        ("http://engine:80", "http://engine/a", "/a"),
        ("http://127.0.0.1:8000", "http://localhost:8000/a", "/a"),
        ("http://[::1]:8000", "http://[::1]:8000/a", "/a"),
        ("unix:/run/llm.sock", "http://localhost/a", "/a"),
        ("http://engine/v1", "http://engine/v1/models", "/models"),
        ("http://engine/v1", "/v1/models", "/models"),
        ("http://engine/v1", "/v1", "/"),
        ("http://engine", "http://engine//other.example/a", "/.//other.example/a"),
        ("http://engine/v1", "http://engine/v10/a", None),
        ("http://engine", "https://engine/a", None),
        ("http://engine:8000", "http://engine:8001/a", None),
        ("http://engine", "http://engine.example/a", None),
        ("http://engine", "http://engine@other.example/a", None),
        ("http://engine", "http://engine:port/a", None),
        ("http://engine/v1", "../a", None),
    ],
)
def test_only_what_leads_to_the_upstream_is_rewritten(upstream, location, expected):
    passed = through_proxy([(b"Location", location.encode())], UpstreamUrl(upstream), "")
    assert passed == [(b"Location", (expected or location).encode())]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (b"Content-Location", b"%b/caf\xe9"),
        (b"Link", b"<%b/a>; rel=next, <http://other.example/b>; rel=help"),
        (b"Refresh", b"0; URL='%b/a'"),
    ],
)
def test_other_headers_that_hold_a_url_and_the_scheme_of_a_proxy_in_front(name, value):
    headers = [(name, value % b"https://engine")]
    assert through_proxy(headers, UpstreamUrl("http://engine"), "https") == [(name, value % b"")]
