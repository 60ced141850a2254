"""Each figure is the same in every place that gives it, and is the right one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.config import parse_config
from sidecar.demo.summary import Tally
from sidecar.ledger.percentiles import FIELDS, FROM_SUBMISSION, Percentile, rank_lineages
from sidecar.planning.ramp.stage import judge
from sidecar.planning.replay import Call, CallResult, RunResult, SendLag
from sidecar.planning.replay.summary import service_of
from sidecar.planning.report.service import summarise
from sidecar.planning.report.timings import Timing
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate
from sidecar.planning.simulate.run import finite
from sidecar.record import Cause, Outcome
from tests.journal.feed import DETAIL, record
from tests.planning.report.made import population, served, unserved

CALL = Call(class_name="interactive", input_tokens=1, output_tokens=1)


def p95_in_each_place(lineages, measure):
    """Of the report, a replay, the demo and a ramp, which gives no wait."""
    records = [attempt for attempts in lineages for attempt in attempts]
    calls = [
        CallResult(call=CALL, job=job, due_s=0, ended_s=attempts[-1].ended_s, records=attempts)
        for job, attempts in enumerate(lineages)
    ]
    run = RunResult(duration_s=100, calls=calls, send_lag=SendLag.of([0], 1))
    demo = Tally(["interactive"])
    for each in records:
        demo.request_ended(each, DETAIL)
    found = {
        "report": summarise(population(records)).overall.timings[measure].p95.reached_in,
        "replay": service_of(run, parse_config({})).overall.timings[measure].p95.reached_in,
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
