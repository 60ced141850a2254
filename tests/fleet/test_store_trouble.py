import logging
import sys

import pytest

from sidecar.app import Sidecar
from sidecar.config import ConfigError, parse_config
from sidecar.fleet.sealing import JunkError, seal, unseal
from sidecar.record import Hasher
from tests.fleet.replicas import attempt, verdicts_in
from tests.fleet.valkey import KEY, PASSWORD
from tests.rig import has
from tests.wire import until

ON_TIME = {"wait met": 1, "completion met": 1, "on_time met": 1}
STORE = {"fleet": {"store": f"redis://:{PASSWORD}@127.0.0.1:1"}, "journal": "off"}


def logged(caplog):
    return " ".join(f"{record.getMessage()} {vars(record)}" for record in caplog.records)


async def is_up(rig):
    return (await rig.scrape())("exporter_up", exporter="fleet")


async def test_the_store_holds_nothing_in_clear_and_everything_expires(valkey, fleet):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    headers = attempt(0, "sk-secret", X_Sidecar_Task="job-17", X_Sidecar_Tenant="acme-corp")
    headers["Idempotency-Key"] = "order-17"
    first = await fleet.call(a, 1, headers, 503)
    second = await fleet.call(b, 1, headers, 503)
    task = await (await a.admin("/api/tasks/job-17")).json()
    contents = valkey.contents()
    assert "lineage" in contents
    ids = first["id"], second["id"], task["id"]
    for text in ("Hello", "sk-secret", "job-17", "acme-corp", "order-17", "interactive", KEY, *ids):
        assert text not in contents
    assert all(valkey.client.ttl(key) > 0 for key in valkey.client.scan_iter())


async def test_a_replica_told_of_a_takeover_remembers_it_when_the_store_dies(valkey, fleet, caplog):
    caplog.set_level(logging.DEBUG)
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    await fleet.call(a, 1, attempt(0), 503)
    await fleet.call(b, 1, attempt(1))
    valkey.kill()
    await fleet.wait(100)
    assert await fleet.verdicts() == ON_TIME
    assert await is_up(a) == await is_up(b) == 0
    assert "carrying on alone" in logged(caplog)

    # What began during the outage is shared once the store is back, empty.
    first = await fleet.call(a, 1, attempt(0), 503)
    valkey.start()
    await until(lambda: a.sidecar.tracker.outbox.open and b.sidecar.tracker.outbox.open)
    await fleet.settle()
    has(await fleet.call(b, 1, attempt(1)), root_id=first["id"], before_s=1)
    assert await is_up(a) == await is_up(b) == 1
    assert "store is back" in logged(caplog)
    assert PASSWORD not in logged(caplog)


async def test_a_store_that_hangs_is_given_up_and_nothing_is_lost(valkey, fleet, caplog):
    a = await fleet.add(valkey, patience=0.3)
    with valkey.frozen():
        first = await fleet.call(a, 1, attempt(0), 503)
        has(await fleet.call(a, 1, attempt(1)), root_id=first["id"], link="inferred")
        assert await fleet.verdicts() == ON_TIME
        assert await is_up(a) == 0
    assert "no answer within 0.3 s" in logged(caplog)
    await until(lambda: a.sidecar.tracker.outbox.open)


async def test_beyond_the_queue_requests_are_handled_alone(valkey, fleet):
    a = await fleet.add(valkey, limits={"max_fleet_queue": 2})
    with valkey.frozen():
        for _ in range(6):
            client, call = await a.chat()
            call.respond()
            assert (await client.whole()).status == 200
            assert len(a.sidecar.tracker.outbox) <= 2
    assert await fleet.total("exporter_dropped_total", exporter="fleet") > 0
    assert await fleet.verdicts() == dict.fromkeys(ON_TIME, 6)


async def test_verdicts_counted_on_both_sides_of_an_outage_are_one_in_the_journals(valkey, fleet):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    await fleet.call(a, 1, attempt(0), 503)
    _, call = await b.chat(attempt(1))
    await b.sidecar.store_client.settled()
    for inbox in valkey.client.scan_iter("*:inbox:*"):
        valkey.client.delete(inbox)
    valkey.kill()
    call.respond()
    await b.records()
    await fleet.wait(100)
    assert verdicts_in(await fleet.merged()) == ON_TIME


