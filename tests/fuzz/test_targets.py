import subprocess
import sys

import pytest

from tests.fuzz import targets
from tests.fuzz.__main__ import FINDINGS
from tests.programs import ROOT


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_short_seeded_run_finds_nothing(target):
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.fuzz", "--only", target, "--runs=600", "--seed=1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{target}: #600" in result.stdout


def test_what_the_fuzzer_once_found_stays_fixed():
    findings = sorted(FINDINGS.iterdir())
    assert findings
    for finding in findings:
        targets.run(finding.name.partition("-")[0], finding.read_bytes())
