"""Each figure is the same in every place that gives it, and is the right one."""

from itertools import product

import msgspec
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.config import parse_config
from sidecar.demo.summary import DemoStatistics
from sidecar.ledger.percentiles import FIELDS, FROM_SUBMISSION, Percentile, rank_lineages
from sidecar.ledger.waste import is_wasted
from sidecar.planning.cost.observed import observed_cost
from sidecar.planning.cost.sidecars import ENDED_AT, sidecars_of
from sidecar.planning.pages.replay import summarise_replay
from sidecar.planning.ramp.stage import judge
from sidecar.planning.replay.result import CallResult, RunResult, SendLag
from sidecar.planning.replay.schedule import ScheduledCall
from sidecar.planning.report.service import Timing, summarise
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate
from sidecar.planning.simulate.run import finite
from sidecar.planning.traces import trace_from_records
from sidecar.planning.traces.work import WASTED, WORK_BEGAN_AT
from sidecar.record import Cause, Outcome, Record, WaitSource
from tests.journal.feed import DETAIL, record
from tests.planning.cost.test_observed import PRICES
from tests.planning.report.made import population, served, unserved
from tests.wire import delta

CALL = ScheduledCall(class_name="interactive", input_tokens=1, output_tokens=1)


def p95_in_each_place(lineages, measure):
    """Of the report, a replay, the demo and a ramp, which gives no wait."""
    records = [attempt for attempts in lineages for attempt in attempts]
    calls = [
        CallResult(call=CALL, job=job, due_s=0, ended_s=attempts[-1].ended_s, records=attempts)
        for job, attempts in enumerate(lineages)
    ]
    run = RunResult(duration_s=100, calls=calls, send_lag=SendLag.of([0], 1))
    replayed = summarise_replay(run, parse_config({}), 1).service
    demo = DemoStatistics(["interactive"])
    for each in records:
        demo.request_ended(each, DETAIL)
    found = {
        "report": summarise(population(records)).overall.timings[measure].p95.reached_in,
        "replay": replayed.overall.timings[measure].p95.reached_in,
        "demo": demo.by_class()["interactive"].times[FIELDS[measure]].p95,
    }
    if measure != "wait":
        stage = judge(run, "search", "concurrency", 1, {"interactive": 0.9})
        found["ramp"] = getattr(stage, f"{measure}_p95_s")
    return found


# One slot serves 40 calls that came together, for a second each. The rest of them are shed.
@pytest.mark.parametrize(("shed", "wait"), [(0, 37), (2, 37), (3, None), (30, None)])
@pytest.mark.parametrize("measure", ["wait", "first_token", "completion"])
def test_shedding_cannot_improve_a_percentile_anywhere(shed, wait, measure):
    lineages = [[served(n, wait=n, prefill=0.25, generation=0.75)] for n in range(40 - shed)]
    lineages += [[unserved(n, Outcome.REJECTED, after=0.0)] for n in range(40 - shed, 40)]
    found = p95_in_each_place(lineages, measure)
    config = parse_config({"admission": {"max_concurrency": 1, "max_queue": 39 - shed}})
    model = EngineModel(prefill_base_s=0.25, step_s=(0.75,))
    demand = Demand.of_columns(at=[0] * 40, output_tokens=[2] * 40)
    run = simulate(demand, Scenario(config=config, client_retries=0), model)
    assert run.outcomes.get("rejected", 0) == shed
    found["simulator"] = finite(run.percentile(measure, 0.95))
    right = wait and wait + {"wait": 0, "first_token": 0.25, "completion": 1}[measure]
    assert found == pytest.approx(dict.fromkeys(found, right), abs=1e-3)


def test_a_retried_call_ranks_once_and_a_callers_mistake_not_at_all():
    cut = served(0, wait=1, prefill=1, outcome=Outcome.UPSTREAM_ERROR, final_s=None)
    again = served(5, wait=6, prefill=1, generation=2, root_id="r0", attempt=2, before_s=5.0)
    lineages = [[cut, again], [unserved(9, Outcome.CLIENT_ERROR)]]
    for measure, right in (("wait", 1), ("first_token", 2), ("completion", 9)):
        assert set(p95_in_each_place(lineages, measure).values()) == {right}


TIME = st.none() | st.sampled_from([0.0, 1.0, 2.5, 7.0])
ATTEMPT = st.fixed_dictionaries(
    {
        "outcome": st.sampled_from(Outcome),
        "cause": st.sampled_from([None, None, Cause.EMPTY, Cause.MODEL_LOAD]),
        "stream": st.booleans(),
        "ended_s": st.sampled_from([3.0, 8.0]),
        **{FIELDS[measure]: TIME for measure in FROM_SUBMISSION},
    }
)


