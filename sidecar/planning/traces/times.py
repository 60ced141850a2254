"""Reads a table's times, whether they are dates or plain numbers, as whole microseconds."""

import itertools
import re
from typing import NamedTuple

import numpy as np
import polars as pl

from sidecar.planning.traces.cells import (
    CellError,
    evaluate,
    readings,
    refuse,
    refuse_ambiguous,
    trimmed,
)
from sidecar.planning.traces.options import SPREADSHEET_DAYS, UNITS_PER_SECOND

# Patterns for polars. A file in one of the first two needs no respelling.
_ISO = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f"]
_ZONES = ["", "%#z"]
_CLOCKS = ["%H:%M:%S%.f", "%I:%M:%S%.f%p"]
_DAYS = ["%Y-%m-%d", "%d-%B-%Y", "%B-%d-%Y", "%d-%B-%y", "%B-%d-%y"]
ORDERS = {"dmy": ["%d-%m-%Y", "%d-%m-%y"], "mdy": ["%m-%d-%Y", "%m-%d-%y"], "ymd": ["%y-%m-%d"]}
# These bring any usual spelling to the form of those patterns, such as 16-MAR-2026 6:07:03PM+01.
_RESPELLINGS = {
    r" ?\(.*\)$|^\[|\[.*\]$|\]$|^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ": "",
    r"(\d)(?:ST|ND|RD|TH)\b|\b(SEP)T\b": "$1$2",
    r"^(\d{4})(\d\d)(\d\d)[T_ -]?(\d\d)(\d\d)(\d\d)": "$1-$2-$3 $4:$5:$6",
    r"^([A-Z]+ \d+) (\d+:.*) (\d{4})$": "$1 $3 $2",
    r"^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)(?:T|[-.,:_@ ]+(?:AT )?)(\d\d?)[:.]": "$1-$2-$3 $4:",
    r"( \d\d?:\d\d)[:.](\d\d),(\d)": "$1:$2.$3",
    r"( \d\d?:\d\d)\.": "$1:",
    r"( \d\d?:\d\d)($|[^:])": "$1:00$2",
    r" ?([AP])\.? ?M\b\.?": "${1}M",
    r"(:.*?) ?(?:UTC|GMT)? ?([-+]\d[\d:]*)(?: UTC)?$": "$1$2",
    r" ?(?:Z|UTC|GMT)$": "+00",
}
_ZONE_NAME = r" [A-Z]{3,5}$"
DAY_ALONE = r"^\w+[-/.]\w+[-/.]\d+$|^\w+ \w+,? \d{4}$"
_FAULTS = {
    r"^\d\d?:\d\d": "has no date; save the times in full, or add a column named date",
    r"^\d{5} \d": "has a spreadsheet's number for its date; format that column as a date",
    DAY_ALONE: "has no time of day; choose another with --column time=NAME",
    rf":\d\d.*{_ZONE_NAME}": "names a zone by an abbreviation; pass --timezone, such as Asia/Tokyo",
    r"": "is not a date and time, or not in the order of the others; see --date-format",
}
# Seconds since the epoch, from 2001 to 2100. No trace runs for that long from its own start.
_EPOCH_SECONDS = (1e9, 4.1e9)
# A spreadsheet's days, over the same years, and its number for 1 January 1970.
_SPREADSHEET_SPAN, _EPOCH_DAY = (36_900, 73_000), 25_569
# Between distinct times. Mooncake's traces are far above it in ms, and a load test far below in s.
_WIDE_STEP = 50
_MOONCAKE_GRID_S = 3.0
_FEWEST_GRID_STEPS = 10


class Times(NamedTuple):
    # The column `time`, and any other moments of a request. From the epoch, if `dated`.
    microseconds: pl.DataFrame
    dated: bool
    note: str | None = None


class UnitSigns(NamedTuple):
    # From the flag, the format or the column's name.
    unit: str | None
    # It has all of Mooncake's keys.
    mooncake: bool
    # Whole numbers are written as 1.0, as in GuideLLM's data sets.
    decimal: bool


