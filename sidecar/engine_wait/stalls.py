"""The stretches of time in which an engine held requests and did nothing at all."""

from collections import deque
from collections.abc import Iterable, Sequence

from sidecar.observers import Reading, Sample

# Their metrics move with every step. The others count a request's tokens only when it ends.
ENGINES_THAT_COUNT_LIVE = ("vllm", "sglang", "simulated")
# Metrics stand still during a step, and one that reads a batch of prompts takes seconds on a CPU.
_SHORTEST_STALL = 4.0
_LONGEST_STEP = 30.0
# Seconds. A probe that took this long to fail was not refused, but got no answer.
_NO_ANSWER = 1.0
_KEPT = 16
_GAUGES_OF_REQUESTS = ("engine_running_requests", "engine_waiting_requests")


class Stalls:
    def __init__(self, *, probes_the_engine: bool) -> None:
        """`probes_the_engine`: its metrics are read from the engine itself, not from elsewhere."""
        self.ongoing = False
        self._quiet_since = self._read_at = 0.0
        self._probes_the_engine = probes_the_engine
        self._samples: Sequence[Sample] | None = None
        # When each began, and the last reading that showed it.
        self._stalls: deque[tuple[float, float]] = deque(maxlen=_KEPT)

    def working(self, now: float) -> None:
        """The engine has produced something, or has had nothing to do until now."""
        self._quiet_since, self.ongoing = now, False

    def note(
        self, reading: Reading, engine: str | None, prefills: Iterable[float], now: float
    ) -> None:
        """`prefills` has the longest that each prompt in the engine could take to read."""
        longest_step, read_before, self._read_at = sum(prefills), self._read_at, now
        if not (self._shows_no_work(reading, engine) and longest_step):
            # Counts that rose in an engine which holds nothing are of the work that was last seen.
            if not (self._quiet_since > read_before and _holds_nothing(reading)):
                self.working(now)
        elif self.ongoing:
            self._stalls[-1] = self._quiet_since, now
        elif now - self._quiet_since >= max(_SHORTEST_STALL, min(longest_step, _LONGEST_STEP)):
            self._stalls.append((self._quiet_since, now))
            self.ongoing = True

    def between(self, start: float, end: float) -> float:
        if not self._stalls or self._stalls[-1][1] <= start:
            return 0.0
        return sum(max(0.0, min(end, last) - max(start, first)) for first, last in self._stalls)

    def _shows_no_work(self, reading: Reading, engine: str | None) -> bool:
        if not reading.ok:
            timed_out = reading.ok is False and reading.duration >= _NO_ANSWER
            return timed_out and self._probes_the_engine and self._samples is not None
        before, self._samples = self._samples, reading.samples
        counts_tokens = any(each.name == "engine_output_tokens_total" for each in reading.samples)
        return engine in ENGINES_THAT_COUNT_LIVE and counts_tokens and reading.samples == before


def _holds_nothing(reading: Reading) -> bool:
    held = [each.value for each in reading.samples if each.name in _GAUGES_OF_REQUESTS]
    return bool(held) and not any(held)
