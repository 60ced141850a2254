import pytest
from msgspec import structs

from sidecar.config import parse_config
from sidecar.config.convert import convert
from sidecar.planning.evidence.decision import decide, judge_drill
from sidecar.planning.evidence.plan import EvidencePlan
from sidecar.planning.evidence.results import Outage, QualityResult, StageResult, Tally
from sidecar.planning.evidence.stages import measure
from sidecar.planning.replay.result import CallResult, RunResult, SendLag
from sidecar.planning.replay.schedule import Job, Schedule, ScheduledCall
from sidecar.record import Objective, Outcome, Record, TokenSource, Verdict
from tests.planning.evidence.plans import plan_document

CALL = ScheduledCall(class_name="chat", input_tokens=10, output_tokens=10)
CHAT = {"targets": {"first_token": 2, "completion": 10}, "task_completion": 15}
PLAN = convert(plan_document(), EvidencePlan)
EACH_SECOND = Schedule(jobs=[Job(at=due, calls=(CALL,)) for due in range(100)])
CONFIG = parse_config({"classes": {"chat": CHAT}})


def sent(job, due, took, missed=(), outcome=Outcome.COMPLETED, **fields):
    verdicts = dict.fromkeys(missed, Verdict.MISSED)
    if outcome is Outcome.COMPLETED:
        verdicts[Objective.ON_TIME] = Verdict.MISSED if missed else Verdict.MET
    names = dict.fromkeys(("id", "root_id", "received_at", "class_name", "route", "dialect"), "")
    record = Record(
        **names, stream=True, final_s=took, outcome=outcome, verdicts=verdicts, **fields
    )
    return CallResult(call=CALL, job=job, due_s=due, ended_s=due + took, records=[record])


def ran(calls, lag=0.0):
    return RunResult(duration_s=20, calls=calls, send_lag=SendLag.of([lag], 0.1))


def test_a_task_is_on_time_only_as_a_whole():
    one, two = Job(at=0, calls=(CALL,)), Job(at=0, calls=(CALL, CALL))
    calls = [
        *(sent(0, 0, 5), sent(0, 6, 5)),
        *(sent(1, 0, 9), sent(1, 9, 9)),
        *(sent(2, 0, 1, outcome=Outcome.REJECTED), CallResult(call=CALL, job=2)),
        sent(3, 0, 9, [Objective.FIRST_TOKEN], first_token_s=6),
        sent(4, 0, 1, outcome=Outcome.CLIENT_ERROR),
        CallResult(call=CALL, job=5),
    ]
    stage = StageResult(load=1, records="")
    tasks = measure(stage, PLAN, ran(calls), Schedule(jobs=[two, two, two, one, one, one]), CONFIG)
    assert [(t.on_time, t.outcome, t.final_s, t.late_s) for t in tasks] == [
        (True, "completed", 11, 0),
        (False, "completed", 18, 3),
        (False, "rejected", None, None),
        (False, "completed", 9, 4),
        (False, "client_error", None, None),
        (False, "unsent", None, None),
    ]
    chat = stage.task_types["chat"]
    assert (chat.on_time.count, chat.effective_completion_rate_per_s) == (6, 1 / 20)


@pytest.mark.parametrize(
    ("lag", "output_tokens", "finding"),
    [(0, 10, "met"), (0, 20, "met"), (0, 8, "unproven"), (1, 10, "unproven")],
)
def test_a_stage_that_could_flatter_proves_nothing(lag, output_tokens, finding):
    counts = {"output_tokens": output_tokens, "token_source": TokenSource.REPORTED}
    run = ran([sent(job, 0, 1, **counts) for job in range(5)], lag)
    measure(
        stage := StageResult(load=1, records=""),
        PLAN,
        run,
        Schedule(jobs=[Job(at=0, calls=(CALL,))] * 5),
        CONFIG,
    )
    assert stage.task_types["chat"].on_time.finding == finding


