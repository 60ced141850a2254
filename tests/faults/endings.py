"""The two ways that a run ends, each with a request in every phase."""

import asyncio
import contextlib
import signal
import time

from tests.faults import clients, healthy
from tests.faults.child import PATIENCE
from tests.faults.disruptions import no_descriptors
from tests.faults.stage import NARROW
from tests.probes.stand_in import HANG
from tests.wire import BrokenResponseError, until

_TRAFFIC_BEFORE_KILL = 1.5


@contextlib.asynccontextmanager
async def _in_every_phase(stage, ending):
    with contextlib.ExitStack() as stack:
        phases = ("streaming", "queued", "waiting", "uploading")
        visits = {p: stack.enter_context(stage.visit(f"{p} at the end")) for p in phases}
        for visit in visits.values():
            visit.expect(ending)
        await visits["streaming"].streaming(NARROW)
        await clients.queue(stage, visits["queued"])
        await visits["waiting"].ask()
        await visits["waiting"].called()
        await visits["uploading"].uploading(padding=1_000_000)
        stack.callback(asyncio.create_task(_crawl(visits["uploading"].client)).cancel)
        yield visits


async def _crawl(client):
    """Fast enough not to be cut off, and too slow to finish."""
    while not (client.writer.is_closing() or client.reader.at_eof()):
        await client.send(2048)
        await asyncio.sleep(1)


async def sigterm(stage):
    """Neither the driver, the collector nor a lack of descriptors may hold up or spoil the exit."""
    child = stage.child
    stage.driver.set("all", HANG)
    stage.collector.mode = "silent"
    await until(stage.driver.is_hanging, PATIENCE)
    async with _in_every_phase(stage, "interrupted/shutdown") as visits:
        async with healthy.streams_across(stage), asyncio.timeout(PATIENCE):
            child.process.send_signal(signal.SIGTERM)
            while b"draining" not in await child.get("/readyz"):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            with stage.visit("sent during the drain") as late:
                late.expect("rejected/draining")
                await late.ask()
                await late.is_told(503)
        async with no_descriptors(stage):
            child.process.send_signal(signal.SIGTERM)
            code = await child.exit_code()
        assert code == 0, f"it exited with {code}"
        await visits.pop("streaming").is_broken_off()
        # A byte that crawls in after the end may reset that connection before it is read.
        del visits["uploading"]
        for visit in visits.values():
            await visit.is_told(503)


async def kill_9(stage):
    """In the middle of traffic. Another sidecar then takes over the journal."""
    child = stage.child
    async with _in_every_phase(stage, "interrupted/sidecar_died") as visits:
        # It has not arrived until its body has.
        visits["uploading"].note.arrived = False
        await _journalled(stage, visits["waiting"].note.tag)
        traffic = [asyncio.create_task(_until_killed(stage)) for _ in range(4)]
        await asyncio.sleep(_TRAFFIC_BEFORE_KILL + stage.random.uniform(0, 0.2))
        child.process.kill()
        stage.killed_at = time.monotonic()
        assert await child.exit_code() == -signal.SIGKILL
        for task in traffic:
            task.cancel()
        await asyncio.wait(traffic)
        for visit in visits.values():
            await visit.is_broken_off()
    async with stage.sidecar("second") as successor:
        await healthy.one(stage)
        successor.process.terminate()
        assert await successor.exit_code() == 0


async def _journalled(stage, tag):
    """Rows are written in order, so all before this one are safe as well."""
    async with asyncio.timeout(PATIENCE):
        while tag not in dict(stage.records(since=time.time() - 2 * PATIENCE)):  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def _until_killed(stage):
    while True:
        with stage.visit("healthy stream") as visit:
            visit.note.at_risk = True
            try:
                await healthy.stream(visit)
            except (BrokenResponseError, OSError, RuntimeError, asyncio.CancelledError):
                if stage.killed_at:
                    visit.note.arrived = visit.note.exact = None
                else:
                    visit.note.exact = False
                return
