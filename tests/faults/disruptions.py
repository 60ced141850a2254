"""Faults that take time, or that no new request can escape. They come one at a time."""

import asyncio
import contextlib
import resource
import socket
from urllib.parse import urlsplit

from sidecar.probes.health import READY_INTERVAL
from tests.faults import clients, healthy, upstreams
from tests.faults.child import PATIENCE
from tests.faults.visit import hung_up
from tests.wire import Client

LONG_SCRIPTS = clients.LONG_SCRIPTS | upstreams.LONG_SCRIPTS
_SHORT = 0.2


async def upstream_restarts(stage):
    port = urlsplit(stage.upstream.url).port
    with stage.visit("cut by a restart") as cut, stage.visit("sent during a restart") as late:
        cut.expect("upstream_error/connection_lost")
        await cut.streaming()
        stage.upstream.stop()
        stage.restarts += 1
        try:
            with _reserved(port):
                await cut.is_broken_off()
                await late.ask()
                await stage.child.reaches(0, "upstream_up")
                if not stage.setup.limits:
                    late.expect("upstream_error/connect_failed")
                    await late.is_told(502)
        finally:
            await stage.upstream.start(port=port)
        if stage.setup.limits:
            await healthy.is_served(late)
    await stage.child.reaches(1, "upstream_up")


def _reserved(port):
    """Refuses connections, and keeps the port from being given to another program."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", port))
    return held


@contextlib.asynccontextmanager
async def _short_limit(stage, name):
    """It binds only the requests that begin inside the block."""
    async with healthy.streams_across(stage):
        await stage.child.reload(**{name: _SHORT})
        try:
            yield
        finally:
            await stage.child.reload()


async def upstream_freezes(stage):
    for limit in ("first_token", "non_streaming", "silence"):
        async with _short_limit(stage, limit):
            with stage.visit(f"frozen until {limit}") as visit:
                visit.expect(f"timeout/{limit}_timeout")
                if limit == "silence":
                    await visit.streaming()
                    await visit.is_broken_off()
                else:
                    await visit.ask(stream=limit == "first_token")
                    await visit.is_told(504)


async def stalls_and_floods(stage):
    async with healthy.streams_across(stage):
        long = asyncio.gather(*(stage.play(*each) for each in LONG_SCRIPTS.items()))
        while not long.done():
            await asyncio.gather(healthy.one(stage), asyncio.sleep(0.1))


@contextlib.asynccontextmanager
async def no_descriptors(stage):
    """Connections take all that the child may open. It then drops each new one."""
    child, held = stage.child, []
    with child.limited(resource.RLIMIT_NOFILE, child.descriptors()[-1] + 8):
        try:
            async with asyncio.timeout(PATIENCE):
                while not any(c.reader.at_eof() or c.reader.exception() for c in held):
                    held.append(await Client.connect(child.url))
                    await asyncio.sleep(0.002)
            yield
        finally:
            for connection in held:
                connection.close()


async def out_of_descriptors(stage):
    async with healthy.streams_across(stage):
        with stage.visit("healthy stream") as first, stage.visit("no descriptor") as starved:
            # A connection that is accepted already, and no idle one to the upstream.
            call = await first.streaming()
            await healthy.finish(first, call)
            starved.client = first.client
            await hung_up(call)
            await stage.child.scrape()
            async with no_descriptors(stage):
                # Otherwise the next socket to close would end the shortage.
                with stage.child.limited(resource.RLIMIT_NOFILE, 3):
                    starved.expect("upstream_error/connect_failed")
                    await starved.ask()
                    await starved.is_told(502)
                    assert b"Too many open files" in starved.client.body
                    await stage.child.reaches(0, "probe_up", probe="host")
                    # So that a health check runs short as well.
                    await asyncio.sleep(READY_INTERVAL * 1.1)
                    assert await stage.child.total("upstream_up") == 1, "the upstream is blamed"
    await stage.child.reaches(1, "probe_up", probe="host")


DISRUPTIONS = {
    "upstream restarts": upstream_restarts,
    "upstream freezes": upstream_freezes,
    "stalls and floods": stalls_and_floods,
    "out of descriptors": out_of_descriptors,
}
