import pytest

from sidecar.planning.pages.report import document
from sidecar.planning.pages.report_charts import Charts
from sidecar.planning.report.lineages import Population
from sidecar.planning.report.result import build
from sidecar.planning.traces import of_teams
from sidecar.record import Event, EventKind
from tests.journal.feed import at, task
from tests.planning.report.made import incident, population, report_on, served, unserved

WHOLE = {"stream": False, "first_token_s": None}


def steady(*numbers, **changes):
    return [served(n, **changes) for n in range(*numbers)]


def held(since, until, **changes):
    """They arrived in this time, and none was served until its end."""
    return [served(n, until - n + 6, missed=["wait"], **changes) for n in range(since, until, 2)]


def event(moment, kind, upstream="engine", **fields):
    return Event(at=at(moment), kind=EventKind(kind), upstream=upstream, **fields)


def blamed(report):
    (finding,) = report.diagnosis.findings
    return finding.blamed


def test_a_miss_in_an_incident_has_its_cause_and_its_action():
    late = served(300, wait=8, missed=["wait"])
    records = [*steady(100), *held(100, 160), *steady(160, 300), late]
    incidents = (incident(20, 30, "engine_errors"), incident(105, 166))
    everyone = population(records, incidents=incidents)
    report = build(everyone)
    (finding,) = report.diagnosis.findings
    assert finding.blamed == {"engine_stalled": 30, "waiting": 1}
    assert (finding.late, finding.remedy) == (31, "Mend what broke at 105.")
    assert finding.late_s["waiting"] == 8
    assert [(each.id, each.misses) for each in report.incidents] == [("i105", 30), ("i20", 0)]
    charts = Charts.of(everyone, report)
    for chart in (charts.demand[0], charts.service[0]):
        assert [mark.label for mark in chart.marks] == ["engine_stalled", "engine_errors"]
        assert (chart.marks[0].until - chart.marks[0].x).seconds == 61
    assert "The main cause of misses is engine_stalled." in document(report, charts).headline


def test_a_miss_in_two_incidents_counts_for_the_worse_and_an_open_one_has_no_end():
    incidents = (incident(1, 5, late=9), incident(8, 9, "demand", late=2, ended_at=None))
    records = [served(0, 20, missed=["wait"]), served(500, 6, missed=["wait"])]
    assert blamed(report_on(records, incidents=incidents)) == {"engine_stalled": 1, "demand": 1}


def test_a_lineage_and_a_task_reach_from_their_first_attempt_to_their_end():
    first = unserved(10, "upstream_error", cause="error_status", verdicts={})
    retry = served(40, 30, missed=["wait"], root_id="r10", attempt=2, before_s=30.0)
    late = task(verdict="missed", final_s=60.0, between_calls_s=50.0)
    report = report_on([served(0), first, retry], [late], incidents=(incident(20, 25),))
    assert [each.blamed for each in report.diagnosis.findings] == [{"engine_stalled": 1}] * 2
    assert report.incidents[0].misses == 1


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (
            [
                event(100, "upstream_down"),
                event(110, "model_loading"),
                event(130, "upstream_ready"),
            ],
            "engine_down",
        ),
        ([event(100, "model_loading"), event(130, "upstream_ready")], "model_loading"),
        # The period began after the load did.
        ([event(130, "upstream_ready", cold_start_s=30.0)], "model_loading"),
        ([event(130, "engine_restarted")], "engine_down"),
    ],
)
def test_a_restart_with_no_incident_explains_its_backlog_and_nothing_later(events, cause):
    backlog = steady(130, 150, wait=7, missed=["wait"])
    later = served(400, wait=7, missed=["wait"])
    records = [*steady(100), *held(100, 130), *backlog, *steady(150, 400), later]
    report = report_on(records, [], events)
    assert blamed(report) == {cause: 35, "waiting": 1}
    assert "replica" not in report.diagnosis.findings[0].remedy


def test_a_long_backlog_is_the_outages_only_while_catching_up_can_take():
    events = [event(100, "upstream_down"), event(140, "upstream_ready")]
    records = [*steady(90), *steady(140, 500, wait=7, missed=["wait"])]
    assert blamed(report_on(records, [], events)) == {"engine_down": 201, "waiting": 159}


def test_an_engine_that_never_came_back_explains_the_rest_but_a_spare_does_not():
    records = [*steady(50), unserved(500, "rejected", cause="queue_full")]
    assert blamed(report_on(records, [], [event(60, "upstream_down")])) == {"engine_down": 1}
    assert blamed(report_on(records, [], [event(60, "upstream_down", "spare")])) == {"failures": 1}


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (unserved(100, "upstream_error", cause="connect_failed"), {"engine_down": 2}),
        (unserved(100, "upstream_error", cause="model_loading"), {"model_loading": 2}),
        (served(100, prefill=12, load_s=11.0, missed=["first_token"]), {"model_loading": 2}),
        (unserved(100, "upstream_error", cause="truncated"), {"engine_down": 1, "waiting": 1}),
        (unserved(100, "rejected", cause="draining"), {"sidecar_restart": 1, "waiting": 1}),
    ],
)
def test_with_no_events_the_records_own_causes_tell(first, expected):
    assert blamed(report_on([*steady(100), first, served(120, 7, missed=["wait"])])) == expected


@pytest.mark.parametrize("kind", [{}, WHOLE])
def test_a_freeze_with_no_incident_gets_what_is_known_and_no_capacity(kind):
    records = [*steady(100, **kind), *held(100, 200, **kind), *steady(210, 250, **kind)]
    (finding,) = report_on(records).diagnosis.findings
    assert finding.blamed == {"no_output": 50}
    assert "from 2023-11-14 22:15:01 UTC, requests waited and the engine fin" in finding.remedy


def test_those_who_gave_up_on_a_freeze_are_not_put_down_to_the_restart_that_ended_it():
    gave_up = [unserved(n, "abandoned", 8, upstream="engine") for n in range(20, 100, 10)]
    events = [event(100, "upstream_down"), event(120, "upstream_ready")]
    report = report_on([*steady(20), *gave_up, *held(100, 120)], [], events)
    assert blamed(report) == {"no_output": 8, "engine_down": 10}


def test_a_freeze_that_never_ended_is_found_from_those_who_gave_up():
    gave_up = [unserved(n, "abandoned", 8, upstream="engine") for n in range(20, 200, 15)]
    assert blamed(report_on([*steady(20), *gave_up])) == {"no_output": 12}


@pytest.mark.parametrize("kind", [{}, WHOLE])
def test_a_queue_for_one_slot_of_long_replies_is_still_waiting(kind):
    records = [served(10 * n, 50 * n, 15, 45, ["wait"] * (n > 0), **kind) for n in range(12)]
    assert blamed(report_on(records)) == {"waiting": 11}


def test_a_team_that_waits_while_another_is_served_met_no_freeze():
    records = [
        *steady(1, 300, 2, team="a"),
        *steady(0, 100, 2, team="b"),
        *held(100, 200, team="b"),
    ]
    whole = population(records)
    report = build(Population(of_teams(whole.trace, ["b"])), all_teams=whole)
    assert blamed(report) == {"waiting": 50}


def test_one_team_s_misses_are_explained_by_what_another_met():
    refused = unserved(100, "upstream_error", cause="connect_failed", team="a")
    backlog = steady(102, 106, wait=4, missed=["wait"], team="b")
    whole = population([*steady(100, team="b"), refused, *backlog])
    report = build(Population(of_teams(whole.trace, ["b"])), all_teams=whole)
    assert blamed(report) == {"engine_down": 4}
