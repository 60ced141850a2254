"""With a goal of 90%, 29 samples without a miss are enough, or 46 with one."""

import pytest

from sidecar.config.convert import convert
from sidecar.planning.evidence.decision import decide
from sidecar.planning.evidence.plan import EvidencePlan
from sidecar.planning.evidence.results import (
    Outage,
    QualityResult,
    StageResult,
    Tally,
    TaskResult,
    TypeInStage,
)
from tests.planning.evidence.plans import chat, plan_document

TARGET = 2.0


def task(at, took=0.5, tokens=10):
    """`took` is None for one that failed."""
    return TaskResult(
        task_type="chat",
        at_s=at,
        input_tokens=tokens,
        output_tokens=tokens,
        outcome="completed" if took else "upstream_error",
        on_time=bool(took and took <= TARGET),
        ended_s=took or 0.1,
        final_s=took,
        late_s=took and max(took - TARGET, 0),
    )


def tasks(count=100, took=None):
    """One a second. `took` has the exceptions."""
    return [task(at, (took or {}).get(at, 0.5)) for at in range(count)]


def load(factor, its_tasks, problems=()):
    on_time = Tally.of((task.on_time for task in its_tasks), 0.9, valid=not problems)
    types = {"chat": TypeInStage(on_time=on_time, effective_completion_rate_per_s=1, outcomes={})}
    return StageResult(load=factor, records="", problems=[*problems], task_types=types), its_tasks


def drill(its_tasks, back=70, problems=()):
    outage = Outage(name="db", watched=True, stopped_s=10, restarted_s=back, back_s=back)
    return StageResult(load=1, records="", outage=outage, problems=[*problems]), its_tasks


def decided(*stages, passes=(True,) * 29, rule="must_finish", permitted=5, kind=(), **changes):
    kind = chat(goal=0.9, targets={"completion": TARGET}, on_failure=rule, **dict(kind))
    kind["permitted_interruption"] = permitted
    plan = convert(plan_document(task_types={"chat": kind}, **changes), EvidencePlan)
    quality = passes and QualityResult(tally=Tally.of(passes, 0.9), sha256=None)
    return decide(plan, "chat", quality, stages, peak_s=100)


def test_all_four_commitments_commit():
    decision = decided(load(1, tasks()), load(2, tasks()), drill(tasks()))
    assert (decision.status, decision.reasons, decision.untested) == ("committed", [], [])
    limits = decision.limits
    assert (limits.load, limits.tasks_per_minute, limits.deadline_s) == (1, 60, TARGET)
    assert (decision.drills[0].exposed, decision.drills[0].recovery_s) == (60, 0)


def test_a_perfect_share_is_not_enough():
    assert decided(load(1, tasks(29)), drill(tasks())).status == "committed"
    decision = decided(load(1, tasks(28)), drill(tasks()))
    assert (decision.status, decision.limits) == ("awaiting validation", None)
    assert decision.at_peak.lower_bound == pytest.approx(0.05 ** (1 / 28))
    assert "29 samples are needed" in decision.reasons[0]


@pytest.mark.parametrize(
    ("passes", "reason"),
    [
        (None, "were not run"),
        ([True] * 30 + [False], "too few to show 90%; 46 samples are needed"),
        ([True, False] * 50, "below the goal of 90%"),
    ],
)
def test_speed_does_not_make_up_for_quality(passes, reason):
    decision = decided(load(1, tasks()), drill(tasks()), passes=passes)
    assert decision.status == "awaiting validation"
    assert reason in decision.reasons[0]


@pytest.mark.parametrize(
    "stages",
    [
        [load(0.5, tasks()), load(1, tasks(), ["the sender fell behind"]), drill(tasks())],
        [load(1, tasks()), drill(tasks(), problems=["the stop command exited with 1"])],
        [load(1, tasks()), drill(tasks(5))],
        [load(1, tasks())],
        [load(2, tasks()), drill(tasks())],
    ],
    ids=["invalid replay", "failed stop", "nobody exposed", "no drill", "no peak"],
)
def test_what_was_not_validly_tested_awaits_validation(stages):
    assert decided(*stages).status == "awaiting validation"


NO_QUALITY = {"passes": None, "kind": {"quality": None}}
NO_RECOVERY = {"failures": [], "rule": None, "permitted": None}


@pytest.mark.parametrize(
    ("plan", "status", "untested"),
    [
        (NO_QUALITY | NO_RECOVERY, "committed", ["quality", "recovery"]),
        (NO_QUALITY, "committed", ["quality"]),
        (NO_RECOVERY, "committed", ["recovery"]),
        (NO_RECOVERY | {"passes": [False] * 29}, "awaiting validation", ["recovery"]),
        (NO_RECOVERY | {"rule": "must_finish"}, "awaiting validation", ["recovery"]),
        (NO_RECOVERY | {"permitted": 0}, "awaiting validation", ["recovery"]),
    ],
)
def test_only_what_the_plan_asks_for_must_be_shown(plan, status, untested):
    decision = decided(load(1, tasks()), drill(tasks()), **plan)
    assert (decision.status, decision.untested) == (status, untested)


