"""Reads the values that need no fit from the journal: caches, KV capacity and cold start."""

import dataclasses
import statistics

import numpy as np
import polars as pl

from sidecar.config import Config
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.calibrate.selection import LOAD_S
from sidecar.planning.simulate import demand_of
from sidecar.planning.traces import Trace

_CACHE_REQUESTS = 20_000
_MIN_READINGS, _MAX_READINGS = 12, 500
# A window keeps its last reading, which was taken within about a probe's interval of its end.
_READING_MOMENTS = WINDOW_SECONDS - np.linspace(0, 2, 5)
_MAX_KV_ERROR = 0.1


def prefix_cache(trace: Trace, config: Config) -> tuple[float | None, float | None]:
    """Tokens cached of any prompt, such as its template; and the share of a known prefix."""
    reported = pl.col("cached_tokens").is_not_null() & (pl.col("output_tokens") > 0)
    requests = trace.requests.filter(reported & pl.col("root")).tail(_CACHE_REQUESTS)
    if requests.is_empty():
        return None, None
    calls = demand_of(dataclasses.replace(trace, requests=requests), config).calls
    cached, shared = (calls[name].to_numpy() for name in ("cached_tokens", "shared_tokens"))
    fresh = cached[shared == 0]
    # The first request finds an empty cache, and a few may share more than their hashes show.
    base = float(np.minimum(fresh, np.quantile(fresh, 0.75)).mean()) if len(fresh) > 1 else None
    again = shared > (base or 0)
    if not again.any():
        return base, None
    return base, float(np.minimum(cached, shared)[again].sum() / shared[again].sum())


def kv_tokens(trace: Trace, requests: pl.DataFrame, slots: int) -> int | None:
    """The tokens of the requests at work, over the share of the cache that they filled."""
    usage = trace.readings.filter(
        pl.col("name") == "engine_kv_cache_usage_ratio", pl.col("value") > 0
    )
    usage = usage.gather_every(usage.height // _MAX_READINGS + 1)
    replicas = requests.partition_by("upstream", as_dict=True)
    pairs = [
        (_tokens_held(replicas[(upstream,)], at, slots), ratio)
        for at, upstream, ratio in usage.select("at", "upstream", "value").iter_rows()
        if (upstream,) in replicas
    ]
    pairs = [pair for pair in pairs if pair[0]]
    if len(pairs) < _MIN_READINGS:
        return None
    held, ratios = np.array(pairs).T
    capacity = held.sum() / ratios.sum()
    error = np.std(held - capacity * ratios, ddof=1) / np.sqrt(len(held)) / held.mean()
    return round(capacity) if error <= _MAX_KV_ERROR else None


def _tokens_held(replica: pl.DataFrame, at: float, slots: int) -> float:
    moments = at + _READING_MOMENTS
    sent = replica[: int(replica["sent"].search_sorted(moments.max()))]
    rows = sent.filter(pl.col("ended") > moments.min()).select(
        start=pl.coalesce("began", "first", "sent"),
        first=pl.coalesce("first", "began", "sent"),
        end="ended",
        inputs="input_tokens",
        outputs="output_tokens",
    )
    start, first, end, inputs, outputs = rows.to_numpy().T[:, :, None]
    working = (start <= moments) & (moments < end)
    working &= np.cumsum(working, axis=0) <= slots
    progress = np.clip((moments - first) / np.maximum(end - first, 1e-9), 0, 1)
    return float(((inputs + outputs * progress) * working).sum() / len(moments))


def cold_start_s(trace: Trace, notes: list[str]) -> float | None:
    timed = [event for event in trace.events if event.cold_start_s is not None]
    loads = [event for event in timed if event.detail.get("timed_from") != "down"]
    if timed and not loads:
        notes.append("The cold start was timed from when the engine went down, so it may be long.")
    seconds = [event.cold_start_s or 0.0 for event in loads or timed]
    reported = trace.requests["load_s"].drop_nulls()
    seconds = seconds or reported.filter(reported >= LOAD_S).to_list()
    return statistics.median(seconds) if seconds else None
