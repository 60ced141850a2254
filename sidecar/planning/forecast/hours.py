"""Evenly spaced hours, and where each falls on the local clock."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from sidecar.planning.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

HOUR_S = 3600
DAY = 24
WEEK = 7 * DAY
# Stands for the start of a trace that has no dates, and is never shown.
SOME_MONDAY = 4 * DAY * HOUR_S


class ForecastError(InputError):
    """No forecast can be made from this input."""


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
        moment = datetime.fromtimestamp(round(self.origin + hour * HOUR_S), self.zone)
        return moment.isoformat()

    def at(self, moment: float) -> float:
        return (moment - self.origin) / HOUR_S

    def slots(self, count: int) -> Ints:
        """When the clocks change, one slot is skipped or comes twice."""
        times = map(self.local, range(count))
        return np.array([time.weekday() * DAY + time.hour for time in times], np.int64)
