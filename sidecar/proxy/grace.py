"""Keeps a time limit from passing only because the sidecar has not yet read what it waits for."""

from collections.abc import Hashable

from sidecar.proxy.unread import Lag

# Handshakes are under our own limits, so the loop's 60 s must not come first.
NO_HANDSHAKE_LIMIT = 86400.0
# Timers can fire a little early, and waiting again for less than this would spin.
_TIMER_SLACK = 0.001
_STEP = 0.05
# Each takes at least one turn of the loop. A look-up, a connection and TLS need about ten turns.
_STEPS = 20


class Grace:
    """A limit that passes while the loop is behind gets a fixed number of further turns."""

    __slots__ = ("_awaited", "_lag", "_steps_left")

    def __init__(self, lag: Lag) -> None:
        self._lag = lag
        self._awaited: Hashable = None
        self._steps_left = 0

    def next_look(self, remaining: float, awaited: Hashable) -> float | None:
        """Seconds until the limit is to be checked again, or None if it applies now.

        `awaited` must change whenever there is progress.
        """
        if remaining > _TIMER_SLACK:
            return remaining
        if awaited != self._awaited:
            self._awaited = awaited
            self._steps_left = _STEPS if self._lag.stalled_for() >= _STEP else 0
        self._steps_left -= 1
        return _STEP if self._steps_left >= 0 else None
