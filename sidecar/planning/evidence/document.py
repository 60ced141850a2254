"""The report: each task type's status, then the four commitments behind it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sidecar import words
from sidecar.planning.evidence import charts, wording
from sidecar.planning.evidence.limits import Measured
from sidecar.planning.evidence.plan import PEAK_LOAD, QUALITY_VERSIONS
from sidecar.planning.evidence.results import Result
from sidecar.planning.evidence.tally import GREW
from sidecar.planning.pages import Block, Cell, Document, Note, Section, TableBlock
from sidecar.planning.report.service_blocks import MEASURE_NAMES, per_minute

Row = list[str | Cell]

_ENDPOINTS = (
    "Every time runs from when the call was due to be sent, through any queue and retry, to the"
    " sender's receipt of the first token, the first usable output or the last output. A task is on"
    " time when all its calls completed and missed no target."
)
_FAILURES = (
    "A task that was refused, failed, timed out, was given up on or was never sent counts as not on"
    " time. In the percentiles, calls that did not get there rank last: '≥' falls on one whose"
    " client left, and 'never' on a failure."
)
_BOUNDS = (
    "A goal is met only when the one-sided 95% lower bound of the share reaches it. The bound takes"
    " tasks to be independent. Misses in a queue come in runs, and each stage is one replay of one"
    " peak, so a short peak flatters."
)
_RECOVERY = (
    "Exposed tasks are those in flight at the stop, or due before the service was back. The time to"
    " recover runs from the stop until tasks that are sent are on time again."
)


def evidence_document(result: Result, stages: Sequence[Measured]) -> Document:
    notes = [Note(wording.ASSUMED, "warn")] if result.assumed else []
    if result.stopped:
        notes.append(Note(f"The results are partial: {result.stopped}.", "bad"))
    return Document(
        title=f"Evidence: {result.name}",
        headline=headline(result),
        tone="good" if result.passed else "bad",
        subject=f"{result.scope.model} at {result.scope.target}, {result.started_at[:19]}Z",
        notes=notes,
        sections=[
            status_section(result),
            Section("Quality floor", [*_quality(result)], page_only=True),
            Section("Time boundary", [*_time(result)], page_only=True),
            Section("Workload boundary", [*_workload(result)]),
            Section("Failure boundary", [*_failure(result, stages)]),
            Section("Scope", [*_scope(result)]),
            Section("How it was judged", [Note(_BOUNDS), Note(_RECOVERY)], page_only=True),
        ],
    )


def headline(result: Result) -> str:
    counts = Counter(decision.status for decision in result.task_types.values())
    summary = ", ".join(f"{counts[s]} {s}" for s in wording.STATUS_TONES if counts[s])
    verdict = "Passed" if result.passed else "Not passed"
    return f"{verdict}{' on an assumed workload' if result.assumed else ''}: {summary}."


def status_section(result: Result) -> Section:
    rows: list[Row] = []
    notes = []
    order = ("missed", "unproven", "too_few", "met")
    for name, decision in result.task_types.items():
        worst = min((drill.finding for drill in decision.drills), key=order.index, default=None)
        quality = decision.quality
        rows.append(
            [
                name,
                wording.status_cell(decision, result.assumed),
                "yes" if decision.required else "no",
                wording.counts_cell(quality.tally) if quality else wording.finding_cell(None),
                wording.counts_cell(decision.at_peak),
                wording.finding_cell(worst),
            ]
        )
        if decision.limits:
            notes.append(Note(f"{name} holds for {wording.limits_text(decision.limits)}."))
        notes += [Note(f"{name}, {reason}.", "warn") for reason in decision.reasons]
    columns = ["Task type", "Status", "Required", "Quality", "On time at the peak", "Failures"]
    return Section("Task types", [TableBlock(columns, rows, text_columns=range(6)), *notes])


def _quality(result: Result) -> Iterator[Block]:
    rows: list[Row] = [
        [
            name,
            *wording.bound_cells(quality.tally),
            f"{quality.repeats:,}",
            _counted(quality.failures),
            ", ".join(quality.served_models) or words.UNKNOWN,
            (quality.sha256 or words.UNKNOWN)[:16],
        ]
        for name, decision in result.task_types.items()
        if (quality := decision.quality)
    ]
    if not rows:
        yield Note("No samples were run, so nothing is known of quality.", "warn")
        return
    columns = ["Task type", "Passed", "95% bound", "Floor", "Finding", "Repeats left out"]
    columns += ["Failed by", "Answered by", "Samples sha256"]
    yield TableBlock(columns, rows, text_columns=(0, 4, 6, 7, 8))
    versions = "; ".join(f"{key}: {result.versions.get(key)}" for key in QUALITY_VERSIONS)
    yield Note(f"This holds only for the versions that the plan states. {versions}.")
    kept = "are" if result.scope.samples_stored else "are not"
    yield Note(f"The samples and their outputs {kept} in the package.")


def _time(result: Result) -> Iterator[Block]:
    yield TableBlock(
        ["Task type", "Targets", "On time at the peak", "95% bound", "Goal", "Finding"],
        [
            [name, wording.targets_text(decision.targets), *wording.bound_cells(decision.at_peak)]
            for name, decision in result.task_types.items()
        ],
        text_columns=(0, 1, 5),
    )
    peak = next((s for s in result.stages if s.load == PEAK_LOAD and not s.outage), None)
    classes = peak.service.classes if peak and peak.service else {}
    rows: list[Row] = [
        [
            name,
            MEASURE_NAMES[measure],
            *map(words.percentile, (timing.p50, timing.p95, timing.p99, timing.max)),
            words.duration(decision.targets.get(measure)),
            f"{timing.unfinished + timing.failed:,}",
        ]
        for name, decision in result.task_types.items()
        if name in classes
        for measure, timing in classes[name].timings.items()
        if measure in ("wait", "first_token", "first_usable", "completion", *decision.targets)
    ]
    if rows:
        columns = ["Task type", "Measure", "p50", "p95", "p99", "Slowest", "Target", "Not reached"]
        yield TableBlock(columns, rows, "Calls at the peak", text_columns=(0, 1))
    yield from (Note(_ENDPOINTS), Note(_FAILURES))


def _workload(result: Result) -> Iterator[Block]:
    stages = [stage for stage in result.stages if stage.outage is None]
    rows: list[Row] = [
        [
            wording.stage_name(stage),
            name,
            *wording.bound_cells(each.on_time),
            per_minute(each.effective_completion_rate_per_s),
            _counted(each.outcomes),
        ]
        for stage in stages
        for name, each in stage.task_types.items()
    ]
    if not rows:
        yield Note("No load was replayed.", "warn")
        return
    columns = ["Load", "Task type", "On time", "95% bound", "Goal", "Finding", "On time/min"]
    yield TableBlock([*columns, "Outcomes"], rows, text_columns=(0, 1, 5, 7))
    for stage in stages:
        if stage.problems:
            why = "; ".join(stage.problems)
            yield Note(f"The {wording.stage_name(stage)} proves nothing: {why}.", "warn")
        elif stage.backlog_grew:
            yield Note(f"At {wording.stage_name(stage)}, {GREW}.", "warn")
    yield from charts.by_load({"": result})


def _failure(result: Result, stages: Sequence[Measured]) -> Iterator[Block]:
    rows: list[Row] = [
        [
            drill.failure,
            name,
            decision.on_failure or words.UNKNOWN,
            *(
                f"{count:,}" if drill.exposed else words.UNKNOWN
                for count in (drill.exposed, drill.on_time, drill.late, drill.lost)
            ),
            words.percent(drill.tally.lower_bound if drill.tally else None),
            wording.recovery(drill),
            words.duration(decision.permitted_interruption_s),
            wording.finding_cell(drill.finding),
        ]
        for name, decision in result.task_types.items()
        for drill in decision.drills
    ]
    if not rows:
        yield Note("The plan has no failures, so nothing is known of them.", "warn")
        return
    columns = ["Stopped", "Task type", "Rule", "Exposed", "On time", "Late", "Lost", "95% bound"]
    columns += ["Recovery", "Permitted", "Finding"]
    yield TableBlock(columns, sorted(rows, key=lambda row: str(row[0])), text_columns=(0, 1, 2, 10))
    for name, decision in result.task_types.items():
        if decision.drill_conditions:
            yield Note(f"These count {name} {decision.drill_conditions}.")
        for drill in decision.drills:
            if drill.unmeasured:
                count = f"{drill.unmeasured:,} of {name}"
                yield Note(f"Without {drill.failure}, {count} could not be measured.", "warn")
    for stage, tasks in stages:
        if (outage := stage.outage) and outage.stopped_s is not None:
            times = (outage.stopped_s, outage.restarted_s, outage.back_s)
            stopped, restarted, back = map(words.duration, times)
            text = f"{outage.name}: stop at {stopped}, restart at {restarted}"
            yield Note(f"{text}, back at {back}." if outage.back_s else f"{text}.")
            yield charts.outage(outage, tasks)


def _scope(result: Result) -> Iterator[Block]:
    if result.scope.statement:
        yield Note(result.scope.statement.strip())
    rows = [[*line] for line in wording.tested(result).items()]
    yield TableBlock(["What", "Tested"], rows, text_columns=(0, 1), page_only=True)
    of_stages = (note for stage in result.stages for note in stage.notes)
    yield from map(Note, dict.fromkeys([*result.scope.notes, *of_stages]))


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items()) or words.UNKNOWN
