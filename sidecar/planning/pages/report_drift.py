"""A comparison with a baseline, as the parts of a document."""

from collections.abc import Iterator

from sidecar import words
from sidecar.planning.pages import Block, Cell, Note, TableBlock, Tone
from sidecar.planning.report.drift import SERVICE_MEASURES, Drift, DriftChange

_TONES: dict[str, Tone] = {"drifted": "bad", "unclear": "warn"}
_NAMES = {
    "input_tokens": "input length",
    "output_tokens": "output length",
    "tpot": "time per token",
    "on_time": "share on time",
    "failed": "share failed",
}
_STATISTICS = {"mean": "mean ", "p50": "median ", "p95": "p95 ", "share": ""}


def drift_sentence(drift: Drift) -> str:
    if not drift.changes and not drift.versions_compared:
        return "The baseline has nothing that can be compared."
    return " ".join([*_findings(drift), *_not_compared(drift)])


def _findings(drift: Drift) -> Iterator[str]:
    drifted = [change for change in drift.changes if change.status == "drifted"]
    if drift.drifted:
        names = [*map(_topic, drifted), *(version.name for version in drift.versions)]
        yield f"Drift in {words.listed(list(dict.fromkeys(names)))}."
        for direction in ("worse", "better"):
            # The first of each measure is that of all the work, if that drifted.
            first = {c.measure: c for c in reversed(drifted) if c.direction == direction}
            if told := [_from_to(first[each]) for each in SERVICE_MEASURES if each in first]:
                yield f"It got {direction}: {'; '.join(told)}."
    elif any(change.status == "unclear" for change in drift.changes):
        yield "No clear drift, but some changes are too noisy to judge."
    else:
        kinds = ("service" if change.kind == "service" else "demand" for change in drift.changes)
        compared = " or ".join(dict.fromkeys(kinds)) or "versions"
        is_all = compared == "demand or service" and not drift.not_compared
        yield "No drift." if is_all else f"No drift in the {compared} that could be compared."


def _not_compared(drift: Drift) -> Iterator[str]:
    if len(drift.not_compared) == len(SERVICE_MEASURES):
        yield "Service was not compared, because that needs timings on both sides."
    elif drift.not_compared:
        names = ", ".join(map(_name, drift.not_compared))
        yield f"Not compared, for lack of figures on one side or both: {names}."


def _from_to(change: DriftChange) -> str:
    was, now = _figures(change)
    whose = f" of {change.name}" if change.name else ""
    return f"{_measure(change)}{whose} from {was} to {now}"


def _name(measure: str) -> str:
    return _NAMES.get(measure, measure.replace("_", " "))


def _topic(change: DriftChange) -> str:
    return f"{change.measure} mix" if change.kind == "mix" else _name(change.measure)


def _measure(change: DriftChange) -> str:
    if change.kind == "mix":
        return f"share of {change.measure}"
    return _STATISTICS[change.statistic] + _name(change.measure)


def _figures(change: DriftChange) -> tuple[str, str]:
    write = {"share": words.percent, "mean": words.number}.get(change.statistic, words.duration)
    return write(change.baseline), write(change.current)


def drift_blocks(drift: Drift) -> Iterator[Block]:
    count = words.counted(drift.baseline_count, "assumed " * drift.baseline_assumed + "arrival")
    yield Note(f"Against {count} in {words.listed(drift.against)}.")
    # The steady service of each class would only bury the rest.
    shown = [c for c in drift.changes if c.kind != "service" or not c.name or c.direction]
    if rows := list(map(_change_row, shown)):
        yield TableBlock(
            ["Measure", "Of", "Baseline", "Now", "Change", "Status"], rows, "", (0, 1, 5)
        )
    if any(change.status == "unclear" for change in drift.changes):
        yield Note("Unclear: large, but within the periods' own swings, or too few to tell.")
    if drift.versions:
        rows = [[v.name, ", ".join(v.baseline), ", ".join(v.current)] for v in drift.versions]
        yield TableBlock(["Changed", "Baseline", "Now"], rows, text_columns=(0, 1, 2))
    elif drift.versions_compared:
        yield Note("The versions that both recorded are the same.")
    else:
        yield Note("Versions were not compared: only journals record them.")


def _change_row(change: DriftChange) -> list[str | Cell]:
    was, now = change.baseline, change.current
    by = f"{now / was - 1:+,.0%}" if was else words.UNKNOWN
    if was and now > 10 * was:
        by = f"{words.number(now / was)} times"
    if change.statistic == "share":
        by = f"{(now - was) * 100:+.1f} points"
    status = Cell(change.status, _TONES.get(change.status))
    if change.status == "drifted" and change.direction:
        status = Cell(
            f"drifted, {change.direction}", "good" if change.direction == "better" else "bad"
        )
    return [_measure(change), change.name or "all", *_figures(change), by, status]
