"""Each benchmark still runs to its verdicts. What they are depends on the machine."""

import re
import subprocess
import sys

import pytest

from tests.programs import ROOT

SHORT_RUNS = [
    "timing_error --streams 2 --seconds 1.1",
    "wait_estimate --engine simulated --bursts 1",
    "memory --requests 60",
    "auto_limit --seconds 0.5 --scenario=2",
]


@pytest.mark.parametrize("command", SHORT_RUNS, ids=lambda command: command.split()[0])
def test_it_reaches_a_verdict(command):
    arguments = [sys.executable, "-m", *f"benchmarks.{command}".split()]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert re.search(r"  (met|MISSED)\b", result.stdout), result.stderr
    assert result.returncode == ("MISSED" in result.stdout)
