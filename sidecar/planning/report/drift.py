"""Detects whether the workload, its service or the engine has changed since a baseline.

A change is drift only if it is large enough to matter and larger than either period's own swings.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec
import polars as pl

from sidecar.ledger.percentiles import FIELDS
from sidecar.planning.report.demand import LENGTHS, calls_per_task
from sidecar.planning.report.lineages import OUTCOME, Population, tally, verdict
from sidecar.planning.stats import BATCHES, Measured, beyond_noise, mean_of, percentile_of
from sidecar.planning.traces import Trace
from sidecar.planning.traces.columns import one_of
from sidecar.record import Objective, Outcome, Verdict

SIZE_CHANGE, SHARE_CHANGE = 0.2, 0.05
# A goal leaves room for few misses, so this is large too if it doubles or halves them.
_SMALL_SHARE_CHANGE = 0.01
_SURE_SHARE_CHANGE, _SURE_SLOWDOWN = 0.5, 3
# A time that changes by no more than these seconds has not drifted, whatever the ratio.
_FLOORS = {"wait": 0.05, "first_token": 0.05, "tpot": 0.002, "completion": 0.05}
_SHARES = {
    "on_time": verdict(Objective.ON_TIME) == Verdict.MET.value,
    "failed": pl.when(OUTCOME.is_not_null() & ~one_of("outcome", Outcome.CLIENT_ERROR)).then(
        ~one_of("outcome", Outcome.COMPLETED, Outcome.CANCELLED)
    ),
}
SERVICE_MEASURES = (*_FLOORS, *_SHARES)
# With fewer, a p95 is one or two requests.
_FEWEST_FOR_P95 = 100
_MOST_MODELS = 20

Kind = Literal["size", "mix", "service"]
Statistic = Literal["mean", "share", "p50", "p95"]
Status = Literal["drifted", "unclear", "steady"]


class DriftChange(msgspec.Struct, kw_only=True):
    kind: Kind
    # For the mix, `class` or `model`, and the figures are that one's share of the roots.
    measure: str
    statistic: Statistic
    # The class or model, or null for all the work.
    name: str | None
    baseline: float
    current: float
    status: Status
    # Of a change in service that is not steady.
    direction: Literal["worse", "better"] | None = None


class VersionChange(msgspec.Struct, kw_only=True):
    name: str
    baseline: list[str]
    current: list[str]


class Drift(msgspec.Struct, kw_only=True):
    drifted: bool
    against: list[str]
    baseline_count: int
    baseline_assumed: bool
    changes: list[DriftChange]
    versions: list[VersionChange]
    versions_compared: bool
    # The measures of service that one side or both lack.
    not_compared: list[str]


class _Figure(NamedTuple):
    kind: Kind
    measure: str
    statistic: Statistic
    name: str | None


class Profile(NamedTuple):
    """A trace's summary for comparison, so that two large traces are never in memory together."""

    sources: tuple[str, ...]
    assumed: bool
    arrivals: int
    figures: dict[_Figure, Measured]
    versions: dict[str, set[str]]
    missing: tuple[str, ...]


def profile(everyone: Population) -> Profile:
    trace, figures = everyone.trace, dict(_figures(everyone))
    count = int(trace.requests["root"].sum())
    return Profile(trace.sources, trace.assumed, count, figures, _versions(trace), trace.missing)


def _figures(everyone: Population) -> Iterator[tuple[_Figure, Measured]]:
    trace = everyone.trace

    def known(value: pl.Expr) -> Iterator[tuple[str | None, Any]]:
        for name, values in everyone.by_class(everyone.lineages.sort("at"), value).items():
            if len(values) and (name is None or trace.has("class")):
                yield name, values

    for measure, length in LENGTHS.items():
        for name, values in known(length):
            yield _Figure("size", measure, "mean", name), mean_of(values)
    if len(calls := calls_per_task(everyone)):
        yield _Figure("size", "calls_per_task", "mean", None), mean_of(calls)
    for by in filter(trace.has, ("class", "model")):
        column = everyone.roots.select(by).drop_nulls().collect().to_series()
        for name in list(tally(everyone.roots, by))[: _MOST_MODELS if by == "model" else None]:
            yield _Figure("mix", by, "share", name), mean_of((column == name).to_numpy())
    if not trace.timed:
        return
    # Times are of those that got there. The share that failed shows the rest.
    for measure, floor in _FLOORS.items():
        for name, values in known(pl.col(FIELDS[measure]).clip(0)):
            yield _Figure("service", measure, "p50", name), percentile_of(values, 0.5, floor)
            if len(values) >= _FEWEST_FOR_P95:
                yield _Figure("service", measure, "p95", name), percentile_of(values, 0.95, floor)
    for measure, mark in _SHARES.items():
        for name, values in known(mark):
            yield _Figure("service", measure, "share", name), mean_of(values, queued=True)


