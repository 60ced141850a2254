import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from sidecar.admin.access import Access
from sidecar.config import parse_config
from tests.rig import has
from tests.wire import delta, until


async def ids(rig, query=""):
    return [r["id"] for r in (await (await rig.admin(f"/api/requests{query}")).json())["requests"]]


async def test_records_are_listed_newest_first_with_those_in_flight(rig):
    await rig.start()
    running, call = await rig.open_stream()
    await rig.after(1, call, running, delta(content="Hi"))
    done, call = await rig.chat({"X-Sidecar-Class": "batch"})
    call.respond()
    await done.whole()
    assert await ids(rig) == [done.id, running.id]
    assert await ids(rig, "?limit=1") == await ids(rig, "?class=batch") == [done.id]
    assert await ids(rig, "?outcome=in_flight") == [running.id]
    record = await (await rig.admin(f"/api/requests/{running.id}")).json()
    has(record, outcome=None, phase="streaming", first_token_s=1, ended_s=None, final_s=None)


async def test_a_failure_outlives_a_flood_of_successes(rig):
    await rig.start(limits={"recent_requests": 2}, journal=None)
    for status in (500, 200, 200, 200, 200):
        client, call = await rig.chat()
        call.respond(status=status)
        await client.whole()
        rig.clock.advance(1)
    assert [record["status"] for record in await rig.records()] == [500, 200, 200]


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/api/requests/nope", 404, "no such request"),
        ("/api/requests?limit=-1", 400, "limit must be a whole number"),
        ("/api/requests?outcome=ok", 400, "outcome must be one of: completed"),
    ],
)
async def test_a_bad_call_says_why(rig, path, status, message):
    await rig.start()
    response = await rig.admin(path)
    assert response.status == status
    assert message in (await response.json())["error"]


async def test_a_token_guards_the_records_but_not_the_open_routes(rig):
    await rig.start(environ={"SIDECAR_ADMIN_TOKEN": "s3cret"})
    await rig.ready()
    for path in ("/metrics", "/healthz", "/readyz"):
        assert (await rig.admin(path)).status == 200
    for given, status in (
        ("", 401),
        ("Bearer wrong", 401),
        ("Bearer é", 401),
        ("Bearer s3cret", 200),
    ):
        assert (await rig.admin("/api/requests", headers={"Authorization": given})).status == status
    assert (await rig.admin("/api/requests/x")).status == 401


def test_without_a_token_a_port_off_loopback_refuses_records():

    access = Access(parse_config({"admin_listen": "0.0.0.0:8801"}), None)
    with pytest.raises(web.HTTPForbidden) as raised:
        access.check_read(make_mocked_request("GET", "/api/requests", {"Host": "localhost"}))
    assert "SIDECAR_ADMIN_TOKEN" in raised.value.text


async def test_readiness_follows_the_upstream(rig):
    await rig.start()
    await rig.ready()
    rig.upstream.stop()
    await until(lambda: rig.clock.advance(2) or not rig.sidecar.upstreams[0].ready)
    response = await rig.admin("/readyz")
    assert (response.status, await response.text()) == (503, "no upstream is ready\n")
    assert (await rig.admin("/healthz")).status == 200
