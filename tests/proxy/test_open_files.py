import asyncio
import logging
import subprocess
import sys

import pytest

from sidecar.proxy import port
from tests.proxy.test_passthrough import pki  # noqa: F401
from tests.rig import has
from tests.wire import CHAT, chat_body, until


@pytest.fixture
def fit(monkeypatch):
    """How many client connections fit in a low limit, which the sidecar takes for its own."""
    for module in "sidecar.proxy.port", "sidecar.app":
        monkeypatch.setattr(f"{module}.open_file_limit", lambda: 140)
    return port.connections_that_fit(140)["max_connections"]


def test_the_usual_limit_leaves_a_file_for_each_upstream_connection():
    assert port.connections_that_fit(1024) == {"max_connections": 448, "max_admin_connections": 32}


async def test_a_queue_can_take_more_than_half_of_the_files(rig, monkeypatch):
    monkeypatch.setattr(port, "open_file_limit", lambda: 300)
    await rig.start(admission={"max_concurrency": 1})
    await rig.ready()
    count = port.connections_that_fit(300)["max_connections"] + 20
    clients = []
    for _ in range(count):
        clients.append(await rig.send("POST", CHAT, chat_body()))
        await until(lambda: len(rig.sidecar.tracker.in_flight) == len(clients))
    for _ in clients:
        (await rig.upstream.next()).respond()
    assert {(await client.whole()).status for client in clients} == {200}


async def test_start_up_names_the_limit(rig, fit, caplog):
    with caplog.at_level(logging.INFO):
        await rig.start()
    (listening,) = (record for record in caplog.records if record.msg == "listening")
    assert {"open_file_limit": 140, "max_connections": fit}.items() <= listening.fields.items()


@pytest.mark.parametrize("tls", [False, True])
async def test_idle_connections_and_unfinished_handshakes_make_room(rig, fit, pki, tmp_path, tls):  # noqa: F811
    files = dict.fromkeys(["cert_file", "key_file"], tmp_path / "server.pem")
    await rig.start(**{"tls": files} if tls else {})
    idle = [await rig.connect() for _ in range(fit + 10)]
    await until(lambda: rig.sidecar._proxy.port.open == fit)
    assert (await rig.admin("/healthz")).status == 200
    connecting = asyncio.create_task(rig.connect(pki[1] if tls else None))
    rig.clock.advance(0.2)
    client = (await connecting).request("POST", CHAT, chat_body())
    (await rig.upstream.next()).respond()
    assert (await client.whole()).status == 200
    assert [await each.reader.read() for each in idle[:11]] == [b""] * 11
    assert not idle[11].reader.at_eof()


async def test_when_all_are_at_work_the_next_is_told_so(rig, fit):
    await rig.start()
    for _ in range(fit):
        await rig.chat()
    refused = await (await rig.send("POST", CHAT, chat_body())).whole()
    assert "open-file limit" in refused.json()["error"]["message"]
    has(await rig.record(refused), status=429, cause="too_many_connections")
    assert (await rig.admin("/healthz")).status == 200


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_table_of_files_is_grown_before_any_stream_could_wait_for_that():
    script = (
        "import resource; from sidecar.proxy.port import make_room_for_files;"
        " resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024)); make_room_for_files();"
        " print(open('/proc/self/status').read())"
    )
    assert "FDSize:\t1024\n" in subprocess.check_output([sys.executable, "-c", script], text=True)
