import pytest
import uvloop
from hypothesis import settings

pytest.register_assert_rewrite("tests.rig", "tests.wire")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def rig(tmp_path, caplog):
    from tests.rig import Rig

    rig = Rig(tmp_path / "state")
    yield rig
    await rig.close()
    loop_errors = [r for r in caplog.get_records("call") if r.name == "asyncio"]
    assert not loop_errors
