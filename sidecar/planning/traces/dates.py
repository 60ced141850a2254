"""Dates with times, in any usual spelling.

One cell shows a spelling, and polars then reads every cell that shares it. A file has few.
"""

import re
from typing import NamedTuple

import polars as pl

from sidecar.planning.traces.cells import CellError, evaluate, first_true, refuse, shown, trimmed

ORDERS = ("dmy", "mdy", "ymd")
# A year of two digits would otherwise pass as one in the first century.
_YEARS = (1970, 2200)
_CLOCK = re.compile(
    r"(?P<hour>\d{1,2})(?P<colon>[:.])\d\d(?P<seconds>(?P=colon)\d\d(?:\.\d+)?)?"
    r"(?P<half> ?[AP]M)?(?P<zone> ?(?:Z|UTC|GMT)?(?: ?[-+]\d\d(?::?\d\d)?)?(?: UTC)?)"
    r"(?P<place> [A-Z]{3,5})?(?P<year> \d{4})?$"
)
_DATE = re.compile(
    r"(?P<weekday>(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
    r"(\d+|[A-Z]{3,})([-/., ]+)(\d+|[A-Z]{3,})"
    r"(?:([-/., ]+)(?!\d\d?:)(\d+))?(?P<end>T|[-.,:_ ]+(?:AT |@ )?)"
)
_COMPACT = re.compile(r"(?:19|20)\d{6}(?P<end>[T_ -]?)\d{6}(?:\.\d+)?(?P<zone>Z|[-+]\d{4})?")
_RESPELLED = {
    r"(:\d\d),(\d)": "$1.$2",
    r"(\d)(?:ST|ND|RD|TH)\b": "$1",
    r"\bSEPT\b": "SEP",
    r"([AP])\. ?M\.": "${1}M",
    r" ?\(.*\)$|^\[|\[.*\]$|\]$": "",
}


class Dates(NamedTuple):
    # Since the epoch.
    microseconds: pl.Series
    # Another order of day, month and year could give another result.
    by_order: bool
    without_zone: bool


class _DateFormat(NamedTuple):
    pattern: str
    zoned: bool
    by_order: bool = False


def is_compact_date(text: str) -> bool:
    """Such as 20260301140000, which would pass for a number."""
    return bool(_COMPACT.fullmatch(text))


def is_date_and_time(text: str) -> bool:
    """By its spelling alone."""
    return _spelling(text.strip().upper(), "dmy", "UTC") is not None


def is_pattern(way: str) -> bool:
    try:
        _parsed(pl.Series(["x"]), way.replace(".%f", "%.f"))
    except pl.exceptions.PolarsError:
        return False
    return "%" in way


def parse_dates(cells: pl.Series, way: str, zone: str | None) -> Dates:
    """`way` is one of ORDERS or a strftime pattern. Raises CellError at the first bad cell."""
    if isinstance(cells.dtype, pl.Datetime):
        local = cells.dtype.time_zone is None
        moments = cells.dt.cast_time_unit("us")
        return Dates(_in_zone(cells, moments, zone if local else None), False, local)
    text, respelled, by_order, without_zone = cells, False, False, False
    untried = True
    result = pl.repeat(None, cells.len(), dtype=pl.Int64, eager=True)
    while (index := first_true(result.is_null() & text.is_not_null())) is not None:
        spelling = _spelling(text[index], way, zone)
        if spelling and _parsed(text[index : index + 1], spelling.pattern)[0] is not None:
            rest = result.is_null()
            pattern = spelling.pattern
            if untried and way in ORDERS:
                pattern, untried = _of_fixed_width(pattern, text[index]), False
            moments = _parsed(text.zip_with(rest, pl.Series([None], dtype=pl.String)), pattern)
            result = result.fill_null(_in_zone(cells, moments, None if spelling.zoned else zone))
            by_order |= spelling.by_order
            without_zone |= not spelling.zoned
        elif not respelled:
            text, respelled = _respelled(cells, way), True
        else:
            raise CellError(index, f"{shown(cells[index])} {_fault(text[index], way, zone)}")
    return Dates(result, by_order, without_zone)


def _of_fixed_width(pattern: str, text: str) -> str:
    """Polars reads such a pattern six times as fast. The cells that miss it get another turn."""
    fraction = re.search(r":\d\d:\d\d\.(\d{9}|\d{6}|\d{3})(0*)(?!\d)", text)
    if fraction or "." not in text:
        exact = f".%{len(fraction[1])}f{fraction[2]}" if fraction else ""
        pattern = pattern.replace("%.f", exact)
    return pattern.replace("%#z", "+00:00") if text.endswith("+00:00") else pattern


