"""Faults beside the request path. No request may notice one, so they overlap with anything.

Each lasts for a block, and then for as long as it takes the sidecar to show that it was struck.
"""

import asyncio
import contextlib
import json
import resource
import time
from datetime import datetime
from functools import partial

from tests.faults import healthy
from tests.probes.stand_in import HANG

DAY = 86400
# Ahead by more than the journal keeps rows for.
JUMPS = (400 * DAY, -3 * DAY)


async def _exporter(stage, name, up):
    await stage.child.reaches(up, "exporter_up", partial(healthy.one, stage), exporter=name)


@contextlib.asynccontextmanager
async def dead_collector(stage, choose):
    stage.collector.mode = choose(("silent", "denying"))
    try:
        yield
        await _exporter(stage, "otlp_traces", 0)
        await _exporter(stage, "otlp_metrics", 0)
    finally:
        stage.collector.mode = "working"
    await _exporter(stage, "otlp_traces", 1)
    await _exporter(stage, "otlp_metrics", 1)


@contextlib.asynccontextmanager
async def full_disk(stage, choose):
    """A limit on the size of the child's files, its log included. One falls inside a page."""
    dropped = partial(stage.child.total, "exporter_dropped_total", exporter="journal")
    before = await dropped()
    with stage.child.limited(resource.RLIMIT_FSIZE, choose((0, 10_000, 50_000))):
        yield
        await _exporter(stage, "journal", 0)
        while stage.setup.short_journal_queue and await dropped() == before and not stage.mishaps:
            await asyncio.gather(*(healthy.one(stage) for _ in range(20)))
    await stage.child.reaches(1, "exporter_up", exporter="journal")


@contextlib.asynccontextmanager
async def hung_gpu_driver(stage, choose):
    call = choose(("all", "memory", "utilization"))
    stage.driver.set(call, HANG)
    try:
        yield
        await stage.child.reaches(0, "probe_up", partial(healthy.one, stage), probe="gpu")
        assert stage.driver.is_hanging()
        assert await stage.child.total("gpu_memory_used_bytes") is None, "an old reading is served"
    finally:
        (stage.driver.folder / call).unlink()
    await stage.child.reaches(1, "probe_up", probe="gpu")
    (stage.driver.folder / "hanging").unlink()


@contextlib.asynccontextmanager
async def clock_jumps(stage, choose):
    """Once under a stream in each direction, and then for the whole block."""
    try:
        for shift in (*JUMPS, choose(JUMPS)):
            async with healthy.streams_across(stage, 1):
                stage.shift_clock(shift)
            await _assert_dated(stage, shift)
        yield
    finally:
        stage.shift_clock(0)


async def _assert_dated(stage, shift):
    with stage.visit("healthy long stream") as visit:
        call = await visit.streaming()
        record = json.loads(await stage.child.get(f"/api/requests/{visit.client.id}"))
        await healthy.finish(visit, call)
    ahead = datetime.fromisoformat(record["received_at"]).timestamp() - time.time()
    assert abs(ahead - shift) < DAY / 2, "the sidecar's clock did not move"


CONDITIONS = {
    "dead collector": dead_collector,
    "full disk": full_disk,
    "hung GPU driver": hung_gpu_driver,
    "wall clock jumps": clock_jumps,
}
