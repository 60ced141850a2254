"""`LLMWaitTargetBreached`, `LLMEngineStalled` and `LLMUpstreamDown`, for one sidecar.

They read the series that Prometheus would scrape. A test gives both the same series and compares.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sidecar.config import Duration
from sidecar.engine_wait.traffic import ENGINES_THAT_COUNT_LIVE
from sidecar.record import Objective, Outcome, Phase, Verdict
from sidecar.telemetry.notify.history import SeriesHistory
from sidecar.telemetry.notify.loads import is_loading, is_loading_on_demand

BREACH = "LLMWaitTargetBreached"
STALL = "LLMEngineStalled"
DOWN = "LLMUpstreamDown"
# How long each must hold before it fires.
HOLD = {BREACH: 60.0, STALL: 30.0, DOWN: 120.0}

_MIN_OVERDUE = 3
_MIN_SHARE_OF_IN_FLIGHT = 0.1
_MIN_SHARE_OF_VERDICTS = 0.25
_VERDICT_WINDOW = 120.0
_MIN_STALLED = 2
_STALL_WINDOW = 90.0
_MIN_FAILED = 3
_FAILED_WINDOW = 600.0
_LONE_ENGINE_GRACE = 480.0


class Subject(NamedTuple):
    alertname: str
    # `class` or `upstream`, and its value.
    label: str
    value: str


def conditions(history: SeriesHistory) -> dict[Subject, str]:
    """Those that are true now, each with its summary."""
    ready = history.now("upstream_up")
    loading = {upstream for (upstream,) in ready if is_loading(history, upstream)}
    on_demand = {upstream for (upstream,) in ready if is_loading_on_demand(history, upstream)}
    excused = loading | on_demand
    found = {subject: text for subject, text in _stalls(history) if subject.value not in excused}
    if ready and not any(ready.values()) and not loading:
        found.update(_outage(history))
    # An engine that is not ready excuses the waits only while there is no other to send them to.
    if on_demand or (loading and not any(ready.values())):
        return found
    return dict(_breaches(history)) | found


def _breaches(history: SeriesHistory) -> Iterator[tuple[Subject, str]]:
    for (name, objective), overdue in history.now("overdue_requests").items():
        if objective != Objective.WAIT or overdue < _MIN_OVERDUE:
            continue
        in_flight = sum(history.now("in_flight_requests").get((name, phase), 0) for phase in Phase)
        verdicts = {
            verdict: history.increase(
                _VERDICT_WINDOW, "slo_verdicts_total", name, objective, verdict
            )
            for verdict in (Verdict.MET, Verdict.MISSED)
        }
        missed_share = verdicts[Verdict.MISSED] / (sum(verdicts.values()) or 1)
        overdue_share = overdue / in_flight if in_flight else 0
        if overdue_share >= _MIN_SHARE_OF_IN_FLIGHT or missed_share >= _MIN_SHARE_OF_VERDICTS:
            target = history.now("slo_target_seconds").get((name, objective))
            oldest = history.now("oldest_wait_seconds").get((name,), 0)
            yield (
                Subject(BREACH, "class", name),
                f"{overdue:.0f} {name} requests are waiting past the target"
                + (f" of {Duration(target)!s}" if target else "")
                + f", the oldest for {format_duration(oldest)}",
            )


def _stalls(history: SeriesHistory) -> Iterator[tuple[Subject, str]]:
    # Those who are late in the sidecar's own queue say nothing about the engine.
    in_flight = history.now("in_flight_requests")
    overdue = any(
        count > (0 if objective == Objective.SILENCE else in_flight.get((name, Phase.QUEUED), 0))
        for (name, objective), count in history.now("overdue_requests").items()
        if objective != Objective.DEADLINE
    )
    engines = {upstream: engine for upstream, engine, _ in history.now("upstream_info")}
    for (upstream,), held in history.now("upstream_in_flight_requests").items():
        # A long answer that does not stream is silent too, unless the engine counts its tokens.
        counts_live = engines.get(upstream) in ENGINES_THAT_COUNT_LIVE and (
            (upstream,) in history.now("engine_output_tokens_total")
        )
        if (
            (overdue or counts_live)
            and min(history.over(_STALL_WINDOW, "upstream_in_flight_requests", upstream))
            >= _MIN_STALLED
            and not history.increase(_STALL_WINDOW, "output_events_total", upstream)
            and not history.increase(_STALL_WINDOW, "engine_output_tokens_total", upstream)
        ):
            yield (
                Subject(STALL, "upstream", upstream),
                f"The engine at {upstream} holds {held:.0f} requests and is producing nothing",
            )


def _outage(history: SeriesHistory) -> Iterator[tuple[Subject, str]]:
    names = sorted(upstream for (upstream,) in history.now("upstream_up"))
    failed = sum(
        history.increase(_FAILED_WINDOW, "outcomes_total", name, outcome)
        for name, outcome in history.now("outcomes_total")
        if outcome == Outcome.UPSTREAM_ERROR
    )
    # A lone engine that nobody is calling may be about to be started again, so it gets longer.
    lately_up = any(history.over(_LONE_ENGINE_GRACE, "upstream_up", names[0]))
    if len(names) > 1 or failed >= _MIN_FAILED or not lately_up:
        yield (
            Subject(DOWN, "upstream", ", ".join(names)),
            f"No engine is ready for requests (0 of {len(names)})",
        )


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60}m"
    return f"{minutes}m {rest}s" if minutes else f"{rest}s"