@settings(max_examples=40)
@given(st.lists(st.lists(ATTEMPT, min_size=1, max_size=3), min_size=1, max_size=12))
def test_records_and_a_reports_frames_rank_alike(drawn):
    lineages = [
        [record(10 * n + k, root_id=f"r{10 * n}", **fields) for k, fields in enumerate(attempts)]
        for n, attempts in enumerate(drawn)
    ]
    timings = summarise(population([each for own in lineages for each in own])).overall.timings
    for measure in FROM_SUBMISSION:
        assert Timing.of(rank_lineages(measure, lineages)) == timings[measure]


def test_those_who_left_rank_before_those_who_failed():
    lineages = [[served(0)], [unserved(1, Outcome.REJECTED)], [unserved(2, Outcome.ABANDONED, 9)]]
    ranking = rank_lineages("wait", lineages)
    assert [ranking.percentile(rank / 3) for rank in (1, 2, 3)] == [
        Percentile(0.1, "exact"),
        Percentile(9, "at_least"),
        Percentile(None, "never"),
    ]


async def records_of(rig):
    return msgspec.convert(await rig.records(), list[Record])


async def wasted_seconds(rig):
    """In the metrics, and in a report at a price of one for each second."""
    everyone = population(await records_of(rig))
    trace, end = everyone.trace, everyone.end
    cost = observed_cost(trace, sidecars_of(trace, end), end, rig.sidecar.config.prices)
    return (await rig.scrape())("wasted_seconds_total"), cost.by_use.wasted


async def test_a_stream_given_up_before_its_first_token_wasted_its_whole_time(rig):
    await rig.start(prices=PRICES)
    client, _ = await rig.open_stream()
    rig.clock.advance(10)
    client.close()
    assert await wasted_seconds(rig) == pytest.approx((10, 10))


@pytest.mark.parametrize(
    ("status", "message", "wasted"), [(500, "out of memory", 10), (503, "Loading model", 0)]
)
async def test_an_error_is_waste_if_the_engine_took_the_request_on(rig, status, message, wasted):
    await rig.start(prices=PRICES)
    client, call = await rig.chat()
    rig.clock.advance(10)
    call.respond({"error": {"message": message}}, status)
    await client.whole()
    assert await wasted_seconds(rig) == pytest.approx((wasted, wasted))


def test_records_and_a_reports_frames_find_the_same_waste():
    kinds = product(Outcome, [None, *Cause], WaitSource, [None, "engine"])
    times = {"before_s": 1.0, "upload_s": 0.5, "queue_s": 2.0, "engine_wait_s": 3.0, "ended_s": 9.0}
    records = [
        record(n, outcome=outcome, cause=cause, engine_wait_source=source, upstream=to, **times)
        for n, (outcome, cause, source, to) in enumerate(kinds)
    ]
    wasted = pl.when(WASTED).then(ENDED_AT - WORK_BEGAN_AT).otherwise(0.0)
    found = trace_from_records(records).requests.select(wasted).to_series().to_list()
    assert found == [each.work_seconds() * is_wasted(each) for each in records]
    assert set(found) == {0, 2.5, 5.5}


async def overdue(rig):
    """The page's count, the rows that it marks, and the metric."""
    rig.clock.advance(1)
    page = await (await rig.admin("/live/state")).json()
    return (
        sum(row["overdue"] for row in page["classes"]),
        sum(row["overdue"] for row in page["waiting"]),
        (await rig.scrape())("overdue_requests", objective="wait"),
    )


async def test_a_retry_whose_lineage_met_its_wait_is_overdue_nowhere(rig):
    await rig.start()
    client, call = await rig.open_stream()
    await rig.after(1, call, client, delta(reasoning="So"))
    client.close()
    await rig.record()
    await rig.open_stream({"X-Sidecar-Retry-Of": client.id})
    rig.clock.advance(9)
    assert await overdue(rig) == (0, 0, 0)


@pytest.mark.parametrize(("before", "after", "late"), [("20s", "2s", 0), ("2s", "20s", 1)])
async def test_a_request_is_overdue_by_the_target_that_it_arrived_under(rig, before, after, late):
    await rig.start(classes={"interactive": {"targets": {"wait": before}}})
    await rig.open_stream()
    rig.reload(classes={"interactive": {"targets": {"wait": after}}})
    rig.clock.advance(9)
    assert await overdue(rig) == (late, late, late)


async def test_a_retry_whose_original_is_unknown_is_a_retry_everywhere(rig):
    await rig.start()
    await rig.call()
    await rig.call(headers={"X-Stainless-Retry-Count": "1"}, seed=1)
    scrape, report = await rig.scrape(), summarise(population(await records_of(rig))).overall
    assert scrape("retries_total") == report.retries == 1
    amplification = scrape("retry_amplification_ratio", class_="interactive")
    assert amplification == report.requests / (report.requests - report.retries) == 2
