"""Everything that a run needs, read and checked before it sends or writes anything."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import polars as pl
from msgspec.structs import asdict, replace

from sidecar import words
from sidecar.config import RequestClass, Timeouts, Upstream, parse_config
from sidecar.config.checks import is_class_name
from sidecar.config.convert import SettingError
from sidecar.planning.errors import InputError, located_yaml
from sidecar.planning.evidence.commands import Shell, as_text
from sidecar.planning.evidence.decision import NO_FAILURE
from sidecar.planning.evidence.plan import EvidencePlan, WorkloadSpec, parse_plan
from sidecar.planning.evidence.rerun import files_to_copy
from sidecar.planning.evidence.samples import SampleSet
from sidecar.planning.replay.from_trace import schedule_of
from sidecar.planning.replay.schedule import ReplayError
from sidecar.planning.stats import samples_needed
from sidecar.planning.traces import (
    ReadOptions,
    Trace,
    TraceError,
    load_trace,
    peak_window,
    write_trace,
)

_KEYS = {"--column": "workload.columns", "--model": "target.model"}
_KEYS["--api-key-env"] = "target.api_key_env"
_KEYS |= {f"--{k.replace('_', '-')}": f"workload.{k}" for k in WorkloadSpec.__struct_fields__}


class SampleCount(msgspec.Struct):
    task_type: str
    what: str
    count: int
    # With no miss among them.
    samples_needed: int | None


class Preview(msgspec.Struct, kw_only=True):
    """The dry run: what a plan would do, and whether it has enough samples to pass."""

    name: str
    target: str
    assumed: bool
    loads: list[float]
    # Of the replays alone.
    least_s: float
    samples: list[SampleCount]
    commands: dict[str, str]
    notes: list[str]


class PreparedPlan:
    def __init__(self, plan: EvidencePlan, home: Path) -> None:
        self.plan, self.shell = plan, Shell(home, plan.command_timeout)
        target = plan.target
        ca_file = target.ca_file and home / target.ca_file
        upstream = Upstream(url=target.url, api_key_env=target.api_key_env, ca_file=ca_file)
        self.copies = files_to_copy(plan, self.shell, upstream.api_key(os.environ))
        try:
            upstream.ssl_context()
        except OSError:
            raise SettingError(("target", "ca_file"), "not a PEM certificate") from None
        self.samples = {
            name: SampleSet(kind.quality, self.shell)
            for name, kind in plan.task_types.items()
            if kind.quality
        }
        peak = _peak(plan.workload, home)
        # The measuring sidecar only observes. Any queue or failover is the target's own.
        self.config = replace(
            parse_config({}),
            upstreams=[upstream],
            classes=_classes(plan, peak),
            default_class=next(iter(plan.task_types)),
            timeouts=Timeouts(
                first_token=plan.request_timeout,
                silence=plan.request_timeout,
                non_streaming=plan.request_timeout,
            ),
        )
        # The peak is read back from the package's file, so that a rerun sends the very same.
        with tempfile.TemporaryDirectory(prefix="sidecar-evidence-") as scratch:
            write_trace(peak, file := Path(scratch, "trace.jsonl"))
            self.trace, self.trace_file = load_trace([file], ReadOptions()), file.read_bytes()
        self.schedule = schedule_of(self.trace, self.config)
        classes = {job.calls[0].class_name for job in self.schedule.jobs}
        if not classes & plan.task_types.keys():
            found = words.listed(sorted(classes), 8)
            raise SettingError(("task_types",), f"none is a class of the peak, which has {found}")
        for i, failure in enumerate(plan.failures):
            if failure.stop_at(peak.duration) + failure.down_for >= peak.duration:
                lasts = f"the peak lasts {words.duration(peak.duration)}"
                raise SettingError(("failures", i), f"{lasts}; shorten `at` or `down_for`")
        of_trace = dict.fromkeys(map(in_plan_words, (*peak.notes, *self.schedule.notes)))
        self.notes = [*of_trace, *self._notes(classes)]

    def preview(self) -> Preview:
        plan, peak_s, counts, notes = self.plan, self.trace.duration, [], list(self.notes)
        for name, kind in plan.task_types.items():
            due = [job.at for job in self.schedule.jobs if job.calls[0].class_name == name]
            if found := self.samples.get(name):
                counts.append((name, "distinct samples", len(found.samples), found.spec.floor))
            counts.append((name, "tasks in the peak", len(due), kind.goal))
            for failure in plan.failures if kind.on_failure != "manual" else ():
                during = sum(0 <= at - failure.stop_at(peak_s) < failure.down_for for at in due)
                counts.append((name, f"tasks due without {failure.name}", during, kind.goal))
            if kind.promises_recovery and not plan.failures:
                notes.append(f"{name} cannot pass: {NO_FAILURE}.")
        return Preview(
            name=plan.name,
            target=str(plan.target.url),
            assumed=self.trace.assumed,
            loads=plan.stage_loads,
            least_s=peak_s * (sum(1 / load for load in plan.stage_loads) + len(plan.failures)),
            samples=[SampleCount(*count[:3], samples_needed(count[3])) for count in counts],
            commands={".".join(map(str, at)): as_text(c) for at, c in plan.commands().items()},
            notes=notes,
        )

    def _notes(self, classes: set[str]) -> list[str]:
        plan = self.plan
        named = {path for c in plan.commands().values() for path in self.shell.files_named(c)}
        lists: dict[str, Iterable[object]] = {
            "These classes are sent, and not judged": classes - plan.task_types.keys(),
            "The commands name files that are not in the package": named - self.copies.keys(),
            "The sender was allowed to lag by": {plan.max_lag} - {None},
        }
        listed = {text: words.listed(sorted(map(str, names)), 8) for text, names in lists.items()}
        return [f"{text}: {names}." for text, names in listed.items() if names]


def prepare(file: Path) -> PreparedPlan:
    if file.is_dir():
        raise InputError(f"{file} is a folder; name a plan, or check a package with --verify")
    try:
        with located_yaml(file) as (document, _):
            return PreparedPlan(parse_plan(document), file.parent)
    except (TraceError, ReplayError) as error:
        raise InputError(f"{file}: workload: {in_plan_words(error)}") from None


def in_plan_words(message: Exception | str) -> str:
    """Other commands' messages name flags, where a plan has keys."""
    return re.sub(r"--[a-z-]+", lambda flag: _KEYS.get(flag[0], flag[0]), str(message))


