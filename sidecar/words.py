"""Formats numbers for people. An unknown value is a dash, never a zero."""

import math
from collections.abc import Sequence

from sidecar.ledger.percentiles import Percentile

UNKNOWN = "-"


def number(value: float | None) -> str:
    """Three significant digits, or all those of a larger whole number."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if abs(value) >= 100 or value == 0:
        return f"{round(value):,}"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{value:.{places}f}".rstrip("0").rstrip(".")


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    if 0 < abs(seconds) < 0.9995:
        return f"{number(seconds * 1000)} ms"
    for below, per_unit, unit in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if abs(seconds) < below:
            return f"{number(seconds / per_unit)} {unit}"
    return f"{number(seconds / 86400)} days"


def percentile(point: Percentile) -> str:
    if point.kind == "never":
        return "never"
    return {"at_most": "≤ ", "at_least": "≥ "}.get(point.kind, "") + duration(point.seconds)


def percent(share: float | None) -> str:
    """Never rounded to none or all: one miss in a million is not 100%."""
    if share is None or not math.isfinite(share):
        return UNKNOWN
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.9999 < share < 1:
        return ">99.99%"
    places = 2 if 0.98 < share < 1 else 1
    return f"{share * 100:.{places}f}".rstrip("0").rstrip(".") + "%"


def size(byte_count: float | None) -> str:
    if byte_count is None:
        return UNKNOWN
    power = min(int(math.log(max(byte_count, 1), 1024)), 4)
    return f"{number(byte_count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def were(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'was' if count == 1 else 'were'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
