"""How an engine says that it spent a request's time."""

import math
from typing import NamedTuple


class EngineTimes(NamedTuple):
    """Seconds. None is not reported."""

    queue: float | None = None
    load: float | None = None
    prefill: float | None = None
    decode: float | None = None
    total: float | None = None
    # When the report reached us.
    at: float = 0.0

    def wait(self, sent_at: float, without_output: float) -> float | None:
        """The time before work began, if the report shows it."""
        if self.queue is not None:
            return min(self.queue, without_output)
        if self.prefill is None or self.decode is None:
            return None
        elapsed = self.at - sent_at if self.total is None else self.total
        # A slow client stretches the first of these, and output that is held back the second.
        return max(0.0, min(elapsed - self.prefill - self.decode, without_output - self.prefill))


def seconds(value: object, unit: float = 1.0) -> float | None:
    """A reported duration in seconds, unless it cannot be one."""
    if isinstance(value, int | float) and 0 <= value < 1e18 and math.isfinite(value):
        return value * unit
    return None
