"""Histogram edges: from 1 ms to the longest limit, with an edge at every target.

A reload adds its new targets to the Prometheus histograms. OTLP's keep their edges until a restart.
"""

from sidecar.config import Config

# About three steps to a decade, which keeps a quantile within a factor of 2.5 of the truth.
_LADDER = (
    *(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600),
)
# Decoding speeds that differ by a third matter, and nearly all lie in this range.
_DECODING = (0.015, 0.02, 0.03, 0.04, 0.075, 0.15)
LENGTH_EDGES = tuple(float(2**power) for power in range(3, 21))
CALL_EDGES = (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0, 100.0, 250.0, 1000.0, 10_000.0)
COLD_START_EDGES = tuple(float(edge) for edge in _LADDER if edge >= 0.5)


def latency_edges(config: Config) -> list[float]:
    targets = [t for c in config.classes.values() for t in c.targets.by_objective().values()]
    timeouts = config.timeouts
    limits = (timeouts.first_token, timeouts.silence, timeouts.non_streaming)
    edges = {*(config.metrics.buckets or _LADDER), *targets}
    longest = max((limit for limit in limits if limit), default=0)
    if longest > max(edges):
        edges.add(longest)
    return sorted(map(float, edges))


def pace_edges(config: Config) -> list[float]:
    """For time per token and gaps."""
    return sorted({*latency_edges(config), *(() if config.metrics.buckets else _DECODING)})


def task_edges(config: Config) -> list[float]:
    targets = (c.task_completion for c in config.classes.values() if c.task_completion)
    return sorted(map(float, {*COLD_START_EDGES, 4 * 3600, 24 * 3600, *targets}))
