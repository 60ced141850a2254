"""The simulated engine's `/metrics`, under vLLM's names and labels."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sidecar.demo.engine_model import TimingModel

_LABELS = ("engine", "model_name")
# As coarse as vLLM's, whose first edge is 0.3 s: a reader must cope with that.
_QUEUE_BUCKETS = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960)


class EngineMetrics(Collector):
    def __init__(self, model: TimingModel) -> None:
        self._model = model
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._queue_time = Histogram(
            "vllm:request_queue_time_seconds",
            "Time spent waiting for a slot.",
            _LABELS,
            buckets=_QUEUE_BUCKETS,
            registry=self._registry,
        )

    @property
    def _labels(self) -> tuple[str, str]:
        return "0", self._model.settings.model

    def completed(self, queue_s: float) -> None:
        """vLLM records a wait only when its request finishes, so this lags an overload too."""
        self._queue_time.labels(*self._labels).observe(queue_s)

    def render(self) -> bytes:
        self._queue_time.labels(*self._labels)  # the series exists, at zero, before any request
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        model, totals = self._model, self._model.totals
        kv_name = "gpu" if model.settings.old_kv_cache_name else "kv"
        yield GaugeMetricFamily("simulated_engine_info", "These figures are simulated.", value=1)
        for name, text, value in (
            ("num_requests_waiting", "Requests waiting for a slot.", model.waiting),
            ("num_requests_running", "Requests holding a slot.", model.running),
            (f"{kv_name}_cache_usage_perc", "KV cache in use, from 0 to 1.", model.kv_usage),
        ):
            gauge = GaugeMetricFamily(f"vllm:{name}", text, labels=_LABELS)
            gauge.add_metric(self._labels, value)
            yield gauge
        for name, text, value in (
            ("num_preemptions", "Requests sent back to the queue.", totals.preemptions),
            ("prefix_cache_queries", "Prompt tokens looked up.", totals.prefix_queries),
            ("prefix_cache_hits", "Prompt tokens found in the cache.", totals.prefix_hits),
            ("prompt_tokens", "Prompt tokens, cached ones included.", totals.prompt_tokens),
            ("generation_tokens", "Tokens generated.", totals.generated_tokens),
        ):
            counter = CounterMetricFamily(f"vllm:{name}", text, labels=_LABELS)
            counter.add_metric(self._labels, value)
            yield counter
        rejections = CounterMetricFamily(
            "vllm:admission_rejections",
            "Requests refused by a full queue.",
            labels=("model_name", "reason"),
        )
        rejections.add_metric((model.settings.model, "max_num_queued_reqs"), totals.rejections)
        yield rejections