def _peak(workload: WorkloadSpec, home: Path) -> Trace:
    """Its first note says which stretch it is. That gives no date, since a package holds none."""
    options = {k: v for k, v in asdict(workload).items() if k not in ("files", "peak")}
    whole = load_trace([home / file for file in workload.files], ReadOptions(**options))
    origin = whole.start or 0.0
    peak = peak_window(dataclasses.replace(whole, start=origin), workload.peak)
    calls, every = peak.roots().height, whole.roots().height
    note = f"The peak is the whole trace, which is shorter than `workload.peak` ({workload.peak})."
    if whole.duration >= workload.peak:
        note = (
            f"The peak is the {words.duration(workload.peak)} in which the most work arrived, going"
            f" by tokens in and out. It starts {(peak.start or 0) - origin:,.0f} s into the trace,"
            f" and has {calls:,} of its {every:,} calls."
        )
    return dataclasses.replace(peak, notes=(note, *peak.notes))


def _classes(plan: EvidencePlan, peak: Trace) -> dict[str, RequestClass]:
    named = peak.requests["class"].drop_nulls().cast(pl.String).str.to_lowercase().unique()
    return {name: RequestClass() for name in sorted(named) if is_class_name(name)} | {
        name: RequestClass(goal=k.goal, targets=k.targets, task_completion=k.task_completion)
        for name, k in plan.task_types.items()
    }
