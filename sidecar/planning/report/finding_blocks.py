"""A diagnosis, and a comparison with a baseline, as the parts of a document."""

from collections.abc import Iterator

from sidecar import words
from sidecar.planning.pages import Block, Cell, Chart, ChartSeries, Note, TableBlock, Tone
from sidecar.planning.report.diagnosis import PARTS, LatenessDiagnosis, LatenessFinding
from sidecar.planning.report.drift import Drift, DriftChange

PART_NAMES = {
    "waiting": "waiting",
    "prefill": "prefill",
    "generation": "generation",
    "between_calls": "time between calls",
    "unsplit": "engine time that could not be split",
    "failures": "failure",
}
_HEADINGS = {part: part.replace("_", " ").capitalize() for part in PARTS}
_MOST_FINDINGS = 6
_TONES: dict[str, Tone] = {"drifted": "bad", "unclear": "warn"}
_SIZES = {"input_tokens": "input length", "output_tokens": "output length"}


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
    parts = [part for part in PARTS if any(seconds.get(part) for _, seconds in bars)]
    rows = [[name, *(words.duration(seconds.get(p)) for p in parts)] for name, seconds in bars]
    blocks.append(TableBlock(["Mean time", *(_HEADINGS[part] for part in parts)], rows))
    names = [name for name, _ in bars]
    series = [ChartSeries(_HEADINGS[p], names, [s.get(p) for _, s in bars], "bars") for p in parts]
    return [*blocks, Chart("Where the time went", series, y_label="Mean seconds", stacked=True)]


def _sentence(finding: LatenessFinding, word: str) -> str:
    causes = ", ".join(f"{PART_NAMES[part]} ({count:,})" for part, count in finding.blamed.items())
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


def drift_sentence(drift: Drift) -> str:
    if drift.drifted:
        drifted = (c for c in drift.changes if c.status == "drifted")
        names = [_SIZES.get(c.measure, _topic(c)) for c in drifted] + [
            v.name for v in drift.versions
        ]
        return f"Drift in {words.listed(list(dict.fromkeys(names)))}."
    if not drift.changes and not drift.versions_compared:
        return "The baseline has nothing that can be compared."
    if any(change.status == "unclear" for change in drift.changes):
        return "No clear drift, but some changes are too noisy to judge."
    return "No drift."


def _topic(change: DriftChange) -> str:
    return f"{change.measure} mix" if change.kind == "mix" else change.measure.replace("_", " ")


def drift_blocks(drift: Drift) -> list[Block]:
    count = words.counted(
        drift.baseline_count, "assumed arrival" if drift.baseline_assumed else "arrival"
    )
    blocks: list[Block] = [Note(f"Against {count} in {words.listed(drift.against)}.")]
    rows = [_change_row(change) for change in drift.changes]
    if rows:
        columns = ["Measure", "Of", "Baseline", "Now", "Change", "Status"]
        blocks.append(TableBlock(columns, rows, text_columns=(0, 1, 5)))
    if any(change.status == "unclear" for change in drift.changes):
        blocks.append(
            Note("Unclear: large, but within the periods' own swings, or too few to tell.")
        )
    if drift.versions:
        rows = [
            [v.name, ", ".join(v.baseline), Cell(", ".join(v.current), "bad")]
            for v in drift.versions
        ]
        blocks.append(TableBlock(["Changed", "Baseline", "Now"], rows, text_columns=(0, 1, 2)))
    elif drift.versions_compared:
        blocks.append(Note("The versions that both recorded are the same."))
    else:
        blocks.append(Note("Versions were not compared: only journals record them."))
    return blocks


def _change_row(change: DriftChange) -> list[str | Cell]:
    was, now = change.baseline, change.current
    if change.kind == "mix":
        measure, values = f"share of {change.measure}", map(words.percent, (was, now))
        by = f"{(now - was) * 100:+.1f} points"
    else:
        measure = f"mean {_SIZES.get(change.measure, _topic(change))}"
        values, by = (
            map(words.number, (was, now)),
            f"{now / was - 1:+.0%}" if was else words.UNKNOWN,
        )
    return [
        measure,
        change.name or "all",
        *values,
        by,
        Cell(change.status, _TONES.get(change.status)),
    ]
