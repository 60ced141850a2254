"""Reads a moment as a person types it."""

import contextlib
import re
from datetime import UTC, datetime, time, timedelta, tzinfo

from sidecar.config.values import Delay

EXAMPLES = "14:20, 'yesterday 23:00', 2026-03-01T14:00:00Z, or 2h for that long ago"
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
_CLOCK = re.compile(
    r"(?P<day>today|yesterday)?[\s,]*(?:at\s+)?"
    r"(?:(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?::(?P<second>\d\d))?|(?=\s*[ap]m))"
    r"\s*(?P<half>[ap]m)?\s*(?P<utc>utc|z)?)?"
)


def parse_moment(text: str, now: float, zone: tzinfo | None = None) -> float:
    """In seconds since the epoch. Raises ValueError.

    With no `zone`, a time of day is on this machine's clock, and a date is in UTC.
    """
    said = text.strip().lower()
    with contextlib.suppress(ValueError, OverflowError):
        if said and (clock := _CLOCK.fullmatch(said)) and (clock["day"] or clock["hour"]):
            return _time_of_day(clock, datetime.fromtimestamp(now, UTC if clock["utc"] else zone))
        # A bare number could as well be a year, or a Unix time.
        if ago := re.fullmatch(r"(\d[^:-]*?[a-z])(?:\s+ago)?|now", said):
            with contextlib.suppress(ValueError):
                return max(now - Delay.parse(ago[1] or "0s"), 0)
        moment = datetime.fromisoformat(re.sub(r"\s*utc$", "z", said).upper())
        moment = moment if moment.tzinfo else moment.replace(tzinfo=zone or UTC)
        return min(max(moment.timestamp(), 0), _LATEST)
    raise ValueError(f"{text.strip()!r} is not a time; write it like {EXAMPLES}")


def _time_of_day(clock: re.Match[str], now: datetime) -> float:
    """With no day, the last time that the clock showed it."""
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    moment = datetime.combine(now.date(), time(hour, minute, second), now.tzinfo)
    if clock["day"] == "yesterday" or (clock["day"] is None and moment > now):
        moment -= timedelta(days=1)
    return moment.timestamp()
