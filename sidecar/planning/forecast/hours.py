"""Evenly spaced hours, and where each falls on the local clock."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

HOUR_S = 3600
DAY = 24
WEEK = 7 * DAY


def spans(flags: NDArray[np.bool_]) -> list[list[int]]:
    """Where each run of true values begins, and where it has ended."""
    edges = np.flatnonzero(np.diff(np.pad(flags, 1)))
    return [[int(first), int(last)] for first, last in edges.reshape(-1, 2)]


@dataclass(frozen=True)
class Hours:
    # When hour 0 begins, in seconds since the epoch.
    origin: float
    zone: ZoneInfo

    @classmethod
    def around(cls, moment: float, zone: str) -> Self:
        """On the local hour, which in India is not on UTC's."""
        local = datetime.fromtimestamp(moment, ZoneInfo(zone))
        return cls(local.replace(minute=0, second=0, microsecond=0).timestamp(), ZoneInfo(zone))

    def local(self, hour: float) -> datetime:
        return datetime.fromtimestamp(self.origin + hour * HOUR_S, self.zone)

    def text(self, hour: float) -> str:
        return datetime.fromtimestamp(round(self.origin + hour * HOUR_S), self.zone).isoformat()

    def at(self, moment: float) -> float:
        return (moment - self.origin) / HOUR_S

    def slots(self, count: int) -> Ints:
        """When the clocks change, one slot is skipped or comes twice."""
        times = map(self.local, range(count))
        return np.array([time.weekday() * DAY + time.hour for time in times], np.int64)
