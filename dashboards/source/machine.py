"""The capacity dashboard's rows on what runs the model: GPUs, engine processes and the host."""

from dashboards.source import promql as q
from dashboards.source.board import Row
from dashboards.source.panels import BYTES, COUNT, SECONDS, SHARE, Chart, Figure, Query, Table
from dashboards.source.promql import RANGE, series
from dashboards.source.shared import NOT_REPORTED, NOT_SCRAPED

_GPU = "{{instance}} GPU {{gpu}}"
_NO_GPU = "No GPU readings"


def _gpu(title: str, about: str, unit: str, metric: str, limit: str | None = None) -> Chart:
    queries = [Query(series(metric), _GPU)]
    if limit:
        queries.append(Query(series(limit), f"{_GPU} limit", "red", dashed=True))
    top = 1 if unit == SHARE else None
    return Chart(title=title, about=about, unit=unit, queries=queries, top=top, empty=_NO_GPU)


GPUS = Row(
    "How are the GPUs?",
    [
        _gpu(
            "GPU memory",
            "vLLM and SGLang take their memory at start-up, so nearly full is normal for them.",
            BYTES,
            "gpu_memory_used_bytes",
            "gpu_memory_total_bytes",
        ),
        _gpu(
            "GPU power",
            "Power at its limit holds the clocks down.",
            "watt",
            "gpu_power_watts",
            "gpu_power_limit_watts",
        ),
        _gpu(
            "GPU utilisation",
            "The share of time that any kernel ran. One request can bring it near 100%, so it "
            "says nothing of spare capacity.",
            SHARE,
            "gpu_utilization_ratio",
        ),
    ],
    [
        _gpu("GPU temperature", "Of the core.", "celsius", "gpu_temperature_celsius"),
        Chart(
            title="GPUs throttled or faulty",
            about="GPUs whose clocks were held down, by reason, and those lost or in need of a "
            "reset. A power cap under load is normal.",
            unit=COUNT,
            queries=[
                Query(q.total(q.peak(series("gpu_throttled")), "reason"), "{{reason}}"),
                Query(q.total(q.peak(series("gpu_fault"))), "fault", "red"),
            ],
            colors={"power_cap": "blue", "thermal": "orange", "hardware": "purple"},
            empty=_NO_GPU,
        ),
    ],
)

COLD_STARTS = Row(
    "What do cold starts cost?",
    [
        Figure(
            title="Starts in this range",
            about="Times that an engine became ready or loaded a model on demand, and times that "
            "one restarted.",
            unit=COUNT,
            queries=[
                Query(f"round({q.count(series('cold_start_seconds', '_count'))})", "cold starts"),
                Query(f"round({q.count(series('engine_restarts_total'))})", "restarts"),
            ],
            empty=NOT_SCRAPED,
        ),
        Figure(
            title="Mean cold start",
            about="In this range. Added capacity helps no sooner than this.",
            unit=SECONDS,
            queries=[Query(q.mean("cold_start_seconds", window=RANGE), "mean")],
            empty="No cold starts",
        ),
        Chart(
            title="Engines not ready",
            about="Engines that took no requests, and those that said they were loading a model.",
            unit=COUNT,
            queries=[
                Query(
                    q.total(f"1 - min_over_time({series('upstream_up')}[{q.STEP}])"),
                    "not ready",
                    "red",
                ),
                Query(q.total(q.peak(series("upstream_loading"))), "loading", "blue", dashed=True),
            ],
            empty=NOT_SCRAPED,
            weight=2,
        ),
        Table(
            title="Models now",
            about="What the engines list. Two versions of one model mean a roll-out.",
            unit=COUNT,
            queries=[Query(q.total(series("upstream_model_info"), "model, version"), "engines")],
            empty="-",
            weight=2,
        ),
    ],
)

SIDECAR = Row(
    "Is the host or the sidecar the limit?",
    [
        Chart(
            title="Host CPU and memory",
            about="Of the whole host, also when the sidecar is in a container.",
            unit=SHARE,
            queries=[
                Query(series("host_cpu_utilization_ratio"), "{{instance}} CPU"),
                Query(
                    q.divide(series("host_memory_used_bytes"), series("host_memory_total_bytes")),
                    "{{instance}} memory",
                ),
            ],
            top=1,
            empty=NOT_REPORTED,
        ),
        Chart(
            title="Sidecar's event loop lag",
            about="The longest recent delay inside the sidecar. Measured times can be wrong by "
            "about this much.",
            unit=SECONDS,
            queries=[Query(q.peak(series("event_loop_lag_seconds")), "{{instance}}")],
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="Failing probes and exporters",
            about="Sidecars on which each is failing. A failing probe leaves gaps in the charts "
            "above; the sidecar's log says why.",
            unit=COUNT,
            queries=[
                Query(q.total(f"1 - {series('probe_up')}", "probe"), "{{probe}} probe"),
                Query(q.total(f"1 - {series('exporter_up')}", "exporter"), "{{exporter}}"),
            ],
            # Grafana would make the first one green.
            colors={"engine probe": "purple"},
            empty=NOT_SCRAPED,
        ),
    ],
)
