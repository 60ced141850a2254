import gzip
import json

import pytest

from sidecar.config import ConfigError, parse_config
from tests.rig import has
from tests.scheduling.desk import OVERFLOW
from tests.wire import CHAT, DONE, JSON, SSE, chat_body, delta, until, usage

ACME = {"X-Sidecar-Tenant": "acme"}
BOUNDARY = {"classes": ["interactive"], "tenants": ["acme"]}


async def overloaded(rig, trusted="127.0.0.1"):
    """The one slot has been taken for so long that a newcomer would wait too long."""
    remote = await rig.another_server()
    rig.overflow = OVERFLOW | {"url": remote.url + "/base", "api_key_env": "KEY"}
    await rig.start(
        {"KEY": "operators-key"},
        admission={"max_concurrency": 1},
        overflow=rig.overflow | {"data_boundary": BOUNDARY},
        trusted_proxies=[trusted],
    )
    rig.local = await rig.chat()
    rig.clock.advance(11)
    return remote


async def test_it_is_sent_with_nothing_of_the_callers_and_is_charged_for(rig):
    remote = await overloaded(rig)
    names = ("Authorization", "X-Api-Key", "Api-Key", "Cookie", "X-Custom", "Traceparent")
    headers = ACME | dict.fromkeys(names, "SECRET")
    client = await rig.send("POST", CHAT + "?key=SECRET", chat_body(stream=True), headers)
    call = await remote.next()
    assert "SECRET" not in repr([call.target, call.headers, call.body])
    assert call.target == b"/base" + CHAT.encode()
    assert call.header("authorization") == "Bearer operators-key"
    asked = chat_body(model="remote-m", stream=True, stream_options={"include_usage": True})
    assert call.json() == asked

    call.start(200, [*SSE, ("Set-Cookie", "account=1"), ("X-Sidecar-Served-By", "local")])
    call.finish(delta("stop", content="a"), usage(1000, 500), DONE)
    assert (await client.whole()).body == delta("stop", content="a") + DONE
    assert (client.header("x-sidecar-served-by"), client.header("set-cookie")) == ("overflow", None)
    record = await rig.record(client)
    has(record, served_by="overflow", upstream="overflow", model="m", charge=0.007, currency="USD")
    scrape = await rig.scrape()
    assert scrape("overflow_charge_total", currency="USD") == pytest.approx(0.007)
    assert scrape("overflow_requests_total", outcome="completed") == 1
    assert scrape.label_values("upstream") == {"engine"}

    client, call = rig.local
    call.respond()
    assert (await client.whole()).header("x-sidecar-served-by") == "local"
    has(await rig.record(client), served_by="local", charge=None)


@pytest.mark.parametrize(
    "case",
    [
        {"headers": {}},
        {"headers": {"X-Sidecar-Tenant": "other"}},
        {"headers": ACME | {"X-Sidecar-Class": "batch"}},
        {"trusted": "192.0.2.1"},
        {"body": chat_body(model="unmapped")},
        {"body": b'{"model": "m", '},
        {"body": chat_body(stream_options=7)},
        {"path": "/v1/completions"},
        {
            "headers": ACME | {"Content-Encoding": "gzip"},
            "body": gzip.compress(json.dumps(chat_body()).encode()),
        },
    ],
    ids=lambda case: "-".join(case),
)
async def test_nothing_outside_the_boundary_leaves(rig, case):
    remote = await overloaded(rig, case.get("trusted", "127.0.0.1"))
    await rig.send(
        "POST", case.get("path", CHAT), case.get("body", chat_body()), case.get("headers", ACME)
    )
    await until(lambda: rig.sidecar.scheduler.queued)
    rig.clock.advance(60)
    rig.local[1].respond()
    await rig.upstream.next()
    assert remote.calls.empty()


async def test_a_reload_narrows_the_boundary_for_those_already_waiting(rig):
    remote = await overloaded(rig)
    rig.sidecar.control.pause(None)
    await rig.enqueue(ACME)
    rig.reload(overflow=rig.overflow | {"data_boundary": BOUNDARY | {"tenants": ["other"]}})
    rig.sidecar.control.resume(None)
    rig.clock.advance(20)
    await until(lambda: rig.sidecar.scheduler.queued)
    rig.local[1].respond()
    assert (await rig.upstream.next()).json()["model"] == "m"
    assert remote.calls.empty()


@pytest.mark.parametrize("failure", ["refused", "refused at length", "gone"])
async def test_when_the_overflow_fails_the_request_is_served_locally(rig, failure):
    remote = await overloaded(rig)
    if failure == "gone":
        remote.stop()
    client = await rig.send("POST", CHAT, chat_body(), ACME)
    if failure == "refused at length":
        (await remote.next()).respond(b"x" * 10**6, 403)
    if failure == "refused":
        (await remote.next()).respond({"error": {"message": "bad key operators-key"}}, 401, JSON)
    await until(lambda: rig.sidecar.scheduler.queued)
    rig.local[1].respond()
    (await rig.upstream.next()).respond()
    has(await rig.record(await client.whole()), served_by="local", link="sidecar", status=200)
    scrape = await rig.scrape()
    assert (scrape("overflow_requests_total"), scrape("overflow_charge_total")) == (1, 0)


def without(settings, key):
    return {name: value for name, value in settings.items() if name != key}


@pytest.mark.parametrize(
    ("overflow", "problem"),
    [
        *((without(OVERFLOW, key), f"needs the key '{key}'") for key in OVERFLOW),
        *((OVERFLOW | {"price": without(OVERFLOW["price"], k)}, k) for k in OVERFLOW["price"]),
        *((OVERFLOW | {"data_boundary": without(BOUNDARY, key)}, key) for key in BOUNDARY),
        (OVERFLOW | {"reviewed_as_substitute": False}, "must be true"),
        (OVERFLOW | {"url": "https://remote.invalid/api/v1/"}, "leave /v1 off"),
        (OVERFLOW | {"models": {}}, "overflow.models"),
        (OVERFLOW | {"data_boundary": BOUNDARY}, "trusted_proxies"),
        (OVERFLOW | {"data_boundary": BOUNDARY | {"tenants": None}}, "must not be empty"),
        (OVERFLOW | {"data_boundary": BOUNDARY | {"classes": ["bach"]}}, "did you mean 'batch'"),
        (OVERFLOW | {"price": OVERFLOW["price"] | {"as_of": "lately"}}, "not a date"),
        (OVERFLOW | {"price": OVERFLOW["price"] | {"input_per_million": "inf"}}, "not a number"),
    ],
)
def test_a_config_that_leaves_something_unsaid_is_refused(overflow, problem):
    with pytest.raises(ConfigError, match=problem):
        parse_config({"overflow": overflow})


async def test_a_missing_key_is_found_at_the_start(rig):
    with pytest.raises(ConfigError, match="KEY holds no key"):
        await rig.start(overflow=OVERFLOW | {"api_key_env": "KEY"})
