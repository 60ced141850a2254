"""A plan, for the terminal and the page."""

from collections.abc import Callable, Sequence

from sidecar import words
from sidecar.planning.pages import Cell, Chart, Document, Figure, Note, Section, TableBlock
from sidecar.planning.pages.document import Block
from sidecar.planning.plan import answers
from sidecar.planning.plan.model_blocks import model_note, model_section, validation_sections
from sidecar.planning.plan.prediction import Estimate
from sidecar.planning.plan.result import Plan, ScenarioSummary
from sidecar.planning.plan.validation import Validation

Format = Callable[[float | None], str]
_NOT_REACHED = "Times; a p95 is a dash if over 5% of calls did not get that far"
_AWAITING = "awaiting validation"


def document(plan: Plan, charts: Sequence[Chart] = (), more: Sequence[Section] = ()) -> Document:
    sections = [
        _prediction(plan, charts),
        _teams(plan),
        _remedies(plan),
        _what_ifs(plan),
        *more,
        *validation_sections(plan),
        plan.calibration and model_section(plan.model, plan.calibration),
    ]
    calls = words.counted(plan.prediction.calls, "call")
    return Document(
        title="Plan",
        headline=_assumption(plan.scenario) + _headline(plan) + _caveat(plan),
        tone="good" if plan.meets_targets else "bad",
        subject=f"{words.listed(plan.sources)}: {calls}; {_described(plan.scenario)}",
        figures=_figures(plan),
        notes=[model_note(plan), *map(Note, plan.notes)],
        sections=[section for section in sections if section],
    )


def _described(asked: ScenarioSummary) -> str:
    limit = asked.max_concurrency
    parts = {
        words.counted(asked.replicas, "replica"): True,
        "one down": asked.replicas_down,
        f"{asked.demand:g} times the demand": asked.demand != 1,
        f"only {words.listed(asked.teams)}": asked.teams,
        f"policy {asked.policy}, limit {limit}": limit,
        f"{words.listed(asked.off_peak)} off the peak": asked.off_peak,
        f"inputs times {asked.input_scale:g}": asked.input_scale != 1,
        f"overflow after {words.duration(asked.overflow_after_s)}": asked.overflow_after_s
        is not None,
        f"clients wait {words.duration(asked.patience_s)}": asked.patience_s,
    }
    return ", ".join(part for part, applies in parts.items() if applies)


def _assumption(asked: ScenarioSummary) -> str:
    changes = [f"{team} sent {_times(by)} its demand" for team, by in asked.team_demand.items()]
    return f"If {' and '.join(changes)}, " if changes else ""


def _headline(plan: Plan) -> str:
    found, replicas = plan.answers, words.counted(plan.scenario.replicas, "replica")
    replicas += ", one of them down," if plan.scenario.replicas_down else ""
    if plan.meets_targets:
        factor = found.growth.factor or 0
        needed = found.fewest_replicas.value
        if (
            not plan.searched.whole
            and needed
            and needed > plan.scenario.replicas - plan.scenario.replicas_down
        ):
            return (
                f"{replicas} would meet the targets overall, but not in the busiest stretch, "
                f"which needs {needed:,} at work."
            )
        if factor <= 1:
            return f"{replicas} would meet the targets, with no room to grow."
        reach = "even at" if found.growth.at_least else "up to"
        return f"{replicas} would meet the targets, {reach} {_times(factor)} this demand."
    share = words.percent(plan.prediction.on_time.value)
    missed = f"{replicas} would miss the targets, with {share} on time."
    if not found.remedies:
        return f"{missed} No number of replicas would meet them."
    best = found.remedies[0]
    count = words.counted(best.replicas, "replica")
    remedy = count if best.name == "more_replicas" else f"{best.description}, on {count}"
    return f"{missed} The cheapest remedy is {remedy}."


def _caveat(plan: Plan) -> str:
    if plan.calibration is None:
        return " The service rate is assumed."
    return f" This is {_AWAITING}." if any(v.reasons for v in plan.validation.values()) else ""


def _times(factor: float | None) -> str:
    return f"{words.number(factor)}\N{MULTIPLICATION SIGN}" if factor else "none"


def _range(low: float | None, high: float | None, show: Format) -> str:
    if low is None or high is None:
        return (
            ""
            if low is high
            else f"at least {show(low)}"
            if high is None
            else f"up to {show(high)}"
        )
    return "" if show(low) == show(high) else f"{show(low)} to {show(high)}"


def _with_range(found: Estimate, show: Format) -> str:
    between = _range(found.low, found.high, show)
    return f"{show(found.value)} ({between})" if between else show(found.value)


def _whole(count: float | None) -> str:
    return "none" if count is None else f"{round(count):,}"