@pytest.mark.parametrize("junk", ["wrong type", "every field", "root", "attempts"])
async def test_junk_in_the_store_is_ignored_and_logged(valkey, fleet, caplog, junk):
    a, b = await fleet.add(valkey), await fleet.add(valkey)
    job = {"X-Sidecar-Task": "job"}
    await fleet.call(a, 1, attempt(0) | job, 503)
    for key in valkey.client.scan_iter():
        if junk == "wrong type":
            valkey.client.delete(key)
            valkey.client.rpush(key, b"\xff")
        elif valkey.client.type(key) == b"hash":
            for field in valkey.client.hkeys(key) if junk == "every field" else [junk]:
                valkey.client.hset(key, field, b"\xff" if junk != "attempts" else "1e300")
    has(await fleet.call(b, 1, attempt(1) | job), link="unmatched", outcome="completed")
    await fleet.wait(400)
    assert await b.verdicts() == {
        "wait unmeasured": 1,
        "completion met": 1,
        "on_time unmeasured": 1,
    }
    assert await fleet.total("task_verdicts_total") >= 1
    assert "an entry that no sidecar wrote" in logged(caplog)


async def test_another_key_shares_nothing_and_says_so(valkey, fleet, caplog):
    a, b = await fleet.add(valkey), await fleet.add(valkey, key="f" * 64)
    await fleet.call(a, 1, attempt(0), 503)
    has(await fleet.call(b, 1, attempt(1)), link="unmatched")
    assert (await is_up(a), await is_up(b)) == (1, 0)
    assert "another SIDECAR_FLEET_KEY" in logged(caplog)


async def test_a_wrong_password_is_named_but_never_shown(valkey, rig, caplog):
    caplog.set_level(logging.DEBUG)
    store = f"valkey://:not-{PASSWORD}@{valkey.address}"
    await rig.start({"SIDECAR_FLEET_KEY": KEY}, fleet={"store": store, "timeout": 60})
    await until(lambda: "refused the user name or password" in logged(caplog))
    has(await rig.call(), outcome="completed")
    assert PASSWORD not in logged(caplog)


@pytest.mark.parametrize(
    ("key", "message"), [("", "needs SIDECAR_FLEET_KEY"), ("hunter2", "shorter than 32")]
)
async def test_a_missing_or_weak_key_is_refused(key, message):
    with pytest.raises(ConfigError, match=message):
        Sidecar(parse_config(STORE), {"SIDECAR_FLEET_KEY": key})


@pytest.mark.parametrize("missing", ["redis", "cryptography.hazmat.primitives.ciphers.aead"])
async def test_a_missing_extra_is_named(monkeypatch, missing):
    monkeypatch.delitem(sys.modules, "sidecar.fleet.store", raising=False)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ConfigError, match=r"llm-slo-sidecar\[fleet\]"):
        Sidecar(parse_config(STORE), {"SIDECAR_FLEET_KEY": KEY})


@pytest.mark.parametrize(
    "url", ["http://:{}@h", "{}", "redis://:{}/x@h", "redis://:{}@h/x", "redis://:{0}@h?{0}=1"]
)
async def test_a_bad_url_is_refused_without_being_shown(url):
    settings = STORE | {"fleet": {"store": url.format(PASSWORD)}}
    with pytest.raises(ConfigError, match=r"fleet\.store") as raised:
        Sidecar(parse_config(settings), {"SIDECAR_FLEET_KEY": KEY})
    assert PASSWORD not in str(raised.value)


def test_a_sealed_value_opens_only_with_its_key_and_in_its_place():
    hasher = Hasher(b"k")
    sealed = seal(hasher, "here", "value")
    assert unseal(hasher, "here", sealed, str) == "value"
    changed = sealed[:23] + ("B" if sealed[23] == "A" else "A") + sealed[24:]
    tries = [(Hasher(b"x"), "here", sealed), (hasher, "there", sealed), (hasher, "here", changed)]
    for wrong in (*tries, (hasher, "here", ""), (hasher, "here", "é")):
        with pytest.raises(JunkError):
            unseal(*wrong, str)
