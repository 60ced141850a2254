"""Pauses, limits, drains and stopping rules."""

import pytest

from tests.rig import WITH_TOKEN
from tests.wire import DONE, delta, until

BATCH = {"X-Sidecar-Class": "batch"}


def undo(caplog):
    return [r.fields["undo"] for r in caplog.records if r.message.startswith("still in force")]


@pytest.mark.parametrize("name", [None, "batch"])
async def test_a_pause_holds_the_first_request(rig, succeed, journal, name, caplog):
    await rig.start(WITH_TOKEN, journal=journal)
    rig.sidecar.control.pause(name)
    await succeed()
    await rig.enqueue(BATCH)
    assert undo(caplog) == [f"sidecar queue resume {name or ''}".strip()]
    if name:
        await rig.call()
    rig.sidecar.control.resume(None)
    (await rig.upstream.next()).respond()
    await until(lambda: not rig.sidecar.tracker.in_flight)
    await succeed()
    await rig.call(headers=BATCH)


@pytest.mark.parametrize(("configured", "limit"), [(4, 1), (6, 6)])
async def test_a_limit_holds_until_the_config_has_another(rig, succeed, configured, limit, caplog):
    await rig.start(admission={"max_concurrency": 4})
    rig.sidecar.control.limit(1, None)
    await succeed(admission={"max_concurrency": configured})
    assert rig.sidecar.scheduler.replicas.by_name["engine"].limit == limit
    assert undo(caplog) == ["sidecar queue limit config --upstream engine"] * (limit == 1)


async def test_an_upstream_stays_drained(rig, succeed, caplog):
    first, second = (await rig.upstream.start()).url, (await rig.another_server()).url
    await rig.start(upstreams=[{"url": first, "name": "a"}, {"url": second, "name": "b"}])
    rig.sidecar.scheduler.replicas.by_name["a"].drained = True
    await succeed()
    replicas = rig.sidecar.scheduler.replicas.by_name.values()
    assert [each.name for each in replicas if each.drained] == ["a"]
    assert undo(caplog) == ["sidecar queue undrain a"]
    await succeed(upstreams=[{"url": second, "name": "b"}, {"url": first, "name": "c"}])
    assert not any(each.drained for each in rig.sidecar.scheduler.replicas.by_name.values())


async def test_a_stopping_rule_holds_and_then_lets_go(rig, succeed, journal):
    rule = {"after": "10s", "resume_after": "30s"}
    classes = {"interactive": {"stopping_rule": rule}}
    await rig.start(journal=journal, admission={"max_concurrency": 4}, classes=classes)
    await rig.ready()
    for _ in range(2):
        client, call = await rig.open_stream()
        await rig.after(16, call, client, delta("stop", content="late"))
        call.finish(DONE)
        await rig.record(client)
    await succeed()
    await rig.enqueue(BATCH)
    rig.clock.advance(31)
    await rig.upstream.next()


async def test_a_class_that_has_gone_is_ignored(rig, succeed, caplog):
    await rig.start(classes={"nightly": {"priority": 0}})
    rig.sidecar.control.pause("nightly")
    await succeed(classes={})
    await rig.call()
    assert not undo(caplog)
