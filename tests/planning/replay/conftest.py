import contextlib

import pytest

from sidecar.config import parse_config
from sidecar.demo.engine import EngineFaults, EngineSettings, FakeEngine
from sidecar.planning.replay.session import open_session
from sidecar.planning.replay.target import aimed_at
from tests.planning.replay.scripted import ScriptedEngine


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def engine(stack):
    """`engine(faults, **settings)`: a simulated engine that takes no time to speak of."""

    async def start(faults=None, **settings):
        quick = {"prefill_base_s": 0, "prefill_rate": 1e9, "step_s": 0, "step_per_request_s": 0}
        started = FakeEngine(EngineSettings(**quick | settings), EngineFaults(**faults or {}))
        started.url = await started.start()
        stack.push_async_callback(started.stop)
        return started

    return start


@pytest.fixture
async def scripted():
    started = ScriptedEngine()
    await started.start()
    yield started
    await started.stop()


@pytest.fixture
def session(stack, tmp_path):
    async def start(url, config=None, key_variable=None, environ=None, **options):
        aimed = aimed_at(parse_config(config or {}), [url], key_variable)
        environ = {"SIDECAR_STATE_DIR": str(tmp_path / "state")} | (environ or {})
        options = {"journal": None} | options
        return await stack.enter_async_context(open_session(aimed, environ=environ, **options))

    return start
