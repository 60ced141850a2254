"""A diagnosis as the parts of a document."""

from collections.abc import Iterator

from sidecar import words
from sidecar.planning.pages import Block, Chart, ChartSeries, Note, TableBlock
from sidecar.planning.report.diagnosis import PARTS, LatenessDiagnosis

_NAMES = {
    "between_calls": "time between calls",
    "unsplit": "engine time that could not be split",
    "failures": "failure",
    "no_output": "a stretch in which the engine finished nothing",
    "sidecar_restart": "a restart of the sidecar",
}
_HEADINGS = {part: part.replace("_", " ").capitalize() for part in PARTS}
_MOST_FINDINGS = 6


def cause_name(cause: str) -> str:
    """The judge's causes keep their names."""
    return _NAMES.get(cause, cause)


def diagnosis_blocks(diagnosis: LatenessDiagnosis) -> Iterator[Block]:
    missed, remedies, bars = diagnosis.basis == "missed", set(), {}
    if not missed:
        yield Note("No miss is recorded, so this is about the slowest 5% of each class.")
    for each in diagnosis.findings[:_MOST_FINDINGS]:
        causes = ", ".join(f"{cause_name(part)} ({n:,})" for part, n in each.blamed.items())
        count = words.counted(each.late, "task" if each.of == "tasks" else "call")
        which = f"{count} missed" if missed else f"the slowest {count}"
        remedy = "" if each.remedy in remedies else f" {each.remedy}"
        remedies.add(each.remedy)
        text = f"{each.class_name}: {which}, put down to {causes}.{remedy}"
        yield Note(text, "warn" if missed else None)
        name = each.class_name + " tasks" * (each.of == "tasks")
        if each.late_s:
            bars[f"{name}, {'late' if missed else 'slowest'}"] = each.late_s
            bars |= {f"{name}, others": each.usual_s} if each.usual_s else {}
    if not bars:
        return
    if any(cause not in (*PARTS, "failures") for f in diagnosis.findings for cause in f.blamed):
        yield Note("The times are of the misses outside incidents and outages.")
    parts = [part for part in PARTS if any(seconds.get(part) for seconds in bars.values())]
    rows = [[name, *(words.duration(own.get(p)) for p in parts)] for name, own in bars.items()]
    yield TableBlock(["Mean time", *(_HEADINGS[part] for part in parts)], rows)
    series = [
        ChartSeries(_HEADINGS[p], list(bars), [own.get(p) for own in bars.values()], "bars")
        for p in parts
    ]
    yield Chart("Where the time went", series, y_label="Mean seconds", stacked=True)
