"""A replica serves one call in 10 s and costs 6 an hour. Each call has 1,000 + 100 tokens."""

import dataclasses
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.config import parse_config
from sidecar.planning.pages.plan import document
from sidecar.planning.plan import deployments, totals, what_ifs
from sidecar.planning.plan import study as studies
from sidecar.planning.plan.result import build
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.targets import StatedTargets
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate
from sidecar.planning.traces import trace_from_records
from tests.planning.report.made import served

PRICES = {"currency": "USD", "as_of": "2025-01-01", "gpu_hour": 3, "gpus": 2}
# One at a time for an hour, with four more at once in the middle.
ONE_BURST = sorted([*range(0, 3600, 10), *[1800.5] * 4])
# Always two at once, and five in the middle.
TWO_AND_A_BURST = sorted([*range(0, 3600, 10), *range(0, 3600, 10), *[1800.5] * 3])


def overflow(per_call):
    price = {"input_per_million": 500 * per_call, "output_per_million": 5000 * per_call}
    return {
        "url": "http://127.0.0.1:9",
        "when_wait_exceeds": 1,
        "data_boundary": {"classes": ["interactive"], "tenants": "any"},
        "models": {"a": "b"},
        "price": price | {"currency": "USD", "as_of": "2025-01-01"},
        "daily_cap": "none",
        "reviewed_as_substitute": True,
    }


def study_of(times, **settings):
    strict = {"interactive": {"goal": 0.999}}
    config = parse_config({"prices": PRICES, "classes": strict} | settings)
    # Only those that a service rate can judge.
    config = StatedTargets(times={} if "classes" in settings else {"wait": 5}).applied(config)
    each = {"class": "interactive", "input_tokens": 1000, "output_tokens": 100}
    demand = Demand.of_columns(
        at=[float(t) for t in times], **{k: [v] * len(times) for k, v in each.items()}
    )
    return Study(
        trace=trace_from_records([served(0)]),
        demand=demand,
        model=EngineModel(service_s=9.999),
        scenario=Scenario(config=config),
    )


def compare_deployments(study):
    return deployments.compare_deployments(study, study.scenario.config.prices)


def cost_answer(study):
    return next(s for s in document(build(study)).sections if s.title == "Cost").blocks[0].text


def by_name(compared):
    return {each.name: each for each in compared.deployments}


def costs(each):
    return each.replicas, each.serving_cost, each.spare_cost, each.overflow_cost, each.total


def test_a_worked_example():
    compared = compare_deployments(study_of(ONE_BURST, overflow=overflow(0.25)))
    found = by_name(compared)
    assert {name: costs(each) for name, each in found.items()} == {
        "one_server": pytest.approx((1, 6, 0, 0, 6), rel=1e-4),
        "fewest_servers": pytest.approx((5, 30, 0, 0, 30), rel=1e-4),
        "redundant_servers": pytest.approx((6, 30, 6, 0, 36), rel=1e-4),
        "hybrid_overflow": pytest.approx((1, 6, 0, 1, 7), rel=1e-4),
    }
    assert [each.meets_targets for each in found.values()] == [False, True, True, True]
    assert [d.meets_targets_with_one_down for d in found.values()] == [False, False, True, True]
    assert found["hybrid_overflow"].per_on_time_result == pytest.approx(7 / 364, rel=1e-4)
    assert compared.cheapest == compared.cheapest_with_one_down == "hybrid_overflow"


def test_a_dear_overflow_loses():
    compared = compare_deployments(study_of(ONE_BURST, overflow=overflow(100)))
    assert (compared.cheapest, compared.cheapest_with_one_down) == (
        "fewest_servers",
        "redundant_servers",
    )


def test_the_hybrid_keeps_the_replicas_that_pay_for_themselves():
    compared = compare_deployments(study_of(TWO_AND_A_BURST, overflow=overflow(0.25)))
    hybrid = by_name(compared)["hybrid_overflow"]
    assert costs(hybrid) == pytest.approx((2, 12, 0, 0.75, 12.75), rel=1e-4)


def test_an_overflow_with_no_price_is_not_free():
    study = study_of(ONE_BURST)
    compared = compare_deployments(study)
    assert by_name(compared)["hybrid_overflow"].total is None
    assert compared.cheapest == "fewest_servers"
    # It saves 24, on 4,400 tokens.
    assert "It would be cheapest below 5,455 USD for a million tokens." in compared.notes
    hybrid = study.scenario.with_overflow(1, 1)
    assert totals.totals_of(study, hybrid.but(replicas=5)).charge(study) == 0
    assert totals.totals_of(study, hybrid).charge(study) is None


def test_an_overflow_cannot_be_priced_without_lengths():
    study = study_of(ONE_BURST, overflow=overflow(0.25))
    study = dataclasses.replace(study, demand=dataclasses.replace(study.demand, has_lengths=False))
    compared = compare_deployments(study)
    assert by_name(compared)["hybrid_overflow"].total is None
    assert "no lengths" in compared.notes[-1]


def test_a_large_demand_is_priced_over_its_whole_period(monkeypatch):
    monkeypatch.setattr(studies, "STRETCH_CALLS", 200)
    whole = compare_deployments(study_of(TWO_AND_A_BURST, overflow=overflow(0.25)))
    assert by_name(whole)["hybrid_overflow"].total == pytest.approx(12.75, rel=1e-4)
    monkeypatch.setattr(totals, "CALLS", 300)
    sampled = compare_deployments(study_of(TWO_AND_A_BURST, overflow=overflow(0.25)))
    assert by_name(sampled)["redundant_servers"].total == pytest.approx(36, rel=0.01)
    assert by_name(sampled)["hybrid_overflow"].overflow_cost == pytest.approx(0.75)
    assert "estimated" in "".join(sampled.notes)


