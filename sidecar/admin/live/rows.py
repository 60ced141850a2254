"""The rows of the page's tables."""

from collections.abc import Sequence
from typing import Any

import msgspec

from sidecar.admin.live.census import Census, ClassCensus
from sidecar.admin.live.history import Counts, by_label
from sidecar.admin.live.recent import Attempt
from sidecar.config import Config
from sidecar.ledger.task import Task
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Sample, UpstreamStatus
from sidecar.record import Objective, Verdict
from sidecar.telemetry.phases import PhaseSpan, phases

Row = dict[str, Any]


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
        "model": timeline.reply.ask.model,
        "tenant": timeline.hints.tenant,
        "task": timeline.hints.task,
        "attempt": timeline.attempt,
        "phase": timeline.phase,
        "before_s": timeline.before,
        "wait_s": wait,
        "overdue": overdue,
    }


def request_row(attempt: Attempt, tracker: Tracker, now: float) -> Row:
    """Its spans are in seconds since submission, so a lineage's attempts share one axis."""
    record, detail = attempt.record, attempt.detail
    before, end = record.before_s or 0.0, record.ended_s
    spans = phases(record, detail) if detail else []
    if timeline := tracker.in_flight.get(record.id):
        record, end = timeline.record(), now - timeline.submitted_at
        spans = [PhaseSpan("in_flight", 0, end - before)]
    return {
        "id": record.id,
        "received_at": record.received_at,
        "class": record.class_name,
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
