"""Fits prefill and decode speeds to the sample, for one slot count and one kind of prefill."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares

from sidecar.planning.calibrate.explanation import Explanation, explain
from sidecar.planning.calibrate.sample import Floats, RequestSample
from sidecar.planning.calibrate.whole_replies import linear_fit
from sidecar.planning.simulate import EngineModel
from sidecar.planning.stats import in_flight

# A span this many times longer than its model is a stall or a model load, and not the usual work.
_STALL = 4.0
# Where the evidence is thin or noisy, the simple model should win: prefill in a straight line of
# tokens, and steps in a straight line of the batch. So each further term is pulled to 0, as if it
# were expected to be about this share of a usual prefill or step.
_EXPECTED_SHARES = {
    "prefill_base_s": 1.0,
    "prefill_per_pair_s": 0.1,
    "step_per_context_token_s": 0.1,
}
_EXPECTED_BEND = 0.3
# These two are pulled to what a pass would take if its parts simply added up.
_EXPECTED_JOINED, _EXPECTED_STEP_SHARE = 0.2, 0.7
_LEAST_ALONE = 5
# A band of lengths needs this many prompts for a factor of its own, which is pulled to 1.
_LEAST_IN_A_BAND, _EXPECTED_FACTOR = 5, 0.15
_LEAST_NOISE, _FIRST_NOISE = 0.003, 0.01
_JITTER_S = 0.005
_MAX_TRIALS = 30


class Speeds(NamedTuple):
    model: EngineModel
    explanation: Explanation
    # The mean distance from measured times to modelled ones, for each request, in seconds.
    miss_s: float
    # The fields that the sample could not tell.
    assumed: tuple[str, ...]
    stalls: int


class _Terms:
    """Turns a vector of numbers near 1 into a model. Terms that nothing could tell apart stay 0."""

    def __init__(
        self, shape: EngineModel, sample: RequestSample, began: Floats, curved: bool
    ) -> None:
        timed = sample.where(sample.timed)
        spent = (sample.ended - began)[sample.timed]
        concurrency = np.maximum(in_flight(began, sample.ended, began[sample.timed]), 1)
        guess = spent / 4
        if shape.prefill_batch_tokens is not None:
            # Prompts are read in turn. A first guess that fills all the time leaves no way back.
            guess /= concurrency
        reading = np.where(np.isnan(timed.first), guess, timed.first - began[sample.timed])
        prefill_s = max(float(np.median(reading)), _JITTER_S)
        steps = np.maximum(timed.output_tokens - 1, 1)
        self._step_s = max(float(np.median((spent - reading) / steps)), 1e-5)
        if shape.prefill_batch_tokens is not None and sample.mostly_whole_replies:
            # Doubled, because the fit starts from half of each.
            linear = linear_fit(sample, began)
            prefill_s = max(2 * linear.prefill_s, prefill_s / 10, _JITTER_S)
            self._step_s = max(2 * linear.step_s, self._step_s / 10)
        tokens = max(float(np.median(timed.uncached_tokens)), 1)
        whole = float(np.median(timed.input_tokens))
        context = float(np.median(timed.context_tokens * concurrency))
        self._shape = shape
        self._units = {
            "prefill_per_token_s": prefill_s / tokens,
            "prefill_base_s": prefill_s,
            "prefill_per_pair_s": prefill_s / tokens / whole,
            "step_per_context_token_s": self._step_s / context,
        }
        told = {
            "prefill_base_s": _spread(timed.uncached_tokens) > 1.3,
            "prefill_per_pair_s": _spread(timed.input_tokens) > 2,
            "step_per_context_token_s": _spread(timed.context_tokens) > 1.5,
        }
        self.assumed = [name for name, known in told.items() if not known]
        for name in self.assumed:
            del self._units[name]
        rough = replace(shape, prefill_per_token_s=prefill_s / tokens / 2, step_s=(self._step_s,))
        largest = min(explain(rough, sample, began).largest_batch, shape.slots)
        bends = (2, 3, 4, 8, 16, 32, 64, 128, 256) if curved else ()
        self._knots = np.array(sorted({1, largest, *(b for b in bends if b < largest)}))
        self.start = np.full(len(self._units) + len(self._knots), 0.05)
        self.start[0] = self.start[len(self._units)] = 0.5
        self._prefill_s = prefill_s
        # What sharing a pass adds shows only beside prompts that were read alone.
        seen = (np.isfinite(timed.first) & (concurrency == 1)).sum() >= _LEAST_ALONE
        self._of_passes = 2 * bool(curved and seen and shape.prefill_batch_tokens)
        self.start = np.append(self.start, np.ones(self._of_passes))

    def model(self, vector: Floats) -> EngineModel:
        """After the named terms come a step alone, the rise from each knot to the next,
        and the terms of a pass.
        """
        count, knots = len(self._units), self._knots
        joined, step_share = vector[-2:].tolist() if self._of_passes else (1.0, 1.0)
        vector = vector[: count + len(knots)]
        named = zip(self._units.items(), vector[:count].tolist(), strict=True)
        rises = vector[count:] * np.concatenate([[1], np.diff(knots) / knots[-1]])
        table = np.interp(np.arange(1, knots[-1] + 1), knots, np.cumsum(rises) * self._step_s)
        # Past the largest batch, the slope of its upper half. With no batch seen, no gain from one.
        half = max(len(table) // 2, 1)
        slope = (table[-1] - table[half - 1]) / (len(table) - half) if len(table) > 1 else table[0]
        return replace(
            self._shape,
            step_s=tuple(table.tolist()),
            step_per_request_s=float(slope),
            prefill_joined_s=(joined - 1) * self._prefill_s,
            step_share=step_share,
            **{name: unit * value for (name, unit), value in named},
        )

    def pulls(self, vector: Floats, usual: Floats) -> Floats:
        """In standard deviations. `usual` is a vector that has the sizes about right."""
        count = len(self._units)
        end = count + len(self._knots)
        passes = (vector[end:] - 1) / (_EXPECTED_JOINED, _EXPECTED_STEP_SHARE)[: self._of_passes]
        vector, usual = vector[:end], usual[:end]
        of_prefill = np.array([name.startswith("prefill") for name in self._units])
        prefill = usual[:count][of_prefill].sum()
        step = usual[:count][~of_prefill].sum() + usual[count]
        full_step = step + usual[count + 1 :] @ np.diff(self._knots) / self._knots[-1]
        shares = np.array([_EXPECTED_SHARES.get(name, np.inf) for name in self._units])
        expected = shares * np.maximum(np.where(of_prefill, prefill, step), 0.01)
        bends = np.diff(vector[count + 1 :]) / (_EXPECTED_BEND * max(full_step, 0.01))
        return np.concatenate([vector[:count] / expected, bends, passes])


def fit_speeds(shape: EngineModel, sample: RequestSample, *, curved: bool = True) -> Speeds:
    """`curved` lets the step time bend with the batch, which takes longer to fit."""
    began = sample.work_began(shape.slots)
    terms = _Terms(shape, sample, began, curved)

    def times(vector: Floats) -> tuple[Floats, Floats]:
        prefill, decode, _ = explain(terms.model(vector), sample, began)
        return (
            np.concatenate([prefill.measured, decode.measured]),
            np.concatenate([prefill.modelled, decode.modelled]),
        )

    def solve(start: Floats, weights: Floats, noise: float, loss: str) -> Floats:
        def misses(vector: Floats) -> Floats:
            measured, modelled = times(vector)
            pulls = noise * terms.pulls(vector, start)
            return np.concatenate([(modelled - measured) * weights, pulls])

        options = {"max_nfev": _MAX_TRIALS, "ftol": 1e-4, "diff_step": 1e-4, "f_scale": 0.1}
        return np.asarray(least_squares(misses, start, bounds=(0, np.inf), loss=loss, **options).x)

    # First a fit that stalls cannot drag. But it follows the median, and a queue feels the mean,
    # so plain least squares follows, on all but the stalls. Its weights come from the model:
    # weights from the measured times would favour the quick ones.
    measured, _ = times(terms.start)
    usual = max(float(np.median(measured)), _JITTER_S)
    weights = 1 / np.sqrt((measured + _JITTER_S) * usual)
    vector = solve(terms.start, weights, _FIRST_NOISE, "soft_l1")
    measured, modelled = times(vector)
    stalled = measured > _STALL * np.maximum(modelled, 0) + usual
    if curved:
        weights = ~stalled / np.sqrt((np.maximum(modelled, 0) + usual / 4) * usual)
        noise = float(np.sqrt(np.mean(((modelled - measured) * weights) ** 2)))
        vector = solve(vector, weights, max(noise, _LEAST_NOISE), "linear")
        measured, modelled = times(vector)
    model = terms.model(vector)
    if curved:
        model = _with_length_factors(model, sample, began)
    miss_s = float(np.minimum(np.abs(modelled - measured), _STALL * usual).sum())
    miss_s /= int(sample.timed.sum())
    explanation = explain(model, sample, began)
    return Speeds(model, explanation, miss_s, tuple(terms.assumed), int(stalled.sum()))


def _with_length_factors(model: EngineModel, sample: RequestSample, began: Floats) -> EngineModel:
    """Fits what the smooth curve of prefill misses. The spans are linear in these factors."""
    counts = np.bincount(sample.length_bands[sample.timed & np.isfinite(sample.first)])
    bands = np.flatnonzero(counts >= _LEAST_IN_A_BAND)
    _, measured, modelled = explain(model, sample, began).prefill
    usable = (modelled > _JITTER_S) & (measured < _STALL * modelled)
    if len(bands) < 2 or usable.sum() < _LEAST_IN_A_BAND * len(bands):
        return model

    def changed(rises: Floats) -> EngineModel:
        factors = np.ones(len(counts))
        factors[bands] += rises
        return replace(model, prefill_factors=tuple(factors.clip(0.25).round(3).tolist()))

    each = np.eye(len(bands))
    parts = [explain(changed(one), sample, began).prefill.modelled - modelled for one in each]
    weights = usable / np.sqrt(np.maximum(modelled, _JITTER_S))
    misses = (measured - modelled) * weights
    pull = np.sqrt(np.mean(misses[usable] ** 2)) / _EXPECTED_FACTOR + _LEAST_NOISE
    terms = np.vstack([np.transpose(parts) * weights[:, None], pull * each])
    return changed(np.linalg.lstsq(terms, np.append(misses, np.zeros(len(bands))), rcond=None)[0])


def _spread(values: Floats) -> float:
    low, high = np.quantile(values, [0.05, 0.95])
    return float(high / max(low, 1))
