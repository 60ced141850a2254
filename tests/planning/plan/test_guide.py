"""The sizing guide's choice between two options, as the guide writes it."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from tests.planning.report.test_public_traces import AZURE
from tests.programs import ROOT

EXAMPLE = r"cat > options.yaml <<'END'\n(.*?)END\nsidecar (.*?)\n```\n\n```text\n(.*?)```"


def write_bursts(file):
    """Ten bursts, each of 40 long prompts in two seconds."""
    times = np.arange(400) // 40 * 60 + np.arange(400) % 40 / 20
    file.write_text(
        "time_s,input_tokens,output_tokens\n" + "".join(f"{t},2000,20\n" for t in times)
    )


def test_the_worked_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs/guides/sizing.md").read_text("utf-8")
    options, command, output = re.search(EXAMPLE, guide, re.DOTALL).groups()
    Path("options.yaml").write_text(options)

    def printed(*more):
        return (
            CliRunner().invoke(app, [*shlex.split(command), *more], catch_exceptions=False).stdout
        )

    if (public := ROOT.parent / "shared/traces" / AZURE).exists():
        Path("code.csv").symlink_to(public)
        # A note is added once the prices are old.
        lines = [line.rstrip() for line in printed().splitlines() if "The date of" not in line]
        assert lines == output.splitlines()
    else:
        write_bursts(Path("code.csv"))
        found = json.loads(printed("--json"))
        # A burst's 80,000 tokens must be read within about four seconds.
        sizes = [each["fewest"] for each in found["options"]]
        assert [size["replicas"] for size in sizes] == [3, 2]
        assert [size["monthly_cost"] for size in sizes] == pytest.approx([4380, 4025.33], abs=0.01)
        assert found["cheapest"] == "Option B"
