"""How the work of a request is spread over turns of the loop, and over packets."""

import asyncio
import json
from unittest import mock

import pytest

from tests.wire import CHAT, chat_body, until


class Turns:
    """Counts the turns of the loop."""

    count = 0

    def __enter__(self):
        self._tick()
        return self

    def __exit__(self, *_):
        self._next.cancel()

    def _tick(self):
        self.count += 1
        self._next = asyncio.get_running_loop().call_soon(self._tick)


async def kept_connection(rig):
    client, call = await rig.chat()
    call.respond()
    await rig.record(await client.whole())
    (connection,) = rig.proxy_connections()
    return client, connection


async def test_a_request_is_sent_on_in_the_turn_after_it_was_read(rig):
    await rig.start()
    _, connection = await kept_connection(rig)
    body = json.dumps(chat_body())
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.data_received((head + body).encode())
    await asyncio.sleep(0)
    assert [each.upstream for each in rig.sidecar.tracker.in_flight.values()] == ["engine"]
    (await rig.upstream.next()).respond()


async def test_pipelined_refusals_leave_turns_for_everyone_else(rig):
    await rig.start(allowed_paths=[])
    client, _ = await kept_connection(rig)
    refused_in = []
    with (
        Turns() as turns,
        mock.patch.object(
            rig.sidecar.observers,
            "passthrough_ended",
            side_effect=lambda *_: refused_in.append(turns.count),
        ),
    ):
        client.write(b"GET /x HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
        await until(lambda: len(refused_in) == 200)
    assert max(map(refused_in.count, refused_in)) <= 2


@pytest.mark.parametrize(("first_bytes", "writes"), [(b"whole", 1), (b"", 2)])
async def test_a_head_goes_with_the_body_that_came_with_it_and_waits_for_no_other(
    rig, first_bytes, writes
):
    await rig.start()
    client, connection = await kept_connection(rig)
    connection.transport = transport = mock.Mock(wraps=connection.transport)
    client.request("POST", CHAT, chat_body())
    call = await rig.upstream.next()
    call.end.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n" + first_bytes)
    await client.head()
    call.end.write(b"whole".removeprefix(first_bytes))
    assert (await client.whole()).body == b"whole"
    assert transport.write.call_count == writes
