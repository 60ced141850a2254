"""Detects whether the workload, or the engine that serves it, has changed since a baseline.

A change is drift only if it is large enough to matter and larger than either period's own swings.
Requests come in runs from the same users, so the swings are measured between consecutive batches
of them. A test that took each request as independent would flag any two hours of real traffic.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtr

from sidecar.planning.report.demand import LENGTHS, calls_per_task, lengths
from sidecar.planning.report.lineages import CLASS, Population, tally
from sidecar.planning.traces import Trace

SIZE_CHANGE, SHARE_CHANGE = 0.2, 0.05
# Low, because a report makes a dozen comparisons.
_BY_CHANCE = 0.001
_BATCHES, _FEWEST = 20, 20
_MOST_MODELS = 20

Status = Literal["drifted", "unclear", "steady"]


class DriftChange(msgspec.Struct, kw_only=True):
    kind: Literal["size", "mix"]
    # For a size, its mean. For the mix, `class` or `model`, and that one's share of the roots.
    measure: str
    # The class or model, or null for all the work.
    name: str | None
    baseline: float
    current: float
    status: Status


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


@dataclass(frozen=True)
class _Mean:
    value: float
    count: int
    # Of the value, from the means of its batches.
    variance: float


@dataclass(frozen=True)
class Profile:
    """A trace's summary for comparison, so that two large traces are never in memory together."""

    sources: tuple[str, ...]
    assumed: bool
    count: int
    sizes: dict[tuple[str, str | None], _Mean]
    shares: dict[str, dict[str, _Mean]]
    versions: dict[str, set[str]]


def profile(everyone: Population) -> Profile:
    trace = everyone.trace
    sizes: dict[tuple[str, str | None], _Mean] = {}
    for name in (None, *(everyone.classes if trace.has("class") else ())):
        rows = everyone.lineages if name is None else everyone.lineages.filter(CLASS.eq(name))
        for measure in LENGTHS:
            if len(values := lengths(rows, measure)):
                sizes[measure, name] = _mean(values)
    if len(calls := calls_per_task(everyone)):
        sizes["calls_per_task", None] = _mean(calls)
    return Profile(
        sources=trace.sources,
        assumed=trace.assumed,
        count=int(trace.requests["root"].sum()),
        sizes=sizes,
        shares={by: _shares(everyone.roots, by) for by in ("class", "model") if trace.has(by)},
        versions=_versions(trace),
    )


def compare(current: Profile, baseline: Profile) -> Drift:
    changes = [*_size_changes(current, baseline), *_mix_changes(current, baseline)]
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
    )


def _size_changes(current: Profile, baseline: Profile) -> Iterator[DriftChange]:
    for (measure, name), now in current.sizes.items():
        was = baseline.sizes.get((measure, name))
        all_of_both = (was, now) == tuple(p.sizes.get((measure, None)) for p in (baseline, current))
        if was is None or (name is not None and all_of_both):
            continue
        large = abs(now.value - was.value) > SIZE_CHANGE * min(was.value, now.value)
        yield _change("size", measure, name, was, now, large)


def _mix_changes(current: Profile, baseline: Profile) -> Iterator[DriftChange]:
    for by, shares in current.shares.items():
        before = baseline.shares.get(by, {})
        names = list(shares | before)
        if not (shares and before) or len(names) == 1:
            continue
        for name in names:
            was = before.get(name, _Mean(0.0, baseline.count, 0.0))
            now = shares.get(name, _Mean(0.0, current.count, 0.0))
            yield _change("mix", by, name, was, now, abs(now.value - was.value) >= SHARE_CHANGE)


def _change(
    kind: Literal["size", "mix"],
    measure: str,
    name: str | None,
    was: _Mean,
    now: _Mean,
    large: bool,
) -> DriftChange:
    status: Status = "steady"
    if large:
        status = "drifted" if _beyond_noise(was, now) else "unclear"
    return DriftChange(
        kind=kind, measure=measure, name=name, baseline=was.value, current=now.value, status=status
    )


def _beyond_noise(was: _Mean, now: _Mean) -> bool:
    """Student's t on the batches, with the fewest degrees of freedom that Welch's test can have."""
    if min(was.count, now.count) < _FEWEST:
        return False
    error = (was.variance + now.variance) ** 0.5
    return not error or 2 * stdtr(_BATCHES - 1, -abs(now.value - was.value) / error) < _BY_CHANCE


def _mean(values: NDArray[Any]) -> _Mean:
    batches = [batch.mean() for batch in np.array_split(values, min(_BATCHES, len(values)))]
    variance = float(np.var(batches, ddof=1)) / len(batches) if len(batches) > 1 else 0.0
    return _Mean(float(values.mean()), len(values), variance)


def _shares(roots: pl.LazyFrame, by: str) -> dict[str, _Mean]:
    column = roots.select(by).drop_nulls().collect().to_series()
    names = list(tally(roots, by))[: _MOST_MODELS if by == "model" else None]
    return {name: _mean((column == name).to_numpy()) for name in names}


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
