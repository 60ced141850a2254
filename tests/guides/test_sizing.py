"""The guide to sizing and buying. Its download needs the internet, so the trace is put in place."""

import re

import pytest

from tests.guides.shell import Shell, commands_of
from tests.planning.report.test_public_traces import AZURE
from tests.programs import ROOT

HEADER = "time_s,input_tokens,output_tokens\n"
download, size, compare, grow, replay, accept = commands_of("sizing")


def words_of(text):
    """A line at a time, without the port, which the shell changes."""
    return [re.sub(r"(127\.0\.0\.1):\d+", r"\1", line).split() for line in text.splitlines()]


def test_the_public_trace_gives_what_the_guide_shows(tmp_path):
    if not (public := ROOT.parent / "shared/traces" / AZURE).exists():
        pytest.skip("the public trace is not beside the checkout")
    assert AZURE in download
    (tmp_path / "code.csv").symlink_to(public)
    guide = (ROOT / "docs/guides/sizing.md").read_text()
    shown = re.findall(r"^```text\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    with Shell(tmp_path) as shell:
        for commands, output in zip((size, compare, grow, accept), shown, strict=True):
            printed = words_of(shell.run(commands))
            assert [line for line in words_of(output) if line not in printed] == []


def test_bursts_lead_to_a_choice_between_the_options(tmp_path):
    times = (number // 40 * 60 + number % 40 / 20 for number in range(400))
    (tmp_path / "code.csv").write_text(HEADER + "".join(f"{at},2000,20\n" for at in times))
    with Shell(tmp_path) as shell:
        printed = shell.run(compare)
    # A burst's 80,000 tokens must be read within about four seconds.
    assert re.search(r"Option A +met +3 +3 .* 4,380", printed)
    assert "Option B is the cheapest that meets the targets: 2 replicas for 4,025 USD" in printed


def test_the_replay_gives_a_journal_to_calibrate_on(tmp_path):
    rows = (f"{number / 40},{100 + 20 * number},{5 + number % 7}\n" for number in range(30))
    (tmp_path / "code.csv").write_text(HEADER + "".join(rows))
    with Shell(tmp_path) as shell:
        shell.run(
            "sidecar fake-engine --listen 127.0.0.1:8000 &\n"
            "until curl -sf 127.0.0.1:8000/health; do sleep 0.1; done"
        )
        # A busy machine may send late, which fails the command and still leaves its journal.
        shell.run(f"{replay.strip()} || test $? = 1")
        stated = r"    prefill_rate: 20000\n.*\n.*\n"
        printed = shell.run(re.sub(stated, "    calibrate: option-b.db\n", compare))
    assert re.search(r"Option B +met +1 ", printed)
    assert "the engine stated for Option A." in printed
