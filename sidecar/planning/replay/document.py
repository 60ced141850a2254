"""A replay's answer, for the terminal and the page."""

from collections.abc import Callable, Sequence

import numpy as np

from sidecar import words
from sidecar.planning.pages import Chart, ChartSeries, Document, Figure, Mark, Note, Section, Tone
from sidecar.planning.replay.result import CallResult, Peaks, RunResult
from sidecar.planning.replay.summary import ReplaySummary
from sidecar.planning.report.service import ServiceSummary
from sidecar.planning.report.service_blocks import service_blocks
from sidecar.record import Outcome, Record

_MOST_POINTS = 2000
_SINCE_START = "Seconds from the start"


def replay_document(summary: ReplaySummary, result: RunResult, sources: Sequence[str]) -> Document:
    headline, tone = _headline(summary)
    sections = []
    if summary.service:
        sections.append(Section("Over the run", _charts(result, summary.service), page_only=True))
        sections.append(Section("Service", service_blocks(summary.service)))
    sharing = "the trace's prefixes" if summary.shares_prefixes else "no prefix"
    notes = [*summary.notes, f"Prompts were new for this run, and share {sharing}."]
    return Document(
        title="Replay",
        headline=headline,
        tone=tone,
        subject=f"{words.listed(sources)} at {summary.speed:g}x speed; {summary.target.describe()}",
        figures=[*_figures(summary), *peak_figures(summary.peaks)],
        notes=[
            *(Note(warning, "warn") for warning in summary.warnings),
            *map(Note, notes),
            Note(f"Journal: {summary.journal}"),
        ],
        sections=sections,
    )


def peak_figures(peaks: Peaks) -> list[Figure]:
    known = (
        ("Peak GPU memory", peaks.gpu_memory_bytes, words.size),
        ("Peak KV cache", peaks.kv_cache_ratio, words.percent),
    )
    return [Figure(label, show(value)) for label, value, show in known if value is not None]


def _headline(summary: ReplaySummary) -> tuple[str, Tone]:
    calls = summary.calls
    if summary.invalid_because:
        return f"This run is invalid, because {summary.invalid_because}.", "bad"
    counted = f"{calls.on_time:,} of {words.counted(calls.scheduled, 'call')} finished on time"
    counted += " (assumed traffic)" if summary.assumed else ""
    counted += f", and {calls.unmeasured:,} could not be measured" if calls.unmeasured else ""
    if summary.stopped_because or not summary.service:
        return f"The run ended early, because {summary.stopped_because}. {counted}.", "warn"
    short = [
        name
        for name, service in summary.service.classes.items()
        if service.on_time.misses(service.goal)
        or (service.tasks and service.tasks.on_time.misses(service.goal))
    ]
    if short:
        return f"{counted}. Below its goal: {words.listed(sorted(short))}.", "bad"
    if refused := summary.service.overall.outcomes[Outcome.CLIENT_ERROR]:
        return f"{counted}. The target refused {refused:,} as bad, perhaps for their length.", "bad"
    classes = summary.service.classes.items()
    if unproven := [name for name, each in classes if each.on_time.leaves_open(each.goal)]:
        return f"{counted}. Not shown to reach its goal: {words.listed(sorted(unproven))}.", "warn"
    reached = f"{counted}. Every class reached its goal in this run."
    return reached, None if calls.unmeasured else "good"


def _figures(summary: ReplaySummary) -> list[Figure]:
    calls, lag, tokens = summary.calls, summary.send_lag, summary.tokens
    others = {"failed": calls.failed, "unfinished": calls.unfinished, "not sent": calls.not_sent}
    served = f"of the trace's; input {words.percent(tokens.input_ratio)}"
    if tokens.cached_share is not None:
        served += f", of which {words.percent(tokens.cached_share)} cached"
    return [
        Figure(
            "Completed",
            f"{calls.completed:,}",
            ", ".join(f"{count:,} {name}" for name, count in others.items()),
        ),
        Figure("Retries", f"{calls.retries:,}"),
        Figure("Duration", words.duration(summary.duration_s)),
        Figure(
            "Send lag, p99",
            words.duration(lag.p99_s),
            f"{words.duration(lag.read_p99_s)} until read; limit {words.duration(lag.limit_s)}",
            None if summary.valid else "bad",
        ),
        Figure(
            "Output tokens",
            words.percent(tokens.output_ratio),
            served,
            "warn" if tokens.warnings() else None,
        ),
    ]


def _charts(result: RunResult, service: ServiceSummary) -> list[Chart]:
    sent = [call for call in result.calls if call.sent]
    moments = np.linspace(0, result.duration_s, 600)
    in_flight = ChartSeries(
        "In flight", moments.tolist(), result.in_flight_at(moments).tolist(), "steps"
    )
    lag = _points("Send lag", sent, lambda call: (call.records[0].before_s or 0) * 1000)
    return [
        *(
            _class_chart(name, [call for call in sent if call.call.class_name == name], c.targets)
            for name, c in service.classes.items()
        ),
        Chart("Calls in flight", [in_flight], _SINCE_START, "Calls"),
        Chart(
            "Send lag, until the measuring sidecar read the call",
            [lag],
            _SINCE_START,
            "Milliseconds",
        ),
    ]


def _class_chart(name: str, calls: list[CallResult], targets: dict[str, float]) -> Chart:
    def first_output(call: CallResult) -> float | None:
        record: Record = call.record or call.records[-1]
        return record.first_token_s or record.ended_s

    completed = [call for call in calls if call.outcome is Outcome.COMPLETED]
    failed = [call for call in calls if call.outcome is not Outcome.COMPLETED]
    late = [call for call in completed if not (call.on_time or call.unmeasured)]
    series = [
        _points("On time", [call for call in completed if call.on_time], first_output, "good"),
        _points("Late", late, first_output, "warn"),
        _points("Unmeasured", [call for call in completed if call.unmeasured], first_output),
        _points("Failed or unfinished", failed, first_output, "bad"),
    ]
    slowest = max((y or 0 for each in series for y in each.y), default=0)
    target = targets.get("first_token")
    # A target far above every point would flatten them.
    marks = [Mark("Target", y=target)] if target and target < 4 * slowest else []
    shown = [each for each in series if each.x]
    title = f"{name}: time to first token, or to its end if none came"
    return Chart(title, shown, "When it was due, in seconds from the start", "Seconds", marks)


def _points(
    name: str,
    calls: list[CallResult],
    value: Callable[[CallResult], float | None],
    tone: Tone = None,
) -> ChartSeries:
    """Of many, the highest in each run of neighbours, so that thinning hides no slow one."""
    step = -(-len(calls) // _MOST_POINTS) or 1
    kept = [
        max(calls[first : first + step], key=lambda call: value(call) or 0)
        for first in range(0, len(calls), step)
    ]
    due = [call.due_s or 0.0 for call in kept]
    return ChartSeries(name, due, [value(call) for call in kept], "points", tone=tone)
