import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import seeds, targets
from tests.fuzz.__main__ import FINDINGS
from tests.programs import ROOT


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_short_seeded_run_finds_nothing(target):
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.fuzz", "--only", target, "--runs=600", "--seed=1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.match(rf"{target}: #(\d+)", result.stdout)[1]) >= 600


@pytest.mark.parametrize("target", targets.TARGETS)
def test_the_seeds_and_whatever_the_fuzzer_has_found_pass(target):
    for data in [*seeds.seeds(target), *map(Path.read_bytes, FINDINGS.glob(f"{target}-*"))]:
        targets.run(target, data)


@pytest.mark.parametrize(
    ("target", "dialect", "template"),
    [
        ("reply", "openai_chat", b'data: {"error":{"message":%b}}\n\n'),
        ("reply", "openai_chat", b"event: error\ndata: %b\n\n"),
        ("reply", "anthropic", b'data: {"content_block":{"type":"tool_use","input":%b}}\n\n'),
        ("request", "openai_chat", b'{"stream":true,"stream_options":{"a":%b}}'),
    ],
)
def test_nesting_that_only_just_decodes_does_not_raise_later(target, dialect, template):
    options = bytes([targets.NAMES.index(dialect), 0, 0])
    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit()):
        targets.run(target, options + template % (b"[" * depth + b"]" * depth))
