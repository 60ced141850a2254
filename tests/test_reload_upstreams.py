"""Adding, removing, swapping and draining upstreams."""

import asyncio
import base64

import pytest

from tests.proxy.test_failover import LOADING
from tests.proxy.test_models import incident, serves, two_models
from tests.rig import WITH_TOKEN, has
from tests.wire import CHAT, DONE, chat_body, delta, until

ONE = {"max_concurrency": 1}


async def reload(rig, **servers):
    before = rig.sidecar.config
    rig.reload(upstreams=[{"name": name, "url": each.url} for name, each in servers.items()])
    await until(lambda: rig.sidecar.config is not before)


@pytest.mark.parametrize("name", ["engine", "another"])
async def test_the_old_one_finishes_and_the_queue_goes_to_the_new_one(rig, name):
    await rig.start(admission=ONE)
    running, stream = await rig.open_stream()
    waiting, new = await rig.enqueue(), await rig.another_server()
    await reload(rig, **{name: new})
    (await new.next()).respond()
    has(await rig.record(await waiting.whole()), upstream=name, outcome="completed")
    rig.clock.advance(0.1)
    rows = (await (await rig.admin("/api/queue")).json())["upstreams"]
    assert [(row["removed"], row["running"]) for row in rows] == [(False, 0), (True, 1)]
    assert (await rig.scrape())("upstream_in_flight_requests", upstream="engine") == 1

    stream.finish(delta("stop", content="Hi"), DONE)
    has(await rig.record(await running.whole()), outcome="completed")
    await asyncio.wait_for(stream.closed.wait(), 10)
    rig.upstream.stop()
    assert await incident(rig, 30, meanwhile=0) == []
    assert (await rig.scrape()).label_values("upstream") == {name}
    assert [u["name"] for u in (await (await rig.admin("/live/state")).json())["upstreams"]] == [
        name
    ]


async def test_no_request_falls_between_the_two(rig):
    await rig.start(admission=ONE | {"max_queue": 0})
    await rig.ready()
    new = await rig.another_server()
    rig.reload(upstreams=[{"name": "new", "url": new.url}])
    while rig.sidecar.upstreams[0].name != "new":
        assert rig.sidecar.upstreams[0].ready
        await asyncio.sleep(0)
    assert rig.sidecar.upstreams[0].ready


async def test_a_request_that_was_given_its_slot_just_before_is_sent_to_the_new_set(rig):
    other = await rig.another_server()
    await rig.upstream.start()
    kept = {"name": "kept", "url": other.url}
    await rig.start(upstreams=[{"name": "gone", "url": rig.upstream.url}, kept])
    await rig.ready()
    rig.sidecar.control.pause(None)
    await rig.enqueue()
    rig.sidecar.control.resume(None)
    rig.reload(upstreams=[kept])
    await other.next()


async def test_a_swap_to_an_engine_that_is_not_ready_changes_nothing(rig, events):
    await rig.start()
    await rig.ready()
    config, seen, new = rig.sidecar.config, events(rig), await rig.another_server()
    new.probe_replies["/v1/models"] = LOADING
    rig.reload(upstreams=[{"name": "new", "url": new.url}], admission=ONE)
    await until(lambda: seen)
    assert "new is not ready" in seen[-1].detail["refused"]
    assert rig.sidecar.config is config
    assert (await rig.scrape()).label_values("upstream") == {"engine"}
    await reload(rig, engine=rig.upstream, new=new)


async def test_one_model_becomes_two_and_the_first_may_go(rig):
    serves(await rig.upstream.start(), "x")
    await rig.start(admission=ONE)
    new = serves(await rig.another_server(), "y")
    await rig.chat(model="x")
    for_x, for_y = await rig.enqueue(model="x"), await rig.enqueue(model="y")
    await reload(rig, engine=rig.upstream, new=new)
    (await new.next()).respond()
    assert (await for_y.whole()).status == 200
    await reload(rig, new=new, third=serves(await rig.another_server(), "z"))
    assert (await for_x.whole()).status == 404


async def test_new_credentials_and_base_path_apply_and_only_a_new_url_is_learned_afresh(rig):
    await rig.start()
    waits = rig.sidecar.tracker.engine_waits
    await rig.call(4)
    learned, rig.upstream.url = waits["engine"], rig.upstream.url.replace("//", "//me:pw@")
    await reload(rig, engine=rig.upstream)
    _, call = await rig.chat()
    assert call.header("authorization") == f"Basic {base64.b64encode(b'me:pw').decode()}"
    assert waits["engine"] is learned
    rig.upstream.url += "/v1"
    await reload(rig, engine=rig.upstream)
    assert waits["engine"] is not learned
    client, later = await rig.chat(path="/messages")
    assert later.target == b"/v1/messages"
    for each in (call, later):
        each.respond()
    assert (await rig.record(await client.whole()))["dialect"] == "anthropic"
    await rig.records()
    assert not learned.traffic.inside


async def test_removing_a_frozen_engine_ends_its_stall(rig):
    a, _ = await two_models(rig)
    clients = [await rig.send("POST", CHAT, chat_body(model="y", stream=True)) for _ in range(4)]
    await until(lambda: len(rig.sidecar.tracker.engine_waits["b"].traffic.inside) == 4)
    assert await incident(rig, 120, meanwhile=1) == [("engine_stalled", "b")]
    await reload(rig, a=a)
    for client in clients:
        client.close()
    await rig.records()
    await incident(rig, 60, meanwhile=1)
    assert rig.sidecar.incidents.judge.open is None


async def test_the_only_upstream_can_be_drained_and_put_back(rig, events):
    await rig.start(WITH_TOKEN)
    await rig.ready()
    seen = events(rig)
    await rig.chat()
    assert (await rig.admin("/api/queue/drain", "POST", json={"upstream": "engine"})).status == 401
    assert (await rig.operate("/api/queue/drain", upstream="nope")).status == 404
    [row] = (await (await rig.operate("/api/queue/drain", upstream="engine")).json())["upstreams"]
    assert (row["drained"], row["running"]) == (True, 1)
    await rig.enqueue()
    rig.reload()
    assert rig.sidecar.scheduler.queued == 1
    await rig.operate("/api/queue/undrain", upstream="engine")
    await rig.upstream.next()
    assert [event.detail["action"] for event in seen] == ["drain", "reload", "undrain"]
