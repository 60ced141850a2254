"""Upstreams that spoil one response."""

import functools
import sys
import zlib

import brotli

from tests.faults.stage import MAX_PARSE_BYTES
from tests.faults.visit import TOKEN, hung_up
from tests.wire import SSE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FLOOD_MIB = 128
_CODINGS = ("gzip", "br", "zstd")
_BEYOND_PARSING = 3 * MAX_PARSE_BYTES


async def resets_before_answering(visit):
    visit.expect("upstream_error/connection_lost")
    # Every call, because the sidecar sends again what a pooled connection has lost.
    visit.on_call = lambda call: call.end.reset()
    await visit.ask()
    await visit.is_told(502)


async def resets_in_a_stream(visit):
    visit.expect("upstream_error/connection_lost")
    visit.asks_for_usage = visit.random.random() < 0.5
    (await visit.streaming()).end.reset()
    await visit.is_broken_off()


async def stops_short(visit):
    visit.expect("upstream_error/truncated")
    (await visit.streaming()).finish()
    await visit.receives(TOKEN)


async def sends_garbage_for_a_head(visit):
    visit.expect("upstream_error/bad_response")
    await visit.ask()
    call = await visit.called()
    call.end.write(b"\0" + visit.random.randbytes(2000))
    await visit.is_told(502)
    await hung_up(call)


async def sends_garbage_for_a_chunk(visit):
    visit.expect("upstream_error/bad_response")
    call = await visit.streaming()
    call.end.write(b"\0" + visit.random.randbytes(2000))
    await visit.is_broken_off()
    await hung_up(call)


async def sends_garbage_for_events(visit):
    visit.expect("upstream_error/truncated")
    visit.asks_for_usage = visit.random.random() < 0.5
    call = await visit.streaming()
    garbage = b"".join(b"data: \0%b\n\n" % visit.random.randbytes(200) for _ in range(20))
    call.finish(garbage)
    await visit.receives(TOKEN + garbage)


async def sends_an_endless_header(visit):
    visit.expect("upstream_error/bad_response")
    await visit.ask()
    call = await visit.called()
    call.end.write(b"HTTP/1.1 200 OK\r\nX-Endless: " + b"x" * _BEYOND_PARSING)
    await visit.is_told(502)
    await hung_up(call)


async def sends_a_line_too_long_to_parse(visit):
    visit.expect("cancelled/streaming")
    call = await visit.streaming()
    line = b"data: " + b"x" * _BEYOND_PARSING + b"and so on"
    call.send(line)
    await visit.client.receive(b"and so on")
    visit.note.exact = visit.client.body == TOKEN + line
    visit.leave()
    await hung_up(call)


async def sends_an_endless_line(visit):
    """So long that a sidecar which kept it would fail the check of its peak memory."""
    visit.expect("cancelled/streaming")
    visit.asks_for_usage = False
    call = await visit.streaming()
    visit.note.exact = True
    for number in range(FLOOD_MIB):
        piece = b"data: " * (number == 0) + b"x" * 2**20 + b"%d" % number
        visit.client.body.clear()
        call.send(piece)
        await visit.client.receive(b"x%d" % number)
        visit.note.exact &= visit.client.body == piece
    visit.leave()
    await hung_up(call)


@functools.cache
def bomb(coding):
    if coding == "br":
        packer = brotli.Compressor(quality=2)
        add, end = packer.process, packer.finish
    else:
        packer = zlib.compressobj(wbits=31) if coding == "gzip" else zstd.ZstdCompressor()
        add, end = packer.compress, packer.flush
    return b"".join(add(b"x" * 2**20) for _ in range(FLOOD_MIB)) + end()


def make_bombs():
    """Ahead of time, because it would hold up every other script."""
    for coding in _CODINGS:
        bomb(coding)


async def sends_a_bomb(coding, visit):
    visit.expect("completed/unreadable")
    await visit.ask()
    call = await visit.called()
    call.start(headers=[*SSE, ("Content-Encoding", coding)])
    call.finish(bomb(coding))
    await visit.receives(bomb(coding))


SCRIPTS = {
    f"upstream {script.__name__.replace('_', ' ')}": script
    for script in (
        resets_before_answering,
        resets_in_a_stream,
        stops_short,
        sends_garbage_for_a_head,
        sends_garbage_for_a_chunk,
        sends_garbage_for_events,
        sends_an_endless_header,
        sends_a_line_too_long_to_parse,
    )
} | {
    f"upstream sends a {coding} bomb": functools.partial(sends_a_bomb, coding)
    for coding in _CODINGS
}
LONG_SCRIPTS = {"upstream sends an endless line": sends_an_endless_line}
