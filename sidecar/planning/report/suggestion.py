"""Suggests a config whose targets the measured service would have met, with room to spare."""

import re
from collections.abc import Iterator

import polars as pl
import yaml

from sidecar import words
from sidecar.config import parse_config
from sidecar.config.schema import RequestClass
from sidecar.config.values import Duration
from sidecar.ledger.percentiles import Seconds, value_at
from sidecar.planning import stats
from sidecar.planning.report.lineages import CLASS, OTHER, UNCLASSIFIED, Population
from sidecar.planning.report.service import Service, ServiceSummary

_HEADROOM = 1.5
# The least that is suggested. Below it, a target would page on a hiccup that nobody notices.
_FLOORS = {
    "wait": 1.0,
    "first_token": 1.0,
    "first_usable": 1.0,
    "tpot": 0.01,
    "silence": 2.0,
    "completion": 1.0,
}
# For a class that has no targets yet. One that has some keeps its choice of objectives.
_USUAL = ("wait", "first_token", "silence", "completion")
_ROUND = (
    *(0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75),
    *(1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45),
    *(60 * minutes for minutes in (1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45)),
)
_HOUR = 3600


def suggest(everyone: Population, summary: ServiceSummary) -> str:
    """As YAML. Its comments say what each target came from, and warn of weak evidence."""
    lines = [
        f"# Each target is {_HEADROOM} times what was measured, rounded up. It describes the",
        "# service as it was: tighten any that your users would not accept.",
    ]
    if everyone.trace.assumed:
        lines.insert(0, "# ASSUMED: the load came from a workload, and not from real traffic.")
    lines.append("classes:")
    defaults = parse_config({})
    named = {name: service for name, service in summary.classes.items() if name != OTHER}
    taken = set(named)
    for name, service in named.items():
        key = _config_name(name, defaults.default_class, taken - {name})
        taken.add(key)
        usual = defaults.classes.get(key, RequestClass()).goal
        goal = service.goal if service.goal and 0 < service.goal < 1 else usual
        # With quotes, if YAML would take it for a word such as `no`.
        lines.append(f"  {yaml.safe_dump(key).splitlines()[0]}:")
        lines += (f"    {line}" for line in _class(everyone, name, service, goal))
    return "\n".join(lines) + "\n"


def _class(everyone: Population, name: str, service: Service, goal: float) -> Iterator[str]:
    reached = [m for m in _FLOORS if service.timings[m].reached]
    wanted = [measure for measure in reached if measure in (service.targets or _USUAL)]
    yield from (f"# {warning}" for warning in _warnings(service, goal))
    yield f"goal: {goal}"
    if wanted:
        yield "targets:"
    for measure in wanted:
        # `on_time` needs every target met, so they share the goal's allowance for misses.
        share = 1 - (1 - goal) / len(wanted)
        times = everyone.rankings.of(measure)[name].reached
        yield f"  {measure}: {_target(times, share, _FLOORS[measure])}"
    tasks = everyone.tasks.filter(CLASS.eq(name)).select(pl.col("final_s").drop_nulls().sort())
    if times := tasks.collect().to_series().to_list():
        yield f"task_completion: {_target(times, goal, _FLOORS['completion'])}"


def _warnings(service: Service, goal: float) -> Iterator[str]:
    ends = service.timings["completion"]
    lost, needed = ends.failed + ends.unfinished, stats.samples_needed(goal)
    if not ends.reached:
        yield "Nothing completed."
    elif needed and ends.reached < needed:
        yield f"Only {ends.reached:,} completed. Showing this goal takes {needed:,} without a miss."
    if ends.reached and lost > (1 - goal) * (lost + ends.reached):
        share = words.percent(lost / (lost + ends.reached))
        yield f"{share} failed or did not finish. The times leave them out, and no target mends it."
    if service.on_time.misses(goal):
        on_time = words.percent(service.on_time.share)
        yield f"Only {on_time} met the targets then in force, so these may describe an overload."


def _target(times: Seconds, share: float, floor: float) -> str:
    measured = value_at(share, times)
    least = max(measured * _HEADROOM, floor)
    target = next((step for step in _ROUND if step >= least), -(-least // _HOUR) * _HOUR)
    point = "p" + words.percent(share).strip(">%")
    return f"{Duration(target)}  # {point} of {len(times):,} was {words.duration(measured)}"


def _config_name(name: str, default_class: str, taken: set[str]) -> str:
    """A table's classes can have any name."""
    key = default_class if name == UNCLASSIFIED else name
    key = re.sub(r"[^a-z0-9_-]+", "_", key.lower()).strip("_-")[:56]
    key = key if key[:1].isalpha() else f"class_{key}"
    while key in taken:
        key += "_"
    return key
