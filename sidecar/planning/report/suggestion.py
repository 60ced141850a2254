"""Suggests a config whose targets the measured service would have met, with room to spare."""

import re
from collections.abc import Iterator

import polars as pl
import yaml

from sidecar import words
from sidecar.config import parse_config
from sidecar.config.schema import RequestClass
from sidecar.config.suggested import FLOORS, rounded_up
from sidecar.ledger.percentiles import Seconds, value_at
from sidecar.planning import stats
from sidecar.planning.report.lineages import CLASS, OTHER, UNCLASSIFIED, Population
from sidecar.planning.report.service import Service, ServiceSummary

_HEADROOM = 1.5
# For a class that has no targets yet. One that has some keeps its choice of objectives.
_USUAL = ("wait", "first_token", "silence", "completion")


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
    reached = [m for m in FLOORS if service.timings[m].reached]
    wanted = [measure for measure in reached if measure in (service.targets or _USUAL)]
    yield from (f"# {warning}" for warning in _warnings(service, goal))
    yield f"goal: {goal}"
    if wanted:
        yield "targets:"
    for measure in wanted:
        # `on_time` needs every target met, so they share the goal's allowance for misses.
        share = 1 - (1 - goal) / len(wanted)
        times = everyone.rankings.of(measure)[name].reached
        yield f"  {measure}: {_target(times, share, FLOORS[measure])}"
    tasks = everyone.tasks.filter(CLASS.eq(name)).select(pl.col("final_s").drop_nulls().sort())
    if times := tasks.collect().to_series().to_list():
        yield f"task_completion: {_target(times, goal, FLOORS['completion'])}"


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
    target = rounded_up(least)
    point = "p" + words.percent(share).strip(">%")
    return f"{target}  # {point} of {len(times):,} was {words.duration(measured)}"


def _config_name(name: str, default_class: str, taken: set[str]) -> str:
    """A table's classes can have any name."""
    key = default_class if name == UNCLASSIFIED else name
    key = re.sub(r"[^a-z0-9_-]+", "_", key.lower()).strip("_-")[:56]
    key = key if key[:1].isalpha() else f"class_{key}"
    while key in taken:
        key += "_"
    return key
