"""Every key of a plan, with its default, and the mistakes that can be found in the plan alone."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from sidecar.config.checks import is_class_name
from sidecar.config.convert import SettingError, convert
from sidecar.config.schema import Amount, ClassName, ConfigSection, Count, Targets
from sidecar.config.values import Delay, Duration, UpstreamUrl
from sidecar.config.yaml_file import KeyPath

Share = Annotated[float, Meta(gt=0, lt=1)]
# One item is a line for the shell. Several are a program and its arguments.
Command = Annotated[list[str], Meta(min_length=1)]
FailureRule = Literal["must_finish", "may_wait", "manual"]

PEAK_LOAD = 1.0
_QUALITY_VERSIONS = ("model", "quantisation", "prompt", "data")


class TargetSpec(ConfigSection, frozen=True, kw_only=True):
    url: UpstreamUrl
    model: str | None = None
    api_key_env: str | None = None
    ca_file: Path | None = None


class WorkloadSpec(ConfigSection, frozen=True, kw_only=True):
    files: Annotated[list[Path], Meta(min_length=1)]
    peak: Duration = Duration(10 * 60)
    # The rest are the `ReadOptions` of the same names.
    columns: dict[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    date_format: str | None = None
    timezone: str | None = None
    block_tokens: Count | None = None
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

    @property
    def promises_recovery(self) -> bool:
        return self.on_failure is not None or self.permitted_interruption is not None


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
    name: str = "Acceptance test"
    scope: str | None = None
    target: TargetSpec
    versions: dict[str, str] = field(default_factory=dict)
    workload: WorkloadSpec
    loads: list[Annotated[float, Meta(ge=0.01, le=1000)]] = field(default_factory=list)
    task_types: dict[ClassName, TaskType]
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

    def commands(self) -> dict[KeyPath, list[str]]:
        """By their place in the plan."""
        found: dict[KeyPath, list[str] | None] = {}
        for name, kind in self.task_types.items():
            if kind.quality:
                found["task_types", name, "quality", "command"] = kind.quality.command
        for i, failure in enumerate(self.failures):
            for key in ("stop", "restart", "ready"):
                found["failures", i, key] = getattr(failure, key)
        return {at: command for at, command in found.items() if command}


def parse_plan(document: dict[str, Any]) -> EvidencePlan:
    """Raises SettingError. `target` may be only its URL, and `workload` only its files."""
    for section, key in (("target", "url"), ("workload", "files")):
        if isinstance(document.get(section), str | list):
            document = document | {section: {key: document[section]}}
    plan = convert(document, EvidencePlan)
    try:
        msgspec.json.encode(plan, enc_hook=str)
    except UnicodeEncodeError:
        raise SettingError((), "an escape such as \\ud83d is half a character; type it") from None
    if not plan.task_types:
        raise SettingError(("task_types",), "name at least one")
    for name, kind in plan.task_types.items():
        _check_task_type(plan, ("task_types", name), kind)
    names = [failure.name for failure in plan.failures]
    for i, name in enumerate(names):
        if name in names[:i]:
            raise SettingError(("failures", i, "name"), f"two failures are named {name!r}")
    return plan


def is_regex(pattern: str | None) -> bool:
    try:
        return bool(re.compile(pattern or ""))
    except (re.error, OverflowError, RecursionError):
        return False


def _check_task_type(plan: EvidencePlan, at: tuple[str, str], kind: TaskType) -> None:
    if not is_class_name(at[1]):
        raise SettingError(at, "name a task type as its class is named, with a-z, 0-9, _ and -")
    if not kind.targets.by_objective() and kind.task_completion is None:
        raise SettingError(at, "needs `targets`, such as {completion: 30s}, or `task_completion`")
    for key in ("on_failure", "permitted_interruption"):
        if plan.failures and getattr(kind, key) is None:
            raise SettingError(at, f"needs the key {key!r}, since the plan has failures")
    for key in _QUALITY_VERSIONS:
        if kind.quality and not plan.versions.get(key, "").strip():
            raise SettingError(("versions",), f"needs the key {key!r}: quality is tied to it")
    if kind.quality and not is_regex(kind.quality.regex):
        raise SettingError((*at, "quality", "regex"), "not a valid regex")
