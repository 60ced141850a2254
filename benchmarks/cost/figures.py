"""The arithmetic: rates, who ran out of CPU, and medians with their spread."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

# Of one core.
BUSY = 0.9
# Of the rate offered.
KEPT_UP = 0.95
PROXY, LOAD, MACHINE = "proxy", "load", "machine"

T = TypeVar("T")
Sample = dict[str, Any]
# By case, such as a proxy's name: one sample from each round.
Samples = dict[str, list[Sample]]


def interleaved(cases: Sequence[T], rounds: int) -> Iterator[T]:
    """Back and forth, so that a drift of the machine favours nobody."""
    for round_number in range(rounds):
        yield from reversed(cases) if round_number % 2 else cases


@dataclass
class Window:
    seconds: float = 0.0
    proxy_cpu_s: float = 0.0
    load_cpu_s: float = 0.0
    machine_cpu_s: float = 0.0
    stolen_s: float = 0.0
    written_events: int = 0
    events: int = 0
    requests: int = 0

    def per_event(self, nominal_rate: float) -> Sample:
        offered = max(nominal_rate, self.written_events / self.seconds)
        sample = self._per(self.events)
        limit = saturated(sample["rate"] / offered, sample["proxy_busy"], sample["load_busy"])
        return sample | {"offered": offered, "saturated": limit}

    def per_request(self) -> Sample:
        return self._per(self.requests)

    def _per(self, count: int) -> Sample:
        others = self.machine_cpu_s - self.proxy_cpu_s - self.load_cpu_s
        return {
            "cpu_us": self.proxy_cpu_s / count * 1e6 if count else None,
            "rate": count / self.seconds,
            "proxy_busy": self.proxy_cpu_s / self.seconds,
            "load_busy": self.load_cpu_s / self.seconds,
            "others_busy": max(0.0, others / self.seconds),
            "steal": self.stolen_s / self.seconds,
        }


def saturated(achieved_share: float, proxy_busy: float, load_busy: float) -> str | None:
    """What held a paced load back, if anything. `MACHINE`: something else took the CPU."""
    if proxy_busy >= BUSY:
        return PROXY
    if load_busy >= BUSY:
        return LOAD
    return MACHINE if achieved_share < KEPT_UP else None


def saturation(samples: Sequence[Sample]) -> str | None:
    """The commonest cause, if enough rounds saturated to move their median."""
    causes = [sample["saturated"] for sample in samples if sample.get("saturated")]
    return statistics.mode(causes) if causes and 2 * len(causes) >= len(samples) else None


class Spread(NamedTuple):
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        """None if a round gave no value, since leaving it out would flatter the rest."""
        values = list(values)
        if not values or None in values:
            return None
        return cls(statistics.median(values), min(values), max(values))

    def text(self, unit: str) -> str:
        median, least, most = map(number, self)
        return f"{median}{unit}" + (f" ({least} to {most})" if least != most else "")


def spread(samples: Sequence[Sample], key: str) -> Spread | None:
    return Spread.of(sample[key] for sample in samples)


def ratios(tops: Sequence[Sample], bottoms: Sequence[Sample], key: str) -> Spread | None:
    """Round by round, so that a slow spell of the machine falls on both sides."""
    pairs = ((top[key], bottom[key]) for top, bottom in zip(tops, bottoms, strict=False))
    return Spread.of(top / bottom if top and bottom else None for top, bottom in pairs)


def slope_ratio(points: Sequence[tuple[float, float]]) -> float | None:
    """Of three (size, cost) points: the later slope over the earlier. A line gives 1."""
    (x0, y0), (x1, y1), (x2, y2) = points
    return (y2 - y1) / (x2 - x1) / ((y1 - y0) / (x1 - x0)) if y1 > y0 else None


def number(value: float) -> str:
    """Three figures, and never an exponent."""
    places = min(2, max(0, 2 - math.floor(math.log10(abs(value))))) if value else 0
    return f"{value:,.{places}f}"
