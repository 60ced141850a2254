import tracemalloc

import pytest

from sidecar.stream.framing import OVERSIZED, JsonLines, ServerSentEvents, WholeBody
from tests.stream.drive import cuts, every_cut

BOM = b"\xef\xbb\xbf"
FRAMINGS = [ServerSentEvents, JsonLines, WholeBody]


def events(framing, reads, max_bytes=100):
    reader = framing(max_bytes)
    return [event for read in reads for event in reader.feed(read)] + reader.finish()


def unnamed(*data):
    return [OVERSIZED if item is OVERSIZED else (b"", item) for item in data]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"data: a\n\ndata: b\n\ndata: c\n\n", unnamed(b"a", b"b", b"c")),
        (b"data:a\n\ndata:  b: c\n\n", unnamed(b"a", b" b: c")),
        (b"data: a\ndata\ndata: b\n\n", unnamed(b"a\n\nb")),
        (b"event: x\ndata: a\n\ndata: b\n\n", [(b"x", b"a"), (b"", b"b")]),
        (b"event: x\n\n\n\ndata: a\n\n", unnamed(b"a")),
        (b": data: x\n\nid: 1\nretry: 2\nDATA: x\ndata: a\n:\n\n", unnamed(b"a")),
        (BOM + b"data: a\n\n" + BOM + b"data: b\n\n", unnamed(b"a")),
        ("data: é\u2028\x85\x0b\x0c\n\n".encode(), unnamed("é\u2028\x85\x0b\x0c".encode())),
        (b"data: a\n\ndata: b\n", unnamed(b"a")),
        (b"data: a\n\ndata: data: b\n\n", unnamed(b"a", b"data: b")),
        (b"data: a\n\ndata: " + b"x" * 95 + b"\n\ndata: b\n\n", unnamed(b"a", OVERSIZED, b"b")),
        (b"data: a\n\ndata: " + b"x" * 94 + b"\n\n", unnamed(b"a", b"x" * 94)),
        (b"data: xxxx\n" * 11 + b"\ndata: b\n\n", unnamed(OVERSIZED, b"b")),
        (b"data: {}\ndata: [1]\ndata: [DONE]", unnamed(b"{}", b"[1]", b"[DONE]")),
        (b"event: x\ndata: {}\nevent: y\ndata: {}\n", [(b"x", b"{}"), (b"y", b"{}")]),
        (b'data: {"}"\ndata: :1}\n\n', unnamed(b'{"}"\n:1}')),
        (b': ping\n{"a":1}\n', unnamed(b'{"a":1}')),
        (b"data: {}\nevent: error\n\n", [(b"", b"{}"), (b"error", b"")]),
        (b": ping\n" * 30 + b"data: a\n\n", unnamed(b"a")),
    ],
)
def test_server_sent_events_under_every_cut(body, expected, newline):
    body = body.replace(b"\n", newline)
    for reads in (*every_cut(body), *cuts(body)):
        assert events(ServerSentEvents, reads) == expected, reads


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"1\n\n2\r\n3", unnamed(b"1", b"2", b"3")),
        (BOM + b"1\n", unnamed(b"1")),
        (b"1\n" + b"x" * 101 + b"\n2\n" + b"x" * 101, unnamed(b"1", OVERSIZED, b"2", OVERSIZED)),
    ],
)
def test_json_lines_under_every_cut(body, expected):
    for reads in every_cut(body):
        assert events(JsonLines, reads) == expected, reads


def test_a_whole_body_is_one_event():
    for reads in every_cut(BOM + b"{\n\n}"):
        assert events(WholeBody, reads) == unnamed(b"{\n\n}")


@pytest.mark.parametrize("framing", FRAMINGS)
def test_memory_is_capped_when_an_event_never_ends(framing):
    reads = [b"x" * 2**16] * (80 * 16)
    tracemalloc.start()
    try:
        assert events(framing, reads, max_bytes=2**20) == [OVERSIZED]
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_read_does_not_copy_what_came_before_it(framing):
    """Copying would make a large event quadratic. Allocation shows it, with no clock."""
    reader = framing(2**24)
    reader.feed(b"data: " + b"x" * 2**22)
    reader.feed(b"x")
    tracemalloc.start()
    try:
        for _ in range(100):
            assert reader.feed(b"x" * 100) == []
        assert tracemalloc.get_traced_memory()[1] < 2**16
    finally:
        tracemalloc.stop()
