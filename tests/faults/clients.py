"""Clients that leave, crawl or do not read."""

import asyncio
import contextlib

from tests.faults import healthy
from tests.faults.child import PATIENCE
from tests.faults.stage import NARROW
from tests.faults.visit import TOKEN, hung_up
from tests.wire import DONE, delta

_LARGE_TOKEN = delta(content="x" * 60_000)
# More than the kernel will buffer on the two connections.
_BEYOND_BUFFERS = 96 * 2**20


async def leaves_in_its_head(visit):
    visit.note.arrived = False
    client = await visit.prepare()
    await client.send(visit.random.randrange(client.unsent.index(b"\r\n\r\n")))
    visit.leave()


async def leaves_uploading(visit):
    visit.expect("abandoned/uploading")
    await visit.uploading(padding=visit.random.choice((0, 100_000)))
    visit.leave()


async def leaves_at_once(visit):
    visit.expect("abandoned")
    await visit.ask()
    # A reset could overtake the request, and then nobody would know whether it had arrived.
    visit.client.writer.write_eof()
    with contextlib.suppress(ConnectionError):
        assert not await visit.client.reader.read()


async def leaves_waiting(visit):
    visit.expect("abandoned/awaiting_output")
    await visit.ask(stream=visit.random.random() < 0.5)
    call = await visit.called()
    visit.leave()
    await hung_up(call)


async def leaves_during_reasoning(visit):
    visit.expect("abandoned")
    await visit.ask()
    call, thought = await visit.called(), delta(reasoning_content="Hm")
    call.start()
    call.send(thought)
    await visit.client.receive(thought)
    visit.leave()
    await hung_up(call)


async def leaves_streaming(visit):
    visit.expect("cancelled/streaming")
    call = await visit.streaming()
    call.send(*[TOKEN] * visit.random.randrange(50))
    visit.leave()
    await hung_up(call)


async def leaves_at_the_end(visit):
    visit.expect("completed")
    call = await visit.streaming()
    call.send(delta("stop"), DONE)
    await visit.client.receive(DONE)
    visit.leave()
    await hung_up(call)


async def drips_its_head(visit):
    client = await visit.prepare()
    await client.send(-len(visit.body), drip=True)
    await client.send()
    await healthy.is_served(visit)


async def drips_its_body(visit):
    client = await visit.prepare()
    await client.send(-len(visit.body))
    await client.send(drip=True)
    await healthy.is_served(visit)


async def unread(visit):
    """A stream whose client stops reading after the first token."""
    await visit.connect(receive_buffer=4096)
    call = await visit.streaming()
    visit.client.writer.transport.pause_reading()
    return call


async def flood(call, enough):
    """Sends as fast as the sidecar takes it, and returns what was sent."""
    count = 0
    with contextlib.suppress(ConnectionError):
        while not enough() and not call.end.writer.is_closing():
            assert count * len(_LARGE_TOKEN) < _BEYOND_BUFFERS, "the sidecar never pushed back"
            await call.end.writer.drain()
            call.send(_LARGE_TOKEN)
            count += 1
    return _LARGE_TOKEN * count


async def reads_late(visit):
    visit.expect("completed")
    call = await unread(visit)
    sent = await flood(call, call.end.writer.transport.get_write_buffer_size)
    call.finish(delta("stop"), DONE)
    visit.client.writer.transport.resume_reading()
    await visit.receives(TOKEN + sent + delta("stop") + DONE)


async def leaves_without_reading(visit):
    visit.expect("cancelled/streaming")
    call = await unread(visit)
    await flood(call, call.end.writer.transport.get_write_buffer_size)
    visit.leave()
    await hung_up(call)


async def never_reads(visit):
    visit.expect("timeout/client_stall")
    call = await unread(visit)
    await asyncio.wait_for(flood(call, call.closed.is_set), PATIENCE)
    await hung_up(call)


async def stalls_uploading(visit):
    visit.expect("timeout/client_stall")
    await visit.uploading()
    await visit.is_told(408)


async def leaves_queued(stage):
    with stage.visit("healthy long stream") as first, stage.visit("client leaves queued") as second:
        call = await first.streaming(NARROW)
        await queue(stage, second)
        second.expect("abandoned/queued")
        second.leave()
        await stage.child.reaches(0, "in_flight_requests", phase="queued", **{"class": "narrow"})
        await healthy.finish(first, call)
        assert second.calls.empty(), "it reached the upstream after its client had left"


async def queue(stage, visit):
    await visit.ask(NARROW)
    await stage.child.reaches(1, "in_flight_requests", phase="queued", **{"class": "narrow"})


SCRIPTS = {
    f"client {script.__name__.replace('_', ' ')}": script
    for script in (
        leaves_in_its_head,
        leaves_uploading,
        leaves_at_once,
        leaves_waiting,
        leaves_during_reasoning,
        leaves_streaming,
        leaves_at_the_end,
        leaves_without_reading,
        drips_its_head,
        drips_its_body,
        reads_late,
    )
}
LONG_SCRIPTS = {"client never reads": never_reads, "client stalls uploading": stalls_uploading}
