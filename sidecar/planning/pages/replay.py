"""A replay's answer: as JSON, and for the terminal and the page."""

from collections.abc import Iterator

import msgspec
import numpy as np

from sidecar import words
from sidecar.config import Config
from sidecar.planning.pages import Chart, ChartSeries, Document, Figure, Mark, Note, Section, Tone
from sidecar.planning.pages.report_service import service_blocks
from sidecar.planning.replay.result import CallResult, Fidelity, RunResult, SendLag
from sidecar.planning.replay.session import Conditions
from sidecar.planning.report.service import ServiceSummary, summarise
from sidecar.record import Outcome

_MOST_POINTS = 2000
_SINCE_START = "Seconds from the start"
_TONES: dict[str, Tone] = {"On time": "good", "Late": "warn", "Unmeasured": None, "Failed": "bad"}


class ReplaySummary(msgspec.Struct, kw_only=True):
    """With the session's conditions, this is `--json`."""

    valid: bool
    invalid_because: str | None
    stopped_because: str | None
    speed: float
    duration_s: float
    calls: dict[str, int]
    send_lag: SendLag
    tokens: Fidelity
    # None if nothing was sent.
    service: ServiceSummary | None


def summarise_replay(result: RunResult, config: Config, speed: float) -> ReplaySummary:
    sent = [call for call in result.calls if call.sent]
    completed = sum(call.outcome is Outcome.COMPLETED for call in sent)
    unfinished = sum(call.unfinished for call in sent)
    return ReplaySummary(
        valid=not result.why_invalid,
        invalid_because=result.why_invalid,
        stopped_because=result.stopped,
        speed=speed,
        duration_s=result.duration_s,
        calls={
            "scheduled": len(result.calls),
            "completed": completed,
            "failed": len(sent) - completed - unfinished,
            "unfinished": unfinished,
            "not_sent": len(result.calls) - len(sent),
            "on_time": sum(call.on_time for call in sent),
            "unmeasured": sum(call.unmeasured for call in sent),
            "retries": sum(len(call.records) - 1 for call in sent),
        },
        send_lag=result.send_lag,
        tokens=result.fidelity,
        service=summarise(result.trace(config), result.duration_s) if sent else None,
    )


def replay_document(
    summary: ReplaySummary, conditions: Conditions, result: RunResult, source: str
) -> Document:
    headline, tone = _headline(summary, conditions.assumed)
    sections = []
    if service := summary.service:
        sections.append(Section("Over the run", list(_charts(result, service)), page_only=True))
        sections.append(Section("Service", service_blocks(service)))
    return Document(
        title="Replay",
        headline=headline,
        tone=tone,
        subject=f"{source} at {summary.speed:g}x speed; {conditions.target.describe()}",
        figures=[*_figures(summary), *peak_figures(conditions)],
        notes=notes_on(conditions),
        sections=sections,
    )


def peak_figures(conditions: Conditions) -> Iterator[Figure]:
    if (memory := conditions.peaks["gpu_memory_bytes"]) is not None:
        yield Figure("Peak GPU memory", words.size(memory))
    if (cache := conditions.peaks["kv_cache_ratio"]) is not None:
        yield Figure("Peak KV cache", words.percent(cache))


def notes_on(conditions: Conditions) -> list[Note]:
    warnings = (Note(warning, "warn") for warning in conditions.warnings)
    return [*warnings, *map(Note, conditions.notes), Note(f"Journal: {conditions.journal}")]


def _headline(summary: ReplaySummary, assumed: bool) -> tuple[str, Tone]:
    calls, unmeasured = summary.calls, summary.calls["unmeasured"]
    if summary.invalid_because:
        return f"This run is invalid, because {summary.invalid_because}.", "bad"
    counted = f"{calls['on_time']:,} of {words.counted(calls['scheduled'], 'call')}"
    counted += " finished on time" + (" (assumed traffic)" if assumed else "")
    counted += f", and {unmeasured:,} could not be measured" if unmeasured else ""
    if summary.stopped_because or not summary.service:
        return f"The run ended early, because {summary.stopped_because}. {counted}.", "warn"
    classes = sorted(summary.service.classes.items())
    if short := [
        name
        for name, each in classes
        if each.on_time.misses(each.goal) or (each.tasks and each.tasks.on_time.misses(each.goal))
    ]:
        return f"{counted}. Below its goal: {words.listed(short)}.", "bad"
    if refused := summary.service.overall.outcomes[Outcome.CLIENT_ERROR]:
        return f"{counted}. The target refused {refused:,} as bad, perhaps for their length.", "bad"
    if unproven := [name for name, each in classes if each.on_time.leaves_open(each.goal)]:
        return f"{counted}. Not shown to reach its goal: {words.listed(unproven)}.", "warn"
    return f"{counted}. Every class reached its goal in this run.", None if unmeasured else "good"


def _figures(summary: ReplaySummary) -> Iterator[Figure]:
    calls, lag, tokens = summary.calls, summary.send_lag, summary.tokens
    others = "{failed:,} failed, {unfinished:,} unfinished, {not_sent:,} not sent".format(**calls)
    yield Figure("Completed", f"{calls['completed']:,}", others)
    yield Figure("Retries", f"{calls['retries']:,}")
    yield Figure("Duration", words.duration(summary.duration_s))
    read = f"{words.duration(lag.read_p99_s)} until read; limit {words.duration(lag.limit_s)}"
    yield Figure("Send lag, p99", words.duration(lag.p99_s), read, None if summary.valid else "bad")
    served = f"of the trace's; input {words.percent(tokens.input_ratio)}"
    if tokens.cached_share is not None:
        served += f", of which {words.percent(tokens.cached_share)} cached"
    yield Figure("Output tokens", words.percent(tokens.output_ratio), served)


def _charts(result: RunResult, service: ServiceSummary) -> Iterator[Chart]:
    for name, served in service.classes.items():
        points: dict[str, list[tuple[float, float]]] = {kind: [] for kind in _TONES}
        for call in result.calls:
            if (record := call.record) and call.call.class_name == name:
                seconds = record.first_token_s or record.ended_s or 0.0
                points[_kind(call)].append((call.due_s or 0.0, seconds))
        series = [_thinned(kind, each) for kind, each in points.items() if each]
        slowest = max((y for each in points.values() for _, y in each), default=0)
        target = served.targets.get("first_token")
        # A target far above every point would flatten them.
        marks = [Mark("Target", y=target)] if target and target < 4 * slowest else []
        title = f"{name}: time to first token, or to its end if none came"
        yield Chart(title, series, _SINCE_START, "Seconds", marks)
    moments = np.linspace(0, result.duration_s, 600)
    line = ChartSeries("Calls", moments.tolist(), result.in_flight_at(moments).tolist(), "steps")
    yield Chart("Calls in flight", [line], _SINCE_START, "Calls")


def _kind(call: CallResult) -> str:
    if call.outcome is not Outcome.COMPLETED:
        return "Failed"
    return "On time" if call.on_time else "Unmeasured" if call.unmeasured else "Late"


def _thinned(kind: str, points: list[tuple[float, float]]) -> ChartSeries:
    """Of many, the highest in each run of neighbours, so that thinning hides no slow one."""
    step = -(-len(points) // _MOST_POINTS)
    runs = (points[first : first + step] for first in range(0, len(points), step))
    x, y = zip(*(max(run, key=lambda point: point[1]) for run in runs), strict=True)
    return ChartSeries(kind, x, y, "points", tone=_TONES[kind])
