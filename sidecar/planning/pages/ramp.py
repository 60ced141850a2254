"""A ramp's answer, for the terminal and the page."""

from collections.abc import Iterator, Sequence

from sidecar import words
from sidecar.planning.pages import (
    Cell,
    Chart,
    ChartSeries,
    Document,
    Figure,
    Mark,
    Note,
    Section,
    TableBlock,
    Tone,
)
from sidecar.planning.pages.replay import notes_on, peak_figures
from sidecar.planning.ramp.procedure import RampSummary
from sidecar.planning.ramp.stage import By, Finding, Stage
from sidecar.planning.replay.session import Conditions

_TONES: dict[Finding, Tone] = {"met": "good", "inconclusive": None, "failed": "bad"}
_UNITS: dict[By, str] = {"rate": "calls/s", "concurrency": "at once"}


def ramp_document(summary: RampSummary, conditions: Conditions, source: str) -> Document:
    headline, tone = _headline(summary, "this assumed mix" if conditions.assumed else "this mix")
    stages = Section("Stages", [*_charts(summary), _table(summary.stages)])
    return Document(
        title="Ramp",
        headline=headline,
        tone=tone,
        subject=f"{source}; {conditions.target.describe()}",
        figures=[*_figures(summary), *peak_figures(conditions)],
        notes=[*(Note(each, "warn") for each in _caveats(summary)), *notes_on(conditions)],
        sections=[
            *([stages] if summary.stages else []),
            Section("Stopping rule", [Note(summary.stopping_rule)]),
        ],
    )


def stage_line(stage: Stage) -> str:
    return f"{_load(stage.load, stage.by)}: {_finding(stage)}"


def _load(load: float, by: By) -> str:
    return f"{words.number(load)} {_UNITS[by]}"


def _headline(summary: RampSummary, mix: str) -> tuple[str, Tone]:
    capacity, by, stopped = summary.capacity, summary.by, summary.stopped_because
    if not summary.valid:
        return f"This ramp is invalid, because {stopped}.", "bad"
    high = capacity.interval[1]
    rest = f" {_load(high, by)} is too much." if high else ""
    rest += f" The ramp stopped early, because {stopped}." if stopped else ""
    if capacity.load:
        answer = f"It meets the targets for {mix} at {_load(capacity.load, by)}."
        return answer + rest, "warn" if stopped else "good"
    if capacity.estimate:
        load = _load(capacity.estimate, by)
        return f"Inconclusive: {load} looked good for {mix}, but on too few samples.{rest}", "warn"
    tried = [stage for stage in summary.stages if stage.purpose != "ladder"]
    if any(stage.finding == "inconclusive" and _unmeasured(stage) for stage in tried):
        return f"Inconclusive: too many calls of {mix} could not be measured.{rest}", "warn"
    return f"No load was found that meets the targets for {mix}.{rest}", "bad"


def _caveats(summary: RampSummary) -> Iterator[str]:
    capacity = summary.capacity
    for name, each in capacity.on_time.items():
        if each.lower_bound < each.goal and each.samples_needed:
            yield (
                f"The goal of {name} needs {each.samples_needed:,} samples at one load, and it had "
                f"{each.samples:,}. Allow more with --stage and --max-time."
            )
    if capacity.load and capacity.estimate and capacity.estimate != capacity.load:
        load = _load(capacity.estimate, summary.by)
        yield f"{load} looked good too, but needs more samples: try a longer --stage."
    if summary.offline and not summary.offline["levelled_off"]:
        yield "Throughput was still rising at the most calls at once that were tried."


