"""Measures the model's error against the journal: noise between requests, and overall bias."""

import math

import numpy as np
import polars as pl
from scipy.special import stdtrit

from sidecar.config import Config, RequestClass
from sidecar.ledger.percentiles import value_at
from sidecar.planning.calibrate.explanation import Explanation, Spans
from sidecar.planning.calibrate.sample import Floats, RequestSample
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate

FIGURES = ("completion_mean", "completion_p95", "first_token_mean", "first_token_p95")
# No journal shows how another hour and another mix of requests will differ from its own. In runs
# of llama-server and vLLM, a model was up to about this far off on those.
LEAST_SPEED_ERROR = 0.12
_BLOCKS = 8
_MAX_NOISE, _MAX_SPEED_ERROR = 1.0, 0.9
# No limit and no queue in the sidecar: the engine gets each request when it got it in the journal.
_ENGINE_ALONE = Scenario(config=Config(classes={"interactive": RequestClass()}), client_retries=0)


def noise(spans: Spans) -> float:
    """Standard deviation over mean. Long spans weigh more, as they do in a queue."""
    usable = spans.modelled > 0
    if not usable.any():
        return 0.0
    ratios = np.minimum(spans.measured[usable] / spans.modelled[usable], 1 + 2 * _MAX_NOISE)
    spread = np.sqrt(np.average((ratios - 1) ** 2, weights=spans.modelled[usable]))
    return round(min(float(spread), _MAX_NOISE), 3)


def speed_error(explanation: Explanation) -> float:
    """Half of a 90% interval for the engine's speed at another time.

    Slow spells come in runs, so the journal is cut into blocks of time, and those are the samples.
    """
    at, measured, modelled = np.concatenate([explanation.prefill, explanation.decode], axis=1)
    blocks = np.array_split(np.argsort(at), min(_BLOCKS, len(at)))
    ratios = np.array([measured[b].sum() / max(modelled[b].sum(), 1e-9) for b in blocks])
    if len(ratios) < 2:
        return _MAX_SPEED_ERROR
    # Both the journal and what is predicted are samples, hence the 2.
    spread = stdtrit(len(ratios) - 1, 0.95) * ratios.std(ddof=1) * np.sqrt(2 / len(ratios))
    error = math.hypot(abs(ratios.mean() - 1) + spread, LEAST_SPEED_ERROR)
    return round(min(error, _MAX_SPEED_ERROR), 4)


def held_out_error(model: EngineModel, sample: RequestSample) -> dict[str, float | None]:
    """Simulates each segment from its start, so that the held-out part begins with its backlog."""
    first, ended = _simulated(model, sample)
    judged = sample.held_out & sample.timed
    streams = judged & sample.stream & ~np.isnan(sample.first)
    errors = (
        *_errors(ended[judged], (sample.ended - sample.sent)[judged]),
        *_errors(first[streams], (sample.first - sample.sent)[streams]),
    )
    return dict(zip(FIGURES, errors, strict=True))


def typical_miss(model: EngineModel, sample: RequestSample) -> float:
    """The mean error of the simulated times, as a share of each request's duration, capped at 1."""
    measured = np.array([sample.first, sample.ended]) - sample.sent
    misses = np.abs(_simulated(model, sample) - measured) / np.maximum(measured[1], 1e-9)
    return float(np.nanmean(np.minimum(misses[:, sample.timed], 1)))


def _simulated(model: EngineModel, sample: RequestSample) -> Floats:
    """Each request's seconds until its first token, and until its end."""
    segments = (sample.where(sample.segment == number) for number in np.unique(sample.segment))
    return np.concatenate([_simulated_segment(model, segment) for segment in segments], axis=1)


def _simulated_segment(model: EngineModel, segment: RequestSample) -> Floats:
    # Those already decoding when the first timed request comes start then, with what they had left.
    start = segment.sent[segment.timed.argmax()]
    stayed, began = segment.ended - segment.sent, segment.work_began(model.slots)
    token_s = np.median((segment.ended - began) / segment.output_tokens)
    guessed = np.where(began <= start, segment.ended - segment.output_tokens * token_s, np.inf)
    first = np.where(np.isnan(segment.first), guessed, segment.first)
    running = (first < start) & ~segment.timed
    left = (segment.ended - start) / np.maximum(segment.ended - first, 1e-9)
    # One that gave up is taken to have been long, and leaves when it did in the journal.
    outputs = np.where(segment.gave_up, segment.output_tokens.max(), segment.output_tokens)
    demand = Demand.of_columns(
        # Its time of sending is how each is found again, so no two may be the same.
        at=np.maximum(segment.sent - start, 0) + np.arange(len(segment)) * 1e-6,
        input_tokens=segment.input_tokens,
        cached_tokens=np.where(running, segment.input_tokens, segment.cached_tokens),
        output_tokens=np.where(running, np.ceil(outputs * left).clip(1), outputs),
        stream=~segment.gave_up,
        patience_s=pl.Series(np.where(segment.gave_up, stayed, np.nan), nan_to_null=True),
    )
    calls = simulate(demand, _ENGINE_ALONE, model).calls.sort("at")
    return np.asarray(calls.select("first_token_s", "ended_s").to_numpy().T)


def _errors(predicted: Floats, measured: Floats) -> tuple[float | None, float | None]:
    if not len(measured) or not measured.all():
        return None, None
    mean = predicted.mean() / measured.mean()
    p95 = value_at(0.95, sorted(predicted)) / value_at(0.95, sorted(measured))
    return round(abs(float(mean) - 1), 4), round(abs(p95 - 1), 4)
