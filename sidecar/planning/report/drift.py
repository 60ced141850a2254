"""Detects whether the workload, its service or the engine has changed since a baseline.

A change is drift only if it is large enough to matter and larger than either period's own swings.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import polars as pl

from sidecar.ledger.percentiles import FIELDS
from sidecar.planning.report.demand import LENGTHS, calls_per_task, lengths
from sidecar.planning.report.lineages import CLASS, OUTCOME, Population, tally, verdict
from sidecar.planning.report.noise import (
    FEWEST,
    Measured,
    beyond_noise,
    mean_of,
    percentile_of,
    share_of,
)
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


@dataclass(frozen=True)
class Profile:
    """A trace's summary for comparison, so that two large traces are never in memory together."""

    sources: tuple[str, ...]
    assumed: bool
    count: int
    sizes: dict[tuple[str, str | None], Measured]
    shares: dict[str, dict[str, Measured]]
    service: dict[tuple[str, str | None, Statistic], Measured]
    versions: dict[str, set[str]]
    missing: tuple[str, ...]


def profile(everyone: Population) -> Profile:
    trace = everyone.trace
    sizes: dict[tuple[str, str | None], Measured] = {}
    service: dict[tuple[str, str | None, Statistic], Measured] = {}
    for name in (None, *(everyone.classes if trace.has("class") else ())):
        rows = everyone.lineages if name is None else everyone.lineages.filter(CLASS.eq(name))
        for measure in LENGTHS:
            if len(values := lengths(rows, measure)):
                sizes[measure, name] = mean_of(values)
        if trace.measured:
            service |= {(measure, name, kind): found for measure, kind, found in _service(rows)}
    if len(calls := calls_per_task(everyone)):
        sizes["calls_per_task", None] = mean_of(calls)
    return Profile(
        sources=trace.sources,
        assumed=trace.assumed,
        count=int(trace.requests["root"].sum()),
        sizes=sizes,
        shares={by: _shares(everyone.roots, by) for by in ("class", "model") if trace.has(by)},
        service=service,
        versions=_versions(trace),
        missing=trace.missing,
    )


def _service(lineages: pl.LazyFrame) -> Iterator[tuple[str, Statistic, Measured]]:
    """Times are of those that got there. The share that failed shows the rest."""
    times = {measure: pl.col(FIELDS[measure]).clip(0) for measure in _FLOORS}
    rows = lineages.select("at", **times, **_SHARES).collect().sort("at")
    for measure in SERVICE_MEASURES:
        if not len(values := rows[measure].drop_nulls().to_numpy()):
            continue
        if measure in _SHARES:
            yield measure, "share", share_of(values)
            continue
        yield measure, "p50", percentile_of(values, 0.5, _FLOORS[measure])
        if len(values) >= _FEWEST_FOR_P95:
            yield measure, "p95", percentile_of(values, 0.95, _FLOORS[measure])


def compare(current: Profile, baseline: Profile) -> Drift:
    service = list(_service_changes(current, baseline))
    changes = [*_size_changes(current, baseline), *_mix_changes(current, baseline), *service]
    known = sorted(current.versions.keys() & baseline.versions.keys())
    versions = [
        VersionChange(name=name, baseline=sorted(was), current=sorted(now))
        for name in known
        if (was := baseline.versions[name]) != (now := current.versions[name])
    ]
    return Drift(
        drifted=bool(versions) or any(change.status == "drifted" for change in changes),
        against=list(baseline.sources),
        baseline_count=baseline.count,
        baseline_assumed=baseline.assumed,
        changes=changes,
        versions=versions,
        versions_compared=bool(known),
        not_compared=[m for m in SERVICE_MEASURES if all(c.measure != m for c in service)],
    )


def _size_changes(current: Profile, baseline: Profile) -> Iterator[DriftChange]:
    for (measure, name), now in current.sizes.items():
        was = baseline.sizes.get((measure, name))
        all_of_both = (was, now) == tuple(p.sizes.get((measure, None)) for p in (baseline, current))
        if was is None or (name is not None and all_of_both):
            continue
        yield _change("size", measure, "mean", name, was, now, _differ(was, now))


def _service_changes(current: Profile, baseline: Profile) -> Iterator[DriftChange]:
    for (measure, name, statistic), now in current.service.items():
        was = baseline.service.get((measure, name, statistic))
        overall = tuple(p.service.get((measure, None, statistic)) for p in (baseline, current))
        if was is None or (name is not None and (was, now) == overall):
            continue
        before, after = (1 - m.value if measure == "on_time" else m.value for m in (was, now))
        by = abs(after - before)
        if measure in _FLOORS:
            large = _differ(was, now) and by > _FLOORS[measure]
        else:
            large = by >= min(SHARE_CHANGE, max(_SMALL_SHARE_CHANGE, min(before, after)))
        change = _change("service", measure, statistic, name, was, now, large)
        if large:
            change.direction = "worse" if after > before else "better"
        if large and _is_beyond_doubt(measure, statistic, was, now):
            change.status = "drifted"
        yield change


def _is_beyond_doubt(measure: str, statistic: Statistic, was: Measured, now: Measured) -> bool:
    """A change that begins within a period widens its swings, and so would hide itself."""
    if min(was.count, now.count) < FEWEST:
        return False
    low, high = sorted((was.value, now.value))
    if measure in _SHARES:
        return high - low >= _SURE_SHARE_CHANGE
    return (measure, statistic) == ("tpot", "p50") and high >= _SURE_SLOWDOWN * low


def _differ(was: Measured, now: Measured) -> bool:
    return abs(now.value - was.value) > SIZE_CHANGE * min(was.value, now.value)


def _mix_changes(current: Profile, baseline: Profile) -> Iterator[DriftChange]:
    for by, shares in current.shares.items():
        before = baseline.shares.get(by, {})
        names = list(shares | before)
        if not (shares and before) or len(names) == 1:
            continue
        for name in names:
            was = before.get(name, Measured(0.0, baseline.count))
            now = shares.get(name, Measured(0.0, current.count))
            large = abs(now.value - was.value) >= SHARE_CHANGE
            yield _change("mix", by, "share", name, was, now, large)


def _change(
    kind: Kind,
    measure: str,
    statistic: Statistic,
    name: str | None,
    was: Measured,
    now: Measured,
    large: bool,
) -> DriftChange:
    status: Status = "steady"
    if large:
        status = "drifted" if beyond_noise(was, now) else "unclear"
    return DriftChange(
        kind=kind,
        measure=measure,
        statistic=statistic,
        name=name,
        baseline=was.value,
        current=now.value,
        status=status,
    )


def _shares(roots: pl.LazyFrame, by: str) -> dict[str, Measured]:
    column = roots.select(by).drop_nulls().collect().to_series()
    names = list(tally(roots, by))[: _MOST_MODELS if by == "model" else None]
    return {name: mean_of((column == name).to_numpy()) for name in names}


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