@pytest.mark.parametrize(
    ("peak", "status"),
    [(tasks(28), "awaiting validation"), (tasks(took=dict.fromkeys(range(50), 9)), "constrained")],
)
def test_latency_alone_must_still_be_shown(peak, status):
    assert decided(load(1, peak), **NO_QUALITY, **NO_RECOVERY).status == status


def test_the_highest_load_that_holds_is_the_limit():
    slow = tasks(took=dict.fromkeys(range(50, 100), 9))
    decision = decided(load(0.25, tasks()), load(0.5, tasks()), load(1, slow), drill(tasks()))
    limits = decision.limits
    assert (decision.status, limits.load, limits.tasks_per_minute) == ("constrained", 0.5, 30)


def test_long_tasks_are_cut_off():
    mixed = [task(at, *((9, 5000) if at % 5 == 0 else (1.5, 100))) for at in range(100)]
    decision = decided(load(0.5, tasks()), load(1, mixed), drill(mixed))
    limits = decision.limits
    assert (decision.status, limits.load, limits.max_input_tokens) == ("constrained", 1, 100)
    assert (limits.max_concurrency, limits.except_during) == (2, [])


def test_a_cut_that_was_searched_for_needs_more_samples():
    mixed = [task(at, *((None, 5000) if at % 2 else (1, 100))) for at in range(60)]
    assert decided(load(1, mixed), drill(tasks())).status == "awaiting validation"


def test_a_longer_deadline_is_one_that_the_bound_supports():
    slow = [task(at, 2.01 + at) for at in range(100)]
    limits = decided(load(1, slow), drill(slow)).limits
    # Of 100, 96 are needed to show 90%.
    assert (limits.deadline_s, limits.replaces_targets, limits.on_time.passed) == (97.1, True, 96)


def test_no_deadline_rescues_failures():
    lossy = tasks(took=dict.fromkeys(range(0, 100, 4)))
    assert decided(load(1, lossy), drill(tasks())).status == "awaiting validation"


HELD = {at: 32 - at for at in range(10, 30)}
LOST = dict.fromkeys(range(10, 30))


@pytest.mark.parametrize(
    ("rule", "permitted", "took", "finding"),
    [
        ("must_finish", 25, HELD, "missed"),
        ("may_wait", 25, HELD, "met"),
        ("may_wait", 19, HELD, "missed"),
        ("may_wait", 25, LOST, "missed"),
        ("manual", 25, LOST, "met"),
        ("manual", 19, LOST, "missed"),
    ],
)
def test_each_rule_in_an_outage_of_20_s(rule, permitted, took, finding):
    decision = decided(load(1, tasks()), drill(tasks(took=took)), rule=rule, permitted=permitted)
    [result] = decision.drills
    assert (result.finding, result.recovery_s, result.on_time) == (finding, 20, 40)
    assert (result.late, result.lost) == ((20, 0) if took is HELD else (0, 20))
    assert (decision.status, decision.limits.except_during) == (
        ("committed", []) if finding == "met" else ("constrained", ["db"])
    )


def test_calm_hours_do_not_dilute_an_outage():
    [result] = decided(load(1, tasks()), drill(tasks(5000, LOST), back=30), permitted=60).drills
    assert (result.finding, result.exposed, result.lost) == ("missed", 20, 20)


def test_recovery_ignores_a_lucky_task_and_a_stray_miss():
    took = LOST | {15: 0.5, 90: None}
    assert decided(drill(tasks(took=took), back=12)).drills[0].recovery_s == 20


@pytest.mark.parametrize(("permitted", "finding"), [(5, "missed"), (500, "unproven")])
def test_a_recovery_that_was_not_seen_has_no_time(permitted, finding):
    never = tasks(took=dict.fromkeys(range(10, 100)))
    [result] = decided(drill(never), rule="manual", permitted=permitted).drills
    assert (result.finding, result.recovery_s) == (finding, None)


def test_too_few_exposed_tasks_say_how_many_are_needed():
    decision = decided(load(1, tasks()), drill(tasks(), back=20))
    assert decision.status == "awaiting validation"
    assert decision.drills[0].tally.samples_needed == 29


@pytest.mark.parametrize(("took", "finding"), [({}, "unproven"), ({10: None}, "met")])
def test_a_stop_that_nothing_confirms_proves_nothing(took, finding):
    stage, its_tasks = drill(tasks(took=took))
    stage.outage.watched = False
    decision = decided(load(1, tasks()), (stage, its_tasks))
    assert decision.drills[0].finding == finding
    assert (decision.status == "committed") == (finding == "met")
