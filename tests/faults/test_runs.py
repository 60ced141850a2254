"""The short form of the suite: one seeded run for each ending, with every fault in both."""

import asyncio

import pytest
import uvloop

from tests.faults.run import FAULTS, run
from tests.faults.stage import NEEDS_LINUX, Setup

pytestmark = [NEEDS_LINUX, pytest.mark.timeout(300)]
SETUPS = {
    "SIGTERM": Setup(seed=1, limits=True, short_journal_queue=True),
    "kill -9": Setup(seed=2, killed=True),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Side by side, since a run mostly waits."""

    async def both():
        runs = (run(tmp_path_factory.mktemp("faults"), setup) for setup in SETUPS.values())
        return dict(zip(SETUPS, await asyncio.gather(*runs), strict=True))

    return uvloop.run(both())


@pytest.mark.parametrize("ending", SETUPS)
def test_nothing_is_lost(results, ending):
    assert "\n".join(results[ending].violations_as_text()) == ""


@pytest.mark.parametrize("ending", SETUPS)
def test_every_fault_struck_among_healthy_requests(results, ending):
    result = results[ending]
    assert [name for name in (*FAULTS, ending) if not result.played[name]] == []
    assert sum(note.exact is True for note in result.remains.notes) > 100
    assert result.rest.dropped or not SETUPS[ending].short_journal_queue
