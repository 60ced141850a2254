"""A ramp's answer, as `sidecar ramp --json` prints it."""

from pathlib import Path

import msgspec

from sidecar import words
from sidecar.planning.ramp.procedure import IdleBaseline, Ramp
from sidecar.planning.ramp.search import Capacity
from sidecar.planning.ramp.stage import By, Stage, StageThroughput
from sidecar.planning.replay import Peaks, Schedule, Session, Target
from sidecar.planning.replay.stopping_rule import stated_rule
from sidecar.planning.replay.summary import caveats


class Offline(StageThroughput, kw_only=True):
    """The highest throughput with work always waiting, regardless of the targets."""

    concurrency: int
    # If not, more at once might have given more.
    levelled_off: bool


class RampSummary(msgspec.Struct, kw_only=True):
    valid: bool
    stopped_because: str | None
    stopping_rule: str
    target: Target
    journal: str
    assumed: bool
    lengths_assumed: bool
    by: By
    capacity: Capacity
    max_concurrency: int | None
    offline: Offline | None
    alone: IdleBaseline | None
    peaks: Peaks
    stages: list[Stage]
    warnings: list[str]
    notes: list[str]


def summarise_ramp(ramp: Ramp, session: Session, schedule: Schedule, journal: Path) -> RampSummary:
    plan, ladder, offline = ramp.plan, ramp.ladder, None
    if best := ladder.best:
        offline = Offline(
            **msgspec.structs.asdict(best.throughput),
            concurrency=int(best.load),
            levelled_off=ladder.levelled_off,
        )
    measured: list[IdleBaseline | Stage] = [*filter(None, [ramp.alone]), *ramp.stages]
    limit = ladder.max_concurrency()
    time_limit = f"The whole ramp ends after {words.duration(plan.max_time_s)}."
    return RampSummary(
        valid=ramp.invalid is None,
        stopped_because=ramp.stopped,
        stopping_rule=f"{stated_rule(plan.max_in_flight)} {time_limit}",
        target=session.target,
        journal=str(journal),
        assumed=schedule.assumed,
        lengths_assumed=schedule.lengths_assumed_for(session.target.model),
        by=plan.by,
        capacity=ramp.capacity,
        # The setting is for each upstream.
        max_concurrency=limit and -(-limit // len(session.target.urls)),
        offline=offline,
        alone=ramp.alone,
        peaks=Peaks.highest([each.peaks for each in measured]),
        stages=ramp.stages,
        warnings=[*ramp.warnings, *filter(None, [session.journal_problem()])],
        notes=[*caveats(session, schedule), *schedule.notes],
    )