def are_numbers(cells: pl.Series) -> bool:
    """By the most of a few, so that a bad first row is the one that gets named."""
    sample = trimmed(cells.head(25)).drop_nulls()
    plain = sample.str.contains(r"^[-+]?[\d.,'\u2019_ ]+(?:[eE][-+]?\d+)?$")
    date = sample.str.contains(r"\.\d\d?\.|^20\d{6}[_ ]?\d{6}(\.\d+)?$")
    return 2 * (plain & ~date).sum() >= sample.len()


def are_dates(cells: pl.Series) -> pl.Series:
    """Whether each is a date with a time of day, by its spelling alone."""
    return _respelled(cells).str.contains(r"^\w+-\w+-\d+ \d\d?:\d\d:\d\d")


def is_pattern(way: str) -> bool:
    try:
        _parsed(pl.Series(["x"]), way)
    except pl.exceptions.PolarsError:
        return False
    return "%" in way


def parse_dates(cells: pl.DataFrame, given: str | None, zone: str | None) -> Times:
    """`given` is one of ORDERS or a strftime pattern. `zone` is for the times that name none."""
    local: set[str] = set()

    def read(text: pl.Series, patterns: list[str]) -> pl.Series:
        """One cell shows a pattern, and polars reads all that share it. It stops at a bad one."""
        moments = pl.repeat(None, text.len(), dtype=pl.Int64, eager=True).alias(text.name)
        while (unread := (moments.is_null() & text.is_not_null()).arg_true()).len():
            cell = text[unread[0] : unread[0] + 1]
            if not (pattern := next((p for p in patterns if _parsed(cell, p)[0]), None)):
                break
            found = _parsed(text, pattern)
            if not re.search(r"%[:#]*z|%s|%\+", pattern):
                local.add(pattern)
                found = _in_zone(cells[text.name], found, zone)
            moments = moments.fill_null(found.cast(pl.Int64))
        return moments

    def parse(column: pl.Series, way: str) -> pl.Series:
        if way not in ORDERS:
            moments = read(text := trimmed(column), [way])
            refuse(
                column,
                moments.is_null() & text.is_not_null(),
                f"does not fit --date-format {way!r}",
            )
            return moments
        text = _respelled(column).str.replace(_ZONE_NAME, "") if zone else _respelled(column)
        forms = itertools.product(_DAYS + ORDERS[way], _CLOCKS, _ZONES)
        moments = read(text, [f"{day} {clock}{ending}" for day, clock, ending in forms])
        if (bad := moments.is_null() & text.is_not_null()).any():
            cell = text.filter(bad)[0]
            refuse(column, bad, next(f for sign, f in _FAULTS.items() if re.search(sign, cell)))
        return moments

    iso = (
        [given]
        if given and given not in ORDERS
        else [*map("".join, itertools.product(_ISO, _ZONES))]
    )
    moments = pl.DataFrame(read(column, iso) for column in cells)
    if not moments.null_count().equals(cells.null_count()):
        sample = trimmed(cells["time"].head(25))
        short_year = sample.str.contains(r"^\d\d[-/.]\d\d[-/.]\d\d\b").any()
        left = readings(cells, [given] if given else list(ORDERS)[: 2 + short_year], parse)
        moments = next(iter(left.values()))
        # Few put a short year first without hyphens. If they did, days would be read as years.
        spans = {way: np.ptp(each["time"].fill_null(0).to_numpy()) for way, each in left.items()}
        hyphens = sample.str.contains(r"^\d\d-").any()
        if "ymd" in list(left)[1:] and not hyphens and spans["ymd"] >= next(iter(spans.values())):
            del left["ymd"]
        refuse_ambiguous(cells, left.values(), f"pass --date-format {' or '.join(left)}")
    refuse(cells["time"], moments["time"].is_null(), "is no time")
    note = "the times name no zone, and were read as UTC. --timezone sets another."
    return Times(moments, True, note if local and not zone else None)


def _respelled(cells: pl.Series) -> pl.Series:
    text = pl.first().str.to_uppercase()
    for pattern, plain in _RESPELLINGS.items():
        text = text.str.replace_all(pattern, plain)
    return evaluate(trimmed(cells), text)


def _parsed(text: pl.Series, pattern: str) -> pl.Series:
    pattern = pattern.replace(".%f", "%.f")
    moments = evaluate(
        text, pl.first().str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    )
    # A year of two digits would otherwise pass as one in the first century.
    return evaluate(moments, pl.when(pl.first().dt.year().is_between(1970, 2200)).then(pl.first()))


