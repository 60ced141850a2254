"""The charts of a report and of a comparison."""

import math
from collections.abc import Mapping, Sequence

from sidecar.planning.evidence.results import Outage, Result, TaskResult
from sidecar.planning.pages import Chart, ChartSeries, Mark, Tone

# For each series. More would only make the page slow.
_MOST_POINTS = 3000


def by_load(results: Mapping[str, Result]) -> list[Chart]:
    """`results` is keyed by what to put before the name of each one's task types."""
    shares, rates = [], []
    for prefix, result in results.items():
        for name in result.task_types:
            points = [
                (stage.load, each.on_time, each.effective_completion_rate_per_s)
                for stage in result.stages
                if not stage.outage and not stage.problems
                if (each := stage.task_types.get(name)) and each.on_time.count
            ]
            if not points:
                continue
            loads, label = [load for load, _, _ in points], prefix + name
            share = [_scaled(tally.share, 100) for _, tally, _ in points]
            low = [_scaled(tally.lower_bound, 100) for _, tally, _ in points]
            shares.append(ChartSeries(label, loads, share, "line+points", low=low, high=share))
            rates.append(
                ChartSeries(label, loads, [_scaled(r, 60) for *_, r in points], "line+points")
            )
    if not shares:
        return []
    goals = {d.goal for result in results.values() for d in result.task_types.values()}
    marks = [Mark(f"goal {goal * 100:g}%", y=goal * 100) for goal in sorted(goals)]
    load = "Load, in multiples of the peak"
    return [
        Chart("Tasks on time, with the 95% lower bound", shares, load, "%", marks),
        Chart("Effective completion rate", rates, load, "Tasks on time per minute"),
    ]


def outage(stopped: Outage, tasks: Sequence[TaskResult]) -> Chart:
    groups: list[tuple[str, Tone, list[TaskResult]]] = [
        ("on time", "good", [t for t in tasks if t.on_time]),
        ("late", "warn", [t for t in tasks if t.within() is False and t.final_s is not None]),
        ("unmeasured", None, [t for t in tasks if t.unmeasured]),
        ("lost", "bad", [t for t in tasks if t.final_s is None]),
    ]
    series = []
    for name, tone, group in groups:
        if group:
            step = math.ceil(len(group) / _MOST_POINTS)
            label, shown = name if step == 1 else f"{name} (1 in {step})", group[::step]
            due, took = [t.at_s for t in shown], [t.ended_s for t in shown]
            series.append(ChartSeries(label, due, took, "points", tone=tone))
    until = stopped.back_s or stopped.restarted_s
    return Chart(
        f"Each task, with {stopped.name} stopped",
        series,
        "When it was due (s)",
        "Until it ended (s)",
        [Mark("outage", x=stopped.stopped_s, until=until, tone="bad")],
        wide=True,
    )


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
