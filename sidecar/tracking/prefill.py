"""Learns how long prefill takes for a prompt's length, from requests that did not have to wait."""

import math
from bisect import bisect_left
from collections import deque
from typing import NamedTuple

_SAMPLES_PER_BAND = 9
# A sample this many times over the prediction was waiting for something that we could not see.
_OUTLIER_FACTOR = 2.0
_OUTLIER_SLACK = 0.05
# Outliers are refused, so an engine that really has slowed is learned only once this has passed.
_FORGET_AFTER = 6 * 3600.0
# How far past the longest prompt seen a prediction is still worth making.
_REACH_WITH_SLOPE = 8.0
_REACH_WITHOUT_SLOPE = 2.0


class _Sample(NamedTuple):
    seconds: float
    tokens: int
    at: float


class PrefillCurve:
    """One typical sample for each band of lengths, joined by straight lines."""

    def __init__(self) -> None:
        self._bands: dict[int, deque[_Sample]] = {}
        self._tokens: list[int] = []
        self._seconds: list[float] = []

    def learn(self, tokens: int, seconds: float, now: float, *, certain: bool = False) -> None:
        """`certain`: the engine timed this prefill itself, so it cannot hide a wait."""
        tokens = max(tokens, 1)
        fresh = {k: band for k, band in self._bands.items() if now - band[-1].at < _FORGET_AFTER}
        if len(fresh) < len(self._bands):
            self._bands = fresh
            self._fit()
        if certain or self.predict(tokens) is None or self.could_take(tokens, seconds):
            band = round(2 * math.log2(tokens))
            samples = self._bands.setdefault(band, deque(maxlen=_SAMPLES_PER_BAND))
            samples.append(_Sample(seconds, tokens, now))
            self._fit()

    def predict(self, tokens: int) -> float | None:
        """None until a prompt of about this length, or a longer one, has been seen."""
        reach = _REACH_WITH_SLOPE if self._has_slope else _REACH_WITHOUT_SLOPE
        if not self._tokens or tokens > self._tokens[-1] * reach:
            return None
        return self._on_the_line(tokens)

    def could_take(self, tokens: int, seconds: float) -> bool:
        """Whether prefill alone can explain this time."""
        if (predicted := self.predict(tokens)) is not None:
            return seconds <= predicted * _OUTLIER_FACTOR + _OUTLIER_SLACK
        return bool(self._tokens) and seconds <= self._on_the_line(tokens)

    @property
    def _has_slope(self) -> bool:
        return bool(self._tokens) and self._tokens[-1] >= 2 * self._tokens[0]

    def _on_the_line(self, tokens: int) -> float:
        xs, ys = self._tokens, self._seconds
        above = bisect_left(xs, tokens)
        if 0 < above < len(xs):
            slope = (ys[above] - ys[above - 1]) / (xs[above] - xs[above - 1])
        else:
            above = min(above, len(xs) - 1)
            slope = ys[above] / xs[above]
            if self._has_slope:
                slope = min(slope, (ys[-1] - ys[0]) / (xs[-1] - xs[0]))
        return ys[above] + slope * (tokens - xs[above])

    def _fit(self) -> None:
        # The lower median, because anything that disturbs a sample makes it slower.
        typical = [sorted(band)[(len(band) - 1) // 2] for _, band in sorted(self._bands.items())]
        xs = [sample.tokens for sample in typical]
        ys = [sample.seconds for sample in typical]
        # A band's only sample may hold a model load. Its neighbours bound it from both sides.
        for i in range(1, len(ys)):
            ys[i] = min(ys[i], ys[i - 1] * xs[i] / xs[i - 1] * _OUTLIER_FACTOR + _OUTLIER_SLACK)
        for i in reversed(range(len(ys) - 1)):
            ys[i] = min(ys[i], ys[i + 1])
        self._tokens, self._seconds = xs, ys
