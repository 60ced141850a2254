"""Changes of upstreams: beside a replacement, and on real processes under steady load."""

import json
import signal
import subprocess

import httpx
import pytest

from sidecar.app import StartError
from tests.e2e.processes import clean_environment, eventually, fake_engine
from tests.replacement.load import steady_load
from tests.replacement.test_processes import SIDECAR, service, stop  # noqa: F401
from tests.rig import WITH_TOKEN
from tests.saved_state.conftest import saved
from tests.test_reload_upstreams import ONE, reload
from tests.wire import until


async def test_the_old_queue_uses_an_upstream_that_only_the_new_sidecar_has(rig, replace):
    await rig.start(admission=ONE)
    first, call = await rig.chat()
    clients = [first, await rig.enqueue(), await rig.enqueue()]
    added = await rig.another_server()
    url = added.url.replace("//", "//user:secret@")
    await replace(upstreams=[*rig._settings["upstreams"], {"url": url}])
    for waiting in (1, 0):
        moved = await added.next()
        assert rig.sidecar.scheduler.queued == waiting
        assert moved.header("authorization") == "Basic dXNlcjpzZWNyZXQ="
        moved.respond()
    call.respond()
    assert [(await client.whole()).status for client in clients] == [200] * 3


@pytest.mark.parametrize("replacements", [1, 2])
@pytest.mark.parametrize(("hold", "undo"), [("pause", "resume"), ("drain", "undrain")])
async def test_a_held_queue_goes_to_the_swapped_upstream_once_let_go(
    rig, replace, hold, undo, replacements
):
    await rig.start(WITH_TOKEN)
    which = {"upstream": "engine"} if hold == "drain" else {}
    await rig.operate(f"/api/queue/{hold}", **which)
    waiting, other = await rig.enqueue(), await rig.another_server()
    for _ in range(replacements):
        await replace(upstreams=[{"url": other.url, "name": "engine"}])
    assert (rig.sidecar.scheduler.queued, other.calls.qsize()) == (1, 0)
    await rig.operate(f"/api/queue/{undo}", **which)
    (await other.next()).respond()
    assert (await waiting.whole()).status == 200


@pytest.mark.parametrize("change", ["swapped", "renamed"])
async def test_a_reload_fails_none_of_the_old_queue(rig, replace, change):
    await rig.start(admission=ONE)
    first, call = await rig.chat()
    clients = [first, await rig.enqueue(), await rig.enqueue()]
    old = await replace()
    server = await rig.another_server() if change == "swapped" else rig.upstream
    await reload(rig, **{"engine" if change == "swapped" else "renamed": server})
    call.respond()
    for _ in range(2):
        (await server.next()).respond()
    assert [(await client.whole()).status for client in clients] == [200] * 3
    await until(old.stopped.done)


async def two_models(rig):
    """Returns the server of the model `y`."""
    await rig.upstream.start()
    other = await rig.another_server()
    for server, model in (rig.upstream, "x"), (other, "y"):
        server.probe_replies["/v1/models"] = {"data": [{"id": model, "owned_by": "vllm"}]}, 200
    await rig.start(upstreams=[{"url": rig.upstream.url}, {"url": other.url, "name": "y"}])
    await rig.ready()
    return other


async def test_a_replacement_that_would_take_one_model_down_is_refused(rig, replace):
    await two_models(rig)
    (gone := await rig.another_server()).stop()
    with pytest.raises(StartError, match="typo is not ready"):
        await replace(upstreams=[{"url": rig.upstream.url}, {"url": gone.url, "name": "typo"}])


async def test_the_models_of_an_engine_that_is_down_are_remembered(rig, replace):
    other = await two_models(rig)
    await saved(rig)
    other.stop()
    await replace()
    assert rig.sidecar._proxy.admission.models().models_of("y") == ["y"]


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
