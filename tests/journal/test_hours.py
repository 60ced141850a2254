"""Hourly totals and incidents outlast the requests."""

from collections import Counter

import pytest

from sidecar.incidents.incident import Incident, IncidentCause
from sidecar.incidents.observation import Observation
from sidecar.record import Objective, Verdict
from tests.fake_clock import WALL_AT_START
from tests.journal.feed import at, read, record

DAY = 86400
MET, MISSED = ({Objective.ON_TIME: verdict} for verdict in (Verdict.MET, Verdict.MISSED))


def incident(seconds):
    times = dict.fromkeys(("started_at", "opened_at", "ended_at", "updated_at"), at(seconds))
    return Incident(id=str(seconds), cause=IncidentCause.DEMAND, summary="", action="", **times)


def totals(file):
    counts = Counter()
    for hour in read(file, "hours"):
        counts[hour.team, "requests"] += hour.requests
        counts[hour.team, "met"] += hour.met
        counts[hour.team, "missed"] += hour.missed
    return dict(+counts)


@pytest.mark.parametrize("retention", [{"max_age": "1d"}, {"max_size": "256KiB"}])
def test_each_request_is_counted_once_whether_or_not_it_was_deleted(run, file, retention):
    sidecar = run(retention=retention)
    sidecar.journal.judged(Observation(WALL_AT_START, 5.0), [incident(0)])
    for start in range(0, 9000, 300):
        sidecar.serve(range(start, start + 200, 10), team="chat", verdicts=MET)
        sidecar.serve(range(start + 200, start + 300, 10), team="rag", verdicts=MISSED)
        assert sidecar.step()
    sidecar.clock.advance(DAY + 8000)
    assert sidecar.step()
    assert 0 < len(read(file)) < 300
    assert totals(file) == {
        ("chat", "requests"): 600,
        ("chat", "met"): 600,
        ("rag", "requests"): 300,
        ("rag", "missed"): 300,
    }
    assert len({hour.at for hour in read(file, "hours")}) == 3
    assert read(file, "incidents") == [incident(0)]


def test_a_verdict_that_comes_after_the_deletion_corrects_the_total(run, file):
    sidecar = run(retention={"max_age": "20s"})
    sidecar.serve([0], team="chat")
    for _ in range(2):
        sidecar.clock.advance(30)
        assert sidecar.step()
        assert not read(file)
        sidecar.journal.request_revised(record(0, team="chat", verdicts=MISSED))
    assert totals(file) == {("chat", "requests"): 1, ("chat", "missed"): 1}


def test_totals_and_incidents_are_kept_for_400_days(run, file):
    sidecar = run()
    sidecar.serve([0], verdicts=MET)
    sidecar.journal.judged(Observation(WALL_AT_START, 5.0), [incident(0)])
    for days, kept in ((399, 1), (2, 0)):
        sidecar.clock.advance(days * DAY)
        assert sidecar.step()
        assert [len(read(file, each)) for each in ("records", "hours", "incidents")] == [
            0,
            kept,
            kept,
        ]
