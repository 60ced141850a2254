"""Four calls come at once, and each must start at once. So each needs a slot of its own."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.planning.plan import study
from tests.programs import ROOT

OPTIONS = """\
currency: EUR
as_of: 2026-12-01
options:
  - name: Small <b>
    prefill_rate: 1000
    token_time: 1s
    slots: 1
    gpu_hour: 1
  - name: Large
    prefill_rate: 1000
    token_time: 1s
    slots: 4
    gpus: 2
    purchase: {price: 26280, life_years: 3}
    energy: {per_kwh: 0.25, gpu_watts: 400, other_watts: 200}
    upkeep_per_month: 365
  - name: Slow
    prefill_rate: 1
    token_time: 1s
    slots: 4
    gpu_hour: 0.01
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "_MOST_SEEDS", 1)
    Path("t.csv").write_text("time_s,input_tokens,output_tokens\n" + "0.5,100,10\n" * 4)
    Path("quotes").mkdir()


def run(*flags, options=OPTIONS):
    Path("quotes/o.yaml").write_text(options, "utf-8")
    command = ["plan", "t.csv", "--options", "quotes/o.yaml", "--first-token", "2s", *flags]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def as_json(*flags, **options):
    result = run("--json", *flags, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_each_is_sized_and_priced():
    found = as_json()
    small, large, slow = found["options"]
    assert [small["fewest"][key] for key in ("replicas", "gpus", "monthly_cost")] == [4, 4, 2920]
    # 1.00 an hour for the hardware, 0.25 for energy and 0.50 for upkeep.
    assert [large["fewest"][key] for key in ("replicas", "gpus", "monthly_cost")] == [1, 2, 1277.5]
    assert (large["fewest"]["on_time"], large["fewest"]["wait_p95"]) == (1, 0)
    # A fifth call would have to wait, and 4.5 are rounded to four.
    assert 1 < large["growth"] < 1.125
    assert (slow["meets_targets"], slow["missed_even_alone"]) == (False, {"first_token": 1})
    assert found["cheapest"] == "Large"
    assert found["break_even"] == [
        {
            "buy": "Large",
            "rent": "Small <b>",
            "months": pytest.approx(26280 / (2920 - 0.75 * 730)),
            "life_months": 36,
            "hours_a_month": pytest.approx((730 + 365) / (4 - 0.25)),
        }
    ]


@pytest.mark.parametrize(
    ("rent", "words"), [("0.4", "after 42.4 months"), ("0.1", "never beats renting")]
)
def test_a_low_rent_wins(rent, words):
    text = run(options=OPTIONS.replace("gpu_hour: 1\n", f"gpu_hour: {rent}\n")).stdout
    assert text.startswith("Small <b> is the cheapest")
    assert words in text
    assert "hours of use" not in text


def test_the_scenario_holds_for_every_option():
    text = run("--demand", "2", "--one-down", "--html", "o.html").stdout
    assert text.startswith("Large is the cheapest that meets the targets: 3 replicas for 3,832 EUR")
    assert "assumes 2 times the demand; one replica down; the engine stated for" in text
    page = Path("o.html").read_text()
    assert "On time by monthly cost" in page
    assert "Small <b>" not in page


def test_an_option_that_cannot_be_judged_is_not_the_cheapest():
    found = as_json(options=OPTIONS + "  - {name: Vague, service_rate: 100/s, gpu_hour: 0.01}")
    assert (found["cheapest"], found["options"][3]["meets_targets"]) == ("Large", None)


def test_a_calibration_is_found_beside_the_file():
    shutil.copy(ROOT / "tests/planning/calibrate/llama-server.db", "quotes/j.db")
    head = OPTIONS[: OPTIONS.index("  - name")]
    (found,) = as_json(options=head + "  - {name: A, calibrate: j.db, gpu_hour: 1}")["options"]
    assert (found["meets_targets"], found["is_stated"]) == (True, False)
    # That journal's engine slowed threefold part of the way through.
    assert "off when tested" in found["assumptions"][0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gpu_hour: 1", "gpu_hours: 1", "o.yaml:8: options[0].gpu_hours: unknown key; did you"),
        ("gpu_hour: 1", "gpu_hour: 1,50", "o.yaml:8: options[0].gpu_hour: '1,50' is not"),
        ("    gpu_hour: 1\n", "", "o.yaml:4: options[0]: needs gpu_hour or purchase"),
        ("gpus: 2", "gpu_hour: 2", "o.yaml:14: options[1].purchase: cannot go with gpu_hour"),
        ("    slots: 1\n", "", "o.yaml:4: options[0]: prefill_rate needs slots"),
        (
            "name: Slow",
            "name: large\N{NO-BREAK SPACE}",
            "o.yaml:17: options[2].name: 'large' names two",
        ),
        ("EUR", "12", "o.yaml:1: currency: write a short name"),
        ("as_of: 2026-12-01\n", "", "o.yaml: needs the key 'as_of'"),
        (
            "options:",
            "options:\n  - {name: A, calibrate: no.db, gpu_hour: 1}",
            "o.yaml:4: options[0]: quotes/no.db",
        ),
        (
            "options:",
            "options:\n  - {name: A, gpu_hour: 1}",
            "o.yaml:4: options[0]: the trace does not say",
        ),
    ],
)
def test_an_error_names_the_file_line_and_key(old, new, message):
    result = run(options=OPTIONS.replace(old, new))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("flags", ["--replicas 2", "--slots 2", "--html quotes/o.yaml"])
def test_flags_that_would_be_ignored_or_destroy_it_are_refused(flags):
    result = run(*flags.split())
    assert result.exit_code == 2
    assert flags.split()[0] in result.stderr


def test_a_token_time_in_whole_numbers_needs_its_unit():
    result = run(options=OPTIONS.replace("token_time: 1s", "token_time: 25"))
    assert "o.yaml:6: options[0].token_time: 25 needs a unit, such as 25ms" in result.output


@pytest.mark.parametrize("day", ["2026/12/01", "1 Dec 2026", "December 1, 2026"])
def test_a_date_that_leaves_no_doubt_may_be_spelt_another_way(day):
    assert "at prices of 2026-12-01" in run(options=OPTIONS.replace("2026-12-01", day)).stdout