def _parsed(text: pl.Series, pattern: str) -> pl.Series:
    read = pl.first().str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    moments = evaluate(text, read)
    low, high = ((year - 1970) * 365 * 86_400 * 10**6 for year in _YEARS)
    return evaluate(
        moments, pl.when(pl.first().cast(pl.Int64).is_between(low, high)).then(pl.first())
    )


def _in_zone(cells: pl.Series, moments: pl.Series, zone: str | None) -> pl.Series:
    if zone is None:
        return moments.cast(pl.Int64)
    placed = moments.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    refuse(
        cells,
        placed.is_null() & moments.is_not_null(),
        f"is in the hour that clocks repeat or skip in {zone}; write the times with their"
        " offsets, or pass --timezone UTC to take them as they stand",
    )
    return placed.cast(pl.Int64)


def _respelled(cells: pl.Series, way: str) -> pl.Series:
    if way not in ORDERS:
        return trimmed(cells)
    text = pl.first().str.to_uppercase()
    for pattern, plain in _RESPELLED.items():
        text = text.str.replace_all(pattern, plain)
    return evaluate(trimmed(cells), text)


def _spelling(text: str, way: str, zone: str | None) -> _DateFormat | None:
    if way not in ORDERS:
        return _DateFormat(way.replace(".%f", "%.f"), bool(re.search(r"%[:#]*z|%s|%\+", way)))
    if compact := _COMPACT.fullmatch(text):
        ending = {None: "", "Z": "Z"}.get(compact["zone"], "%z")
        return _DateFormat(f"%Y%m%d{compact['end']}%H%M%S%.f{ending}", bool(ending))
    date = _DATE.match(text)
    clock = date and _CLOCK.match(text, date.end())
    # An abbreviation such as CST names several zones, so the user must say which.
    if not date or not clock or (clock["place"] and zone is None):
        return None
    _, first, left, second, right, third, end = date.groups()
    if (third is None) == (clock["year"] is None):
        return None
    day = _day(first, second, third or clock["year"].strip(), way)
    if day is None:
        return None
    (one, two, three), by_order = day
    weekday = re.sub("[A-Z]+", "%A", date["weekday"] or "")
    pattern = f"{weekday}{one}{left}{two}{right + three if third else ''}{end}"
    pattern += f"{'%I' if clock['half'] else '%H'}{clock['colon']}%M"
    pattern += f"{clock['colon']}%S%.f" if clock["seconds"] else ""
    pattern += re.sub("[AP]M", "%p", clock["half"] or "")
    pattern += re.sub(r"[-+][\d:]+", "%#z", clock["zone"])
    pattern += (clock["place"] or "") + ("" if third else " %Y")
    return _DateFormat(pattern, bool(clock["zone"].strip()), by_order)


def _day(
    first: str, second: str, third: str, order: str
) -> tuple[tuple[str, str, str], bool] | None:
    """The directives of the three parts, and whether the order chose them."""
    month = "%B" if second.isalpha() else "%m"
    year = "%Y" if len(third) == 4 else "%y"
    if len(first) == 4 and first.isdigit():
        return ("%Y", month, "%d"), False
    if first.isalpha():
        return ("%B", "%d", year), False
    if second.isalpha():
        return ("%d", month, year), False
    if order == "ymd":
        return (("%y", "%m", "%d"), True) if year == "%y" else None
    return (("%d", "%m", year) if order == "dmy" else ("%m", "%d", year)), True


def _fault(text: str, way: str, zone: str | None) -> str:
    if way not in ORDERS:
        return f"does not fit --date-format {way!r}"
    if zone is None and _spelling(text, way, "UTC") and not _spelling(text, way, None):
        return "names a zone by an abbreviation; pass --timezone, such as America/Chicago"
    if _CLOCK.match(text):
        return "has no date; save the times in full, or add a column named date"
    if _DATE.fullmatch(f"{text} "):
        return "has no time of day; choose another column with --column time=NAME"
    spelling = _spelling(text, way, zone)
    if spelling and spelling.by_order:
        return f"is not a date in the order {way}; one file must keep to one --date-format"
    return "is not a date and time; if it is, give its pattern with --date-format"
