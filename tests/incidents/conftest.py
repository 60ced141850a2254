import pytest

from sidecar.proxy.port import make_room_for_files
from tests.incidents.service import Receiver, Service


@pytest.fixture
async def receiver():
    async with Receiver.running() as receiver:
        yield receiver


@pytest.fixture
def service(rig, receiver):
    make_room_for_files()
    return Service(rig, receiver)
