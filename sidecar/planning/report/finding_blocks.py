"""A diagnosis as the parts of a document."""

from collections.abc import Iterator

from sidecar import words
from sidecar.planning.pages import Block, Chart, ChartSeries, Note, TableBlock
from sidecar.planning.report.diagnosis import PARTS, LatenessDiagnosis, LatenessFinding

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


def diagnosis_blocks(diagnosis: LatenessDiagnosis) -> list[Block]:
    missed = diagnosis.basis == "missed"
    findings, word = diagnosis.findings[:_MOST_FINDINGS], "late" if missed else "slowest"
    blocks: list[Block] = []
    if not missed:
        blocks.append(Note("No miss is recorded, so this is about the slowest 5% of each class."))
    remedies = set()
    for finding in findings:
        remedy = "" if finding.remedy in remedies else f" {finding.remedy}"
        remedies.add(finding.remedy)
        blocks.append(Note(_sentence(finding, word) + remedy, "warn" if missed else None))
    bars = list(_bars(findings, word))
    if not bars:
        return blocks
    if missed and any(cause not in (*PARTS, "failures") for f in findings for cause in f.blamed):
        blocks.append(Note("The times are of the misses outside incidents and outages."))
    parts = [part for part in PARTS if any(seconds.get(part) for _, seconds in bars)]
    rows = [[name, *(words.duration(seconds.get(p)) for p in parts)] for name, seconds in bars]
    blocks.append(TableBlock(["Mean time", *(_HEADINGS[part] for part in parts)], rows))
    names = [name for name, _ in bars]
    series = [ChartSeries(_HEADINGS[p], names, [s.get(p) for _, s in bars], "bars") for p in parts]
    return [*blocks, Chart("Where the time went", series, y_label="Mean seconds", stacked=True)]


def _sentence(finding: LatenessFinding, word: str) -> str:
    causes = ", ".join(f"{cause_name(part)} ({count:,})" for part, count in finding.blamed.items())
    count = words.counted(finding.late, finding.of.removesuffix("s"))
    which = f"{count} missed" if word == "late" else f"the slowest {count}"
    return f"{finding.class_name}: {which}, put down to {causes}."


def _bars(findings: list[LatenessFinding], word: str) -> Iterator[tuple[str, dict[str, float]]]:
    for finding in findings:
        name = finding.class_name + (" tasks" if finding.of == "tasks" else "")
        if finding.late_s:
            yield f"{name}, {word}", finding.late_s
            if finding.usual_s:
                yield f"{name}, others", finding.usual_s
