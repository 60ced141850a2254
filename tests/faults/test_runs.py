"""The short form of the suite: one seeded run for each ending, with every fault in both."""

import sys

import pytest

from tests.faults.run import FAULTS, run
from tests.faults.stage import Setup

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc, prlimit and LD_PRELOAD"),
    pytest.mark.timeout(300),
]


@pytest.mark.parametrize(
    ("setup", "ending"),
    [
        (Setup(seed=1, limits=True, short_journal_queue=True), "SIGTERM"),
        (Setup(seed=2, killed=True), "kill -9"),
    ],
    ids=["sigterm", "kill"],
)
async def test_nothing_is_lost_under_faults(tmp_path, setup, ending):
    result = await run(tmp_path, setup)
    assert not result.violations, "\n".join(result.violations_as_text())
    assert [name for name in (*FAULTS, ending) if not result.played[name]] == []
    assert sum(note.exact is True for note in result.remains.notes) > 100
    assert bool(result.rest.dropped) == setup.short_journal_queue
