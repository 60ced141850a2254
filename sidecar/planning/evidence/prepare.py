"""Everything that a run needs, read and checked before it sends or writes anything."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from sidecar import words
from sidecar.config import Config, RequestClass, Timeouts, parse_config
from sidecar.config.checks import is_class_name
from sidecar.planning.evidence import layout
from sidecar.planning.evidence.commands import files_named
from sidecar.planning.evidence.plan import EvidenceError, EvidencePlan
from sidecar.planning.evidence.reader import files_to_copy, read_plan, upstream_of
from sidecar.planning.evidence.samples import SampleSet, read_samples
from sidecar.planning.replay import ReplayError, Schedule, schedule_of
from sidecar.planning.traces import (
    ReadOptions,
    Trace,
    TraceError,
    load_trace,
    peak_window,
    write_trace,
)


@dataclass(frozen=True, kw_only=True)
class PreparedPlan:
    plan: EvidencePlan
    # The plan's folder, where its paths start and its commands run.
    home: Path
    config: Config
    # The peak as read back from `trace_file`, so that a rerun sends the very same.
    trace: Trace
    trace_file: bytes
    # At the peak's own rate.
    schedule: Schedule
    # None where the samples were left out of the package that the plan came in.
    samples: dict[str, SampleSet | None]
    tasks: Counter[str]
    notes: list[str]


def prepare(file: Path) -> PreparedPlan:
    plan, home = read_plan(file), file.parent
    samples = {
        name: read_samples(kind.quality, home, plan.command_timeout)
        for name, kind in plan.task_types.items()
        if kind.quality
    }
    try:
        peak = _peak(plan, home)
        config = _config(plan, home, peak)
        with tempfile.TemporaryDirectory(prefix="sidecar-evidence-") as scratch:
            write_trace(peak, sanitised := Path(scratch, layout.TRACE))
            trace, trace_file = load_trace([sanitised], ReadOptions()), sanitised.read_bytes()
        schedule = schedule_of(trace, config)
    except (TraceError, ReplayError) as error:
        raise EvidenceError(f"{file}: workload: {in_plan_words(str(error))}") from None
    tasks = Counter(job.calls[0].class_name for job in schedule.jobs)
    if not tasks.keys() & plan.task_types.keys():
        found = words.listed(sorted(tasks), 8)
        raise EvidenceError(f"{file}: task_types: none is a class of the trace, which has {found}")
    for i, failure in enumerate(plan.failures):
        if (ends := failure.stop_at(trace.duration) + failure.down_for) >= trace.duration:
            raise EvidenceError(
                f"{file}: failures[{i}]: the restart would come after {words.duration(ends)}, and "
                f"the peak lasts {words.duration(trace.duration)}; shorten `at` or `down_for`"
            )
    return PreparedPlan(
        plan=plan,
        home=home,
        config=config,
        trace=trace,
        trace_file=trace_file,
        schedule=schedule,
        samples=samples,
        tasks=tasks,
        notes=[
            *unless_assumed(dict.fromkeys([*peak.notes, *schedule.notes]), schedule),
            *_notes(plan, home, tasks),
        ],
    )


def unless_assumed(notes: Iterable[str], schedule: Schedule) -> list[str]:
    """Where the whole workload is labelled as assumed, no note need say it of a part."""
    return [note for note in notes if not (schedule.assumed and "assumed" in note)]


def in_plan_words(message: str) -> str:
    """Other commands' messages name flags, where a plan has keys."""
    keys = {"--column": "workload.columns", "--model": "target.model"}
    keys["--api-key-env"] = "target.api_key_env"
    for key in ("peak", "time_unit", "date_format", "timezone", "since", "until"):
        keys[f"--{key.replace('_', '-')}"] = f"workload.{key}"
    for flag, key in keys.items():
        message = message.replace(flag, key)
    return message


def _peak(plan: EvidencePlan, home: Path) -> Trace:
    workload = plan.workload
    options = ReadOptions(
        columns=workload.columns,
        time_unit=workload.time_unit,
        date_format=workload.date_format,
        timezone=workload.timezone,
        since=workload.since,
        until=workload.until,
    )
    return peak_window(load_trace([home / f for f in workload.files], options), workload.peak)


def _config(plan: EvidencePlan, home: Path, peak: Trace) -> Config:
    """The measuring sidecar only observes. Any queue or failover is the target's own."""
    named = peak.requests["class"].drop_nulls().cast(pl.String).str.to_lowercase().unique()
    classes = {name: RequestClass() for name in sorted(named) if is_class_name(name)}
    for name, kind in plan.task_types.items():
        classes[name] = RequestClass(
            goal=kind.goal, targets=kind.targets, task_completion=kind.task_completion
        )
    limit = plan.request_timeout
    return replace(
        parse_config({}),
        upstreams=[upstream_of(plan, home)],
        classes=classes,
        default_class=next(iter(plan.task_types)),
        timeouts=Timeouts(first_token=limit, silence=limit, non_streaming=limit),
    )


def _notes(plan: EvidencePlan, home: Path, tasks: Counter[str]) -> list[str]:
    copied = files_to_copy(plan, home)
    named = {path for command in plan.commands().values() for path in files_named(command, home)}
    lists = {
        "The peak has no task of these types": [n for n in plan.task_types if not tasks[n]],
        "These classes are sent, and not judged": sorted(tasks.keys() - plan.task_types.keys()),
        "The commands name files that are not in the package": sorted(
            str(path) for path in named - copied.keys()
        ),
        "The sender was allowed to lag by": [str(plan.max_lag)] if plan.max_lag else [],
        "No `ready` command confirms the stop or the return of": [
            failure.name for failure in plan.failures if failure.ready is None
        ],
    }
    return [f"{text}: {words.listed(names, 8)}." for text, names in lists.items() if names]
