"""How long a model's requests take without their waits.

A request's **work** is its output tokens, plus its input tokens at a weight that is learned. Its
**pace** is the seconds that it took for each unit of work.
"""

import math
from collections import deque
from collections.abc import Iterable
from itertools import islice
from statistics import median_high
from typing import NamedTuple

# The usual error in an expected time, as a share of it.
NOISE = 0.2
# How many of the latest requests set the pace.
PEERS = 5
_SAMPLES = 32
_REFIT_AFTER = 16
# From a large GPU to a small CPU, and the likelier first.
_INPUT_WEIGHTS = (1 / 16, 1 / 32, 1 / 8, 1 / 64, 1 / 4, 1 / 128, 1 / 2, 1 / 256)
_CLEARLY_LONGER = 1.1


class Size(NamedTuple):
    input: float
    output: int
    # The engine counted the output, so it holds no hidden reasoning that is not in the count.
    counted: bool = False

    def work(self, input_weight: float) -> float:
        return self.input * input_weight + max(self.output, 1)


class _Sample(NamedTuple):
    size: Size
    seconds: float
    ended_at: float


class WorkTimes:
    def __init__(self) -> None:
        self.count = 0
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLES)
        self._alone: deque[_Sample] = deque(maxlen=PEERS)
        self._mean_input = 0.0
        self._input_weight = _INPUT_WEIGHTS[0]
        self._fitted_at = 0

    def learn(
        self, size: Size, other_prompts: int, seconds: float, now: float, *, alone: bool
    ) -> None:
        if seconds <= 0:
            return
        self.count += 1
        self._mean_input += (size.input - self._mean_input) / min(self.count, _SAMPLES)
        self._samples.append(sample := _Sample(self._with(size, other_prompts), seconds, now))
        if alone:
            self._alone.append(sample)

    def work(self, size: Size, other_prompts: int = 0) -> float:
        """With that of the other prompts which the engine stopped to read meanwhile."""
        return self._with(size, other_prompts).work(self._input_weight)

    def alone(self, size: Size) -> float | None:
        """How long it would take with the engine to itself."""
        pace = self.pace_alone()
        return None if pace is None else pace * self.work(size)

    def pace_alone(self) -> float | None:
        return self._pace(self._alone)

    def pace_since(self, moment: float) -> float | None:
        """Of the latest requests, as far as they ended since then."""
        return self._pace(s for s in islice(reversed(self._samples), PEERS) if s.ended_at >= moment)

    def share_longer_than(self, size: Size) -> float:
        """Never quite 0 or 1."""
        work = self.work(size) * _CLEARLY_LONGER
        longer = sum(self.work(sample.size) > work for sample in self._samples)
        return (longer + 0.5) / (len(self._samples) + 1)

    def _with(self, size: Size, other_prompts: int) -> Size:
        return Size(size.input + other_prompts * self._mean_input, size.output)

    def _pace(self, samples: Iterable[_Sample]) -> float | None:
        """The median by work, because a short request is mostly overhead."""
        if self.count > 3 and self.count - self._fitted_at >= min(_REFIT_AFTER, self.count // 4):
            self._input_weight, self._fitted_at = min(_INPUT_WEIGHTS, key=self._scatter), self.count
        works = [(sample.seconds, sample.size.work(self._input_weight)) for sample in samples]
        rest = sum(work for _, work in works) / 2
        for pace, work in sorted((seconds / work, work) for seconds, work in works):
            if (rest := rest - work) <= 0:
                return pace
        return None

    def _scatter(self, weight: float) -> float:
        paces = [math.log(s.seconds / s.size.work(weight)) for s in self._samples]
        middle = median_high(paces)
        # Rounded, so that requests of one shape leave the likelier weight in place.
        return round(sum(abs(pace - middle) for pace in paces), 2)
