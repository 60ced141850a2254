"""The one table, in Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks import harness
from benchmarks.cost.figures import LOAD, MACHINE, PROXY, Sample, Spread, saturation

SATURATED = {
    PROXY: "**saturated**",
    LOAD: "**the load generator saturated**",
    MACHINE: "**fell behind with CPU to spare: a busy machine**",
}
_DISTURBANCES = {
    "others_busy": (0.2, "**other processes used {:.0%} of a core**"),
    "steal": (0.01, "the host took {:.1%}"),
}
_EXPORTED = {"journal": "journal rows", "otlp_traces": "spans"}


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    target: str = ""
    # None for a row that has no target. A target that could not be judged is not met.
    met: bool | None = None


def at_most(measure: str, value: Spread | None, limit: float, unit: str, *notes: str) -> Row:
    result = joined(value.text(unit) if value else "not measured", *notes)
    return Row(measure, result, f"≤ {limit:g}{unit}", value is not None and value.median <= limit)


def joined(*parts: str | None) -> str:
    return "; ".join(filter(None, parts))


def marks(samples: Sequence[Sample]) -> str:
    """What a reader must know before trusting the figure."""
    cause, rounds = saturation(samples), sum(bool(s.get("saturated")) for s in samples)
    some = f"saturated in {rounds} of {len(samples)} rounds" if rounds else None
    dropped = {
        things: sum(sample.get("dropped", {}).get(exporter, 0) for sample in samples)
        for exporter, things in _EXPORTED.items()
    }
    losses = (f"**dropped {count:,.0f} {things}**" for things, count in dropped.items() if count)
    return joined(SATURATED[cause] if cause else some, *losses, *_disturbances(samples))


def _disturbances(samples: Sequence[Sample]) -> Iterator[str]:
    for key, (notable, words) in _DISTURBANCES.items():
        share = Spread.of(sample.get(key) for sample in samples)
        if share and share.median >= notable:
            yield words.format(share.median)


def markdown(rows: Sequence[Row]) -> str:
    lines = ["| Measure | Target | Result | Verdict |", "|---|---|---|---|"]
    for row in rows:
        verdict = "" if row.met is None else harness.verdict(row.met)
        lines.append(f"| {row.measure} | {row.target} | {row.result} | {verdict} |")
    return "\n".join(lines)
