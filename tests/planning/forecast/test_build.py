import dataclasses

import numpy as np
import polars as pl
import pytest

from sidecar.config import parse_config
from sidecar.planning.forecast.build import build
from sidecar.planning.forecast.events import KnownEvent
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.targets import StatedTargets
from sidecar.planning.simulate import EngineModel, Scenario, demand_of
from sidecar.planning.traces import ReadOptions, load_trace
from sidecar.planning.traces.trace import Gap
from tests.planning.forecast.generated import START, ZONE
from tests.planning.forecast.traces import office_rates, write_arrivals

DAY_S = 86_400
# One a minute, so that the busy replicas are the rate.
MODEL = EngineModel(service_s=60, cold_start_s=300)
PRICES = {"currency": "EUR", "as_of": "2026-01-01"}


@pytest.fixture
def forecast(tmp_path):
    def forecast(
        rates, *, gaps=(), change=lambda rows: rows, events=(), replicas=None, wait_s=5, **config
    ):
        file = write_arrivals(tmp_path / "trace.csv", rates)
        trace = load_trace([file], ReadOptions(timezone=ZONE))
        trace = dataclasses.replace(trace, gaps=gaps, requests=change(trace.requests))
        study = None
        if replicas:
            stated = StatedTargets(times={"wait": wait_s})
            scenario = Scenario(config=stated.applied(parse_config(config)), replicas=replicas)
            demand = demand_of(trace, scenario.config)
            study = Study(trace=trace, demand=demand, model=MODEL, scenario=scenario)
        return build(trace, events=events, study=study)[0]

    return forecast


def by_start(found):
    return {hour.start: hour for hour in found.hours}


def test_working_hours_stay_on_the_local_clock_when_it_changes(forecast):
    found = forecast(office_rates(38))
    hours = by_start(found)
    for day in ("2026-03-27T{}:00:00+01:00", "2026-03-30T{}:00:00+02:00"):
        rates = (hours[day.format(h)].requests_per_minute for h in ("08", "09", "16", "17"))
        assert [rate.expected for rate in rates] == [1, 4, 4, 1]
    nine = hours["2026-03-30T09:00:00+02:00"]
    assert nine.input_tokens_per_minute.expected == 400
    assert nine.output_tokens_per_minute.expected == 40
    weekend = max(found.quiet_windows, key=lambda window: window.hours)
    assert (weekend.start[:16], weekend.end[:16]) == ("2026-03-27T17:00", "2026-03-30T09:00")
    assert weekend.hours == 63
    assert not found.history_too_short


def test_growth_gives_the_date_when_capacity_runs_out(forecast, size_in_proportion):
    # The peak is 2.8 a minute by now, and rises by 0.2 a week. A third more comes in mid-April.
    size_in_proportion(3)
    found = forecast(office_rates(28, busy=2, weekly_rise=0.1), replicas=4)
    assert found.fits["requests"].method == "seasonal"
    assert "2026-04-05" < found.capacity.runs_out_at < "2026-04-25"
    assert found.capacity.may_run_out_at <= found.capacity.runs_out_at
    assert found.capacity.checked_until.startswith("2026-09")


def test_a_gap_is_not_zero_demand(forecast):
    rates = office_rates(14)
    rates[8 * 24 : 10 * 24] = 0
    tuesday = "2026-03-03T10:00:00+01:00"
    found = forecast(rates, gaps=(Gap(8 * DAY_S, 10 * DAY_S, "journal"),))
    assert by_start(found)[tuesday].requests_per_minute.expected == 4
    assert found.observed_hours == 12 * 24
    unmarked = forecast(rates)
    assert by_start(unmarked)[tuesday].requests_per_minute.expected == 0
    assert any("Nothing arrived for 2 days" in text for text in unmarked.warnings)


