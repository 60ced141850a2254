"""A ramp's answer, for the terminal and the page."""

from collections.abc import Callable, Iterator, Sequence

from sidecar import words
from sidecar.planning.pages import (
    Block,
    Cell,
    Chart,
    ChartSeries,
    Code,
    Document,
    Figure,
    Mark,
    Note,
    Section,
    TableBlock,
    Tone,
)
from sidecar.planning.ramp.stage import By, Finding, OnTime, Stage
from sidecar.planning.ramp.summary import RampSummary
from sidecar.planning.replay.document import peak_figures

_TONES: dict[Finding, Tone] = {"met": "good", "inconclusive": "warn", "failed": "bad"}
_UNITS: dict[By, str] = {"rate": "calls/s", "concurrency": "at once"}
_AXES: dict[By, str] = {"rate": "Arrivals a second", "concurrency": "Calls at once"}


def ramp_document(summary: RampSummary, mix: str) -> Document:
    headline, tone = _headline(summary)
    search = [stage for stage in summary.stages if stage.purpose == "search"]
    ladder = sorted((s for s in summary.stages if s.purpose == "ladder"), key=lambda s: s.load)
    sections = []
    if search:
        sections.append(Section("Search", [*_search_charts(summary, search), _stages(search)]))
    if ladder:
        blocks: list[Block] = [*_ladder_charts(summary, ladder), _rungs(ladder)]
        sections.append(Section("Throughput by concurrency", blocks, page_only=True))
    if summary.max_concurrency:
        setting = Code(f"admission: {{max_concurrency: {summary.max_concurrency}}}")
        sections.append(Section("To configure", [setting]))
    sections.append(Section("Stopping rule", [Note(summary.stopping_rule)]))
    return Document(
        title="Ramp",
        headline=headline,
        tone=tone,
        subject=f"{mix}; {summary.target.describe()}",
        figures=[*_figures(summary), *peak_figures(summary.peaks)],
        notes=[
            *(Note(warning, "warn") for warning in (*_caveats(summary), *summary.warnings)),
            *map(Note, summary.notes),
            Note(f"Journal: {summary.journal}"),
        ],
        sections=sections,
    )


def stage_line(stage: Stage) -> str:
    load = _load(stage.load, stage.by)
    if stage.purpose == "ladder":
        return f"{load}: {words.number(stage.throughput.calls_per_s)} calls/s"
    return f"{load}: {_finding(stage)}"


def _load(load: float | None, by: By) -> str:
    return words.UNKNOWN if load is None else f"{words.number(load)} {_UNITS[by]}"


def _headline(summary: RampSummary) -> tuple[str, Tone]:
    capacity, by = summary.capacity, summary.by
    mix = "this assumed mix" if summary.assumed else "this mix"
    if not summary.valid:
        return f"This ramp is invalid, because {summary.stopped_because}.", "bad"
    if capacity.load is not None:
        answer = f"It meets the targets for {mix} at {_load(capacity.load, by)}."
        return answer, "warn" if summary.stopped_because else "good"
    if capacity.estimate is not None:
        load = _load(capacity.estimate, by)
        return f"Inconclusive: {load} looked good for {mix}, but on too few samples.", "warn"
    if summary.stopped_because:
        return f"No capacity was found: the ramp stopped because {summary.stopped_because}.", "bad"
    if any(s.purpose == "search" and _left_open(s) for s in summary.stages):
        return f"Inconclusive: too many calls of {mix} could not be measured.", "warn"
    return f"No load that was tried meets the targets for {mix}.", "bad"


def _caveats(summary: RampSummary) -> Iterator[str]:
    capacity = summary.capacity
    if summary.stopped_because and summary.valid and capacity.estimate is not None:
        yield f"The ramp stopped early, because {summary.stopped_because}."
    if capacity.load is None:
        for name, each in capacity.on_time.items():
            if each.lower_bound < each.goal and each.samples_needed:
                yield (
                    f"A goal of {words.percent(each.goal)} for {name} needs "
                    f"{each.samples_needed:,} samples at one load, and it had {each.samples:,}. "
                    "Allow more with --stage and --max-time."
                )
    elif capacity.estimate != capacity.load:
        load = _load(capacity.estimate, summary.by)
        yield f"{load} looked good too, but needs more samples: try a longer --stage."
    if summary.offline and not summary.offline.levelled_off and not summary.stopped_because:
        yield "Throughput was still rising at --max-in-flight, so the server may take more."


def _figures(summary: RampSummary) -> Iterator[Figure]:
    capacity, offline, alone = summary.capacity, summary.offline, summary.alone
    low, high = map(words.number, capacity.interval)
    if capacity.load is not None and summary.valid:
        bounds = f"{low} to {high}" if capacity.interval[1] else f"{low} or more"
        held = "held twice" if capacity.confirmed else "one stage"
        yield Figure("Capacity", _load(capacity.load, summary.by), f"interval {bounds}; {held}")
        for name, each in capacity.on_time.items():
            bound = f"at least {words.percent(each.lower_bound)} (95%)"
            detail = f"{bound}, goal {words.percent(each.goal)}, {each.samples:,} samples"
            yield Figure(f"On time: {name}", words.percent(each.share), detail)
    if offline:
        yield Figure(
            "Offline throughput",
            f"{words.number(offline.calls_per_s)} calls/s",
            f"{words.number(offline.output_tokens_per_s)} output and "
            f"{words.number(offline.input_tokens_per_s)} input tokens/s, "
            f"{offline.concurrency} at once{'' if offline.levelled_off else '; still rising'}",
        )
    if summary.max_concurrency:
        yield Figure("max_concurrency", str(summary.max_concurrency), "for each upstream")
    if alone:
        yield Figure(
            "One job alone",
            words.duration(alone.completion_s),
            f"first token {words.duration(alone.first_token_s)}; "
            f"{alone.input_tokens:,} tokens in, {alone.output_tokens:,} out",
        )
        cold = f"first token {words.duration(alone.cold_first_token_s)} as found"
        yield Figure("Cold start", words.duration(alone.cold_start_s), cold)
        gpu, host = alone.peaks.gpu_memory_bytes, alone.peaks.host_memory_bytes
        if gpu or host:
            where = "on the GPUs" if gpu else "in use on the whole host"
            yield Figure("Peak memory, one job", words.size(gpu or host), where)


