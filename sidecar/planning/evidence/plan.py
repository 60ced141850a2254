"""Every key of a plan, with its default. `docs/reference/evidence.md` describes them for users."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.schema import Amount, ConfigSection, Count, Targets
from sidecar.config.values import Delay, Duration, UpstreamUrl
from sidecar.planning.errors import InputError

Share = Annotated[float, Meta(gt=0, lt=1)]
# One item is a line for the shell. Several are a program and its arguments.
Command = Annotated[list[str], Meta(min_length=1)]
FailureRule = Literal["must_finish", "may_wait", "manual"]

PEAK_LOAD = 1.0
QUALITY_VERSIONS = ("model", "quantisation", "prompt", "data")


class EvidenceError(InputError):
    """Bad input. The message names the file, and the line or key."""


class TargetSpec(ConfigSection, frozen=True, kw_only=True):
    url: UpstreamUrl
    model: str | None = None
    api_key_env: str | None = None
    ca_file: Path | None = None


class WorkloadSpec(ConfigSection, frozen=True, kw_only=True):
    files: Annotated[list[Path], Meta(min_length=1)]
    peak: Duration = Duration(10 * 60)
    columns: dict[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    date_format: str | None = None
    timezone: str | None = None
    since: str | None = None
    until: str | None = None


class QualitySpec(ConfigSection, frozen=True, kw_only=True):
    samples: Path
    # A package's plan has it, so that a rerun is known to use the same samples.
    sha256: str | None = None
    floor: Share
    max_tokens: Count = 512
    temperature: Amount = 0.0
    regex: str | None = None
    json_schema: Path | None = None
    command: Command | None = None


class TaskType(ConfigSection, frozen=True, kw_only=True):
    required: bool = True
    goal: Share
    targets: Targets = Targets()
    task_completion: Duration | None = None
    quality: QualitySpec | None = None
    on_failure: FailureRule | None = None
    permitted_interruption: Delay | None = None


class FailureSpec(ConfigSection, frozen=True, kw_only=True):
    name: str
    stop: Command
    restart: Command
    # Succeeds only while the thing is working.
    ready: Command | None = None
    # None: so that the outage lies in the middle of the peak.
    at: Delay | None = None
    down_for: Duration

    def stop_at(self, peak_s: float) -> float:
        return max(peak_s - self.down_for, 0) / 2 if self.at is None else float(self.at)


class EvidencePlan(ConfigSection, frozen=True, kw_only=True):
    name: str
    scope: str | None = None
    target: TargetSpec
    versions: dict[str, str] = field(default_factory=dict)
    workload: WorkloadSpec
    loads: list[Annotated[float, Meta(ge=0.01, le=1000)]] = field(default_factory=list)
    task_types: dict[str, TaskType]
    failures: list[FailureSpec] = field(default_factory=list)
    # None: as in any replay.
    max_lag: Duration | None = None
    request_timeout: Duration = Duration(10 * 60)
    command_timeout: Duration = Duration(5 * 60)
    # Files that the commands need, besides their own scripts, to be copied into the package.
    include: list[Path] = field(default_factory=list)

    @property
    def stage_loads(self) -> list[float]:
        """Rising, and always with the peak itself."""
        return sorted({PEAK_LOAD, *self.loads})

    def commands(self) -> dict[tuple[str | int, ...], list[str]]:
        """By their place in the plan."""
        found: dict[tuple[str | int, ...], list[str] | None] = {}
        for name, kind in self.task_types.items():
            if kind.quality:
                found["task_types", name, "quality", "command"] = kind.quality.command
        for i, failure in enumerate(self.failures):
            for key in ("stop", "restart", "ready"):
                found["failures", i, key] = getattr(failure, key)
        return {at: command for at, command in found.items() if command}
