"""The results of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from sidecar.config import Config
from sidecar.ledger.percentiles import value_at
from sidecar.planning.replay.schedule import ScheduledCall
from sidecar.planning.stats import in_flight
from sidecar.planning.traces import ClassTargets, Trace, trace_from_records
from sidecar.record import Event, Objective, Outcome, Record, TaskRecord, TokenSource, Verdict

# A twentieth of the default wait target, and about what a burst of 200 calls takes to read.
MAX_LAG = 0.25
LENGTH_TOLERANCE = 0.1
# In place of the outcome of a call that has no record.
UNSENT = "unsent"
# Less than this is the wandering of a queue that is merely busy.
_GROWTH_SHARE = 0.02
_LEAST_GROWTH = 3


@dataclass(slots=True, kw_only=True)
class CallResult:
    """Times are seconds from the start of the run."""

    call: ScheduledCall
    # Its job's place in the schedule.
    job: int
    # Both None if it was never sent: the run ended first, or an earlier call of its task failed.
    due_s: float | None = None
    ended_s: float | None = None
    # Each attempt's, in order.
    records: Sequence[Record] = ()
    # It was in flight when the run ended.
    unfinished: bool = False

    @property
    def sent(self) -> bool:
        return bool(self.records)

    @property
    def record(self) -> Record | None:
        """That of the attempt that completed, or else of the last."""
        completed = (r for r in self.records if r.outcome is Outcome.COMPLETED)
        return next(completed, self.records[-1] if self.records else None)

    @property
    def outcome(self) -> Outcome | None:
        return record.outcome if (record := self.record) else None

    @property
    def on_time(self) -> bool:
        """Unlike the verdict, this is False for a call that was refused as bad, or never sent."""
        return self.verdict(Objective.ON_TIME) is Verdict.MET

    @property
    def unmeasured(self) -> bool:
        """It completed and missed nothing that was seen, but may have waited too long."""
        return self.verdict(Objective.ON_TIME) is Verdict.UNMEASURED

    def verdict(self, objective: Objective) -> Verdict | None:
        return next((r.verdicts[objective] for r in self.records if objective in r.verdicts), None)


class SendLag(msgspec.Struct, kw_only=True):
    """From when each call was due until it left the sender."""

    p50_s: float | None
    p99_s: float | None
    max_s: float | None
    # Until the measuring sidecar had read it, which its limit applies to as well.
    read_p99_s: float | None
    limit_s: float

    @classmethod
    def of(cls, lags: Sequence[float], limit: float, until_read: Sequence[float] = ()) -> Self:
        sent, read = sorted(lags), sorted(until_read)
        return cls(
            p50_s=value_at(0.5, sent) if sent else None,
            p99_s=value_at(0.99, sent) if sent else None,
            max_s=max(sent, default=None),
            read_p99_s=value_at(0.99, read) if read else None,
            limit_s=limit,
        )


class Fidelity(msgspec.Struct, kw_only=True):
    """Tokens served over tokens in the trace, for completed calls. None where none were counted."""

    input_ratio: float | None
    output_ratio: float | None
    # Of the input. None if the target does not say.
    cached_share: float | None


@dataclass(kw_only=True)
class RunResult:
    # Until the last call ended.
    duration_s: float
    # Every call of the schedule, sent or not, in its order.
    calls: list[CallResult]
    # By the job's place in the schedule. A task that never began has none.
    tasks: dict[int, TaskRecord] = field(default_factory=dict)
    send_lag: SendLag
    # The session's highest readings so far.
    peaks: dict[str, float | None] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    # Why it ended early, if it did.
    stopped: str | None = None
    # Sentences on what makes it less like the trace.
    warnings: list[str] = field(default_factory=list)

    @property
    def records(self) -> list[Record]:
        return [record for call in self.calls for record in call.records]

    @property
    def fidelity(self) -> Fidelity:
        counted = [
            (result.call, record)
            for result in self.calls
            if (record := result.record) and record.outcome is Outcome.COMPLETED
            if record.token_source in (TokenSource.REPORTED, TokenSource.TOKENIZER)
        ]
        return Fidelity(
            input_ratio=_ratio([(r.input_tokens, call.input_tokens) for call, r in counted]),
            output_ratio=_ratio([(r.output_tokens, call.output_tokens) for call, r in counted]),
            cached_share=_ratio([(r.cached_tokens, r.input_tokens) for _, r in counted]),
        )

    def length_warnings(self) -> Iterator[str]:
        served = self.fidelity
        for kind, ratio in (("output", served.output_ratio), ("input", served.input_ratio)):
            if ratio is not None and abs(ratio - 1) > LENGTH_TOLERANCE:
                off = f"{abs(ratio - 1):.0%} {'more' if ratio > 1 else 'fewer'} {kind} tokens"
                yield f"The target served {off} than the trace has, so this was another load."
        if served.output_ratio is None and any(c.outcome is Outcome.COMPLETED for c in self.calls):
            yield "The target reports no token counts, so the lengths are unchecked."

    def in_flight_at(self, moments: NDArray[np.float64]) -> NDArray[np.int64]:
        """Calls that were due by each moment, and had not ended."""
        due = [call.due_s for call in self.calls if call.due_s is not None]
        ended = [call.ended_s for call in self.calls if call.ended_s is not None]
        return in_flight(due, ended, moments)

    def backlog_grew(self, since_s: float = 0.0) -> bool:
        """Whether, late in the run, it never came down to where it had been early on.

        A burst raises the backlog for a while. Only a load that cannot be served raises its floor.
        """
        span = max((call.due_s or 0.0 for call in self.calls), default=0.0) - since_s
        early = self.in_flight_at(since_s + np.linspace(0.1, 0.35, 500) * span).mean()
        late = self.in_flight_at(since_s + np.linspace(0.75, 1, 500) * span).min()
        return span > 0 and bool(late - early > max(_LEAST_GROWTH, _GROWTH_SHARE * len(self.calls)))

    def trace(self, config: Config) -> Trace:
        """With the config's goals and targets, for a report. There must be some records."""
        targets = {
            name: ClassTargets(
                goal=settings.goal,
                targets=settings.targets.by_objective(),
                task_completion=settings.task_completion and float(settings.task_completion),
            )
            for name, settings in config.classes.items()
        }
        trace = trace_from_records(self.records, self.tasks.values(), self.events)
        return replace(trace, targets=targets)

    @property
    def why_invalid(self) -> str | None:
        lag = self.send_lag
        if (behind := max(lag.p99_s or 0.0, lag.read_p99_s or 0.0)) <= lag.limit_s:
            return None
        return (
            f"the sender fell behind: its lag was {behind * 1000:,.1f} ms at p99, "
            f"and the limit is {lag.limit_s * 1000:g} ms"
        )


def _ratio(pairs: Sequence[tuple[int | None, int | None]]) -> float | None:
    known = [(part, whole) for part, whole in pairs if part is not None and whole]
    return sum(part for part, _ in known) / sum(whole for _, whole in known) if known else None
