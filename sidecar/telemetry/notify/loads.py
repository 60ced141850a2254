"""Recognises normal model loads, which must not fire alerts.

These mirror the rules in `alerts/availability.rules.yml`, which explains each bound.
"""

from sidecar.record import Objective, Verdict
from sidecar.telemetry.notify.history import SeriesHistory

_MINUTE = 60.0
_HOUR = 60 * _MINUTE
_LONGEST_ORDINARY_LOAD = 15 * _MINUTE
_CRASH_LOOP_RESTARTS = 3
_ENGINES_THAT_REFUSE_WHILE_LOADING = frozenset({"vllm", "sglang", "tgi", "triton"})
_LONGEST_RESTART = 8 * _MINUTE
_MISSES_OF_AN_OUTAGE = 100
_SLOW_START = 4 * _MINUTE
_MOST_LOADING_IN_HALF_AN_HOUR = 10 * _MINUTE
_THRASHING_LOADS = 5


def is_loading(history: SeriesHistory, upstream: str) -> bool:
    """`llm_sidecar:loading`."""
    up = history.over(_HOUR, "upstream_up", upstream)
    if up[0] or history.increase(_HOUR, "engine_restarts_total", upstream) >= _CRASH_LOOP_RESTARTS:
        return False
    says_so = history.now("upstream_loading").get((upstream,))
    lately = history.over(_LONGEST_ORDINARY_LOAD, "upstream_up", upstream)
    too_long = len(up) > len(lately) and not lately[-1]
    return bool((says_so or not any(up)) and not too_long) or _is_restarting(history, upstream)


def _is_restarting(history: SeriesHistory, upstream: str) -> bool:
    """`llm_sidecar:restarting`."""
    seen = history.labels_over(20 * _MINUTE, "upstream_info")
    engines = {engine for name, engine, _ in seen if name == upstream}
    starts = history.now("cold_start_seconds_count").get((upstream,), 0)
    slow = history.now("cold_start_seconds_sum").get((upstream,), 0) > _SLOW_START * starts
    grace = _LONGEST_ORDINARY_LOAD if slow else _LONGEST_RESTART
    ready = history.now("upstream_up")
    down_for = history.zero_for("upstream_up", upstream)
    # Judged as it was a minute into the outage.
    lately = 30 * _MINUTE + max(0.0, down_for - _MINUTE)
    misses = sum(
        history.increase(_LONGEST_ORDINARY_LOAD, "slo_verdicts_total", *labels)
        for labels in history.now("slo_verdicts_total")
        if labels[1:] == (Objective.ON_TIME, Verdict.MISSED)
    )
    return (
        bool(engines & _ENGINES_THAT_REFUSE_WHILE_LOADING)
        and down_for <= grace
        and misses < _MISSES_OF_AN_OUTAGE
        and not history.increase(lately, "engine_restarts_total", upstream)
        and (len(ready) == 1 or any(ready.values()))
    )


def is_loading_on_demand(history: SeriesHistory, upstream: str) -> bool:
    """`llm_sidecar:loading_on_demand`."""
    seconds = "on_demand_load_seconds_total"
    return (
        history.increase(_MINUTE, seconds, upstream) > 0
        and history.increase(30 * _MINUTE, seconds, upstream) <= _MOST_LOADING_IN_HALF_AN_HOUR
        and history.increase(10 * _MINUTE, "on_demand_loads_total", upstream) < _THRASHING_LOADS
    )
