"""Infers the unit of times that are plain numbers, and whether they were rounded to a grid."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.traces.options import UNITS_PER_SECOND, TraceError

SPREADSHEET_DAYS = "excel"
# Seconds since the epoch, from 2001 to 2100. No trace runs for that long from its own start.
_EPOCH_SECONDS = (1e9, 4.1e9)
# A spreadsheet's days, over the same years, and its number for 1 January 1970.
_DAYS = (36_900, 73_000)
_EPOCH_DAY = 25_569
# Between distinct times. Mooncake's traces are far above it in ms, and a load test far below in s.
_WIDE_STEP = 50
_MOONCAKE_GRID_S = 3.0
_FEWEST_GRID_STEPS = 10


class TimeUnitHints(NamedTuple):
    # From the flag, the column's name or the format.
    unit: str | None
    mooncake_keys: bool
    hash_ids: bool
    written_with_point: bool


class Times(NamedTuple):
    microseconds: pl.Series
    dated: bool
    note: str | None = None


def numeric_times(where: str, numbers: pl.Series, hints: TimeUnitHints, zone: str | None) -> Times:
    values = numbers.to_numpy()
    low, high = float(values.min()), float(values.max())
    epoch = next(
        (u for u, n in UNITS_PER_SECOND.items() if _within(_EPOCH_SECONDS, low / n, high / n)), None
    )
    stated = hints.unit or epoch
    unit, note = (stated, None) if stated else _judged(where, values, hints)
    if unit == SPREADSHEET_DAYS:
        if not _within(_DAYS, low, high):
            raise TraceError(f"{where}: {low:.15g} to {high:.15g} are not a spreadsheet's dates")
        # A double holds them to about a microsecond, and a spreadsheet shows milliseconds.
        local = ((numbers - _EPOCH_DAY) * 86_400e3).round().cast(pl.Int64).cast(pl.Datetime("ms"))
        placed = local.dt.replace_time_zone(zone or "UTC", ambiguous="null", non_existent="null")
        if placed.null_count():
            raise TraceError(f"{where}: clocks change in {zone} meanwhile; pass --timezone UTC")
        return Times(placed.cast(pl.Int64) * 1000, True)
    per_second = UNITS_PER_SECOND[unit]
    dated = unit == epoch
    if not dated and max(-low, high) / per_second > _EPOCH_SECONDS[0]:
        raise _too_wide(where, low, high)
    return Times((numbers * (1e6 / per_second)).round().cast(pl.Int64), dated, note)


def _within(span: tuple[float, float], low: float, high: float) -> bool:
    return span[0] <= low and high <= span[1]


def _too_wide(where: str, low: float, high: float) -> TraceError:
    return TraceError(
        f"{where}: the times run from {low:.15g} to {high:.15g}, which is no span of dates;"
        " correct those rows, or if they count from the start, pass --time-unit"
    )


def _judged(
    where: str, values: NDArray[np.float64], hints: TimeUnitHints
) -> tuple[str, str | None]:
    low, high = float(values.min()), float(values.max())
    if max(-low, high) > _EPOCH_SECONDS[0]:
        raise _too_wide(where, low, high)
    if low == high:
        return "s", None
    wide = high - low >= _WIDE_STEP * max(pl.Series(values).n_unique() - 1, 1)
    fractions = bool((values % 1).any())
    if hints.mooncake_keys and hints.hash_ids and wide and not fractions:
        return "ms", f"{where}: read as Mooncake's milliseconds. --time-unit overrides that."
    decimal = fractions or (hints.mooncake_keys and hints.written_with_point)
    if decimal and not wide and not _within(_DAYS, low, high):
        return "s", f"{where}: read as seconds. --time-unit overrides that."
    days = f", or {SPREADSHEET_DAYS} for a spreadsheet's dates" if _within(_DAYS, low, high) else ""
    raise TraceError(
        f"{where}: the unit of time is not known: the trace lasts {high - low:,.10g} s if these are"
        f" seconds, and {(high - low) / 1000:,.10g} s if milliseconds;"
        f" pass --time-unit s or ms{days}"
    )


def grid_seconds(microseconds: pl.Series, *, dated: bool, mooncake_keys: bool) -> float | None:
    """Only steps that a clock or a known format explains: a job on a timer makes real bursts."""
    steps = np.diff(microseconds.to_numpy())
    distinct = steps[steps > 0]
    if len(distinct) < _FEWEST_GRID_STEPS or len(distinct) > 0.9 * len(steps):
        return None
    grids = [1.0, *([60.0] if dated else []), *([_MOONCAKE_GRID_S] if mooncake_keys else [])]
    for grid in grids:
        step = grid * 1e6
        # Mooncake's steps are up to 3 ms off.
        slack = 5000 if grid == _MOONCAKE_GRID_S else 0
        if (
            abs(np.median(distinct) - step) <= slack
            and ((distinct + slack) % step <= 2 * slack).all()
        ):
            return grid
    return None
