"""The time that a request lies unread in the kernel is waiting too."""

import contextlib
import socket
import sys

import pytest

from sidecar.proxy.unread import Delays, since_last_data
from tests.proxy.test_passthrough import pki  # noqa: F401
from tests.rig import has
from tests.wire import CHAT, DONE, chat_body, delta, until


class Kernel:
    """Stands in for the kernel's times and for the loop's lag."""

    def __init__(self):
        self.age = None
        self.stall = 0.0
        self.noted = []

    def stalled_for(self):
        return self.stall

    def note(self, seconds):
        self.noted.append(seconds)


@pytest.fixture
def kernel():
    return Kernel()


async def start(rig, kernel, **settings):
    await rig.start(classes={"interactive": {"targets": {"wait": "2s"}}}, **settings)
    rig.sidecar._proxy.port.delays = Delays(kernel, lambda _: kernel.age)


async def connect(rig, ssl=None):
    client = await rig.connect(ssl)
    await until(rig.sidecar._proxy._clients)
    return client


async def record_of(rig, client, **fields):
    client.request("POST", CHAT, chat_body(stream=True, **fields))
    (await rig.upstream.next()).stream(delta("stop", content="Hi"), DONE)
    return await rig.record(await client.whole())


async def test_time_in_the_accept_queue_is_in_the_wait_and_in_every_time_and_verdict(rig, kernel):
    await start(rig, kernel)
    kernel.age = 20
    client = await connect(rig)
    # As when reading a large body lets more of it in.
    kernel.age = 0
    record = await record_of(rig, client)
    has(record, upload_s=0, queue_s=20, wait_s=20, first_token_s=20, final_s=20)
    assert record["verdicts"]["wait"] == record["verdicts"]["on_time"] == "missed"
    assert max(kernel.noted) == 20
    has(await record_of(rig, client), queue_s=0)


@pytest.mark.parametrize(("age", "counted"), [(0, 0), (0.01, 0), (3, 3)])
async def test_of_an_open_connection_only_the_time_since_its_request_counts(
    rig, kernel, age, counted
):
    await start(rig, kernel)
    client = await connect(rig)
    for _ in range(2):
        rig.clock.advance(60)
        kernel.age = age
        has(await record_of(rig, client), queue_s=counted, first_token_s=counted)


@pytest.mark.parametrize(("idle", "counted"), [(0, 20), (5, 0)])
async def test_a_late_handshake_counts_if_a_request_was_waiting_for_it(
    rig,
    kernel,
    pki,  # noqa: F811
    tmp_path,
    idle,
    counted,
):
    await start(rig, kernel, tls=dict.fromkeys(["cert_file", "key_file"], tmp_path / "server.pem"))
    kernel.age = 20
    client = await connect(rig, pki[1])
    kernel.age = 0
    rig.clock.advance(idle)
    has(await record_of(rig, client), queue_s=counted)


@pytest.mark.parametrize(
    ("age", "size", "stall", "verdict"),
    [
        (None, 1, 5, "unmeasured"),
        (0, 40_000, 5, "unmeasured"),
        (0, 1, 5, "met"),
        (None, 40_000, 0.01, "met"),
    ],
)
async def test_where_the_kernel_cannot_tell_a_lagging_loop_meets_no_wait(
    rig, kernel, age, size, stall, verdict
):
    await start(rig, kernel)
    client = await connect(rig)
    rig.clock.advance(5)
    kernel.age, kernel.stall = age, stall
    record = await record_of(rig, client, user="x" * size)
    expected = dict.fromkeys(["wait", "first_token", "completion", "on_time"], verdict)
    assert record["verdicts"] == expected | {"silence": "met"}
    assert await rig.verdicts() == {" ".join(each): 1 for each in record["verdicts"].items()}
    assert (record["wait_s"] is None) is (verdict == "unmeasured")


async def test_a_burst_is_accepted_in_one_turn_of_the_loop(rig):
    await rig.start()
    listener = rig.sidecar._proxy._listener
    (listening,) = listener.sockets
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(socket.create_connection(listening.getsockname()))
        listener._accept(listening)
        assert rig.sidecar._proxy.port.open == 20
    await until(lambda: rig.sidecar._proxy.port.open == 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
async def test_linux_tells_the_age_of_data_and_not_of_a_connection():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        server.accept()[0] as accepted,
    ):
        assert since_last_data(accepted) is None
        client.send(b"x")
        await until(lambda: (since_last_data(accepted) or 0) > 0.03)
