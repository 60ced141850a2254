"""What a run found. These fields are `result.json` and `--json`. Times are seconds."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from msgspec import Struct

from sidecar import words
from sidecar.planning.evidence.plan import FailureRule
from sidecar.planning.report.service import ServiceSummary
from sidecar.planning.stats import CONFIDENCE, lower_bound, samples_needed

FORMAT = 1

Status = Literal["committed", "constrained", "awaiting validation"]
# `missed`: the share is below the goal, or the backlog grew.
# `too_few`: the share meets the goal and its bound does not. `unproven`: no valid test was made.
Finding = Literal["met", "missed", "too_few", "unproven"]


class TaskResult(Struct, kw_only=True):
    """One task in one stage. Its times count from when it was due to be sent."""

    task_type: str
    at_s: float
    # Of its longest call.
    input_tokens: int
    output_tokens: int
    # `completed`, or how its first call that was not ended.
    outcome: str
    on_time: bool
    ended_s: float
    # These two are None unless it completed. The second is how far it overran its worst target.
    final_s: float | None
    late_s: float | None
    # It missed nothing that was seen, but the wait of some call is unknown.
    unmeasured: bool = False

    @property
    def is_late(self) -> bool:
        return self.final_s is not None and self.within() is False

    def within(self, grace_s: float | None = None) -> bool | None:
        """Whether it was on time, or late by at most `grace_s`. None if that is not known."""
        if self.unmeasured:
            return None
        excused = grace_s is not None and self.late_s is not None and self.late_s <= grace_s
        return self.on_time or excused


class Tally(Struct, kw_only=True):
    """The one rule behind every commitment: the lower confidence bound must meet the goal."""

    finding: Finding
    passed: int
    count: int
    goal: float
    share: float | None
    lower_bound: float | None
    # In all, if no more of them fail.
    samples_needed: int | None
    # They are in the count, and did not pass.
    unmeasured: int = 0

    @classmethod
    def of(
        cls,
        passes: Iterable[bool | None],
        goal: float,
        valid: bool = True,
        confidence: float = CONFIDENCE,
    ) -> Self:
        """None is a sample that could not be measured. It neither passes nor shows a miss."""
        results = list(passes)
        passed, unmeasured, count = results.count(True), results.count(None), len(results)
        bound = lower_bound(passed, count, confidence) if count else None
        finding: Finding = "unproven"
        if valid and (bound or 0) >= goal:
            finding = "met"
        elif valid and count > unmeasured and passed / (count - unmeasured) < goal:
            finding = "missed"
        elif valid and (not count or passed / count >= goal):
            finding = "too_few"
        short = finding in ("missed", "too_few")
        return cls(
            finding=finding,
            passed=passed,
            count=count,
            goal=goal,
            share=passed / count if count else None,
            lower_bound=bound,
            samples_needed=samples_needed(goal, count - passed, confidence) if short else None,
            unmeasured=unmeasured,
        )

    def shortfall(self, what: str) -> str:
        """Why a valid tally is not met. `what` follows "3 of 4"."""
        unknown = f" and {self.unmeasured:,} could not be measured" * bool(self.unmeasured)
        how = {"missed": "below the goal of", "too_few": "too few to show"}
        verdict = f"{how.get(self.finding, 'which does not show')} {words.percent(self.goal)}"
        needed = self.samples_needed
        remedy = f"; {needed:,} samples are needed in all, with no more misses" if needed else ""
        return f"{self.passed:,} of {self.count:,} {what}{unknown}, {verdict}{remedy}"


class Mark(Struct, kw_only=True, omit_defaults=True):
    """One sample's row in the package."""

    line: int
    request_id: str
    served_model: str | None
    passed: bool
    failure: str | None
    # Only when the user asked for the samples to be stored.
    output: str | None = None


class QualityResult(Struct, kw_only=True):
    tally: Tally
    sha256: str | None
    # Of the plan's own checks and settings for generating, to tell whether two runs are alike.
    checks_sha256: str | None = None
    # Lines that repeat an earlier prompt, and so add nothing to the count.
    repeats: int = 0
    # By the check that failed, or the outcome of a request that gave no output.
    failures: dict[str, int] = {}
    served_models: list[str] = []
    problems: list[str] = []


class Outage(Struct, kw_only=True):
    """Its times count from the start of the stage."""

    name: str
    # A `ready` command confirmed the stop and the return.
    watched: bool
    stopped_s: float | None = None
    restarted_s: float | None = None
    back_s: float | None = None
    left_down: bool = False
    problems: list[str] = []


class TypeInStage(Struct, kw_only=True):
    on_time: Tally
    effective_completion_rate_per_s: float | None
    outcomes: dict[str, int]


class StageResult(Struct, kw_only=True):
    load: float
    outage: Outage | None = None
    # Its files in the package, without their endings.
    records: str
    observed_s: float = 0.0
    # With any, the stage proves nothing.
    problems: list[str] = []
    # If so it fails, however many tasks were on time. In a drill, it grew after the outage too.
    backlog_grew: bool = False
    notes: list[str] = []
    task_types: dict[str, TypeInStage] = {}
    service: ServiceSummary | None = None

    @property
    def name(self) -> str:
        return f"peak without {self.outage.name}" if self.outage else f"{self.load:g}x peak"

    @property
    def flaw(self) -> str | None:
        """Why nothing can rest on it."""
        if self.problems:
            return f"proves nothing: {'; '.join(self.problems)}"
        return "the backlog kept growing, so it cannot be kept up" if self.backlog_grew else None


Measured = tuple[StageResult, list[TaskResult]]


class DrillResult(Struct, kw_only=True):
    """How one task type fared, counting only its tasks that overlapped the outage."""

    failure: str
    finding: Finding
    reason: str
    exposed: int = 0
    on_time: int = 0
    late: int = 0
    lost: int = 0
    unmeasured: int = 0
    # None under `manual`, where no task has to finish.
    tally: Tally | None = None
    # From the stop. None if it did not recover, or nothing shows whether it did.
    recovery_s: float | None = None


class VerifiedLimits(Struct, kw_only=True):
    """The highest load and sizes at which the status was shown to hold."""

    load: float
    tasks_per_minute: float | None
    max_input_tokens: int
    max_output_tokens: int
    max_concurrency: int
    deadline_s: float
    # Whether that deadline replaces the plan's targets.
    replaces_targets: bool
    on_time: Tally
    # The failures during which nothing is promised.
    except_during: list[str] = []


class Decision(Struct, kw_only=True):
    status: Status
    required: bool
    reasons: list[str]
    # What the plan does not ask of this type. The status says nothing about it.
    untested: list[Literal["quality", "recovery"]] = []
    goal: float
    targets: dict[str, float]
    on_failure: FailureRule | None
    permitted_interruption_s: float | None
    quality: QualityResult | None
    at_peak: Tally
    drills: list[DrillResult]
    # In words, where the drills were judged within narrower limits than the plan's.
    drill_conditions: str | None = None
    limits: VerifiedLimits | None = None


class RunScope(Struct, kw_only=True):
    statement: str | None
    target: str
    model: str | None
    peak_s: float
    calls: int
    trace_sha256: str
    samples_stored: bool
    notes: list[str]


class Result(Struct, kw_only=True):
    sidecar_evidence: int = FORMAT
    name: str
    started_at: str
    # Every required task type is committed, and the run reached its end.
    passed: bool = False
    # Why it did not reach its end.
    stopped: str | None = None
    assumed: bool
    scope: RunScope
    versions: dict[str, str]
    environment: dict[str, Any] = {}
    task_types: dict[str, Decision] = {}
    stages: list[StageResult] = []
