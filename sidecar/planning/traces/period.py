"""Parses and applies `--since` and `--until`."""

import contextlib
import time
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sidecar.config.values import Delay
from sidecar.planning.traces.options import TraceError

_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


class Bound(NamedTuple):
    flag: str
    seconds: float
    # From the first arrival, rather than the epoch.
    relative: bool

    def offset(self, start: float | None) -> float:
        if self.relative:
            return self.seconds
        if start is None:
            raise TraceError(f"{self.flag}: this trace has no dates; write it like +10m")
        return round(self.seconds - start, 6)


def parse_bound(flag: str, text: str | None, zone: str | None) -> Bound | None:
    if text is None:
        return None
    text = text.strip()
    with contextlib.suppress(ValueError, OverflowError):
        if text.startswith("+"):
            return Bound(flag, Delay.parse(text[1:]), True)
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
        return Bound(flag, min(max(moment.timestamp(), 0), _LATEST), False)
    # A bare number could as well be a year, or a Unix time.
    with contextlib.suppress(ValueError):
        if text[-1:].isalpha():
            return Bound(flag, max(time.time() - Delay.parse(text), 0), False)
    raise TraceError(
        f"{flag}: {text!r} is not a time; write it like 2026-03-01T14:00:00Z, 2h for that long"
        " ago, or +10m into the trace"
    )
