"""A run's answer, as `sidecar replay --json` prints it."""

from pathlib import Path

import msgspec

from sidecar.config import Config
from sidecar.planning.replay.result import Fidelity, Peaks, RunResult, SendLag
from sidecar.planning.replay.schedule import Schedule
from sidecar.planning.replay.session import Session
from sidecar.planning.replay.target import Target
from sidecar.planning.report.service import ServiceSummary, summarise
from sidecar.record import Outcome


class CallCounts(msgspec.Struct, kw_only=True):
    # scheduled = completed + failed + unfinished + not_sent
    scheduled: int
    completed: int
    failed: int
    unfinished: int
    not_sent: int
    on_time: int
    unmeasured: int
    retries: int


class ReplaySummary(msgspec.Struct, kw_only=True):
    valid: bool
    invalid_because: str | None
    stopped_because: str | None
    target: Target
    journal: str
    speed: float
    duration_s: float
    assumed: bool
    lengths_assumed: bool
    output_forced: bool
    shares_prefixes: bool
    calls: CallCounts
    send_lag: SendLag
    tokens: Fidelity
    peaks: Peaks
    # None if nothing was sent.
    service: ServiceSummary | None
    warnings: list[str]
    notes: list[str]


def service_of(result: RunResult, config: Config) -> ServiceSummary | None:
    return summarise(result.trace(config), result.duration_s) if result.records else None


def summarise_replay(
    result: RunResult, session: Session, schedule: Schedule, speed: float, journal: Path
) -> ReplaySummary:
    return ReplaySummary(
        valid=result.valid,
        invalid_because=result.why_invalid,
        stopped_because=result.stopped,
        target=session.target,
        journal=str(journal),
        speed=speed,
        duration_s=result.duration_s,
        assumed=schedule.assumed,
        lengths_assumed=result.lengths_assumed,
        output_forced=session.calibration.forces_length,
        shares_prefixes=_shares_prefixes(schedule),
        calls=_counts(result),
        send_lag=result.send_lag,
        tokens=result.fidelity,
        peaks=result.peaks,
        service=service_of(result, session.config),
        warnings=[*result.warnings, *filter(None, [session.journal_problem()])],
        notes=[*caveats(session, schedule), *schedule.notes],
    )


def caveats(session: Session, schedule: Schedule) -> list[str]:
    return session.caveats(schedule)


def _shares_prefixes(schedule: Schedule) -> bool:
    openings = [call.prefix[0][0] for call in schedule.calls() if call.prefix]
    return len(set(openings)) < len(openings)


def _counts(result: RunResult) -> CallCounts:
    sent = [call for call in result.calls if call.sent]
    completed = sum(call.outcome is Outcome.COMPLETED for call in sent)
    unfinished = sum(call.unfinished for call in sent)
    return CallCounts(
        scheduled=len(result.calls),
        completed=completed,
        failed=len(sent) - completed - unfinished,
        unfinished=unfinished,
        not_sent=len(result.calls) - len(sent),
        on_time=sum(call.on_time for call in sent),
        unmeasured=sum(call.unmeasured for call in sent),
        retries=sum(len(call.records) - 1 for call in sent),
    )