def _figures(summary: RampSummary) -> Iterator[Figure]:
    capacity = summary.capacity
    if capacity.load and summary.valid:
        held = "held twice" if capacity.confirmed else "one stage"
        yield Figure("Capacity", _load(capacity.load, summary.by), held)
        for name, each in capacity.on_time.items():
            bound = f"at least {words.percent(each.lower_bound)} (95%)"
            detail = f"{bound}, goal {words.percent(each.goal)}, {each.samples:,} samples"
            yield Figure(f"On time: {name}", words.percent(each.share), detail)
    if summary.offline:
        shown = {name: words.number(value) for name, value in summary.offline.items()}
        tokens = "{output_tokens_per_s} output and {input_tokens_per_s} input tokens/s"
        detail = (tokens + ", {concurrency} at once").format(**shown)
        yield Figure("Offline throughput", f"{shown['calls_per_s']} calls/s", detail)
    if limit := summary.max_concurrency:
        yield Figure("max_concurrency", str(limit), "under admission, for each upstream")
    if alone := summary.alone:
        lengths = f"{alone.input_tokens:,} tokens in, {alone.output_tokens:,} out"
        detail = f"first token {words.duration(alone.first_token_s)}; {lengths}"
        yield Figure("One job alone", words.duration(alone.completion_s), detail)
        yield Figure("Cold start", words.duration(alone.cold_start_s))
        gpu, host = alone.peaks.get("gpu_memory_bytes"), alone.peaks.get("host_memory_bytes")
        if gpu or host:
            where = "on the GPUs" if gpu else "in use on the whole host"
            yield Figure("Peak memory, one job", words.size(gpu or host), where)


def _unmeasured(stage: Stage) -> int:
    return sum(each.unmeasured for each in stage.on_time.values())


def _finding(stage: Stage) -> str:
    if stage.purpose == "ladder":
        pace = "" if stage.kept_pace else "; streams were too slow"
        return f"{words.number(stage.throughput.calls_per_s)} calls/s{pace}"
    if stage.backlog_grew:
        return "failed: the backlog grew"
    if stage.finding == "inconclusive" and (unmeasured := _unmeasured(stage)):
        return f"inconclusive: {unmeasured:,} unmeasured"
    unproven = stage.finding == "inconclusive" and stage.promising
    return "looked good, on too few samples" if unproven else stage.finding


def _table(stages: Sequence[Stage]) -> TableBlock:
    columns = ["Stage", "Load", "Calls", "On time", "First token p95", "Completion p95", "Finding"]
    rows: list[list[str | Cell]] = [
        [
            stage.purpose,
            _load(stage.load, stage.by),
            f"{stage.calls:,}",
            ", ".join(f"{name} {words.percent(c.share)}" for name, c in stage.on_time.items()),
            words.duration(stage.first_token_p95_s),
            words.duration(stage.completion_p95_s),
            Cell(_finding(stage), None if stage.purpose == "ladder" else _TONES[stage.finding]),
        ]
        for stage in stages
    ]
    return TableBlock(columns, rows, text_columns=(0, 1, 3, 6))


def _charts(summary: RampSummary) -> Iterator[Chart]:
    stages = sorted(summary.stages, key=lambda stage: stage.load)
    if rungs := [stage for stage in stages if stage.purpose == "ladder"]:
        rates = [rung.throughput.calls_per_s for rung in rungs]
        line = ChartSeries("Completed", [rung.load for rung in rungs], rates, "line+points")
        yield Chart("Throughput by concurrency", [line], "Calls at once", "Calls a second")
    if tried := [stage for stage in stages if stage.purpose != "ladder"]:
        load = summary.capacity.load
        marks = [Mark("Capacity", x=load, tone="good")] if load and summary.valid else []
        series = []
        for name, first in tried[0].on_time.items():
            tallies = [stage.on_time[name] for stage in tried]
            shares = [each.share and 100 * each.share for each in tallies]
            low = [100 * each.lower_bound for each in tallies]
            high = [100 * each.upper_bound for each in tallies]
            series.append(ChartSeries(name, [s.load for s in tried], shares, "points", low, high))
            marks.append(Mark(f"Goal {words.percent(first.goal)}", y=100 * first.goal))
        lowest = min(each.lower_bound for stage in tried for each in stage.on_time.values())
        shown, axis = (max(0, 100 * lowest - 5), 101), f"Load, {_UNITS[summary.by]}"
        yield Chart("On time, with 95% bounds", series, axis, "Per cent", marks, y_range=shown)
