"""Summarises the probes' peak readings and the events during a trace."""

import json
from collections import Counter
from typing import Any

import msgspec
import polars as pl

from sidecar.planning.traces import Trace
from sidecar.record import EventKind

GPU_USED, GPU_TOTAL = "gpu_memory_used_bytes", "gpu_memory_total_bytes"
KV_CACHE = "engine_kv_cache_usage_ratio"
HIGHEST = pl.max_horizontal("value", "peak")


class GpuPeak(msgspec.Struct, kw_only=True):
    gpu: str
    used_bytes: float
    total_bytes: float | None


class ProbePeaks(msgspec.Struct, kw_only=True):
    gpu_memory: list[GpuPeak]
    # By upstream.
    kv_cache_ratio: dict[str, float]


class Operation(msgspec.Struct, kw_only=True):
    peaks: ProbePeaks
    # How many of each.
    operator_actions: dict[str, int]
    events: dict[str, int]


def operation(trace: Trace) -> Operation:
    actions = [e for e in trace.events if e.kind is EventKind.OPERATOR_ACTION]
    others = [e for e in trace.events if e.kind is not EventKind.OPERATOR_ACTION]
    return Operation(
        peaks=peaks(trace),
        operator_actions=dict(Counter(str(e.detail.get("action", "unknown")) for e in actions)),
        events=dict(Counter(str(event.kind) for event in others)),
    )


def peaks(trace: Trace) -> ProbePeaks:
    totals, names = dict(_highest(trace, GPU_TOTAL, "labels")), gpu_names(trace)
    return ProbePeaks(
        gpu_memory=[
            GpuPeak(gpu=names[labels], used_bytes=used, total_bytes=totals.get(labels))
            for _, labels, used in _highest(trace, GPU_USED, "gpu", "labels")
        ],
        kv_cache_ratio=dict(_highest(trace, KV_CACHE, "upstream")),
    )


def gpu_names(trace: Trace) -> dict[str, str]:
    """By all the labels. Every machine has a GPU 0, so a shared index is followed by the rest."""
    gpus = _highest(trace, GPU_USED, "gpu", "labels")
    sharing = Counter(index for index, _, _ in gpus)
    names = {}
    for index, labels, _ in gpus:
        rest = (value for key, value in json.loads(labels).items() if key != "gpu")
        names[labels] = index if sharing[index] == 1 else f"{index} ({', '.join(rest)})"
    return names


def _highest(trace: Trace, name: str, *keys: str) -> list[tuple[Any, ...]]:
    readings = trace.readings.filter(pl.col("name") == name)
    grouped = readings.group_by(pl.col(keys).cast(pl.String).fill_null("")).agg(HIGHEST.max())
    return grouped.drop_nulls().sort(keys).rows()