def _in_zone(cells: pl.Series, moments: pl.Series, zone: str | None) -> pl.Series:
    placed = moments.dt.replace_time_zone(zone or "UTC", ambiguous="null", non_existent="null")
    problem = (
        f"is in the hour that clocks repeat or skip in {zone}; write the times with their"
        " offsets, or pass --timezone UTC to take them as they stand"
    )
    refuse(cells, placed.is_null() & moments.is_not_null(), problem)
    return placed


def numeric_times(
    cells: pl.Series, numbers: pl.DataFrame, signs: UnitSigns, zone: str | None
) -> Times:
    refuse(cells, numbers["time"].is_null(), "is no time")
    # How a spreadsheet saves a long number, such as 1.77365E+12. One exact time may look so.
    if (rounded := cells.head(100).str.contains(r"^\s*\d[.,]\d{1,6}[eE]\+?(?:0?9|1\d)\s*$")).all():
        problem = "has lost its last digits, as when a spreadsheet saves a Unix time"
        refuse(cells, rounded, f"{problem}; use the original, or format the column as a number")
    values = numbers["time"].to_numpy()
    low, high = float(values.min()), float(values.max())
    first, last = _EPOCH_SECONDS
    epoch = next(
        (u for u, n in UNITS_PER_SECOND.items() if first <= low / n <= high / n <= last), None
    )
    could_be_days = _SPREADSHEET_SPAN[0] <= low and high <= _SPREADSHEET_SPAN[1]
    unit, note = signs.unit or epoch, None
    if unit == SPREADSHEET_DAYS and could_be_days:
        # A double holds them to about a microsecond, and a spreadsheet shows milliseconds.
        local = ((numbers - _EPOCH_DAY) * 86_400e3).select(pl.all().round().cast(pl.Int64) * 1000)
        placed = (_in_zone(cells, column.cast(pl.Datetime("us")), zone) for column in local)
        return Times(pl.DataFrame(placed).cast(pl.Int64), True)
    per_second = UNITS_PER_SECOND.get(unit or "s")
    if not per_second or ((not unit or unit != epoch) and max(-low, high) / per_second > first):
        raise CellError(
            "time",
            int(values.argmax()),
            f"the times run from {low:.15g} to {high:.15g}, which is no span of dates;"
            " correct those rows, or if they count from the start, pass --time-unit",
        )
    if not unit and low < high:
        wide = high - low >= _WIDE_STEP * (numbers["time"].n_unique() - 1)
        fractions = bool((values % 1).any())
        if signs.mooncake and wide and not fractions:
            per_second, note = 1000, "the times were read as Mooncake's milliseconds."
        elif (fractions or signs.decimal) and not wide and not could_be_days:
            note = "the times were read as seconds."
        else:
            days = f", or {SPREADSHEET_DAYS} for a spreadsheet's dates" if could_be_days else ""
            raise CellError(
                "time",
                0,
                f"the unit is not known: the trace lasts {high - low:,.10g} s if these are seconds,"
                f" and {(high - low) / 1000:,.10g} s if milliseconds;"
                f" pass --time-unit s or ms{days}",
            )
    microseconds = numbers.select(
        (pl.all() * (1e6 / per_second)).round().cast(pl.Int64, strict=False)
    )
    return Times(
        microseconds, bool(epoch) and unit == epoch, note and f"{note} --time-unit overrides that."
    )


def grid_seconds(microseconds: pl.Series, dated: bool, mooncake: bool) -> float | None:
    """The step to which a clock or a format rounded them. A job on a timer makes real bursts."""
    steps = np.diff(microseconds.to_numpy())
    distinct = steps[steps > 0]
    if len(distinct) < _FEWEST_GRID_STEPS or len(distinct) > 0.9 * len(steps):
        return None
    for grid in (1.0, *[60.0] * dated, *[_MOONCAKE_GRID_S] * mooncake):
        # Mooncake's steps are up to 3 ms off.
        step, slack = grid * 1e6, 5000 if grid == _MOONCAKE_GRID_S else 0
        on_grid = (distinct + slack) % step <= 2 * slack
        if abs(np.median(distinct) - step) <= slack and on_grid.all():
            return grid
    return None
