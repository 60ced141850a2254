"""Finds how many requests an engine runs at once, when it has no gauges to say so.

Each possible number implies when each request began, and so its pace. Under the right number,
requests that end one after the other have nearly the same pace.
"""

import math

from sidecar.tracking.engine_traffic import Visit

# Engines that run more than this at once have gauges.
_MOST = 16
_MEMORY = 0.95
# Seconds. A request that was sent this near to another has no known place in the queue.
_UNKNOWN_ORDER = 0.02
# A number is believed once it has saved this much unevenness, and half of what there was.
_CLEAR_GAIN = 0.8


class SlotCount:
    def __init__(self) -> None:
        self.likeliest: int | None = None
        self._last_free_pace: float | None = None
        self._last_paces: dict[int, float] = {}
        # For each number: how uneven the pace has been under it, and with no queue at all.
        self._unevenness: dict[int, tuple[float, float]] = {}

    def learn(self, visit: Visit, work: float, now: float) -> None:
        if visit.traffic.sent_with(visit, _UNKNOWN_ORDER):
            return
        free_pace, paces = _pace(visit.sent_at, now, work), {}
        for slots in range(1, min(visit.ahead, _MOST) + 1):
            paces[slots] = _pace(visit.traffic.turn_at(visit, visit.ahead, slots), now, work)
        if (last_free := self._last_free_pace) is not None and (paces or self._last_paces):
            for slots in paces | self._last_paces:
                queued, free = self._unevenness.get(slots, (0.0, 0.0))
                change = _change(
                    paces.get(slots, free_pace), self._last_paces.get(slots, last_free)
                )
                self._unevenness[slots] = (
                    queued * _MEMORY + change,
                    free * _MEMORY + _change(free_pace, last_free),
                )
            gains = {
                slots: free - queued
                for slots, (queued, free) in self._unevenness.items()
                if free - queued > max(_CLEAR_GAIN, queued)
            }
            self.likeliest = max(gains, key=gains.__getitem__, default=None)
        self._last_free_pace, self._last_paces = free_pace, paces


def _pace(began_at: float, now: float, work: float) -> float:
    return math.log((now - began_at) / work) if began_at < now else math.nan


def _change(pace: float, before: float) -> float:
    """At most 1, which is also what a request costs that ended before its turn had come."""
    return 1.0 if math.isnan(pace - before) else min(abs(pace - before), 1.0)
