"""Holds requests to a rate, and lets a second's worth come at once."""

import math


class RequestRate:
    def __init__(self) -> None:
        # Requests admitted that the rate has not yet worked off, as of a time.
        self._owed = 0.0
        self._at = -math.inf

    def admits(self, per_second: int, now: float) -> bool:
        """A refusal uses nothing up, so clients that keep trying cannot shut everyone out."""
        # After a reload lowers the limit, what the old one let in is not held against the new.
        owed = min(self._owed, per_second) - (now - self._at) * per_second
        self._owed, self._at = max(0.0, owed), now
        if self._owed + 1 > per_second + 1e-9:
            return False
        self._owed += 1
        return True
