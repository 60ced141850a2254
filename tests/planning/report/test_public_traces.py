"""The command's figures, against the same worked out here with only the standard library."""

import bisect
import csv
import itertools
import json
import statistics
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from tests.programs import ROOT

AZURE, MOONCAKE = "AzureLLMInferenceTrace_code.csv", "conversation_trace.jsonl"


def public(name):
    file = ROOT.parent / "shared" / "traces" / name
    if not file.exists():
        pytest.skip(f"{name} is not in {file.parent}")
    return file


def report(*arguments):
    result = CliRunner().invoke(app, ["report", *map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def azure_rows():
    def microseconds(text):
        whole = datetime.fromisoformat(text[:19]).replace(tzinfo=UTC)
        return int(whole.timestamp()) * 10**6 + int(text[20:26])

    with public(AZURE).open(newline="") as file:
        return [(microseconds(t), int(i), int(o)) for t, i, o in list(csv.reader(file))[1:]]


def mooncake_lines():
    return [json.loads(line) for line in public(MOONCAKE).read_text().splitlines()]


def mooncake_rows():
    return [
        (r["timestamp"] * 1000, r["input_length"], r["output_length"]) for r in mooncake_lines()
    ]


@pytest.mark.parametrize(("name", "read"), [(AZURE, azure_rows), (MOONCAKE, mooncake_rows)])
def test_arrivals_and_lengths(name, read):
    times, inputs, outputs = map(sorted, zip(*read(), strict=True))
    found = report(public(name))

    def most_in(seconds):
        return max(bisect.bisect_left(times, t + seconds * 10**6) - n for n, t in enumerate(times))

    arrivals = found["arrivals"]
    assert (arrivals["count"], arrivals["peak_per_minute"]) == (len(times), most_in(60))
    assert arrivals["mean_per_minute"] == pytest.approx(len(times) * 60e6 / (times[-1] - times[0]))
    # Mooncake's clock ticks every 3 s.
    windows = (1, 10, 60, 600) if name == AZURE else (10, 60, 600)
    assert {p["window_s"]: p["count"] for p in arrivals["peaks"]} == {
        w: most_in(w) for w in windows
    }
    gaps = [b - a for a, b in itertools.pairwise(times)]
    gap_cv = pytest.approx(statistics.pstdev(gaps) / statistics.fmean(gaps))
    assert arrivals["burstiness"]["gap_cv"] == (gap_cv if name == AZURE else None)
    for side, values in (("input_tokens", inputs), ("output_tokens", outputs)):
        expected = {f"p{p}": values[-(-p * len(values) // 100) - 1] for p in (50, 90, 95, 99)}
        expected |= {"count": len(values), "mean": statistics.fmean(values), "max": values[-1]}
        assert found["demand"][side] == pytest.approx(expected)
    assert found["service"] is None


def test_mooncakes_shared_prefixes():
    seen, shared, lines = set(), 0, mooncake_lines()
    for line in lines:
        blocks = len(list(itertools.takewhile(seen.__contains__, line["hash_ids"])))
        shared += min(blocks * 512, line["input_length"])
        seen.update(line["hash_ids"])
    expected = shared / sum(line["input_length"] for line in lines)
    assert report(public(MOONCAKE))["demand"]["shared_prefix_share"] == pytest.approx(expected)


def test_halves_of_one_real_hour_do_not_drift_but_two_services_do():
    for name in (AZURE, MOONCAKE):
        assert not report(public(name), "--since", "+30m", "--against", "..+30m")["drift"][
            "drifted"
        ]
    assert report(public(AZURE), "--against", public(MOONCAKE))["drift"]["drifted"]
