import pytest

from sidecar.fleet.store import FleetStore
from tests.fleet.replicas import Replicas
from tests.fleet.valkey import Valkey


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as server:
        yield server


@pytest.fixture
def store(request):
    """Parametrised with True for a Valkey, and False for a shared key alone."""
    return request.getfixturevalue("valkey") if request.param else None


@pytest.fixture
async def fleet(tmp_path, monkeypatch):
    replicas, exchange = Replicas(tmp_path), FleetStore.exchange

    async def on_the_fake_clock(store, batch):
        return (await exchange(store, batch))._replace(time=replicas.time.wall() + 12345)

    monkeypatch.setattr(FleetStore, "exchange", on_the_fake_clock)
    yield replicas
    await replicas.close()
