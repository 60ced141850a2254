"""A plan, for the terminal and the page."""

from collections.abc import Callable, Iterator, Sequence

from sidecar import words
from sidecar.planning.cost.prices import money
from sidecar.planning.pages import Block, Cell, Chart, Document, Figure, Note, Section, TableBlock
from sidecar.planning.pages import plan_words as say
from sidecar.planning.plan.deployments import Deployment, Deployments
from sidecar.planning.plan.prediction import Estimate
from sidecar.planning.plan.result import Answers, Plan
from sidecar.planning.plan.what_ifs import Remedy, WhatIf

Format = Callable[[float | None], str]
_TIMINGS = {
    "wait_mean": "Wait, mean of those served",
    "wait_p95": "Wait, p95",
    "first_token_p95": "First token, p95",
    "completion_mean": "Completion, mean of those served",
    "completion_p95": "Completion, p95",
}


def document(plan: Plan, charts: Sequence[Chart] = (), more: Sequence[Section] = ()) -> Document:
    found = plan.answers_for_judged_targets or plan.answers
    goals = {name: each.goal for name, each in plan.prediction.classes.items()}
    checks = [(name.replace("_", " ").capitalize(), each) for name, each in plan.validation.items()]
    awaited = plan.calibration and any(each.reasons for _, each in checks)
    sections = [
        Section("Remedies, cheapest first", list(_remedies(plan.answers))),
        Section("Prediction", [*_prediction(plan), *charts]),
        Section("Teams", list(_teams(plan))),
        Section("What if" + ", in that stretch" * (not plan.searched["whole"]), _what_ifs(plan)),
        Section("Cost", list(_cost(plan.cost)) if plan.cost else []),
        *more,
        # --json has a command for each of the other results too.
        Section("Awaiting validation", list(say.validation_blocks(checks[:2]))),
    ]
    answer, caveat = _answer(plan, found), say.unjudged(plan.targets)
    return Document(
        title="Plan",
        headline=say.sentences(
            *((caveat, answer) if plan.answers_for_judged_targets else (answer, caveat)),
            say.assuming(plan.assumptions),
            awaited and "It is awaiting validation.",
        ),
        tone=say.VERDICTS[plan.prediction.meets_targets].tone,
        subject=f"{words.listed(plan.sources)}: {words.counted(plan.prediction.calls, 'call')}",
        figures=_figures(plan, found),
        notes=[say.targets_note(goals, plan.targets), *_model_notes(plan), *map(Note, plan.notes)],
        sections=sections,
    )


def _answer(plan: Plan, found: Answers) -> str:
    """What to do comes first."""
    replicas, fewest = words.counted(plan.scenario.replicas, "replica"), found.fewest_replicas.value
    needed = fewest and int(fewest) + plan.scenario.replicas_down
    enough = words.counted(needed or 0, "replica")
    targets = "the targets" + " that can be judged" * any(t.unjudged for t in plan.targets)
    best = next((r for r in found.remedies[:1] if r.name != "more_replicas"), None)
    remedy = best and f"{best.description}, on {words.counted(best.replicas, 'replica')}"
    share = words.percent(plan.prediction.on_time.value)
    missed = f"{replicas} would miss the targets, with {share} on time"
    if plan.prediction.meets_targets is False and not needed:
        why = say.why_none(found.missed_even_alone)
        return say.sentences(
            remedy and f"The cheapest remedy is {remedy}.", f"{missed}, and {why}."
        )
    if plan.answers_for_judged_targets:
        return f"It would take at least {enough}."
    if plan.prediction.meets_targets is False:
        cheaper = remedy and f"A cheaper remedy is {remedy}."
        return say.sentences(f"{enough} would meet {targets}.", cheaper, f"{missed}.")
    if (needed or 0) > plan.scenario.replicas:
        return (
            f"{enough} would keep up. {replicas} would meet {targets} only with a growing backlog."
        )
    factor, reach = found.growth.factor or 0, "even at" if found.growth.at_least else "up to"
    room = f"{reach} {say.times(factor)} this demand" if factor > 1 else "with no room to grow"
    return f"{replicas} would meet {targets}, {room}."


def _range(found: Estimate, show: Format) -> str:
    low, high = show(found.low), show(found.high)
    if low == high:
        return ""
    if found.low is None or found.high is None:
        return f"up to {high}" if found.low is None else f"at least {low}"
    return f"{low} to {high}"


def _with_range(found: Estimate, show: Format) -> str:
    between = _range(found, show)
    return show(found.value) + f" ({between})" * bool(between)


def _whole(count: float | None) -> str:
    return "none" if count is None else f"{round(count):,}"


def _figures(plan: Plan, found: Answers) -> list[Figure]:
    prediction, growth = plan.prediction, found.growth
    # A target that cannot be judged could only make these worse.
    most, least = (", at most", ", at least") if any(t.unjudged for t in plan.targets) else ("", "")
    takes = "Demand it can take" + (most or ", at least" * growth.at_least)
    figures: dict[str, tuple[Estimate, Format]] = {
        f"Fewest replicas{least}": (found.fewest_replicas, _whole),
        f"With one down{least}": (found.fewest_replicas_with_one_down, _whole),
        f"On time{most}": (prediction.on_time, words.percent),
        takes: (Estimate(growth.factor, growth.low, growth.high), say.times),
        "Peak backlog": (prediction.peak_backlog, _whole),
        "Time to drain": (prediction.drain_seconds, words.duration),
    }
    return [Figure(label, show(e.value), _range(e, show)) for label, (e, show) in figures.items()]


