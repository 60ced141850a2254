"""The dry run: what a plan would do, and whether it has enough samples to pass."""

from msgspec import Struct

from sidecar import words
from sidecar.planning.evidence import wording
from sidecar.planning.evidence.commands import as_text
from sidecar.planning.evidence.prepare import PreparedPlan
from sidecar.planning.pages import Cell, Document, Note, Section, TableBlock
from sidecar.planning.stats import samples_needed


class SampleCount(Struct, kw_only=True):
    task_type: str
    what: str
    count: int
    # With no miss among them.
    samples_needed: int | None


class Preview(Struct, kw_only=True):
    name: str
    target: str
    assumed: bool
    loads: list[float]
    # Of the replays alone.
    least_s: float
    samples: list[SampleCount]
    commands: dict[str, str]
    notes: list[str]


def preview(prepared: PreparedPlan) -> Preview:
    plan, peak_s, supplies = prepared.plan, prepared.trace.duration, []
    for name, kind in plan.task_types.items():
        due = [job.at for job in prepared.schedule.jobs if job.calls[0].class_name == name]
        counts = {}
        if kind.quality:
            found = prepared.samples[name]
            counts["distinct samples"] = (len(found.samples) if found else 0, kind.quality.floor)
        counts["tasks in the peak"] = (len(due), kind.goal)
        for failure in plan.failures if kind.on_failure != "manual" else ():
            during = sum(0 <= at - failure.stop_at(peak_s) < failure.down_for for at in due)
            counts[f"tasks due while {failure.name} is stopped"] = (during, kind.goal)
        supplies += [
            SampleCount(task_type=name, what=what, count=count, samples_needed=samples_needed(goal))
            for what, (count, goal) in counts.items()
        ]
    return Preview(
        name=plan.name,
        target=str(plan.target.url),
        assumed=prepared.trace.assumed,
        loads=plan.stage_loads,
        least_s=peak_s * (sum(1 / load for load in plan.stage_loads) + len(plan.failures)),
        samples=supplies,
        commands={".".join(map(str, at)): as_text(c) for at, c in plan.commands().items()},
        notes=prepared.notes,
    )


def preview_document(planned: Preview) -> Document:
    rows: list[list[str | Cell]] = [
        [
            supply.task_type,
            supply.what,
            f"{supply.count:,}",
            words.number(supply.samples_needed),
            Cell("") if supply.count >= (supply.samples_needed or 1e99) else Cell("too few", "bad"),
        ]
        for supply in planned.samples
    ]
    columns = ["Task type", "Sample", "Has", "Needs, with no miss", ""]
    commands = [Note(f"{key}: {text}") for key, text in planned.commands.items()]
    loads = ", ".join(f"{load:g}x" for load in planned.loads)
    return Document(
        title=f"Plan: {planned.name}",
        headline=f"The plan is valid. It would take at least {words.duration(planned.least_s)}.",
        subject=f"{planned.name}: {planned.target} at {loads} the peak. Nothing was sent or run.",
        notes=[*([Note(wording.ASSUMED, "warn")] * planned.assumed), *map(Note, planned.notes)],
        sections=[
            Section("Samples", [TableBlock(columns, rows, text_columns=(0, 1, 4))]),
            Section("Commands that it would run", commands),
        ],
    )
