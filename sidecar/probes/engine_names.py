"""Maps each engine's metric names to the sidecar's, and detects restarts from them. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sidecar.probes.metrics_text import ScrapedSeries, SeriesFilter


class SourceMetric(NamedTuple):
    name: str
    scale: float = 1.0
    only: tuple[str, str] | None = None


def _named(*names: str) -> tuple[SourceMetric, ...]:
    return tuple(map(SourceMetric, names))


def _queue_histograms(part: str) -> tuple[SourceMetric, ...]:
    return _named(
        f"vllm:request_queue_time_seconds_{part}",
        f"vllm:time_in_queue_requests_{part}",
        f"sglang:queue_time_seconds_{part}",
        f"tgi_request_queue_duration_{part}",
        f"trtllm_request_queue_time_seconds_{part}",
    )


def _tensorrt_requests(kind: str) -> SourceMetric:
    return SourceMetric("nv_trt_llm_request_metrics", only=("request_type", kind))


def _vllm_prefix_cache(what: str) -> tuple[SourceMetric, ...]:
    return _named(f"vllm:prefix_cache_{what}_total", f"vllm:gpu_prefix_cache_{what}_total")


SLOTS = "engine_slots"
_WAITING = "engine_waiting_requests"
_HITS = "engine_prefix_cache_hit_tokens_total"
_QUERIES = "engine_prefix_cache_query_tokens_total"
_LLAMA_UNCACHED = SourceMetric("llamacpp:prompt_tokens_total")
_LLAMA_CACHED = SourceMetric("llamacpp:prompt_tokens_cached_total")
_TRITON_PENDING = SourceMetric("nv_inference_pending_request_count")
_START_TIME = SourceMetric("process_start_time_seconds")

# The first that a page has is used, so an old name is never added to its new one.
SOURCES: dict[str, tuple[SourceMetric, ...]] = {
    _WAITING: (
        *_named("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred"),
        *_named("tgi_queue_size", "trtllm_num_requests_waiting"),
    ),
    "engine_running_requests": (
        *_named("vllm:num_requests_running", "sglang:num_running_reqs", "tgi_batch_current_size"),
        *_named("llamacpp:requests_processing", "trtllm_num_requests_running"),
        _tensorrt_requests("scheduled"),
    ),
    "engine_kv_cache_usage_ratio": (
        *_named("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage"),
        *_named("llamacpp:kv_cache_usage_ratio", "trtllm_kv_cache_utilization"),
        SourceMetric("nv_trt_llm_kv_cache_block_metrics", only=("kv_cache_block_type", "fraction")),
    ),
    "engine_preemptions_total": _named(
        "vllm:num_preemptions_total", "sglang:num_retracted_requests_total"
    ),
    _HITS: (*_vllm_prefix_cache("hits"), SourceMetric("sglang:cached_tokens_total"), _LLAMA_CACHED),
    _QUERIES: (*_vllm_prefix_cache("queries"), SourceMetric("sglang:prompt_tokens_total")),
    "engine_output_tokens_total": (
        SourceMetric("vllm:generation_tokens_total"),
        # SGLang's other counter moves only when a request ends, so a long reply looks like a stall.
        SourceMetric("sglang:realtime_tokens_total", only=("mode", "decode")),
        *_named("sglang:generation_tokens_total", "llamacpp:tokens_predicted_total"),
        SourceMetric("tgi_request_generated_tokens_sum"),
    ),
    "engine_queue_seconds_total": (
        *_queue_histograms("sum"),
        SourceMetric("nv_inference_queue_duration_us", 1e-6),
    ),
    "engine_queued_requests_total": (
        *_queue_histograms("count"),
        SourceMetric("nv_inference_request_success"),
    ),
}
WANTED = SeriesFilter(
    source.name
    for group in (*SOURCES.values(), (_LLAMA_UNCACHED, _TRITON_PENDING, _START_TIME))
    for source in group
)
_COUNTERS = {
    source.name.replace(":", "_")
    for name, group in SOURCES.items()
    if name.endswith("_total")
    for source in group
}
# SGLang's schedulers of one replica all describe the same requests. Each `dp_rank` is a replica.
_SHARD_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")


def normalise(series: Sequence[ScrapedSeries]) -> dict[str, float]:
    by_name: dict[str, list[ScrapedSeries]] = defaultdict(list)
    for one in series:
        by_name[one.name].append(one)
    values = {}
    for name, sources in SOURCES.items():
        for source in sources:
            if parts := _parts(by_name, source):
                # The fullest cache is the one that preempts.
                values[name] = max(parts) if name.endswith("_ratio") else sum(parts)
                break
    if cached := _parts(by_name, _LLAMA_CACHED):
        values[_QUERIES] = sum(cached) + sum(_parts(by_name, _LLAMA_UNCACHED))
    if _WAITING not in values and (backlog := _triton_backlog(by_name)) is not None:
        values[_WAITING] = backlog
    return values


def _triton_backlog(by_name: dict[str, list[ScrapedSeries]]) -> float | None:
    """Its LLM backends take requests at once and queue them unseen, so 0 alone proves nothing."""
    # TensorRT-LLM's `waiting` counts only those within its limit of `active` ones.
    waiting, active, most = (
        _parts(by_name, _tensorrt_requests(kind)) for kind in ("waiting", "active", "max")
    )
    backlog = sum(waiting) + sum(_parts(by_name, _TRITON_PENDING))
    full = any(held >= limit for held, limit in zip(active, most, strict=False))
    return backlog if backlog or (waiting and not full) else None


def _parts(by_name: dict[str, list[ScrapedSeries]], source: SourceMetric) -> list[float]:
    """The values that do not overlap."""
    series = by_name[source.name.replace(":", "_")]
    if source.only:
        series = [one for one in series if source.only in one.labels.items()]
    if source.name.replace(":", "_") not in _COUNTERS:
        # In SGLang's gauges an empty priority is the total. In its counters it is one more part.
        series = [one for one in series if one.labels.get("priority") == ""] or series
    parts: dict[object, float] = {}
    for one in series:
        key = frozenset(pair for pair in one.labels.items() if pair[0] not in _SHARD_LABELS)
        parts[key] = max(parts.get(key, 0.0), one.value * source.scale)
    return list(parts.values())


@dataclass(frozen=True)
class Fingerprint:
    """An engine's start time and counters, which show whether it has restarted."""

    started: float | None
    counters: dict[object, float]

    @classmethod
    def of(cls, series: Sequence[ScrapedSeries], start_header: str = "") -> "Fingerprint":
        started = next((one.value for one in series if one.name == _START_TIME.name), None)
        # llama.cpp's is on a clock of its own, despite its name, and so can only be compared.
        if started is None and start_header.isdecimal():
            started = float(start_header)
        counters: dict[object, float] = {
            (one.name, *one.labels.items()): one.value for one in series if one.name in _COUNTERS
        }
        return cls(started, counters)

    def restart_since(self, before: "Fingerprint") -> str | None:
        """What shows that the engine has restarted, if anything does."""
        if self.started is not None and before.started is not None:
            # A start time that is worked out from the boot time can move by a second.
            return "start_time" if abs(self.started - before.started) > 1.5 else None
        used = {key: value for key, value in before.counters.items() if value}
        kept = [key for key in used if key in self.counters]
        # One series may go with its model. After a restart, all may be absent until first used.
        fell = any(self.counters[key] < used[key] for key in kept)
        return "counters" if fell or (used and not kept) else None