def test_targets_that_nothing_meets_are_not_blamed_on_prices():
    hopeless = study_of([0, 20], classes={"interactive": {"targets": {"completion": "1s"}}})
    answer = cost_answer(hopeless)
    assert answer.endswith("meets the targets: none. With one replica down too: none.")


def test_a_remedys_overflow_grows_with_the_calls_and_not_with_quiet_hours(monkeypatch):
    monkeypatch.setattr(studies, "STRETCH_CALLS", 300)
    # Two at once for 1,500 s, of which one overflows, and then ten hours with a single call.
    times = sorted([*range(0, 1500, 10), *range(0, 1500, 10), 36_000])
    study = study_of(times, overflow=overflow(0.25), admission={"max_concurrency": 1})
    remedy = remedy_of(study)
    assert remedy.cost == pytest.approx(10 * 6 + 150 * 0.25, rel=0.01)


def test_the_command_prices_remedies_and_deployments(tmp_path):
    trace, config = tmp_path / "trace.csv", tmp_path / "config.yaml"
    trace.write_text("arrival_s,input_tokens,output_tokens\n" + "0,9,9\n" * 3 + "3590,9,9\n")
    config.write_text(json.dumps({"prices": PRICES}))
    command = ["plan", str(trace), "--service-rate", "6/min", "--json"]
    result = CliRunner().invoke(app, [*command, "--config", str(config)])
    assert result.exit_code == 0, result.output
    plan = json.loads(result.stdout)
    remedy = plan["answers"]["remedies"][0]
    assert (remedy["replicas"], remedy["cost"]) == pytest.approx((3, 18))
    assert [each["total"] for each in plan["cost"]["deployments"][:3]] == pytest.approx([6, 18, 24])
    assert json.loads(CliRunner().invoke(app, command).stdout)["cost"] is None


def a_rush_among_quiet_hours(quiet):
    """Two at once for 1,500 s, of which 150 overflow from one replica. The rest come alone."""
    rush = [*range(0, 1500, 10)] * 2
    return sorted([*range(0, quiet * 20, 20), *(quiet * 20 + at for at in rush)])


def remedy_of(study):
    return what_ifs._priced(study, what_ifs.Change("overflow", "", study.scenario), 1)


@pytest.fixture(params=["simulated whole", "estimated"])
def large(request, monkeypatch):
    """Makes 3,000 calls too many to search, and then also too many to add up."""
    monkeypatch.setattr(studies, "STRETCH_CALLS", 300)
    if request.param == "estimated":
        monkeypatch.setattr(totals, "CALLS", 2000)


def test_quiet_hours_are_not_charged_at_the_rate_of_the_rush(large):
    limit = {"max_concurrency": 1}
    study = study_of(a_rush_among_quiet_hours(2700), overflow=overflow(0.25), admission=limit)
    remedy = remedy_of(study)
    assert remedy.cost - remedy.replica_hours * 6 == pytest.approx(150 * 0.25, rel=0.1)
    assert remedy.overflowed_share == pytest.approx(150 / 3000, rel=0.1)


def test_deployments_are_chosen_and_priced_on_quiet_hours_too(large):
    compared = compare_deployments(
        study_of([*a_rush_among_quiet_hours(2700), 55_490], overflow=overflow(0.25))
    )
    hybrid, one = (by_name(compared)[name] for name in ("hybrid_overflow", "one_server"))
    assert (hybrid.replicas, compared.cheapest) == (1, "hybrid_overflow")
    assert hybrid.overflowed_tokens == pytest.approx(151 * 1100, rel=0.1)
    assert hybrid.overflowed_share == pytest.approx(151 / 3001, rel=0.1)
    assert hybrid.per_on_time_result == pytest.approx(hybrid.total / 3001, rel=0.01)
    # An estimate cannot follow one server's backlog through the rush.
    assert one.on_time == (None if one.estimated else pytest.approx(0.9, abs=0.01))


def test_the_hybrid_does_not_keep_replicas_that_pay_only_in_the_rush(large):
    # A second replica costs 92, and would save 37.50 of the overflow's charge.
    times = sorted([*a_rush_among_quiet_hours(2700), *[55_000.5] * 3])
    compared = compare_deployments(study_of(times, overflow=overflow(0.25)))
    assert by_name(compared)["hybrid_overflow"].replicas == 1


def test_an_estimate_agrees_with_the_whole_demand_through_a_busy_day(monkeypatch):
    monkeypatch.setattr(totals, "CALLS", 4000)
    load = 0.75 + 0.6 * np.sin(np.arange(12_000) / 12_000 * 2 * np.pi)
    study = study_of(np.random.default_rng(1).exponential(2.5 / load).cumsum())
    hybrid = study.scenario.with_overflow(5, 1).but(replicas=4)
    found, run = totals.totals_of(study, hybrid), simulate(study.demand, hybrid, study.model)
    assert found.estimated
    assert found.overflowed == pytest.approx(run.calls["overflowed"].sum(), rel=0.1)


def test_an_overflow_that_begins_only_after_a_long_wait_is_not_missed(monkeypatch):
    monkeypatch.setattr(studies, "STRETCH_CALLS", 300)
    monkeypatch.setattr(totals, "CALLS", 1000)
    # A quarter more than it can serve. No stretch alone would build up 4 minutes of waiting.
    study = study_of(range(0, 16_000, 8), classes={"interactive": {"targets": {"wait": "1h"}}})
    found = totals.totals_of(study, study.scenario.with_overflow(240, 1))
    assert found.overflowed == pytest.approx(400 - 24, abs=5)
