import asyncio

import pytest

from tests.fake_clock import FakeClock
from tests.incidents.conftest import receiver, service  # noqa: F401
from tests.replacement.conftest import replace  # noqa: F401
from tests.rig import WITH_TOKEN, Rig
from tests.wire import until


async def saved(rig, seconds=0.5):
    """Lets the timer for saving come round, and waits for the disk."""
    state = rig.sidecar._parts.saved
    for step in (0, seconds):
        await asyncio.sleep(0)
        rig.clock.advance(step)
        await until(lambda: not state._due.is_set() and not state._writing.locked())


async def kill(rig):
    """Nothing more reaches the file, and no task is ended."""
    await saved(rig)
    state = rig.sidecar._parts.saved
    state._file.close()
    state._file, rig.sidecar.tracker.tasks.are_kept = None, True
    if rig.sidecar._predecessor:
        rig.sidecar._predecessor.close()
        await until(lambda: not rig.sidecar._proxy.has_predecessor)
    await stop(rig)


async def stop(rig):
    rig.sidecar.hurry()
    await rig.sidecar.stop()
    assert not +rig.sidecar.observers.faults.counts


async def start_again(rig, **changes):
    await rig.start(WITH_TOKEN, **rig._settings | changes)
    await rig.ready()


def reboot(rig, seconds):
    wall, rig.clock = rig.clock.wall(), FakeClock(start=3)
    rig.clock._wall_offset = wall + seconds - 3


@pytest.fixture(params=["replacement", "restart", "kill"])
def succeed(request, rig, replace):  # noqa: F811
    """Puts another sidecar in the rig's place, half a second later."""

    async def succeed(**changes):
        if request.param == "kill":
            await kill(rig)
        else:
            rig.clock.advance(0.5)
            if request.param == "replacement":
                await (await replace(**changes)).stopped
                return
            await stop(rig)
        await start_again(rig, **changes)

    return succeed


@pytest.fixture(params=["auto", "off"])
def journal(request):
    return request.param


@pytest.fixture
async def other(tmp_path):
    """A second sidecar with the same state folder."""
    other = Rig(tmp_path / "state")
    yield other
    await other.close()


@pytest.fixture(autouse=True)
def reads_with_the_token(monkeypatch):
    admin = Rig.admin

    def with_token(rig, *arguments, **options):
        return admin(rig, *arguments, **{"headers": {"Authorization": "Bearer t0ken"}} | options)

    monkeypatch.setattr(Rig, "admin", with_token)
