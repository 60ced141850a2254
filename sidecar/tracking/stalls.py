"""The stretches of time in which an engine held requests and did nothing at all."""

from collections import deque
from collections.abc import Mapping

# Their metrics move with every step. The others count a request's tokens only when it ends.
ENGINES_THAT_COUNT_LIVE = ("vllm", "sglang", "simulated")
# Metrics stand still during a step, and one that reads a batch of prompts takes seconds on a CPU.
_SHORTEST_STALL = 4.0
_LONGEST_STEP = 30.0
_KEPT = 16


class Stalls:
    def __init__(self) -> None:
        self.ongoing = False
        self._quiet_since = 0.0
        self._metrics: Mapping[str, float] = {}
        # When each began, and the last reading that showed it.
        self._stalls: deque[tuple[float, float]] = deque(maxlen=_KEPT)

    def working(self, now: float) -> None:
        """The engine has produced something, or has had nothing to do until now."""
        self._quiet_since, self.ongoing = now, False

    def note(self, metrics: Mapping[str, float], prefill: float, now: float) -> None:
        """`prefill` is the longest that the prompts in the engine could take to read."""
        unchanged, self._metrics = metrics == self._metrics, metrics
        if not unchanged:
            self.working(now)
        elif self.ongoing:
            self._stalls[-1] = self._quiet_since, now
        elif now - self._quiet_since >= max(_SHORTEST_STALL, min(prefill, _LONGEST_STEP)):
            self._stalls.append((self._quiet_since, now))
            self.ongoing = True

    def between(self, start: float, end: float) -> float:
        if not self._stalls or self._stalls[-1][1] <= start:
            return 0.0
        return sum(max(0.0, min(end, last) - max(start, first)) for first, last in self._stalls)