def _worst(stage: Stage) -> OnTime:
    return min(stage.on_time.values(), key=lambda each: each.lower_bound - each.goal)


def _unmeasured(stage: Stage) -> int:
    return sum(each.unmeasured for each in stage.on_time.values())


def _left_open(stage: Stage) -> bool:
    return stage.finding == "inconclusive" and _unmeasured(stage) > 0


def _finding(stage: Stage) -> str:
    if stage.backlog_grew:
        return "failed: the backlog grew"
    if _left_open(stage):
        return f"inconclusive: {_unmeasured(stage):,} unmeasured"
    if stage.finding == "inconclusive" and stage.promising:
        return f"inconclusive: needs {words.number(_worst(stage).samples_needed)} samples"
    return stage.finding


def _stages(stages: Sequence[Stage]) -> TableBlock:
    columns = ["Load", "Class", "Samples", "On time", "95% bound", "First token p95", "Finding"]
    rows: list[list[str | Cell]] = [
        [
            "" if place else _load(stage.load, stage.by),
            name,
            f"{each.samples:,}",
            words.percent(each.share),
            words.percent(each.lower_bound),
            "" if place else words.duration(stage.first_token_p95_s),
            "" if place else Cell(_finding(stage), _TONES[stage.finding]),
        ]
        for stage in stages
        for place, (name, each) in enumerate(stage.on_time.items())
    ]
    return TableBlock(columns, rows, text_columns=(0, 1, 6))


def _rungs(stages: Sequence[Stage]) -> TableBlock:
    columns = ["At once", "Calls", "Not completed", "Calls/s", "Output tokens/s"]
    rows = [
        [
            words.number(stage.load),
            f"{stage.calls:,}",
            f"{stage.calls - stage.outcomes.get('completed', 0):,}",
            words.number(stage.throughput.calls_per_s),
            words.number(stage.throughput.output_tokens_per_s),
            words.duration(stage.completion_p95_s),
            "yes" if stage.kept_pace else "no",
        ]
        for stage in stages
    ]
    return TableBlock([*columns, "Completion p95", "Streams kept pace"], rows, text_columns=())


def _line(
    name: str, stages: Sequence[Stage], value: Callable[[Stage], float | None]
) -> ChartSeries:
    stages = sorted(stages, key=lambda stage: stage.load)
    return ChartSeries(name, [s.load for s in stages], [value(s) for s in stages], "line+points")


def _latency(stages: Sequence[Stage], marks: Sequence[Mark]) -> Chart:
    series = [
        _line("First token", stages, lambda stage: stage.first_token_p95_s),
        _line("Completion", stages, lambda stage: stage.completion_p95_s),
    ]
    return Chart("Times at p95", series, _AXES[stages[0].by], "Seconds", marks)


def _search_charts(summary: RampSummary, stages: Sequence[Stage]) -> list[Chart]:
    load = summary.capacity.load
    marks = [Mark("Capacity", x=load, tone="good")] if load and summary.valid else []
    series = []
    for name in stages[0].on_time:
        seen = [(s.load, s.on_time[name]) for s in stages if s.on_time[name].samples]
        series.append(
            ChartSeries(
                name,
                [at for at, _ in seen],
                [100 * (each.share or 0) for _, each in seen],
                "points",
                low=[100 * each.lower_bound for _, each in seen],
                high=[100 * each.upper_bound for _, each in seen],
            )
        )
    goals = {each.goal for each in stages[0].on_time.values()}
    lines = [Mark(f"Goal {words.percent(goal)}", y=100 * goal) for goal in sorted(goals)]
    title, axis = "On time, with 95% bounds", _AXES[summary.by]
    lowest = min([*goals, *(each.lower_bound for s in stages for each in s.on_time.values())])
    margin = 10 * (1 - lowest)
    shown = (max(0.0, 100 * lowest - margin), 100 + margin)
    shares = Chart(title, series, axis, "Per cent", [*marks, *lines], y_range=shown)
    return [shares, _latency(stages, marks)]


def _ladder_charts(summary: RampSummary, stages: Sequence[Stage]) -> list[Chart]:
    limit = (summary.max_concurrency or 0) * len(summary.target.urls)
    marks = [Mark("max_concurrency", x=limit)] if limit else []
    rate = _line("Completed", stages, lambda stage: stage.throughput.calls_per_s)
    chart = Chart("Throughput", [rate], _AXES["concurrency"], "Calls a second", marks)
    return [chart, _latency(stages, marks)]
