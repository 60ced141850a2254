"""Reads `--month`, and finds the hours that belong to it."""

import math
import re
from datetime import date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sidecar.planning.errors import InputError
from sidecar.planning.traces.coverage import HOUR_S

_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)


class Month(NamedTuple):
    first_day: date
    zone: ZoneInfo

    @property
    def name(self) -> str:
        return f"{_NAMES[self.first_day.month - 1].capitalize()} {self.first_day.year}"

    @property
    def days(self) -> list[date]:
        days = (self.first_day + timedelta(number) for number in range(31))
        return [day for day in days if day.month == self.first_day.month]

    @property
    def midnights(self) -> tuple[float, float]:
        """Its start and its end, in seconds since the epoch."""
        start, end = (
            datetime(day.year, day.month, day.day, tzinfo=self.zone).timestamp()
            for day in (self.first_day, self.days[-1] + timedelta(1))
        )
        return start, end

    @property
    def span(self) -> tuple[float, float]:
        """That of the UTC hours that begin in it."""
        start, end = (math.ceil(moment / HOUR_S) * HOUR_S for moment in self.midnights)
        return start, end


def parse_month(text: str, now: float, zone: ZoneInfo) -> Month:
    """Raises InputError."""
    said = " ".join(text.lower().split()).removesuffix(" month")
    if said in ("this", "last"):
        this = datetime.fromtimestamp(now, zone).date().replace(day=1)
        return Month(this if said == "this" else (this - timedelta(1)).replace(day=1), zone)
    parts = re.findall(r"[a-z]+|[0-9]+", said) if re.fullmatch(r"\w[\w\s/.,-]*", said) else []
    years = [part for part in parts if re.fullmatch(r"19[7-9]\d|2\d\d\d", part)]
    if len(parts) == 2 and len(years) == 1:
        parts.remove(years[0])
        for number, name in enumerate(_NAMES, 1):
            is_named = len(parts[0]) >= 3 and name.startswith(parts[0])
            if is_named or parts[0] in (f"{number}", f"{number:02}"):
                return Month(date(int(years[0]), number, 1), zone)
    raise InputError(
        f"--month: {text!r} is not a month; write it like 2026-12, 'Dec 2026', this or last"
    )