def test_a_past_event_is_not_learned_and_a_coming_one_is_applied(forecast):
    rates = office_rates(3) / 4
    rates[24:48] *= 5
    events = [
        KnownEvent("sale", START + DAY_S, START + 2 * DAY_S, None),
        KnownEvent("launch", START + 4 * DAY_S, START + 5 * DAY_S, 2),
    ]
    found = forecast(rates, events=events, replicas=1)
    usual, launch = (by_start(found)[f"2026-02-{d}T09:00:00+01:00"] for d in (19, 20))
    assert usual.replicas == found.capacity.replicas_for_observed_peak == 1
    assert (launch.busy_replicas.expected, launch.events) == (2, ["launch"])
    assert launch.scale_up_at == "2026-02-20T08:55:00+01:00"
    assert found.capacity.runs_out_at == launch.start
    dated = found.keda_triggers[-1]["metadata"]
    assert (dated["start"], dated["end"]) == ("55 7 20 2 *", "0 16 20 2 *")
    assert int(dated["desiredReplicas"]) == launch.replicas >= 2


def test_replicas_stay_until_the_queue_that_the_targets_allow_is_served(forecast):
    # Twelve hours of work come at 02:00, and may wait for nearly four.
    day = [0.05] * 2 + [12] + [0.05] * 21
    found = forecast(day * 3, replicas=3, wait_s=230 * 60)
    assert [hour.replicas for hour in found.hours[:9]] == [1, 1, 3, 3, 3, 3, 1, 1, 1]


@pytest.mark.parametrize(
    ("price", "schedule"),
    [({"gpu_hour": 2}, 2 * 351.1667), ({"purchase": {"price": 17_520, "life_years": 1}}, 2 * 672)],
)
def test_a_schedule_saves_rent_and_no_part_of_a_purchase(
    forecast, size_in_proportion, price, schedule
):
    size_in_proportion(4)
    # Each day has the warm minimum of two, and two more for an hour and five minutes.
    day = [0.05] * 9 + [4] + [0.05] * 14
    cost = forecast(
        day * 3, replicas=4, prices=PRICES | price, autoscaling={"min_replicas": 2}
    ).cost
    assert (cost.replica_hours, cost.fixed_replicas) == (pytest.approx(351.1667), 4)
    assert (cost.schedule, cost.fixed) == pytest.approx((schedule, 2 * 4 * 168))


def test_retries_are_not_demand_and_refused_requests_are(forecast):
    def change(requests):
        row = pl.int_range(pl.len())
        return requests.with_columns(
            root=row % 2 == 0,
            outcome=pl.when(row % 4 == 0).then(pl.lit("rejected")).otherwise(pl.lit("completed")),
            output_tokens=pl.when(row % 4 == 0).then(0).otherwise(10),
        )

    peak = forecast([4] * 3, change=change).observed_peak
    assert (peak["requests"], peak["output_tokens"]) == (2, 20)


def test_a_root_that_failed_has_the_lengths_of_its_retry(forecast):
    def change(requests):
        row = pl.int_range(pl.len())
        retry = row % 2 == 1
        return requests.with_columns(
            root=~retry,
            root_id=(row // 2).cast(pl.String),
            outcome=pl.when(retry).then(pl.lit("completed")).otherwise(pl.lit("rejected")),
            input_tokens=pl.when(retry).then(100),
            output_tokens=pl.when(retry).then(10).otherwise(0),
        )

    found = forecast([4] * 3, change=change)
    assert [found.observed_peak[name] for name in ("input_tokens", "output_tokens")] == [200, 20]
    assert not any("estimated" in note for note in found.notes)


def test_refused_batch_work_is_not_taken_for_short_chats(forecast):
    def change(requests):
        row = pl.int_range(pl.len())
        batch, refused = row % 2 == 1, row % 4 == 3
        return requests.with_columns(
            pl.when(batch).then(pl.lit("batch")).otherwise(pl.lit("chat")).alias("class"),
            outcome=pl.when(refused).then(pl.lit("rejected")).otherwise(pl.lit("completed")),
            input_tokens=pl.when(~refused).then(1),
            input_estimate=pl.when(refused).then(5000),
            output_tokens=pl.when(refused).then(0).when(batch).then(1000).otherwise(10),
        )

    found = forecast([4] * 3, change=change)
    peak = found.observed_peak
    assert (peak["input_tokens"], peak["output_tokens"]) == (5003, 2020)
    assert any(note.endswith("have an estimated one: 180.") for note in found.notes)


def test_level_demand_has_no_quiet_window_and_short_history_promises_little(forecast):
    found = forecast(np.full(3 * 24, 0.2), replicas=1)
    assert (found.quiet_windows, found.history_too_short) == ([], True)
    assert found.capacity.checked_until.startswith("2026-02-26")
