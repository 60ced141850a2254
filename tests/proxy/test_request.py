"""A request parses the same however its bytes are cut, and takes none of the next one's."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.config.schema import Limits
from sidecar.proxy import stops
from sidecar.proxy.request import ClientRequest
from sidecar.steps import at_once

TOO_LARGE = stops.bad_request("too large", 413)
PORT = SimpleNamespace(
    limits=Limits(), max_head_bytes=4096, max_body_bytes=2**20, body_too_large=TOO_LARGE
)
POST = b"POST /a HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
NEXT = b"GET /next HTTP/1.1\r\nHost: a\r\n\r\n"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"


def parse(wire, cuts=()):
    """The request, and the bytes that it left."""
    request, edges = ClientRequest(PORT), [0, *sorted(cuts), len(wire)]
    used = sum(request.feed(wire[a:b]) for a, b in pairwise(edges))
    return request, wire[used:]


def body_of(request):
    return request.body if isinstance(request.body, bytes) else at_once(request.body.take_whole())


@st.composite
def messages(draw):
    """A body, and a request that carries it."""
    parts = draw(st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\r\n\r\n", b"0\r\n\r\n", NEXT])))
    head = draw(st.sampled_from([b"", b"\r\n"])) + POST + draw(st.sampled_from([b"", UPGRADE]))
    body = b"".join(parts)
    if draw(st.booleans()):
        return body, head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)
    end = draw(st.sampled_from([b"0\r\n\r\n", b"0;a=1\r\n\r\n", b"0\r\nX-Late: 1\r\n\r\n"]))
    return body, head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + end


@given(messages(), st.data())
def test_it_ends_at_its_last_byte_however_it_is_cut(message, data):
    body, wire = message
    anywhere = data.draw(st.lists(st.integers(0, len(wire)), max_size=4))
    for cuts in (anywhere, range(len(wire)), *([len(wire) - back] for back in range(5))):
        request, rest = parse(wire + NEXT, cuts)
        assert (request.is_whole, request.refusal, rest) == (True, None, NEXT)
        assert (request.path, body_of(request), request.size) == ("/a", body, len(wire))
        assert "x-late" not in request.headers


@pytest.mark.parametrize("bare", [b"\n", b"\r"])
def test_no_line_may_end_with_half_a_line_break(bare):
    lines = (CHUNKED + b"1\r\na\r\n0\r\nX-Late: 1\r\n\r\n").split(b"\r\n")
    for count in range(1, len(lines)):
        wire = b"\r\n".join(lines[:count]) + bare + b"\r\n".join(lines[count:]) + NEXT
        for cuts in ((), range(len(wire))):
            request, _ = parse(wire, cuts)
            assert (request.is_whole, request.refusal.status) == (False, 400)


@pytest.mark.parametrize(
    "head",
    [
        b"GET /a HTTP/1.1\r\n",
        b"GET /a\r\n",
        b"GET /a HTTP/2.0\r\nHost: a\r\n",
        b"PRI * HTTP/2.0\r\n",
        POST + b"Content-Type: a\r\ncontent-type: b\r\n",
        POST + b"Content-Length:\r\n",
        POST + b"Sec-WebSocket-Key1: a\r\n",
        POST + UPGRADE + b"Transfer-Encoding: gzip\r\n",
        POST + UPGRADE + b"Transfer-Encoding: chunked\r\nContent-Length: 1\r\n",
    ],
)
def test_a_head_that_servers_could_read_differently_is_refused(head):
    request, _ = parse(head + b"\r\n" + NEXT)
    assert (request.is_whole, request.refusal.status) == (False, 400)


def test_headers_give_their_first_value_and_keep_every_one():
    request, _ = parse(POST + b"Via: a \t\r\nEmpty:\r\nVIA: b\r\n\r\n")
    assert request.headers == {"host": "a", "via": "a", "empty": ""}
    assert request.values_of(b"via") == ["a", "b"]


def test_a_length_may_have_more_zeros_than_python_converts(monkeypatch):
    monkeypatch.setattr(PORT, "max_head_bytes", 10_000)
    request, rest = parse(POST + b"Content-Length: %b2\r\n\r\nabc" % (b"0" * 5000))
    assert (body_of(request), rest) == (b"ab", b"c")


def test_trailers_are_limited_as_a_head_is():
    wire = CHUNKED + b"0\r\nX: " + b"x" * 5000
    assert parse(wire, range(0, len(wire), 100))[0].refusal is stops.BAD_CHUNKS
