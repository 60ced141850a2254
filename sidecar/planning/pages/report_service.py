"""A service summary as the parts of a document."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol

from msgspec.structs import astuple

from sidecar import words
from sidecar.incidents.client_errors import MostlyClientErrors
from sidecar.ledger.percentiles import Percentile
from sidecar.planning.pages import Block, Cell, Figure, Note, TableBlock, Tone
from sidecar.planning.report.service import Attainment, Service, ServiceSummary

MEASURE_NAMES = {
    "wait": "Waiting",
    "first_token": "First token",
    "first_usable": "First usable output",
    "execution": "Execution",
    "completion": "Completion",
    "tpot": "Time per token",
    "silence": "Longest silence",
}
Row = Mapping[str, str | Cell]
_NAMING = ("Class", "Measure", "Outcome", "Objective", "Tokens", "Team", "Model", "Causes")


class Judged(Protocol):
    """A class, or another group of requests that has a share on time."""

    on_time: Attainment
    goal: float | None
    mostly_client_errors: MostlyClientErrors | None


def table(title: str, rows: Iterable[Row], *, page_only: bool = False) -> Iterator[TableBlock]:
    """Each row maps headings to cells. A column in which nothing is known is left out."""
    rows = list(rows)
    blank = words.UNKNOWN, Cell(words.UNKNOWN), ""
    columns = [name for name in next(iter(rows), ()) if any(r[name] not in blank for r in rows)]
    cells = [[row[name] for name in columns] for row in rows]
    if rows:
        text_columns = [at for at, name in enumerate(columns) if name in _NAMING]
        yield TableBlock(columns, cells, title, text_columns, page_only)


def service_blocks(summary: ServiceSummary) -> list[Block]:
    classes = summary.classes

    def by_class(rows: Callable[[Service], Iterable[Row]]) -> Iterator[Row]:
        for name, service in classes.items():
            yield from ({"Class": "" if at else name, **r} for at, r in enumerate(rows(service)))

    blocks: list[Block] = [*table("", by_class(_results))]
    blocks += (Note(text, "warn") for text in client_error_sentences(classes))
    if some := [f"{n:,} of {name}" for name, c in classes.items() if (n := c.on_time.unmeasured)]:
        text = f"Unmeasured, and so neither on time nor late: {words.listed(some)}."
        blocks.append(Note(text, "warn"))
    blocks += table("Times", by_class(_times))
    if any(timing.unfinished or timing.failed for timing in summary.overall.timings.values()):
        text = (
            "Those that did not get there rank last. '≥' is a percentile that falls on calls"
            " whose client left or is still waiting, and 'never' one that falls on failures."
        )
        blocks.append(Note(text))
    blocks += table("Outcomes, retries included", by_class(_outcomes))
    blocks += table("Tasks", by_class(_tasks))
    return [*blocks, *table("Verdicts", by_class(_verdicts), page_only=True)]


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


def _counts(**counts: int) -> dict[str, str]:
    return {name.replace("_", " "): f"{count:,}" for name, count in counts.items()}


def _results(service: Service) -> Iterator[Row]:
    yield {
        **_counts(Calls=service.lineages),
        "On time": on_time_cell(service),
        "95% bound": words.percent(service.on_time.lower_bound),
        "Goal": words.percent(service.goal),
        "Accepted/min": per_minute(service.throughput.accepted_per_s),
        "Completed/min": per_minute(service.throughput.completed_per_s),
        "On time/min": per_minute(service.effective_completion_rate_per_s),
        "Output tokens/s": words.number(service.throughput.output_tokens_per_s),
    }


def _times(service: Service) -> Iterator[Row]:
    for measure, each in service.timings.items():
        target = service.targets.get(measure)
        points = {"p50": each.p50, "p95": each.p95, "p99": each.p99, "Slowest": each.max}
        if each.reached or each.unmeasured or each.unfinished or each.failed:
            yield {
                "Measure": MEASURE_NAMES[measure],
                **{name: _cell(point, target) for name, point in points.items()},
                "Target": words.duration(target),
                **_counts(
                    Unfinished=each.unfinished, Failed=each.failed, Unmeasured=each.unmeasured
                ),
            }


def _cell(point: Percentile, target: float | None) -> Cell:
    over = target is not None and (point.seconds or 0) > target
    if point.kind == "never" or (over and point.kind != "at_most"):
        return Cell(words.percentile(point), "bad")
    return Cell(words.percentile(point), "warn" if over or point.kind == "at_least" else None)


def _outcomes(service: Service) -> Iterator[Row]:
    for outcome, count in (service.outcomes | {"in flight": service.in_flight}).items():
        causes = ", ".join(f"{why} {n:,}" for why, n in service.causes.get(outcome, {}).items())
        share = words.percent(count / service.requests)
        if count:
            yield {"Outcome": outcome, **_counts(Requests=count), "Share": share, "Causes": causes}


def _tasks(service: Service) -> Iterator[Row]:
    if tasks := service.tasks:
        good, bad, unmarked = astuple(tasks.quality)
        yield {
            **_counts(Tasks=tasks.count),
            "On time": on_time_cell(service, tasks.on_time),
            "On time/min": per_minute(tasks.effective_completion_rate_per_s),
            **_counts(Quality_accepted=good, Not_accepted=bad, Unmarked=unmarked),
        }


def _verdicts(service: Service) -> Iterator[Row]:
    for objective, each in service.verdicts.items():
        share = Cell(words.percent(each.share), standing(service, each))
        counts = _counts(Met=each.met, Missed=each.missed, Unmeasured=each.unmeasured)
        yield {"Objective": objective, "Share met": share, **counts}
