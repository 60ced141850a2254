"""A backlog in an upstream's socket is read over many turns of the loop, not in one."""

import asyncio
from unittest.mock import Mock

import pytest

from sidecar.proxy.upstream import UpstreamConnection
from tests.fake_clock import FakeClock

LARGE = b"x" * 200_000


class Transport(asyncio.Transport):
    reading = True

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def is_closing(self):
        return False

    def writelines(self, lines):
        pass


@pytest.fixture
def connection():
    connection = UpstreamConnection(FakeClock(), on_idle=Mock())
    connection.connection_made(Transport())
    connection.send(b"GET / HTTP/1.1\r\n\r\n", [], sink=Mock())
    connection.data_received(b"HTTP/1.1 200 OK\r\n\r\n")
    return connection


async def test_others_get_a_turn_after_a_large_read_but_not_after_a_token(connection):
    connection.data_received(b"data: {}\n\n")
    assert connection.transport.reading
    connection.data_received(LARGE)
    assert not connection.transport.reading
    await asyncio.sleep(0)
    assert connection.transport.reading


async def test_that_does_not_undo_the_pause_for_a_slow_client(connection):
    connection.data_received(LARGE)
    connection.pause()
    await asyncio.sleep(0)
    assert not connection.transport.reading
    connection.resume()
    assert connection.transport.reading