def _prediction(plan: Plan) -> Iterator[Block]:
    prediction = plan.prediction
    classes = [
        (
            name,
            f"{found.calls:,}",
            Cell(_with_range(found.on_time, words.percent), say.VERDICTS[found.meets_goal].tone),
            words.percent(found.goal),
            ", ".join(f"{name} {n:,}" for name, n in found.missed_by_objective.items()) or "none",
        )
        for name, found in prediction.classes.items()
    ]
    yield TableBlock(("Class", "Calls", "On time", "Goal", "Missed"), classes, text_columns=(0, 4))
    counts = prediction.outcomes | {
        "sent to the overflow": prediction.overflowed,
        "never made, as their task had failed": prediction.never_made,
    }
    ends = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    yield Note(f"Requests: {ends}. Slots were {words.percent(prediction.utilization)} used.")
    rows = [
        (_TIMINGS[name], _with_range(e, words.duration)) for name, e in prediction.timings.items()
    ]
    title = "Times; a p95 is a dash if over 5% of calls did not get that far"
    yield TableBlock(("Measure", "Time"), rows, title, page_only=True)


def _teams(plan: Plan) -> Iterator[Block]:
    teams, before = plan.prediction.teams, plan.teams_before or {}
    if len(teams) < 2 and not before:
        return
    columns = ["Team", "Calls", "On time", "Wait p95", "On time before", "Wait p95 before"]
    rows = [
        [
            name,
            f"{now.calls:,}",
            _with_range(now.on_time, words.percent),
            _with_range(now.wait_p95, words.duration),
        ]
        + ([words.percent(was.on_time.value), words.duration(was.wait_p95.value)] if was else [])
        for name, now in teams.items()
        for was in [before.get(name)]
    ]
    yield TableBlock(columns if before else columns[:4], rows)
    if any(found.calls and found.wait_p95.value is None for found in teams.values()):
        yield Note("A p95 is a dash if over 5% of the team's calls were never served.")
    if not plan.scenario.max_concurrency:
        yield Note("Teams share fairly only under a limit. Try --max-concurrency.")


def _marked(row: Remedy | WhatIf) -> str:
    return row.description + " *" * bool(row.validation.reasons)


def _remedies(found: Answers) -> Iterator[Block]:
    shown = 4 if found.currency else 3
    columns = ("Remedy", "Replicas", "Replica-hours", f"Cost, {found.currency}")
    rows = [
        (_marked(r), f"{r.replicas:,}", words.number(r.replica_hours), money(r.cost))[:shown]
        for r in found.remedies
    ]
    yield from [TableBlock(columns[:shown], rows)] if rows else []
    for remedy in found.remedies:
        if remedy.name == "overflow" and remedy.cost is None:
            share = words.percent(remedy.overflowed_share)
            yield Note(f"Overflow would take {share} of calls, and has no price to rank by.")


def _what_ifs(plan: Plan) -> list[Block]:
    rows = [
        (
            _marked(tried),
            say.VERDICTS[tried.meets_targets],
            words.percent(tried.on_time),
            words.duration(tried.first_token_p95),
            f"{tried.peak_backlog:,}",
            words.duration(tried.drain_seconds),
        )
        for tried in plan.what_ifs
    ]
    columns = ("Change", "Targets", "On time", "First token p95", "Backlog", "Drain")
    return [TableBlock(columns, rows, text_columns=(0, 1)), Note("A * means awaiting validation.")]


def _cost(compared: Deployments) -> Iterator[Block]:
    found = compared.deployments
    best, safest = (
        (name or "none").replace("_", " ")
        for name in (compared.cheapest, compared.cheapest_with_one_down)
    )
    which = "Cheapest" if all(each.total is not None for each in found) else "Cheapest with a price"
    judged = (
        " that can be judged"
        * any(each.meets_targets is None for each in found)
        * bool(compared.cheapest)
    )
    yield Note(
        f"{which} that meets the targets{judged}: {best}. With one replica down too: {safest}."
    )
    lines: dict[str, Callable[[Deployment], str | Cell]] = {
        "Replicas": lambda d: f"{d.replicas:,}",
        "Targets": lambda d: say.VERDICTS[d.meets_targets],
        "With one down": lambda d: say.VERDICTS[d.meets_targets_with_one_down],
        "On time": lambda d: words.percent(d.on_time),
        "Sent to the overflow": lambda d: words.percent(d.overflowed_share),
        "Cost of serving": lambda d: money(d.serving_cost),
        "Cost of spare capacity": lambda d: money(d.spare_cost),
        "Cost of the overflow": lambda d: money(d.overflow_cost),
        "Total": lambda d: money(d.total),
        "Per on-time result": lambda d: money(d.per_on_time_result),
    }
    yield TableBlock(
        ["", *(each.name.replace("_", " ").capitalize() for each in found)],
        [[label, *map(cell, found)] for label, cell in lines.items()],
        f"In {compared.currency} over {words.duration(compared.period_s)}, at"
        f" {money(compared.replica_hour)} a replica-hour as of {compared.as_of}",
    )
    yield from map(Note, compared.notes)


def _model_notes(plan: Plan) -> Iterator[Note]:
    if calibration := plan.calibration:
        errors = ", ".join(
            f"{words.percent(error)} on {name.replace('_', ' ')}"
            for name, error in calibration.held_out_error.items()
            if error is not None
        )
        yield Note(
            f"The engine model was fitted on {words.counted(calibration.requests, 'request')}. Its"
            f" error on {calibration.held_out_requests:,} held out: {errors or 'not known'}.",
            None if errors else "warn",
        )
    elif plan.model.service_s:
        held = words.duration(plan.model.service_s)
        yield Note(f"A request takes {held} whatever its size, and its output starts at once.")
