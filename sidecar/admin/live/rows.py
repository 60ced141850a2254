"""The rows of the page's tables."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import msgspec

from sidecar.admin.live.census import Census, ClassCensus
from sidecar.admin.live.history import Counts, by_label
from sidecar.config import Config
from sidecar.ledger.task import Task
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Detail, PhaseSpan, Sample, UpstreamStatus, phases
from sidecar.record import Objective, Record, TeamTotals, Verdict

Row = dict[str, Any]
_REQUESTS, _LINEAGES, _ATTEMPTS = 12, 4, 5


def class_rows(
    config: Config, census: Census, counts: Counts, gauges: Sequence[Sample]
) -> list[Row]:
    rows: dict[str, Row] = {}
    holds = [sample.labels for sample in gauges if sample.name == "class_held" and sample.value]
    # A class can outlive its settings, for as long as its requests and its history do.
    for name in (*config.classes, *census.classes, *(key[0] for key in counts)):
        if name not in rows:
            settings, now = config.classes.get(name), census.classes.get(name, ClassCensus())
            rows[name] = {
                "name": name,
                "goal": settings and settings.goal,
                "targets": settings.targets.by_objective() if settings else {},
                "in_flight": now.phases.total(),
                "waiting": now.waiting,
                "overdue": now.overdue,
                "unseen": now.unseen,
                "oldest_wait_s": now.oldest_wait_s,
                "held_by": [hold["by"] for hold in holds if hold["class"] == name],
                "counts": {},
            }
    for (name, kind, value), count in counts.items():
        rows[name]["counts"].setdefault(kind, {})[value] = count
    return list(rows.values())


def team_rows(teams: Mapping[str, TeamTotals]) -> list[Row]:
    """Those that caused the most waiting come first."""
    rows: list[Row] = [{"name": name, **msgspec.to_builtins(each)} for name, each in teams.items()]
    return sorted(rows, key=itemgetter("caused_wait_s", "requests"), reverse=True)


def upstream_row(upstream: UpstreamStatus, census: Census, gauges: Sequence[Sample]) -> Row:
    return {
        "name": upstream.name,
        "ready": upstream.ready,
        "engine": upstream.engine,
        "in_flight": census.upstreams[upstream.name],
        "limit": by_label(gauges, "concurrency_limit_requests", "upstream").get(upstream.name),
    }


def gpu_rows(readings: Sequence[Sample]) -> list[Row]:
    totals = by_label(readings, "gpu_memory_total_bytes", "gpu")
    return [{"gpu": gpu, "total_bytes": total} for gpu, total in totals.items()]


def waiting_row(overdue: bool, wait: float, timeline: Timeline) -> Row:
    return {
        "id": timeline.id,
        "class": timeline.class_name,
        "team": timeline.team_name,
        "model": timeline.reply.ask.model,
        "tenant": timeline.hints.tenant,
        "task": timeline.hints.task,
        "attempt": timeline.attempt,
        "phase": timeline.phase,
        "before_s": timeline.before,
        "wait_s": wait,
        "overdue": overdue,
    }


def recent_rows(tracker: Tracker, now: float) -> Row:
    """The latest requests to end, the latest that failed or were late, and the latest retried."""
    on_time, troubled = (
        list(islice(reversed(kept.values()), _REQUESTS))
        for kept in (tracker.recent.on_time, tracker.recent.troubled)
    )
    latest = sorted(troubled + on_time, key=lambda ended: -ended[1].ended_wall)[:_REQUESTS]
    return {
        "requests": [_request_row(*ended, tracker, now) for ended in latest],
        "troubled": [_request_row(*ended, tracker, now) for ended in troubled],
        "lineages": [
            [_request_row(*attempt, tracker, now) for attempt in attempts]
            for attempts in _latest_retried(tracker)
        ],
    }


def _latest_retried(tracker: Tracker) -> list[list[tuple[Record, Detail | None]]]:
    retries = [(d.arrived_wall, r.root_id) for r, d in tracker.recent if r.root_id != r.id]
    running = tracker.in_flight.values()
    retries += [(each.arrived_wall, each.root_id) for each in running if each.root_id != each.id]
    newest = dict.fromkeys(root for _, root in sorted(retries, key=itemgetter(0))[::-1])
    lineages: dict[str, list[tuple[Record, Detail | None]]] = {
        root: [] for root in islice(newest, _LINEAGES)
    }
    unended = ((each.record(), None) for each in running if each.root_id in lineages)
    for attempt in chain(tracker.recent, unended) if lineages else ():
        if (attempts := lineages.get(attempt[0].root_id)) is not None:
            attempts.append(attempt)
    return [sorted(each, key=lambda a: a[0].attempt)[-_ATTEMPTS:] for each in lineages.values()]


def _request_row(record: Record, detail: Detail | None, tracker: Tracker, now: float) -> Row:
    """Its spans are in seconds since submission, so a lineage's attempts share one axis."""
    before, end = record.before_s or 0.0, record.ended_s
    spans = phases(record, detail) if detail else []
    if timeline := tracker.in_flight.get(record.id):
        end = now - timeline.submitted_at
        spans = [PhaseSpan("in_flight", 0, end - before)]
    return {
        "id": record.id,
        "received_at": record.received_at,
        "class": record.class_name,
        "team": record.team,
        "model": record.model,
        "tenant": record.tenant,
        "task": record.task,
        "attempt": record.attempt,
        "link": record.link,
        "outcome": record.outcome,
        "cause": record.cause,
        "missed": [name for name, verdict in record.verdicts.items() if verdict is Verdict.MISSED],
        "unmeasured": record.verdicts.get(Objective.ON_TIME) is Verdict.UNMEASURED,
        "wait_s": record.wait_s,
        "wait_source": record.engine_wait_source,
        "start_s": before,
        "end_s": before if end is None else end,
        "spans": [(s.name, before + s.start, before + s.end, s.estimated) for s in spans],
    }


def task_row(task: Task, now: float) -> Row:
    row: Row = msgspec.to_builtins(task.record(now))
    return row | {"open_s": now - task.submitted_at if task.ended_by is None else None}
