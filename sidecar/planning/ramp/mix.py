"""Draws a stage's calls, so that every stage has the same mix of classes and lengths."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean, median_high

from msgspec.structs import replace

from sidecar.planning.replay.schedule import Job, Schedule, ScheduledCall


class Mix:
    """Calls are drawn singly, whatever task they were in."""

    def __init__(self, calls: Iterable[ScheduledCall], seed: int = 0) -> None:
        alone = (replace(call, waits_for=(), gap_s=0.0) for call in calls)
        self._calls = sorted(alone, key=lambda c: (c.class_name, c.output_tokens, c.input_tokens))
        self._random = random.Random(seed)
        counts = Counter(call.class_name for call in self._calls)
        self.shares = {name: count / len(self._calls) for name, count in counts.items()}
        [(commonest, _)] = counts.most_common(1)
        usual = [call for call in self._calls if call.class_name == commonest]
        self.typical = ScheduledCall(
            class_name=commonest,
            input_tokens=median_high(call.input_tokens for call in usual),
            output_tokens=median_high(call.output_tokens for call in usual),
        )
        self._input_s = self._output_s = self._mean_s = 0.0

    def weigh_by(self, first_token_s: float | None, tpot_s: float | None) -> None:
        """Takes the times of the typical call, from which those of the others are estimated."""
        if first_token_s and tpot_s:
            self._input_s, self._output_s = first_token_s / self.typical.input_tokens, tpot_s
            self._mean_s = fmean(map(self._seconds, self._calls))

    def weight(self, call: ScheduledCall) -> float:
        """In average calls. Without it, a short stage that drew few long calls would look fast."""
        return self._seconds(call) / self._mean_s if self._mean_s else 1.0

    def arrivals(self, count: int, rate: float) -> Schedule:
        """A Poisson process, given its count, so that a stage's mean rate is exactly `rate`."""
        times = sorted(self._random.uniform(0, count / rate) for _ in range(count))
        calls = zip(times, self._draw(count), strict=True)
        return Schedule(jobs=[Job(at=at, calls=(call,)) for at, call in calls])

    def at_once(self, count: int, clients: int, *, patient: bool) -> Schedule:
        """`patient` clients never leave."""
        calls = (replace(c, patience_s=None) if patient else c for c in self._draw(count))
        return Schedule(jobs=[Job(at=0.0, calls=(call,)) for call in calls], concurrency=clients)

    def _seconds(self, call: ScheduledCall) -> float:
        return self._input_s * call.input_tokens + self._output_s * (call.output_tokens - 1)

    def _draw(self, count: int) -> Iterator[ScheduledCall]:
        # Even steps through the sorted calls vary far less than free draws would.
        offset, size = self._random.random(), len(self._calls)
        places = [min(int((n + offset) * size / count), size - 1) for n in range(count)]
        self._random.shuffle(places)
        uses: Counter[int] = Counter()
        for place in places:
            call, copy = self._calls[place], uses[place]
            uses[place] += 1
            # Otherwise a call that is drawn again would find all of itself in the cache.
            yield replace(call, prefix=tuple((hash((p, copy)), end) for p, end in call.prefix))
