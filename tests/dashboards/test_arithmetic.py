"""The figures over hours of written-out samples, one a minute, under `promtool test rules`."""

import json

import pytest

from sidecar.telemetry.catalogue import PREFIX
from tests.alerts.rules import program, run
from tests.dashboards.boards import BOARDS, find, interpolate, shown

BUDGET, ON_TIME = "Error budget left, $period", "On time, in this range"
GOAL = "Goal, last 5 minutes"
CHAT = '{class="chat"}'


def samples(name, values, job="a", instance="1", **labels):
    labels = {"job": job, "instance": instance, "class": "chat"} | labels
    text = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{PREFIX}{name}{{{text}}}", "values": values}


def sidecar(goal, met, missed, **where):
    return [
        samples("slo_goal_ratio", goal, **where),
        samples("slo_verdicts_total", met, objective="on_time", verdict="met", **where),
        samples("slo_verdicts_total", missed, objective="on_time", verdict="missed", **where),
    ]


@pytest.fixture
def expect(tmp_path):
    def expect(inputs, at, board, title, values, **chosen):
        query = interpolate(find(board, title)["targets"][0]["expr"], BOARDS[board], **chosen)
        wanted = [{"labels": k, "value": round(v * 1e6, 0)} for k, v in values.items()]
        check = {"expr": f"round(1e6 * ({query}))", "eval_time": at, "exp_samples": wanted}
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
        (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
        run(program("promtool"), "test", "rules", tmp_path / "test.yml")

    return expect


def test_the_budget_comes_from_counts_and_outlasts_a_quiet_spell(expect):
    day = sidecar("0.95x122", "0 500x121", "0x121 10")
    expect(day, "122m", "service-level", BUDGET, {CHAT: 1 - 10 / 510 / 0.05})
    expect(day, "60m", "service-level", "Goal, last 5 minutes", {})


def test_a_restart_or_a_replaced_pod_does_not_refill_the_budget(expect):
    restarted = sidecar("0.9x30", "0 90 0 100x27", "0 10 0x28")
    expect(restarted, "30m", "service-level", BUDGET, {CHAT: 0.5})
    gone = sidecar("0.9x2 stale", "0 90 90 stale", "0 10 10 stale", instance="old")
    # Prometheus stretches a series that ends early by half an interval: here by a quarter.
    new = sidecar("0.9x30", "0 125x29", "0x30")
    expect(gone + new, "30m", "service-level", BUDGET, {CHAT: 0.5})


def test_a_fleet_is_weighted_by_requests_and_each_job_keeps_its_goal(expect):
    fleet = sidecar("0.9x1", "0 980", "0 10") + sidecar("0.9x1", "0 0", "0 10", instance="2")
    expect(fleet, "1m", "service-level", ON_TIME, {CHAT: 0.98})
    expect(fleet, "1m", "service-level", BUDGET, {CHAT: 0.8})
    fleet += sidecar("0.99x1", "0 995", "0 5", job="strict")
    expect(fleet, "1m", "service-level", BUDGET, {CHAT: 0.5})
    expect(fleet, "1m", "service-level", BUDGET, {CHAT: 0.8}, job="a")


@pytest.mark.parametrize(
    ("met", "missed", "unmeasured", "figure", "words"),
    [
        (0, 0, 100, -1e17, ("Unmeasured", "orange")),
        (50, 0, 50, -1e17, ("Unmeasured", "orange")),
        (95, 0, 5, 0, ("Met", "green")),
        (8, 2, 90, 2, ("Missed", "red")),
    ],
)
def test_the_unmeasured_are_not_on_time_and_hide_no_miss(
    expect, met, missed, unmeasured, figure, words
):
    inputs = sidecar("0.9x1", f"0 {met}", f"0 {missed}")
    labels = {"objective": "on_time", "verdict": "unmeasured"}
    inputs.append(samples("slo_verdicts_total", f"0 {unmeasured}", **labels))
    expect(inputs, "1m", "service-level", ON_TIME, {CHAT: met / 100})
    expect(inputs, "1m", "service-level", GOAL, {CHAT: figure})
    assert shown(find("service-level", GOAL), figure) == words
    left = figure if figure < 0 else 1 - figure
    expect(inputs, "1m", "service-level", BUDGET, {CHAT: left})
    assert (shown(find("service-level", BUDGET), left)[0] == "Unmeasured") == (figure < 0)


def test_exactly_the_goal_meets_it():
    goal = find("service-level", "Goal, last 5 minutes")
    assert shown(goal, (10 / 100) / (1 - 0.9))[0] == "Met"
    assert shown(goal, (1001 / 10_000) / (1 - 0.9))[0] == "Missed"


@pytest.mark.parametrize(
    ("ended_a_minute", "seconds"), [(90, 60), (60, -1), (30, -1)], ids=["drains", "holds", "grows"]
)
def test_time_to_clear(expect, ended_a_minute, seconds):
    inputs = [
        samples("arrivals_total", "0+60x10"),
        samples("outcomes_total", f"0+{ended_a_minute}x10"),
        samples("in_flight_requests", "10x10", phase="queued"),
        samples("in_flight_requests", "28x10", phase="awaiting_output"),
        samples("engine_waiting_requests", "20x10"),
    ]
    expect(inputs, "10m", "capacity", "Backlog clears in", {"{}": seconds})


def test_rates_are_in_their_units(expect):
    inputs = [samples("arrivals_total", "0+12x10")] + [
        samples("tokens_total", "0+600x10", type=kind)
        for kind in ("input_uncached", "output_answer", "output_reasoning")
    ]
    expect(inputs, "10m", "capacity", "Last 5 minutes", {"{}": 12})
    expect(inputs, "10m", "capacity", "Output, last 5 minutes", {"{}": 20})
    charge = [samples("overflow_charge_total", "0+0.5x10", currency="USD")]
    expect(charge, "10m", "capacity", "Overflow charge", {'{currency="USD"}': 30})


USD = '{currency="USD"}'
COSTS = {
    "Cost in this range": 40,
    "Cost of idle time": 10,
    "Cost of wasted work": 5,
    "Cost per request": 0.4,
    "Cost per on-time result": 0.5,
    "Cost per task": 1.6,
    "Cost per million tokens": 200,
}


def traffic(**where):
    """In ten minutes: 100 requests, 80 on time, 200,000 tokens, a quarter of the work wasted."""
    return [
        samples("arrivals_total", "0+10x10", **where),
        samples("slo_verdicts_total", "0+8x10", objective="on_time", verdict="met", **where),
        samples("slo_verdicts_total", "0+2x10", objective="on_time", verdict="missed", **where),
        samples("input_length_tokens_sum", "0+15000x10", **where),
        samples("output_length_tokens_sum", "0+5000x10", **where),
        samples("task_calls_sum", "0+4x10", **where),
        samples("task_calls_count", "0+1x10", **where),
        samples("phase_seconds_total", "0+30x10", phase="generation", **where),
        samples("phase_seconds_total", "0+10x10", phase="prefill", **where),
        samples("phase_seconds_total", "0+99x10", phase="queue", **where),
        samples("wasted_seconds_total", "0+10x10", **where),
        samples("overflow_charge_total", "0+1x10", currency="USD", **where),
    ]


def spending(currency="USD", **where):
    return [
        samples("cost_total", values, state=state, currency=currency, **where)
        for state, values in (("busy", "0+2x10"), ("idle", "0+1x10"))
    ]


@pytest.mark.parametrize(("title", "value"), COSTS.items())
def test_a_cost_is_of_the_sidecars_that_have_prices_and_never_a_false_zero(expect, title, value):
    expect(traffic() + spending() + traffic(instance="2"), "10m", "capacity", title, {USD: value})
    expect(traffic(), "10m", "capacity", title, {})


def test_currencies_are_never_added(expect):
    fleet = traffic() + spending() + traffic(job="b")[:-1] + spending("EUR", job="b")
    expect(fleet, "10m", "capacity", "Cost per request", {USD: 0.4, '{currency="EUR"}': 0.3})


def test_a_teams_share_is_of_all_the_waiting_whichever_team_is_chosen(expect):
    def caused(team, values, **where):
        return samples("team_caused_wait_seconds_total", values, team=team, **where)

    title, rag = "Caused the most waiting", '{team="rag"}'
    fleet = [caused("rag", "0 50"), caused("rag", "0 30", instance="2"), caused("idle", "0 0")]
    fleet += [caused("chat", "0 5"), caused("nobody", "0 15")]
    shares = {rag: 0.8, '{team="nobody"}': 0.15, '{team="chat"}': 0.05}
    expect(fleet, "1m", "teams", title, shares)
    expect(fleet, "1m", "teams", title, {rag: 0.8}, team="rag")
    expect([caused("rag", "7 7")], "1m", "teams", title, {})


def test_a_teams_unmeasured_requests_are_not_on_time_and_a_quiet_team_has_no_share(expect):
    counts = {"rag": ("0 6", "0 1", "0 3"), "quiet": ("4 4", "0 0", "0 0")}
    inputs = [
        samples("team_verdicts_total", values, team=team, verdict=verdict)
        for team, each in counts.items()
        for verdict, values in zip(("met", "missed", "unmeasured"), each, strict=True)
    ]
    expect(inputs, "1m", "teams", "Least often on time", {'{team="rag"}': 0.6})


def test_an_incident_between_two_points_of_a_long_range_is_marked(tmp_path):
    board = BOARDS["wait"]
    [annotation] = board["annotations"]["list"]
    query = f"count({interpolate(annotation['expr'], board, __interval='10m')})"
    checks = [
        {"expr": query, "eval_time": at, "exp_samples": found}
        for at, found in (("0m", []), ("10m", [{"value": 1}]), ("20m", []))
    ]
    inputs = [samples("incident_info", "_x3 1x1 stale", cause="demand")]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    run(program("promtool"), "test", "rules", tmp_path / "test.yml")
