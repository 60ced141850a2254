"""The phrases that a plan and a comparison of options share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from sidecar import words
from sidecar.planning.pages import Block, Cell, Code, Note
from sidecar.planning.plan.sizing import MOST_REPLICAS
from sidecar.planning.plan.targets import Target
from sidecar.planning.plan.validation import Validation

VERDICTS = {True: Cell("met", "good"), False: Cell("missed", "bad"), None: Cell("unsure", "warn")}


def times(factor: float | None) -> str:
    return f"{words.number(factor)}\N{MULTIPLICATION SIGN}" if factor else "none"


def sentences(*parts: object) -> str:
    return " ".join(str(part) for part in parts if part)


def assuming(assumptions: Sequence[str]) -> str:
    return f"This assumes {'; '.join(assumptions)}." if assumptions else ""


def named(target: Target) -> str:
    return f"{target.name} {words.duration(target.seconds)}" + " (default)" * target.default


def targets_note(goals: Mapping[str, float], targets: Sequence[Target]) -> Note:
    each = (
        f"{words.percent(goal)} of {name} calls within "
        + (", ".join(named(t) for t in targets if t.class_name == name) or "any time")
        for name, goal in goals.items()
    )
    return Note(f"Targets: {'; '.join(each)}.")


def unjudged(targets: Sequence[Target]) -> str:
    reasons = dict.fromkeys(target.unjudged for target in targets if target.unjudged)
    names = {why: dict.fromkeys(named(t) for t in targets if t.unjudged == why) for why in reasons}
    return " ".join(f"Cannot judge {' or '.join(each)}: {why}." for why, each in names.items())


def why_none(missed_even_alone: Mapping[str, float]) -> str:
    if not missed_even_alone:
        return f"the targets need over {MOST_REPLICAS:,} replicas"
    missed = (f"{words.percent(share)} miss {name}" for name, share in missed_even_alone.items())
    return f"no number of replicas helps: even with a replica for each call, {', '.join(missed)}"


def validation_blocks(checks: Iterable[tuple[str, Validation]]) -> Iterator[Block]:
    """Results that one command would check are named together."""
    groups: dict[tuple[str | None, str], list[str]] = {}
    for name, check in checks:
        if check.reasons:
            left_out = (
                check.not_replayed and f"The command leaves out {words.listed(check.not_replayed)}."
            )
            why = sentences("; ".join(check.reasons) + ".", left_out)
            groups.setdefault((check.replay, why), []).append(name)
    for (command, why), names in groups.items():
        yield Note(f"{', '.join(names)}: {why}")
        yield Code(command) if command else Note("To be replayed, the trace needs token counts.")
    if any(command for command, _ in groups):
        yield Note("A replay sends real load, so check its URLs first.")
