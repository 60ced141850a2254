"""Parses and applies `--since` and `--until`."""

import time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sidecar.config.moments import EXAMPLES, parse_moment
from sidecar.config.values import Delay
from sidecar.planning.traces.options import TraceError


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
    try:
        if text.startswith("+"):
            return Bound(flag, Delay.parse(text[1:]), True)
        return Bound(flag, parse_moment(text, time.time(), ZoneInfo(zone) if zone else None), False)
    except ValueError:
        raise TraceError(
            f"{flag}: {text!r} is not a time; write it like {EXAMPLES}, or +10m into the trace"
        ) from None
