"""A read that is one whole HTTP chunk skips the parser, and the body is the same for it."""

from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.proxy.upstream import UpstreamConnection
from tests.fake_clock import FakeClock

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b"data: a few words\n\n"


def chunk(data, size_line=b"%x\r\n"):
    return size_line % len(data) + data + b"\r\n"


def receive(reads, connection=None):
    connection = connection or connect()
    sink = Mock()
    connection.send(b"GET / HTTP/1.1\r\n\r\n", [], sink)
    for read in filter(None, reads):
        connection.data_received(read)
    return sink


def connect():
    connection = UpstreamConnection(FakeClock(), on_idle=Mock())
    transport = Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0})
    connection.connection_made(transport)
    return connection


def body_of(sink):
    calls = (call for call in sink.method_calls if call[0] in ("on_body", "on_chunk"))
    return b"".join(call.args[-2] for call in calls)


@pytest.mark.parametrize("size_line", [b"%x\r\n", b"%X\r\n"])
@pytest.mark.parametrize("size", [0x10, 0xAB, 0xFF, 0x100, 0x7FF])
def test_the_parser_sees_only_the_first_and_the_end(size, size_line):
    data = bytes(n % 251 for n in range(size))
    sink = receive([CHUNKED, *[chunk(data, size_line)] * 3, b"0\r\n\r\n"])
    assert [call.args[:2] for call in sink.on_chunk.mock_calls] == [
        (chunk(data, size_line), data)
    ] * 2
    assert body_of(sink) == data * 3
    sink.on_end.assert_called_once_with(by_closing=False)


@st.composite
def reads_of_a_chunk(draw):
    """Its data, and its reads. The data may look like chunks, and be cut just where it does."""
    parts = draw(st.lists(st.sampled_from([EVENT, chunk(EVENT), b"\r\n" * 9]), min_size=1))
    data = b"".join(parts)
    whole = chunk(data, draw(st.sampled_from([b"%x\r\n"] * 4 + [b"0%x\r\n", b"%x;a=1\r\n"])))
    cut = draw(st.integers(0, len(whole)))
    apart = [whole[: -len(data) - 2], *parts, b"\r\n"]
    return data, draw(st.sampled_from([[whole], [whole], apart, [whole[:cut], whole[cut:]]]))


@given(st.lists(reads_of_a_chunk(), max_size=8))
def test_the_body_is_the_same_however_it_is_cut(chunks):
    sink = receive([CHUNKED, *(read for _, reads in chunks for read in reads), b"0\r\n\r\n"])
    assert body_of(sink) == b"".join(data for data, _ in chunks)
    sink.on_end.assert_called_once_with(by_closing=False)


def test_a_body_that_is_not_chunked_may_look_as_if_it_were():
    # The head ends inside a read that is shaped like a chunk of line breaks.
    reads = [b"HTTP/1.1 200 OK\r\nAge: ", chunk(b"\r\n" * 9), chunk(EVENT), chunk(EVENT)]
    assert body_of(receive(reads)) == b"\r\n" * 9 + chunk(EVENT) * 2


def test_a_chunk_without_its_line_break_is_refused():
    sink = receive([CHUNKED, chunk(EVENT), chunk(EVENT)[:-2] + b"xx"])
    sink.on_broken.assert_called_once()


def test_the_next_response_starts_with_its_head():
    connection = connect()
    receive([CHUNKED, chunk(EVENT), chunk(EVENT), b"0\r\n\r\n"], connection)
    sink = receive([chunk(EVENT)], connection)
    assert [call[0] for call in sink.method_calls] == ["on_broken"]
