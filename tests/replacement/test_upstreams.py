"""Changes of upstreams: beside a replacement, and on real processes under steady load."""

import json
import signal
import subprocess

import httpx
import pytest

from tests.e2e.processes import clean_environment, eventually, fake_engine
from tests.replacement.load import steady_load
from tests.replacement.test_processes import SIDECAR, service, stop  # noqa: F401
from tests.rig import WITH_TOKEN
from tests.test_reload_upstreams import ONE, reload
from tests.wire import CHAT, chat_body, until


async def test_the_old_queue_keeps_to_the_upstream_that_it_knows(rig, replace):
    await rig.start(admission=ONE)
    first, call = await rig.chat()
    old_clients = [first, await rig.enqueue(), await rig.enqueue()]
    added = await rig.another_server()
    await replace(upstreams=[*rig._settings["upstreams"], {"url": added.url}])
    newcomer = await rig.send("POST", CHAT, chat_body())
    (await added.next()).respond()
    assert (await newcomer.whole()).status == 200
    assert (rig.sidecar.scheduler.queued, rig.upstream.calls.qsize()) == (2, 0)
    for _ in range(2):
        call.respond()
        call = await rig.upstream.next()
    call.respond()
    assert [(await client.whole()).status for client in old_clients] == [200] * 3


@pytest.mark.parametrize("change", ["swapped", "renamed"])
async def test_a_reload_fails_none_of_the_old_queue(rig, replace, change):
    await rig.start(admission=ONE)
    first, call = await rig.chat()
    clients = [first, await rig.enqueue(), await rig.enqueue()]
    old = await replace()
    if change == "swapped":
        await reload(rig, engine=await rig.another_server())
        await until(lambda: not old.scheduler.replicas.by_name["engine"].is_shared)
    else:
        await reload(rig, renamed=rig.upstream)
    for waiting in (2, 1):
        assert (old.scheduler.queued, rig.upstream.calls.qsize()) == (waiting, 0)
        call.respond()
        call = await rig.upstream.next()
    call.respond()
    assert [(await client.whole()).status for client in clients] == [200] * 3
    await until(old.stopped.done)


@pytest.fixture
def second_engine(tmp_path_factory):
    with fake_engine(tmp_path_factory.mktemp("second"), "--slots", 16, "--step", "5ms") as started:
        yield started


def set_upstreams(service, **urls):  # noqa: F811
    settings = {"listen": service.listen, "admin_listen": service.admin}
    settings["upstreams"] = [{"name": name, "url": url} for name, url in urls.items()]
    service.config.write_text(json.dumps(settings | {"admission": {"max_concurrency": 3}}))


def received(engine):
    return len(httpx.get(f"{engine}/simulated/requests", trust_env=False).json()["requests"])


def test_swaps_by_sighup_fail_no_request(service, second_engine):  # noqa: F811
    first, second = service.engine, second_engine[0]
    set_upstreams(service, a=first)
    process = service.serve()
    changes = [{"a": second}, {"b": first}, {"b": first, "c": second}, {"c": second}]
    with steady_load(service.url) as load:
        for count, upstreams in enumerate(changes, 1):
            set_upstreams(service, **upstreams)
            process.send_signal(signal.SIGHUP)
            eventually(lambda n=count: service.log.read_text().count("reload") == n, "a reload")
            load.goes_on()
            before = {url: received(url) for url in (first, second)}
            load.goes_on()
            assert {url for url in before if received(url) > before[url]} == {*upstreams.values()}
    stop(process)
    load.is_whole_in(service.state)


def test_a_drained_engine_is_stopped_and_no_request_fails(service, second_engine):  # noqa: F811
    def queue(*arguments):
        command = [*SIDECAR, "queue", *arguments, "--admin", service.admin]
        environment = clean_environment(**WITH_TOKEN)
        return subprocess.run(command, env=environment, check=True, capture_output=True).stdout

    second, engine = second_engine
    set_upstreams(service, a=service.engine, b=second)
    process = service.serve(**WITH_TOKEN)
    with steady_load(service.url) as load:
        queue("drain", "a", "--wait")
        before = received(service.engine)
        load.goes_on()
        assert received(service.engine) == before > 0
        queue("undrain", "a")
        assert b"drained, ready" in queue("drain", "b", "--wait")
        engine.kill()
        load.goes_on()
    stop(process)
    load.is_whole_in(service.state)
