"""A service summary as the parts of a document."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from sidecar import words
from sidecar.incidents.client_errors import MostlyClientErrors
from sidecar.ledger.percentiles import Percentile
from sidecar.planning.pages import Block, Cell, Figure, Note, TableBlock, Tone
from sidecar.planning.report.service import Attainment, Service, ServiceSummary
from sidecar.planning.report.timings import Timing

MEASURE_NAMES = {
    "wait": "Waiting",
    "first_token": "First token",
    "first_usable": "First usable output",
    "execution": "Execution",
    "completion": "Completion",
    "tpot": "Time per token",
    "silence": "Longest silence",
}
_BRIEF = ("wait", "first_token", "execution", "completion")


class Judged(Protocol):
    """A class, or another group of requests that has a share on time."""

    on_time: Attainment
    goal: float | None
    mostly_client_errors: MostlyClientErrors | None


def service_blocks(summary: ServiceSummary) -> list[Block]:
    classes = summary.classes
    timings = [timing for service in classes.values() for timing in service.timings.values()]
    blocks: list[Block] = [
        _results(classes),
        _timings(classes, "Times", brief=True),
        _timings(classes, "Other times", brief=False),
        _outcomes(classes),
        _tasks(classes),
        _objectives(classes),
    ]
    if any(timing.unfinished or timing.failed for timing in timings):
        text = (
            "Those that did not get there rank last. '≥' is a percentile that falls on lineages"
            " whose client left or is still waiting, and 'never' one that falls on failures."
        )
        blocks.insert(2, Note(text))
    unmeasured = [f"{n:,} of {name}" for name, c in classes.items() if (n := c.on_time.unmeasured)]
    if unmeasured:
        text = f"Unmeasured, and so neither on time nor late: {words.listed(unmeasured)}."
        blocks.insert(1, Note(text, "warn"))
    blocks[1:1] = [Note(text, "warn") for text in client_error_sentences(classes)]
    return [block for block in blocks if not isinstance(block, TableBlock) or block.rows]


def standing(group: Judged, attainment: Attainment | None = None) -> Tone:
    """Of its share on time, or of another of its shares."""
    attainment = attainment or group.on_time
    if attainment.misses(group.goal):
        return "bad"
    if group.mostly_client_errors or attainment.leaves_open(group.goal):
        return "warn"
    return None if attainment.share is None or not group.goal or attainment.unmeasured else "good"


def on_time_cell(group: Judged, attainment: Attainment | None = None) -> Cell:
    text = words.percent((attainment or group.on_time).share)
    if errors := group.mostly_client_errors:
        text += f" ({words.percent(errors.share)} client errors)"
    return Cell(text, standing(group, attainment))


def on_time_figure(overall: Judged, detail: str) -> Figure:
    errors = overall.mostly_client_errors
    detail += f"; {errors.phrase}" if errors else ""
    share = words.percent(overall.on_time.share)
    return Figure("On time", share, detail, "warn" if errors else None)


def client_error_sentences(groups: Mapping[str, Judged]) -> Iterator[str]:
    for name, group in groups.items():
        if errors := group.mostly_client_errors:
            yield f"For {name}, {errors.phrase}, and the share on time leaves those out."


def unmeasured_sentence(count: int) -> str:
    return f"{count:,} could not be measured, and so did not count as on time."


def per_minute(per_second: float | None) -> str:
    return words.number(None if per_second is None else per_second * 60)


def _results(classes: dict[str, Service]) -> TableBlock:
    columns = ["Class", "Lineages", "On time", "95% bound", "Goal"]
    columns += ["Accepted/min", "Completed/min", "On time/min", "Output tokens/s"]
    rows: list[list[str | Cell]] = [
        [
            name,
            f"{service.lineages:,}",
            on_time_cell(service),
            words.percent(service.on_time.lower_bound),
            words.percent(service.goal),
            per_minute(service.throughput.accepted_per_s),
            per_minute(service.throughput.completed_per_s),
            per_minute(service.effective_completion_rate_per_s),
            words.number(service.throughput.output_tokens_per_s),
        ]
        for name, service in classes.items()
    ]
    return TableBlock(columns, rows)


def _timings(classes: dict[str, Service], title: str, brief: bool) -> TableBlock:
    columns = ["Class", "Measure", "p50", "p95", "p99", "Slowest", "Target"]
    columns += ["Unfinished", "Failed", "Unmeasured"]
    rows = [
        [name if at == 0 else "", *row]
        for name, service in classes.items()
        for at, row in enumerate(_timing_rows(service, brief))
    ]
    return TableBlock(columns, rows, title, text_columns=(0, 1), page_only=not brief)


def _timing_rows(service: Service, brief: bool) -> Iterator[list[str | Cell]]:
    for measure, timing in service.timings.items():
        if (measure in _BRIEF) == brief and _applies(timing):
            target = service.targets.get(measure)
            points = (timing.p50, timing.p95, timing.p99, timing.max)
            yield [
                MEASURE_NAMES[measure],
                *(_cell(point, target) for point in points),
                words.duration(target),
                *(f"{n:,}" for n in (timing.unfinished, timing.failed, timing.unmeasured)),
            ]


def _applies(timing: Timing) -> bool:
    return bool(timing.reached or timing.unmeasured or timing.unfinished or timing.failed)


def _cell(point: Percentile, target: float | None) -> Cell:
    over = target is not None and (point.seconds or 0) > target
    if point.kind == "at_most":
        return Cell(words.percentile(point), "warn" if over else None)
    if over or point.kind == "never":
        return Cell(words.percentile(point), "bad")
    return Cell(words.percentile(point), "warn" if point.kind == "at_least" else None)


def _outcomes(classes: dict[str, Service]) -> TableBlock:
    rows = []
    for name, service in classes.items():
        counts = service.outcomes | {"in flight": service.in_flight}
        for at, outcome in enumerate(filter(counts.get, counts)):
            causes = [f"{cause} {n:,}" for cause, n in service.causes.get(outcome, {}).items()]
            count = counts[outcome]
            share = words.percent(count / service.requests)
            rows.append([name if at == 0 else "", outcome, f"{count:,}", share, ", ".join(causes)])
    columns = ["Class", "Outcome", "Requests", "Share", "Causes"]
    return TableBlock(columns, rows, "Outcomes, retries included", text_columns=(0, 1, 4))


def _tasks(classes: dict[str, Service]) -> TableBlock:
    columns = ["Class", "Tasks", "On time", "On time/min"]
    columns += ["Quality accepted", "Not accepted", "Unmarked"]
    rows: list[list[str | Cell]] = [
        [
            name,
            f"{tasks.count:,}",
            on_time_cell(service, tasks.on_time),
            per_minute(tasks.effective_completion_rate_per_s),
            f"{tasks.quality.accepted:,}",
            f"{tasks.quality.not_accepted:,}",
            f"{tasks.quality.unmarked:,}",
        ]
        for name, service in classes.items()
        if (tasks := service.tasks)
    ]
    return TableBlock(columns, rows, "Tasks")


def _objectives(classes: dict[str, Service]) -> TableBlock:
    rows: list[list[str | Cell]] = [
        [
            name if at == 0 else "",
            objective,
            Cell(words.percent(each.share), standing(service, each)),
            *(f"{n:,}" for n in (each.met, each.missed, each.unmeasured)),
        ]
        for name, service in classes.items()
        for at, (objective, each) in enumerate(service.verdicts.items())
    ]
    columns = ["Class", "Objective", "Share met", "Met", "Missed", "Unmeasured"]
    return TableBlock(columns, rows, "Verdicts", text_columns=(0, 1), page_only=True)
