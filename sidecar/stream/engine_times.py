"""How an engine says that it spent a request's time."""

import math
from typing import NamedTuple


class EngineTimes(NamedTuple):
    """Seconds. None is not reported."""

    queue: float | None = None
    load: float | None = None
    prefill: float | None = None
    decode: float | None = None
    # Prefill and decode together, from an engine that does not tell them apart.
    inference: float | None = None
    total: float | None = None
    # When the report reached us. For a whole reply, when its first bytes did.
    at: float = 0.0

    def wait(self, sent_at: float, without_output: float) -> float | None:
        """The time before work began, if the report shows it.

        An engine's queue time and total leave out what passed before it took the request in, as
        when it is frozen. So the wait is the time that we saw pass, less the work that it reports.
        """
        work = self.inference
        if self.prefill is not None and self.decode is not None:
            work = self.prefill + self.decode
        if work is None:
            return None if self.queue is None else min(self.queue, without_output)
        elapsed = max(self.at - sent_at, self.total or 0)
        # A slow client stretches the first of these, and output that is held back the second.
        not_working = min(elapsed - work, without_output - (self.prefill or 0))
        return max(not_working, min(self.queue or 0.0, without_output))


NO_TIMES = EngineTimes()


def seconds(value: object, unit: float = 1.0) -> float | None:
    """A reported duration in seconds, unless it cannot be one."""
    if isinstance(value, int | float) and 0 <= value < 1e18 and math.isfinite(value):
        return value * unit
    return None
