"""Learns how long prefill takes for a prompt's length, from requests that did not have to wait."""

import math
from bisect import bisect_left
from collections import defaultdict, deque
from typing import NamedTuple

from sidecar.stream.ask import Ask

# Few, so that three good samples outvote whatever a band held before.
_SAMPLES_PER_BAND = 5
# Bands that disagree by more than this cannot both be right.
OUTLIER_FACTOR = 2.0
_OUTLIER_SLACK = 0.05
# How far past the longest prompt seen a prediction is still worth making.
_REACH_WITH_SLOPE = 8.0
_REACH_WITHOUT_SLOPE = 2.0
# How many samples a curve has had, and the seconds and tokens of those that it keeps.
SavedCurve = tuple[int, list[tuple[float, int]]]


class ModelPrefill:
    """Prompts are measured by the engine's count of uncached tokens, and by our own estimate.

    By our estimate, a prompt that repeats an earlier one is kept apart, because the engine may have
    it cached. So is one with media, whose cost its text says nothing about.
    """

    def __init__(self) -> None:
        self._curves = defaultdict[str, PrefillCurve](PrefillCurve)

    @property
    def samples(self) -> int:
        """Of prompts that were new to the engine."""
        return self._curves["new"].samples

    def saved(self) -> dict[str, SavedCurve]:
        return {name: curve.saved() for name, curve in self._curves.items() if curve.samples}

    def restore(self, curves: dict[str, SavedCurve]) -> None:
        for name, (count, samples) in curves.items():
            curve = self._curves[name] = PrefillCurve()
            for seconds, tokens in samples:
                curve.learn(tokens, seconds)
            curve.samples = count

    def learn(self, ask: Ask, repeats: bool, uncached_tokens: int | None, seconds: float) -> None:
        if ask.media:
            self._curves["media"].learn(ask.media, seconds)
            return
        if uncached_tokens is not None:
            self._curves["counted"].learn(uncached_tokens, seconds)
        if ask.input_estimate is not None:
            self._curves["repeated" if repeats else "new"].learn(ask.input_estimate, seconds)

    def predict(self, ask: Ask, repeats: bool, uncached_tokens: int | None = None) -> float | None:
        if ask.media:
            return self._curves["media"].predict(ask.media)
        estimate = ask.input_estimate
        sizes = {"counted": uncached_tokens, "repeated": estimate if repeats else None}
        for name, tokens in (sizes | {"new": estimate}).items():
            if tokens is not None and (seconds := self._curves[name].predict(tokens)) is not None:
                return seconds
        return None


class _PrefillSample(NamedTuple):
    seconds: float
    tokens: int


class PrefillCurve:
    """One typical sample for each band of lengths, joined by straight lines."""

    def __init__(self) -> None:
        self.samples = 0
        self._bands: dict[int, deque[_PrefillSample]] = {}
        self._tokens: list[int] = []
        self._seconds: list[float] = []

    def saved(self) -> SavedCurve:
        return self.samples, [sample for band in self._bands.values() for sample in band]

    def learn(self, tokens: int, seconds: float) -> None:
        tokens = max(tokens, 1)
        band = self._bands.setdefault(round(2 * math.log2(tokens)), deque(maxlen=_SAMPLES_PER_BAND))
        band.append(_PrefillSample(seconds, tokens))
        self.samples += 1
        self._fit()

    def predict(self, tokens: int) -> float | None:
        """None until a prompt of about this length, or a longer one, has been seen."""
        reach = _REACH_WITH_SLOPE if self._has_slope else _REACH_WITHOUT_SLOPE
        if not self._tokens or tokens > self._tokens[-1] * reach:
            return None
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

    @property
    def _has_slope(self) -> bool:
        return bool(self._tokens) and self._tokens[-1] >= 2 * self._tokens[0]

    def _fit(self) -> None:
        xs: list[int] = []
        ys: list[float] = []
        for _, band in sorted(self._bands.items()):
            seconds, tokens = sorted(band)[(len(band) - 1) // 2]
            # One shorter prompt may have been held up. If two took longer, this one was cached.
            if sum(shorter > seconds * OUTLIER_FACTOR + _OUTLIER_SLACK for shorter in ys) < 2:
                xs.append(tokens)
                ys.append(seconds)
        for i in reversed(range(len(ys) - 1)):
            ys[i] = min(ys[i], ys[i + 1])
        self._tokens, self._seconds = xs, ys
