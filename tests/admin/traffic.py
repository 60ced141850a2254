"""Stretches of service for the tests of the live page, on the rig's fake clock."""

from urllib.parse import urlsplit

from tests.admin.callers import key_of
from tests.wire import until


async def serve_well(rig, seconds=40):
    """Two quick requests each second, neither of which streams."""
    for _ in range(seconds):
        for team in ("chat", "rag"):
            await rig.call(0.5, key_of(team))


async def fail_all(rig, seconds=15):
    for _ in range(seconds):
        for team in ("chat", "rag"):
            await rig.call(0.5, key_of(team), 500, seed=rig.clock.now())


async def written(rig):
    await until(lambda: not rig.sidecar._journal._writer.unwritten)


async def restart(rig, down_for):
    """On the same admin port, so that an open page finds the new sidecar."""
    admin = urlsplit(rig.sidecar.admin_url).netloc
    rig.sidecar.hurry()
    await rig.sidecar.stop()
    assert not +rig.sidecar.observers.faults.counts
    rig.clock.advance(down_for)
    await rig.start(**rig._settings | {"admin_listen": admin})
    await rig.ready()
