"""Reads `--month`, and finds the hours that belong to it."""

import contextlib
import math
import re
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sidecar.planning.errors import InputError
from sidecar.planning.traces.coverage import HOUR_S

_FORMS = ("%Y %m", "%m %Y", "%b %Y", "%Y %b", "%B %Y", "%Y %B")
_YEARS = range(1970, 3000)


class Month(NamedTuple):
    # Midnights, in the zone that was asked for.
    start: datetime
    end: datetime
    zone: ZoneInfo

    @property
    def name(self) -> str:
        return f"{self.start:%B %Y}"

    @property
    def span(self) -> tuple[float, float]:
        """That of the UTC hours that begin in it, in seconds since the epoch."""
        since, until = (math.ceil(at.timestamp() / HOUR_S) for at in (self.start, self.end))
        return since * HOUR_S, until * HOUR_S


def parse_month(text: str, now: float, zone: ZoneInfo) -> Month:
    """Raises InputError."""
    said = " ".join(re.findall(r"[^\W\d]+|\d+", text.lower())).removesuffix(" month")
    today = datetime.fromtimestamp(now, zone)
    day = {"this": today, "last": today - timedelta(today.day)}.get(said)
    for form in _FORMS:
        with contextlib.suppress(ValueError):
            day = datetime.strptime(re.sub(r"sept\b", "sep", said), form).replace(tzinfo=zone)
    if day is None or day.year not in _YEARS:
        raise InputError(
            f"--month: {text!r} is not a month; write it like 2026-12, 'Dec 2026', this or last"
        )
    start = datetime(day.year, day.month, 1, tzinfo=zone)
    return Month(start, (start + timedelta(31)).replace(day=1), zone)