def measured(took, load=1, back_s=None):
    """A call a second for 100 s, all on time. `took` gives its time from when it was due."""
    run = ran([sent(due, due, took(due)) for due in range(100)])
    outage = back_s and Outage(name="db", watched=True, stopped_s=10, back_s=back_s)
    stage = StageResult(load=load, records="", outage=outage)
    tasks = measure(stage, PLAN, run, EACH_SECOND, CONFIG)
    assert all(task.on_time for task in tasks)
    return stage, tasks


def decided(*stages):
    quality = QualityResult(tally=Tally.of([True] * 5, 0.5), sha256=None)
    return decide(PLAN, "chat", quality, stages, peak_s=100)


def steady(due):
    return 1


def falling_behind(due):
    return 1 + due / 8


def test_a_growing_backlog_supports_no_limits_though_every_task_was_on_time():
    drill = measured(steady, back_s=40)
    assert decided(measured(steady), drill).status == "committed"
    peak = measured(falling_behind)
    decision = decided(peak, drill)
    assert (decision.status, decision.limits) == ("awaiting validation", None)
    assert decision.at_peak.finding == peak[0].task_types["chat"].on_time.finding == "missed"
    assert "backlog kept growing" in decision.reasons[0]


def test_the_limit_is_the_highest_load_whose_backlog_did_not_grow():
    loads = measured(steady, 0.25), measured(falling_behind, 0.5), measured(falling_behind)
    decision = decided(*loads, measured(steady, back_s=40))
    assert (decision.status, decision.limits.load) == ("constrained", 0.25)


def test_growth_above_the_peak_takes_nothing_from_it():
    stages = measured(steady), measured(falling_behind, 2), measured(steady, back_s=40)
    assert decided(*stages).status == "committed"


@pytest.mark.parametrize(("back_s", "excluded"), [(20, ["db"]), (95, []), (120, [])])
def test_a_backlog_may_grow_in_an_outage_but_not_after_it(back_s, excluded):
    decision = decided(measured(steady), measured(falling_behind, back_s=back_s))
    assert decision.limits.except_during == excluded
    assert decision.status == ("constrained" if excluded else "committed")


def with_unknown_waits(stage, unknown, late=()):
    """A call a second for 100 s."""
    calls = [sent(due, due, 1, [Objective.FIRST_TOKEN] * (due in late)) for due in range(100)]
    for due in unknown:
        calls[due].record.verdicts[Objective.ON_TIME] = Verdict.UNMEASURED
    return stage, measure(stage, PLAN, ran(calls), EACH_SECOND, CONFIG)


def test_unmeasured_tasks_do_not_pass_and_hide_no_miss():
    peak = with_unknown_waits(StageResult(load=1, records=""), range(100))
    decision = decided(peak, measured(steady, back_s=40))
    assert (decision.at_peak.finding, decision.at_peak.passed) == ("unproven", 0)
    assert "100 could not be measured" in decision.reasons[0]
    # Their whole times were measured, so those alone can be promised.
    assert (decision.status, decision.limits.replaces_targets) == ("constrained", True)
    peak = with_unknown_waits(StageResult(load=1, records=""), range(90), late=range(90, 100))
    assert decided(peak).at_peak.finding == "missed"


@pytest.mark.parametrize("rule", ["must_finish", "may_wait"])
def test_unmeasured_tasks_do_not_pass_a_drill(rule):
    outage = Outage(name="db", watched=True, stopped_s=10, back_s=40)
    stage, tasks = with_unknown_waits(StageResult(load=1, records="", outage=outage), range(9, 40))
    kind = structs.replace(PLAN.task_types["chat"], on_failure=rule, permitted_interruption=60)
    drill = judge_drill("db", kind, stage, tasks)
    assert (drill.finding, drill.exposed, drill.unmeasured, drill.late) == ("unproven", 31, 31, 0)