def compare(current: Profile, baseline: Profile) -> Drift:
    changes = [_change(*each) for each in _pairs(current, baseline)]
    known = sorted(current.versions.keys() & baseline.versions.keys())
    versions = [
        VersionChange(name=name, baseline=sorted(was), current=sorted(now))
        for name in known
        if (was := baseline.versions[name]) != (now := current.versions[name])
    ]
    return Drift(
        drifted=bool(versions) or any(change.status == "drifted" for change in changes),
        against=list(baseline.sources),
        baseline_count=baseline.arrivals,
        baseline_assumed=baseline.assumed,
        changes=changes,
        versions=versions,
        versions_compared=bool(known),
        not_compared=[m for m in SERVICE_MEASURES if all(c.measure != m for c in changes)],
    )


def _pairs(current: Profile, baseline: Profile) -> Iterator[tuple[_Figure, Measured, Measured]]:
    """The figures that both have, but for those of a class that is all the work."""
    sides = baseline, current
    mixed = set.intersection(*({f.measure for f in p.figures if f.kind == "mix"} for p in sides))
    for figure in current.figures | baseline.figures:
        was, now = (side.figures.get(figure) for side in sides)
        overall = tuple(side.figures.get(figure._replace(name=None)) for side in sides)
        if figure.measure in mixed:
            was, now = (
                was or Measured(0.0, baseline.arrivals),
                now or Measured(0.0, current.arrivals),
            )
            if not was.value == now.value == 1:
                yield figure, was, now
        elif was and now and (figure.name is None or (was, now) != overall):
            yield figure, was, now


def _change(figure: _Figure, was: Measured, now: Measured) -> DriftChange:
    measure, (low, high) = figure.measure, sorted((was.value, now.value))
    # A change that begins within a period widens its swings, and so would hide itself. Some are
    # too large for that to matter.
    if figure.kind == "mix":
        large, sure = high - low >= SHARE_CHANGE, False
    elif measure in _SHARES:
        fewer_misses = 1 - high if measure == "on_time" else low
        large = high - low >= min(SHARE_CHANGE, max(_SMALL_SHARE_CHANGE, fewer_misses))
        sure = high - low >= _SURE_SHARE_CHANGE
    else:
        large = high - low > max(SIZE_CHANGE * low, _FLOORS.get(measure, 0))
        sure = (measure, figure.statistic) == ("tpot", "p50") and high >= _SURE_SLOWDOWN * low
    change = DriftChange(**figure._asdict(), baseline=was.value, current=now.value, status="steady")
    if large:
        sure = sure and min(was.size, now.size) >= BATCHES
        change.status = "drifted" if sure or beyond_noise(was, now) else "unclear"
    if large and figure.kind == "service":
        change.direction = (
            "better" if (now.value > was.value) == (measure == "on_time") else "worse"
        )
    return change


def _versions(trace: Trace) -> dict[str, set[str]]:
    """Every value that each had. What was not known, as during an outage, is no value."""
    found = defaultdict(set)
    for environment in trace.environments:
        for name, value in (
            ("sidecar", environment.sidecar_version),
            *_facts(environment.observed),
        ):
            if value is not None:
                found[name].add(str(value))
    for name, aims in trace.targets.items():
        found[f"targets of {name}"].add(json.dumps(aims.targets, sort_keys=True))
    return dict(found)


def _facts(observed: dict[str, Any]) -> Iterator[tuple[str, object]]:
    upstreams = observed.get("upstreams")
    for upstream in _dicts(list(upstreams.values())) if isinstance(upstreams, dict) else [observed]:
        yield "engine", upstream.get("engine")
        yield "engine version", upstream.get("engine_version")
        for model in _dicts(upstream.get("models")):
            yield "models", model.get("name")
            yield f"digest of {model.get('name')}", model.get("digest")
            yield f"bytes of {model.get('name')}", model.get("size_bytes")
    for gpu in _dicts(observed.get("gpus")):
        yield "GPU", gpu.get("name")
        yield "GPU driver", gpu.get("driver")


def _dicts(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
