"""The rows of the page's tables."""

from collections.abc import Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import msgspec
from msgspec.structs import asdict

from sidecar.admin.live.census import Census, ClassCensus
from sidecar.admin.live.earlier import ATTEMPTS, REQUESTS, TASKS
from sidecar.admin.live.recorder import by_label
from sidecar.admin.live.step import Tally
from sidecar.config import Config
from sidecar.ledger.task import Task
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import RecentRecords, Tracker
from sidecar.observers import Detail, PhaseSpan, Sample, UpstreamStatus, phases
from sidecar.record import Objective, Record, TaskRecord, Verdict

Row = dict[str, Any]
_RETRIED = 4


def class_rows(config: Config, census: Census, tally: Tally, gauges: Sequence[Sample]) -> list[Row]:
    rows: dict[str, Row] = {}
    holds = [sample.labels for sample in gauges if sample.name == "class_held" and sample.value]
    # A class can outlive its settings, for as long as its requests and its history do.
    for name in (*config.classes, *census.classes, *tally.counts):
        if name not in rows:
            settings, now = config.classes.get(name), census.classes.get(name, ClassCensus())
            errors = tally.client_errors(name)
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
                "counts": tally.by_kind(name),
                "mostly_client_errors": errors and errors.phrase,
            }
    return list(rows.values())


def team_rows(tally: Tally) -> list[Row]:
    """Those that caused the most waiting come first."""
    rows: list[Row] = [{"name": name, **asdict(each)} for name, each in tally.teams.items()]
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


def recent_rows(tracker: Tracker, earlier: RecentRecords, now: float) -> Row:
    """The latest requests to end, the latest that failed or were late, and the latest retried."""
    recent = tracker.recent
    on_time, troubled = (
        list(islice(chain(reversed(own.values()), reversed(stored.values())), REQUESTS))
        for own, stored in ((recent.on_time, earlier.on_time), (recent.troubled, earlier.troubled))
    )
    latest = sorted(troubled + on_time, key=lambda ended: -ended[1].ended_wall)[:REQUESTS]

    def rows(requests: Sequence[tuple[Record, Detail | None]]) -> list[Row]:
        return [_request_row(*each, tracker, earlier, now) for each in requests]

    return {
        "requests": rows(latest),
        "troubled": rows(troubled),
        "retried": [rows(attempts) for attempts in _latest_retried(tracker, earlier)],
    }


def _latest_retried(
    tracker: Tracker, earlier: RecentRecords
) -> list[list[tuple[Record, Detail | None]]]:
    ended = [*earlier, *tracker.recent]
    retries = [(d.arrived_wall, r.root_id) for r, d in ended if r.root_id != r.id]
    running = tracker.in_flight.values()
    retries += [(each.arrived_wall, each.root_id) for each in running if each.root_id != each.id]
    newest = dict.fromkeys(root for _, root in sorted(retries, key=itemgetter(0))[::-1])
    lineages: dict[str, list[tuple[Record, Detail | None]]] = {
        root: [] for root in islice(newest, _RETRIED)
    }
    unended = ((each.record(), None) for each in running if each.root_id in lineages)
    for attempt in chain(ended, unended) if lineages else ():
        if (attempts := lineages.get(attempt[0].root_id)) is not None:
            attempts.append(attempt)
    return [sorted(each, key=lambda a: a[0].attempt)[-ATTEMPTS:] for each in lineages.values()]


def _verdicts(
    record: Record, detail: Detail | None, tracker: Tracker, earlier: RecentRecords
) -> dict[Objective, Verdict]:
    """A record has only those given during its own attempt, but a retry is as late as the first."""
    if timeline := tracker.in_flight.get(record.id):
        return tracker.lineage_of(timeline).verdicts
    verdicts, parent_id = dict(record.verdicts), record.parent_id
    for _ in range(ATTEMPTS):
        if parent := parent_id and (tracker.find(parent_id) or earlier.get(parent_id)):
            verdicts, parent_id = parent.verdicts | verdicts, parent.parent_id
    if detail and detail.late:
        verdicts[Objective.ON_TIME] = Verdict.MISSED
    return verdicts


def _request_row(
    record: Record, detail: Detail | None, tracker: Tracker, earlier: RecentRecords, now: float
) -> Row:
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
        "verdicts": _verdicts(record, detail, tracker, earlier),
        "wait_s": record.wait_s,
        "wait_source": record.engine_wait_source,
        "start_s": before,
        "end_s": before if end is None else end,
        "spans": [(s.name, before + s.start, before + s.end, s.estimated) for s in spans],
    }


def task_rows(tasks: Sequence[Task], earlier: Sequence[TaskRecord], now: float) -> list[Row]:
    rows: list[Row] = [
        msgspec.to_builtins(task.record(now))
        | {"open_s": now - task.submitted_at if task.ended_by is None else None}
        for task in tasks
    ]
    # One that was open at a restart is in the journal too.
    others = [each for each in earlier if all(each.id != task.id for task in tasks)]
    return [*rows, *map(msgspec.to_builtins, others[: TASKS - len(rows)])]
