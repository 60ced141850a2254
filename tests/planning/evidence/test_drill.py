import itertools
import os
import re
import signal

import pytest

from sidecar.config.convert import convert
from sidecar.planning.evidence.commands import Shell
from sidecar.planning.evidence.drill import Drill
from sidecar.planning.evidence.plan import FailureSpec
from tests.planning.evidence.plans import FAILURE


@pytest.fixture
def drill(tmp_path):
    (tmp_path / "up").touch()

    def drill(say=lambda line: None, timeout=60, **changes):
        return Drill(
            convert(FAILURE | {"down_for": "1ms"} | changes, FailureSpec),
            Shell(tmp_path, timeout),
            say,
        )

    return drill


def outage_of(drill):
    drill.run(itertools.count(1).__next__)
    return drill.outage


def test_a_stop_and_its_restart_are_timed(drill):
    outage = outage_of(drill())
    assert (outage.stopped_s, outage.restarted_s, outage.back_s) == (1, 2, 3)
    assert (outage.problems, outage.left_down) == ([], False)


def test_a_failed_stop_is_still_followed_by_the_restart(drill, tmp_path):
    said = []
    outage = outage_of(drill(said.append, stop="rm up; echo private >&2; exit 3", down_for="1h"))
    assert outage.problems == ["the stop command exited with 3"]
    assert "the stop command exited with 3: private" in said
    assert (tmp_path / "up").exists()


def test_a_stop_that_did_nothing_is_found_out(drill):
    assert "still succeeded" in outage_of(drill(stop="true")).problems[0]


def test_a_failed_restart_is_said_loudly(drill):
    said = []
    outage = outage_of(drill(said.append, restart="exit 1"))
    assert (outage.left_down, outage.back_s) == (True, None)
    assert said[-1] == "db MAY STILL BE DOWN. Its restart command is: exit 1"


def test_an_outage_that_is_cut_short_still_restarts(drill, tmp_path):
    cut = drill(lambda line: cut.cut_short.set(), down_for="1h")
    assert outage_of(cut).problems == ["the outage was cut short"]
    assert (tmp_path / "up").exists()


def test_a_broken_terminal_does_not_prevent_the_restart(drill, tmp_path):
    def say(line):
        if not line.startswith("stopping"):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        outage_of(drill(say))
    assert (tmp_path / "up").exists()


def test_a_restart_that_never_returns_is_not_killed(drill):
    outage = outage_of(drill(timeout=0.01, restart=["sleep", "1000"], ready=None))
    process = int(re.search(r"left running as process (\d+)", outage.problems[-1])[1])
    os.kill(process, signal.SIGTERM)
    assert os.WTERMSIG(os.waitpid(process, 0)[1]) == signal.SIGTERM