def _figures(plan: Plan) -> list[Figure]:
    def figure(
        label: str, found: Estimate | answers.Replicas, show: Format, result: str = ""
    ) -> Figure:
        awaited = result in plan.validation and plan.validation[result].reasons
        details = _range(found.low, found.high, show), _AWAITING if awaited else ""
        return Figure(label, show(found.value), "; ".join(filter(None, details)))

    found, prediction, growth = plan.answers, plan.prediction, plan.answers.growth
    label = "Demand it can take" + (", at least" if growth.at_least else "")
    return [
        figure("On time", prediction.on_time, words.percent, "prediction"),
        figure("Peak backlog", prediction.peak_backlog, _whole),
        figure("Time to drain", prediction.drain_seconds, words.duration),
        figure("Fewest replicas", found.fewest_replicas, _whole, "fewest_replicas"),
        figure("With one down", found.fewest_replicas_with_one_down, _whole, "fewest_replicas"),
        figure(label, Estimate(growth.factor, growth.low, growth.high), _times, "growth"),
    ]


def _prediction(plan: Plan, charts: Sequence[Chart]) -> Section:
    prediction, timings = plan.prediction, plan.prediction.timings
    classes = [
        (
            name,
            f"{found.calls:,}",
            Cell(_with_range(found.on_time, words.percent), "good" if found.meets_goal else "bad"),
            words.percent(found.goal),
            ", ".join(f"{objective} {n:,}" for objective, n in found.missed_by_objective.items())
            or "none",
        )
        for name, found in prediction.classes.items()
    ]
    times = {
        "Wait, mean of those served": timings.wait_mean,
        "Wait, p95": timings.wait_p95,
        "First token, p95": timings.first_token_p95,
        "Completion, mean of those served": timings.completion_mean,
        "Completion, p95": timings.completion_p95,
    }
    rows = [(label, _with_range(found, words.duration)) for label, found in times.items()]
    counts = prediction.outcomes | {
        "sent to the overflow": prediction.overflowed,
        "never made, as their task had failed": prediction.never_made,
    }
    ends = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    blocks: list[Block] = [
        TableBlock(("Class", "Calls", "On time", "Goal", "Missed"), classes, text_columns=(0, 4)),
        Note(f"Requests: {ends}. Slots were {words.percent(prediction.utilization)} used."),
        *charts,
        TableBlock(("Measure", "Time"), rows, _NOT_REACHED, page_only=True),
    ]
    return Section("Prediction", blocks)


def _teams(plan: Plan) -> Section | None:
    teams, before = plan.prediction.teams, plan.teams_before
    if len(teams) < 2 and not before:
        return None
    columns = ["Team", "Calls", "On time", "Wait p95"]
    rows = [
        [
            name,
            f"{found.calls:,}",
            _with_range(found.on_time, words.percent),
            _with_range(found.wait_p95, words.duration),
        ]
        for name, found in teams.items()
    ]
    if before:
        columns += ["On time before", "Wait p95 before"]
        for row in rows:
            was = before.get(row[0])
            row.append(words.percent(was.on_time.value if was else None))
            row.append(words.duration(was.wait_p95.value if was else None))
    blocks: list[Block] = [TableBlock(columns, rows)]
    if any(found.calls and found.wait_p95.value is None for found in teams.values()):
        blocks.append(Note("A p95 is a dash if over 5% of the team's calls were never served."))
    if not plan.scenario.max_concurrency:
        blocks.append(Note("Teams share fairly only under a limit. Try --max-concurrency."))
    return Section("Teams", blocks)


def _remedies(plan: Plan) -> Section | None:
    found = plan.answers
    priced = found.ranked_by == "cost"
    columns = ("Remedy", "Replicas", "Replica-hours", f"Cost, {found.currency}")
    rows = [
        (
            _marked(r.description, r.validation),
            f"{r.replicas:,}",
            words.number(r.replica_hours),
            words.number(r.cost),
        )
        for r in found.remedies
    ]
    shown = 4 if priced else 3
    blocks: list[Block] = [TableBlock(columns[:shown], [row[:shown] for row in rows])]
    for remedy in found.remedies:
        if remedy.name == "overflow" and remedy.cost is None:
            share = words.percent(remedy.overflowed_share)
            blocks.append(
                Note(f"Overflow would take {share} of calls, and has no price to rank by.")
            )
    return Section("Remedies, cheapest first", blocks) if rows else None


def _what_ifs(plan: Plan) -> Section:
    rows = [
        (
            _marked(tried.description, tried.validation),
            Cell("met", "good") if tried.meets_targets else Cell("missed", "bad"),
            words.percent(tried.on_time),
            words.duration(tried.first_token_p95),
            f"{tried.peak_backlog:,}",
            words.duration(tried.drain_seconds),
        )
        for tried in plan.what_ifs
    ]
    columns = ("Change", "Targets", "On time", "First token p95", "Backlog", "Drain")
    title = "What if" if plan.searched.whole else "What if, in the busiest stretch"
    blocks: list[Block] = [TableBlock(columns, rows, text_columns=(0, 1))]
    checks = [w.validation for w in plan.what_ifs] + [r.validation for r in plan.answers.remedies]
    if any(check.reasons for check in checks):
        blocks.append(Note(f"* {_AWAITING}"))
    return Section(title, blocks)


def _marked(description: str, validation: Validation) -> str:
    return f"{description} *" if validation.reasons else description
