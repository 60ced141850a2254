"""The documents of `sidecar evidence`. A comparison is a report with rows from both packages."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sidecar import words
from sidecar.planning.evidence.package import CheckedPackage, Comparison
from sidecar.planning.evidence.plan import PEAK_LOAD
from sidecar.planning.evidence.prepare import Preview
from sidecar.planning.evidence.results import (
    Decision,
    Measured,
    Result,
    Tally,
    TaskResult,
    VerifiedLimits,
)
from sidecar.planning.pages import (
    Block,
    Cell,
    Chart,
    ChartSeries,
    Document,
    Mark,
    Note,
    Section,
    TableBlock,
    Tone,
)
from sidecar.planning.pages.report_service import MEASURE_NAMES, per_minute

Row = list[str | Cell]
# By what is put before the names of each one's task types.
Sides = Mapping[str, Result]

_STATUSES: dict[str, Tone] = {
    "committed": "good",
    "constrained": "warn",
    "awaiting validation": "bad",
}
# Worst first.
_FINDINGS = {
    "missed": Cell("missed", "bad"),
    "unproven": Cell("not shown", "warn"),
    "too_few": Cell("too few samples", "warn"),
    "met": Cell("met", "good"),
}
_NOT_TESTED = Cell("not tested", "warn")
_TOPICS = {"quality": "The quality of answers", "recovery": "Recovery from failure"}
_TALLY_COLUMNS = ("95% bound", "Goal", "Finding")
# For each series. More would only make the page slow.
_MOST_POINTS = 3000
_ASSUMED = "The workload is assumed, not observed, and so is every figure and status drawn from it."
_METHOD = (
    "Times run from when a call was due, through any queue and retry, until the sender had the"
    " output. A task is on time when all its calls completed and missed no target. In percentiles,"
    " unfinished calls rank last: '≥' falls on one whose client left, and 'never' on a failure.",
    "A goal is met only when the one-sided 95% lower bound of the share reaches it. The bound takes"
    " tasks to be independent, and misses in a queue come in runs, so a short peak flatters.",
    "Exposed tasks are those in flight at the stop, or due before the service was back. Recovery"
    " runs from the stop until tasks that are sent are on time again.",
    "Check a package with `sidecar evidence --verify FOLDER`, and run it again with `sidecar"
    " evidence FOLDER/plan.yaml`. That runs the plan's commands as you, so read them first.",
)


def evidence_document(result: Result, stages: Sequence[Measured]) -> Document:
    return Document(
        title=f"Evidence: {result.name}",
        headline=_headline(result),
        tone="good" if result.passed else "bad",
        subject=f"{result.scope.model} at {result.scope.target}, {result.started_at[:19]}Z",
        notes=[*_cautions({"": result})],
        sections=_sections({"": result}, stages),
    )


def verification_document(package: CheckedPackage) -> Document:
    title, found, result = "Evidence: checksums", package.verification, package.result
    if result is None:
        return Document(title, "Not intact.", "bad", package.folder, notes=[*_damage(package)])
    notes = [Note(f"{result.name}. {_headline(result)}"), *_cautions({"": result})]
    if found.unlisted:
        notes.append(Note(f"Not part of the package: {words.listed(found.unlisted)}."))
    headline = f"Intact: all {found.checked} files match their checksums."
    return Document(title, headline, "good", package.folder, (), notes, _sections({"": result})[:1])


def comparison_document(comparison: Comparison) -> Document:
    title, (a, b) = "Evidence: two packages", comparison.packages
    subject = f"A is {a.folder}; B is {b.folder}"
    if not (a.result and b.result):
        headline = "Not compared: a package is not intact."
        return Document(title, headline, "bad", subject, notes=[*_damage(a, b)])
    sides = {"A: ": a.result, "B: ": b.result}
    headline = " ".join(side + _headline(result) for side, result in sides.items())
    notes = [Note(f"Not like for like: {text}.", "warn") for text in comparison.differences]
    notes += _cautions(sides)
    return Document(title, headline, subject=subject, notes=notes, sections=_sections(sides))


def preview_document(planned: Preview) -> Document:
    rows: list[Row] = []
    for each in planned.samples:
        has, needs = each.count, each.samples_needed
        verdict = "" if needs and has >= needs else Cell("too few", "bad")
        rows.append([each.task_type, each.what, f"{has:,}", words.number(needs), verdict])
    columns = ["Task type", "Sample", "Has", "Needs, with no miss", ""]
    commands = [Note(f"{key}: {text}") for key, text in planned.commands.items()]
    loads = ", ".join(f"{load:g}x" for load in planned.loads)
    return Document(
        title=f"Plan: {planned.name}",
        headline=f"The plan is valid. It would take at least {words.duration(planned.least_s)}.",
        subject=f"{planned.name}: {planned.target} at {loads} the peak. Nothing was sent or run.",
        notes=[*([Note(_ASSUMED, "warn")] * planned.assumed), *map(Note, planned.notes)],
        sections=[
            Section("Samples", [TableBlock(columns, rows, text_columns=(0, 1, 4))]),
            Section("Commands that it would run", commands),
        ],
    )


def _headline(result: Result) -> str:
    """It names all that was not tested, so that it cannot be quoted for more than was."""
    decisions = result.task_types
    counts = Counter(decision.status for decision in decisions.values())
    latency_alone = all(set(decision.untested) == set(_TOPICS) for decision in decisions.values())
    terms = ["a test of latency alone"] * latency_alone + ["assumed workload"] * result.assumed
    text = _qualified("Passed" if result.passed else "Not passed", terms) + ": "
    text += ", ".join(f"{count} {status}" for status, count in counts.items()) + "."
    for topic, what in _TOPICS.items():
        if names := [name for name, decision in decisions.items() if topic in decision.untested]:
            of = f" for {words.listed(names)}" * (len(names) < len(decisions))
            text += f" {what} was not tested{of}."
    return text


def _qualified(text: str, terms: list[str]) -> str:
    return f"{text} ({', '.join(terms)})" if terms else text


def _cautions(sides: Sides) -> Iterator[Note]:
    for side, result in sides.items():
        if result.assumed:
            yield Note(side + _ASSUMED, "warn")
        if result.stopped:
            yield Note(f"{side}The results are partial: {result.stopped}.", "bad")


def _damage(*packages: CheckedPackage) -> Iterator[Note]:
    for package in packages:
        found = package.verification
        for what, names in (("Changed", found.changed), ("Missing", found.missing)):
            if names:
                yield Note(f"{what} in {package.folder}: {words.listed(names, 20)}.", "bad")


def _sections(sides: Sides, stages: Sequence[Measured] = ()) -> list[Section]:
    brief = len(sides) == 1
    return [
        Section("Task types", [*_statuses(sides)]),
        Section("Quality floor", [*_quality(sides)], page_only=brief),
        Section("Time boundary", [*_time(sides)], page_only=brief),
        Section("Workload boundary", [*_workload(sides)]),
        Section("Failure boundary", [*_failures(sides), *_outages(stages)]),
        Section("Scope", [*_scope(sides)]),
        Section("How it was judged", [*map(Note, _METHOD)], page_only=True),
    ]


def _types(sides: Sides) -> Iterator[tuple[str, str, Result, Decision]]:
    """The label and name of each task type, with those of one name together."""
    for name in dict.fromkeys(name for result in sides.values() for name in result.task_types):
        for side, result in sides.items():
            if name in result.task_types:
                yield side + name, name, result, result.task_types[name]


def _table(columns: Sequence[str], rows: list[Row], *text_columns: int) -> list[Block]:
    return [TableBlock(columns, rows, text_columns=text_columns)] if rows else []


def _counts(tally: Tally) -> Cell:
    unmeasured = f", {tally.unmeasured:,} unmeasured" * bool(tally.unmeasured)
    return Cell(f"{tally.passed:,} of {tally.count:,}{unmeasured}", _FINDINGS[tally.finding].tone)


def _judged(tally: Tally) -> Row:
    bound, goal = words.percent(tally.lower_bound), words.percent(tally.goal)
    return [_counts(tally).text, bound, goal, _FINDINGS[tally.finding]]


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or words.UNKNOWN


def _statuses(sides: Sides) -> Iterator[Block]:
    rows: list[Row] = []
    notes = []
    for label, _, result, each in _types(sides):
        terms = ["assumed"] * result.assumed + [f"{topic} untested" for topic in each.untested]
        status = Cell(_qualified(each.status, terms if each.limits else []), _STATUSES[each.status])
        quality = _counts(each.quality.tally) if each.quality else _NOT_TESTED
        findings = {drill.finding for drill in each.drills}
        worst = next((cell for name, cell in _FINDINGS.items() if name in findings), _NOT_TESTED)
        required = "yes" if each.required else "no"
        rows.append([label, status, required, _counts(each.at_peak), quality, worst])
        targets = ", ".join(f"{name} {words.duration(s)}" for name, s in each.targets.items())
        holds = f" It holds for {_limits(each.limits)}." if each.limits else ""
        goal = f"{words.percent(each.goal)} on time ({targets})"
        notes.append(Note(f"The goal of {label} is {goal}.{holds}"))
        notes += [Note(f"{label}, {reason}.", "warn") for reason in each.reasons]
    columns = ["Task type", "Status", "Required", "On time at the peak", "Quality", "Recovery"]
    yield from (*_table(columns, rows, *range(6)), *notes)


def _limits(limits: VerifiedLimits) -> str:
    instead = " in place of its targets" * limits.replaces_targets
    failures = words.listed(limits.except_during)
    return (
        f"up to {limits.load:g}x the peak ({words.number(limits.tasks_per_minute)} tasks/min);"
        f" {limits.max_input_tokens:,} tokens in and {limits.max_output_tokens:,} out;"
        f" {limits.max_concurrency:,} at once; a deadline of {words.duration(limits.deadline_s)}"
        f"{instead}{failures and f'; not during a failure of {failures}'}"
    )


def _quality(sides: Sides) -> Iterator[Block]:
    rows: list[Row] = []
    for label, _, _, each in _types(sides):
        if found := each.quality:
            models, digest = ", ".join(found.served_models), (found.sha256 or "")[:16]
            rows.append([label, *_judged(found.tally), _counted(found.failures), models, digest])
    columns = ["Task type", "Passed", *_TALLY_COLUMNS, "Failed by", "Answered by", "Samples sha256"]
    yield from _table(columns, rows, 0, 4, 5, 6, 7)
    yield Note("It holds only for the stated versions." if rows else "Quality was not tested.")


def _time(sides: Sides) -> list[Block]:
    rows: list[Row] = []
    for label, name, result, each in _types(sides):
        peak = next((s.service for s in result.stages if s.load == PEAK_LOAD), None)
        timings = peak.classes[name].timings if peak and name in peak.classes else {}
        for measure, timing in timings.items():
            if measure in ("wait", "first_token", "completion", *each.targets):
                points = map(words.percentile, (timing.p50, timing.p95, timing.p99, timing.max))
                target = words.duration(each.targets.get(measure))
                rows.append([label, MEASURE_NAMES[measure], *points, target])
    columns = ["Task type", "At the peak", "p50", "p95", "p99", "Slowest", "Target"]
    return _table(columns, rows, 0, 1)


def _workload(sides: Sides) -> Iterator[Block]:
    rows: list[Row] = []
    shares, rates, goals = [], [], set()
    for label, name, result, decision in _types(sides):
        calm = [(stage, stage.task_types[name]) for stage in result.stages if not stage.outage]
        for stage, each in calm:
            rate = per_minute(each.effective_completion_rate_per_s)
            rows.append([label, stage.name, *_judged(each.on_time), rate, _counted(each.outcomes)])
        if valid := {stage.load: e for stage, e in calm if e.on_time.count and not stage.problems}:
            share = [100 * (each.on_time.share or 0) for each in valid.values()]
            low = [100 * (each.on_time.lower_bound or 0) for each in valid.values()]
            done = [60 * (each.effective_completion_rate_per_s or 0) for each in valid.values()]
            shares.append(ChartSeries(label, [*valid], share, "line+points", low, share))
            rates.append(ChartSeries(label, [*valid], done, "line+points"))
            goals.add(decision.goal)
    columns = ["Task type", "Load", "On time", *_TALLY_COLUMNS, "On time/min", "Outcomes"]
    yield from _table(columns, rows, 0, 1, 5, 7)
    for side, result in sides.items():
        flawed = (stage for stage in result.stages if stage.flaw and not stage.outage)
        yield from (Note(f"{side}{stage.name}: {stage.flaw}.", "warn") for stage in flawed)
    if shares:
        # The labels of goals that are close together would overlap.
        marks = [Mark("goal" * (goal == max(goals)), y=goal * 100) for goal in sorted(goals)]
        load = "Load, in multiples of the peak"
        yield Chart("Tasks on time, with the 95% lower bound", shares, load, "%", marks)
        yield Chart("Effective completion rate", rates, load, "Tasks on time per minute")


def _failures(sides: Sides) -> Iterator[Block]:
    rows: list[Row] = []
    notes = []
    for label, _, _, each in _types(sides):
        for drill in each.drills:
            counts = {"on time": drill.on_time, "late": drill.late, "lost": drill.lost}
            exposed = _counted(counts | {"unmeasured": drill.unmeasured})
            bound = words.percent(drill.tally.lower_bound if drill.tally else None)
            times = map(words.duration, (drill.recovery_s, each.permitted_interruption_s))
            rule, finding = str(each.on_failure), _FINDINGS[drill.finding]
            rows.append([label, drill.failure, rule, exposed, bound, *times, finding])
        if each.drills and each.drill_conditions:
            notes.append(Note(f"These count {label} {each.drill_conditions}."))
    columns = ["Task type", "Stopped", "Rule", "Exposed tasks", "95% bound", "Recovery"]
    yield from _table([*columns, "Permitted", "Finding"], rows, 0, 1, 2, 3, 7)
    yield from notes if rows else [Note("Recovery was not tested: nothing was stopped.")]


def _outages(stages: Sequence[Measured]) -> Iterator[Block]:
    for stage, tasks in stages:
        if not (outage := stage.outage) or outage.stopped_s is None:
            continue
        times = {"stop": outage.stopped_s, "restart": outage.restarted_s, "back": outage.back_s}
        steps = ", ".join(f"{step} at {words.duration(at)}" for step, at in times.items() if at)
        yield Note(f"{outage.name}: {steps}.")
        groups: dict[tuple[str, Tone], list[TaskResult]] = {
            ("on time", "good"): [task for task in tasks if task.on_time],
            ("late", "warn"): [task for task in tasks if task.is_late],
            ("unmeasured", None): [task for task in tasks if task.unmeasured],
            ("lost", "bad"): [task for task in tasks if task.final_s is None],
        }
        series = []
        for (name, tone), group in groups.items():
            if step := math.ceil(len(group) / _MOST_POINTS):
                due, took = zip(*((t.at_s, t.ended_s) for t in group[::step]), strict=True)
                label = name + f" (1 in {step})" * (step > 1)
                series.append(ChartSeries(label, due, took, "points", tone=tone))
        span = Mark("outage", outage.stopped_s, tone="bad", until=times["back"] or times["restart"])
        axes = "When it was due (s)", "Until it ended (s)"
        yield Chart(f"Each task at the {stage.name}", series, *axes, [span], wide=True)


def _scope(sides: Sides) -> Iterator[Block]:
    tested = [_tested(result) for result in sides.values()]
    rows: list[Row] = []
    for label in dict.fromkeys(label for lines in tested for label in lines):
        values = [_described(lines.get(label)) or words.UNKNOWN for lines in tested]
        differs = len(set(values)) > 1
        rows.append([Cell(f"{label} (differs)", "warn") if differs else label, *values])
    columns = ["What", *(side.rstrip(": ") or "Tested" for side in sides)]
    yield TableBlock(columns, rows, text_columns=range(3), page_only=len(sides) == 1)
    for side, result in sides.items():
        notes = [result.scope.statement, *result.scope.notes]
        notes += [note for stage in result.stages for note in stage.notes]
        yield from (Note(side + note.strip()) for note in dict.fromkeys(notes) if note)


def _tested(result: Result) -> dict[str, object]:
    scope, environment = result.scope, result.environment
    return {
        "Plan": result.name,
        "Target": [scope.target, scope.model],
        "Engine": [environment.get("engine"), environment.get("engine_version")],
        "Found there": environment.get("observed"),
        **{f"Stated {name}": version for name, version in result.versions.items()},
        "Peak": f"{scope.calls:,} calls in {words.duration(scope.peak_s)}",
        "Trace sha256": scope.trace_sha256[:16],
        "Samples stored": "yes" if scope.samples_stored else "no",
        "Sent from": environment.get("sender"),
    }


def _described(value: object) -> str:
    if isinstance(value, dict):
        facts = ((key, _described(fact)) for key, fact in value.items())
        return ", ".join(text if key == "name" else f"{key}: {text}" for key, text in facts if text)
    if isinstance(value, list):
        return "; ".join(filter(None, map(_described, value)))
    return "" if value is None else str(value)
