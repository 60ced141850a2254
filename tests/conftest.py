import gc
import os

import pytest
import uvloop
from hypothesis import settings
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("tests.rig", "tests.wire")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules are imported by then, and has no
# setting against it. Examples would change with any edit, and with the tests that ran before.
assert providers._get_local_constants
providers._get_local_constants = providers.Constants
# The workers already fill the cores, and OpenBLAS's idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

SLOW = ("tests/e2e/", "tests/guides/", "tests/test_benchmarks", "tests/replacement/")


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left running one alone at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW))


def pytest_collection_finish():
    # Or each full garbage collection would walk every test and module.
    gc.freeze()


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


@pytest.fixture
def events():
    """Given a started rig, returns the list that its events will be added to."""
    from sidecar.observers import Observer

    class Events(Observer, list):
        def event(self, event):
            self.append(event)

    def listen(rig):
        rig.sidecar.observers.add(seen := Events())
        return seen

    return listen


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each id, and binary data can hold the time, as gzip's header does."""
    return argname if isinstance(val, bytes) and not val.isascii() else None
