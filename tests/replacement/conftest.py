import asyncio
from urllib.parse import urlsplit

import pytest

from sidecar.app import Sidecar
from sidecar.config import parse_config


@pytest.fixture
async def replace(rig):
    """Replaces the rig's sidecar, and returns the old one. That stops once it has finished."""
    stopping = []

    async def stop_when_finished(old):
        await old.handover.finished.wait()
        await old.stop()

    async def replace(**changes):
        old = rig.sidecar
        addresses = {"listen": old.url, "admin_listen": old.admin_url}
        settings = rig._settings | {k: urlsplit(v).netloc for k, v in addresses.items()} | changes
        new = Sidecar(parse_config(settings), old._environ, rig.clock)
        await new.start(replace=True)
        rig.sidecar, rig._settings = new, settings
        old.stopped = asyncio.create_task(stop_when_finished(old))
        stopping.append(old)
        return old

    yield replace
    for old in stopping:
        old.hurry()
        old.handover.finished.set()
        await old.stopped
        assert not +old.observers.faults.counts
