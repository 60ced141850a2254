"""Checks a package, or sets two side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from sidecar import words
from sidecar.planning.evidence import charts, wording
from sidecar.planning.evidence.checksums import Verification, verify
from sidecar.planning.evidence.document import headline, status_section
from sidecar.planning.evidence.package import read_result
from sidecar.planning.evidence.plan import PEAK_LOAD
from sidecar.planning.evidence.results import Decision, Result, Tally
from sidecar.planning.pages import Cell, Document, Note, Section, TableBlock
from sidecar.planning.report.service_blocks import MEASURE_NAMES, per_minute

Lines = dict[str, str | Cell]
_SIDES = ("A", "B")


class CheckedPackage(Struct, kw_only=True):
    folder: str
    verification: Verification
    # None if the package is not intact, since nothing in it can then be relied on.
    result: Result | None


class Comparison(Struct, kw_only=True):
    packages: list[CheckedPackage]
    # What makes the two tests unlike, apart from the service under test.
    differences: list[str]


def check_package(folder: Path) -> CheckedPackage:
    verification = verify(folder)
    result = read_result(folder) if verification.intact else None
    return CheckedPackage(folder=str(folder), verification=verification, result=result)


def compare(first: Path, second: Path) -> Comparison:
    packages = [check_package(first), check_package(second)]
    a, b = (package.result for package in packages)
    return Comparison(packages=packages, differences=[*_differences(a, b)] if a and b else [])


def verification_document(package: CheckedPackage) -> Document:
    found, result = package.verification, package.result
    notes = [*_damage(package)]
    if found.unlisted:
        notes.append(Note(f"Not part of the package: {words.listed(found.unlisted)}."))
    if result:
        notes += [Note(f"{result.name}. {headline(result)}"), *_cautions("", result)]
    return Document(
        title="Evidence: checksums",
        headline=f"Intact: all {found.checked} files match their checksums."
        if found.intact
        else "Not intact.",
        tone="good" if found.intact else "bad",
        subject=package.folder,
        notes=notes,
        sections=[status_section(result)] if result else [],
    )


def comparison_document(comparison: Comparison) -> Document:
    title, packages = "Evidence: two packages", comparison.packages
    subject = "; ".join(f"{side} is {p.folder}" for side, p in zip(_SIDES, packages, strict=True))
    results = [package.result for package in packages if package.result]
    if len(results) < len(packages):
        damage = [note for package in packages for note in _damage(package)]
        return Document(title, "Not compared: a package is not intact.", "bad", subject, (), damage)
    sides = dict(zip(_SIDES, results, strict=True))
    names = dict.fromkeys(name for result in results for name in result.task_types)
    tables = {name: _side_by_side([_lines(result, name) for result in results]) for name in names}
    tested: list[Lines] = [{"Plan": r.name, **wording.tested(r)} for r in results]
    curves = charts.by_load({f"{side}: ": result for side, result in sides.items()})
    return Document(
        title=title,
        headline=" ".join(f"{side}: {headline(result)}" for side, result in sides.items()),
        subject=subject,
        notes=[
            *(Note(f"Not like for like: {text}.", "warn") for text in comparison.differences),
            *(note for side, result in sides.items() for note in _cautions(f"{side}: ", result)),
        ],
        sections=[
            *(Section(f"Task type {name}", [table]) for name, table in tables.items()),
            Section("By load", curves),
            Section("What was tested", [_side_by_side(tested, mark_differences=True)]),
        ],
    )


def _damage(package: CheckedPackage) -> Iterator[Note]:
    found = package.verification
    for what, names in (("Changed", found.changed), ("Missing", found.missing)):
        if names:
            yield Note(f"{what} in {package.folder}: {words.listed(names, 20)}.", "bad")


def _cautions(prefix: str, result: Result) -> Iterator[Note]:
    if result.assumed:
        yield Note(prefix + wording.ASSUMED, "warn")
    if result.stopped:
        yield Note(f"{prefix}The results are partial: {result.stopped}.", "bad")


def _differences(a: Result, b: Result) -> Iterator[str]:
    if a.scope.trace_sha256 != b.scope.trace_sha256:
        yield "the traces differ"
    if alone := sorted(a.task_types.keys() ^ b.task_types.keys()):
        yield f"only one of them has {words.listed(alone)}"
    for name in (name for name in a.task_types if name in b.task_types):
        one, other = _terms(a.task_types[name]), _terms(b.task_types[name])
        if unlike := [term for term in one if one[term] != other[term]]:
            yield f"{name} differs in its {', '.join(unlike)}"


def _terms(decision: Decision) -> dict[str, object]:
    quality = decision.quality
    return {
        "goal": decision.goal,
        "targets": decision.targets,
        "samples": quality and quality.sha256,
        "checks": quality and quality.checks_sha256,
        "quality floor": quality and quality.tally.goal,
        "failure rule": (decision.on_failure, decision.permitted_interruption_s),
        "failures": [drill.failure for drill in decision.drills],
    }


def _lines(result: Result, name: str) -> Lines:
    decision = result.task_types.get(name)
    if decision is None:
        return {}
    lines: Lines = {
        "Status": wording.status_cell(decision, result.assumed),
        "Holds for": wording.limits_text(decision.limits) if decision.limits else words.UNKNOWN,
        "Targets": wording.targets_text(decision.targets),
        "Quality": _tally(decision.quality.tally) if decision.quality else words.UNKNOWN,
    }
    for stage in result.stages:
        if stage.outage or not (each := stage.task_types.get(name)):
            continue
        rate = f"; {per_minute(each.effective_completion_rate_per_s)}/min"
        lines[f"On time, {wording.stage_name(stage)}"] = _tally(each.on_time, rate)
        service = stage.service and stage.service.classes.get(name)
        for measure in ("first_token", "completion") if stage.load == PEAK_LOAD else ():
            if service and (timing := service.timings.get(measure)):
                label = f"{MEASURE_NAMES[measure]} at the peak"
                p50, p95, p99 = map(words.percentile, (timing.p50, timing.p95, timing.p99))
                lines[label] = f"p50 {p50}, p95 {p95}, p99 {p99}"
    for drill in decision.drills:
        finding = wording.finding_cell(drill.finding)
        figures = f"{drill.on_time:,} on time, {drill.late:,} late, {drill.lost:,} lost"
        figures += f"{wording.unmeasured_suffix(drill.unmeasured)}; recovery: "
        text = figures + wording.recovery(drill) if drill.exposed else drill.reason
        lines[f"Without {drill.failure} ({decision.on_failure})"] = Cell(
            f"{finding.text}: {text}", finding.tone
        )
    return lines


def _tally(tally: Tally, more: str = "") -> Cell:
    finding = wording.finding_cell(tally.finding)
    bound = f"bound {words.percent(tally.lower_bound)}, goal {words.percent(tally.goal)}"
    return Cell(f"{finding.text}: {tally.passed:,} of {tally.count:,}, {bound}{more}", finding.tone)


def _side_by_side(sides: Sequence[Lines], mark_differences: bool = False) -> TableBlock:
    rows: list[list[str | Cell]] = []
    for label in dict.fromkeys(label for lines in sides for label in lines):
        a, b = (lines.get(label, words.UNKNOWN) for lines in sides)
        rows.append([Cell(f"{label} (differs)", "warn") if mark_differences and a != b else label])
        rows[-1] += [a, b]
    return TableBlock(["", *_SIDES], rows, text_columns=(0, 1, 2))
