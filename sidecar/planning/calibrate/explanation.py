"""Compares each request's measured times with the model's, given what else the engine ran.

Nothing is simulated: the journal says who was decoding and whose prompt was being read at each
moment. So an error in one request does not spread to the next, and the fit has a smooth slope.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidecar.planning.calibrate.sample import Floats, RequestSample
from sidecar.planning.simulate import EngineModel
from sidecar.planning.stats import in_flight

# First tokens that come this close together were made in one step.
_SAME_STEP_S = 0.008
_NO_TIME = 1e-9
_LEAST_PACE = 0.25
_PASSES_IN_A_SPAN = 16


class Spans(NamedTuple):
    """Periods of prefill or decoding: a time to order each by, and its duration in seconds."""

    at: Floats
    measured: Floats
    modelled: Floats


class Explanation(NamedTuple):
    prefill: Spans
    # From the first token to the end, or all of the work where the first token was not seen.
    decode: Spans
    largest_batch: int


def explain(model: EngineModel, sample: RequestSample, began: Floats) -> Explanation:
    """`began` is when each took its slot. Which spans there are does not depend on the speeds."""
    uncached = sample.uncached_tokens
    pairs = uncached * (sample.cached_tokens + uncached / 2)
    work = (
        model.prefill_base_s
        + uncached * model.prefill_per_token_s
        + pairs * model.prefill_per_pair_s
    )
    if factors := model.prefill_factors:
        work *= np.append(factors, 1)[np.minimum(sample.length_bands, len(factors))]
    seen = ~np.isnan(sample.first)
    due = began + work
    if model.prefill_batch_tokens is not None and not seen.all():
        steps_s = _steps_beside(model, sample, began)
        due = _in_turn(began, np.where(sample.ended > began, work + steps_s, 0))
    first = np.where(seen, sample.first, np.minimum(due, sample.ended))

    edges = np.unique(np.concatenate([began, first, sample.ended]))
    batch = in_flight(first, sample.ended, edges[:-1])
    step_s = _step_times(model, batch, _total(sample.context_tokens, first, sample.ended, edges))
    pace = 1 / step_s
    if model.prefill_batch_tokens is None:
        known = seen & sample.timed
        prefill = Spans(first[known], (first - began)[known], work[known])
    else:
        passes = _Passes(sample, began, first, model.prefill_batch_tokens)
        pace = passes.pace(edges, pace)
        shared_s = passes.with_steps(model, work, edges, np.where(batch > 0, step_s, 0))
        prefill = _runs(sample, began, shared_s)

    # The steps that each lacks or has over are turned into seconds at the engine's own pace.
    start, end = np.searchsorted(edges, [first, sample.ended])
    steps = np.concatenate([[0], np.cumsum(pace * np.diff(edges))])
    given = steps[end] - steps[start]
    typical = np.concatenate([[0], np.cumsum(pace * step_s * np.diff(edges))])
    alone = model.step_time(1)
    each_s = (typical[end] - typical[start] + alone * _NO_TIME) / (given + _NO_TIME)
    # Without a floor, steps of no length would make any lack of them cost nothing.
    usual_s = np.median(((sample.ended - began) / sample.output_tokens)[sample.timed])
    each_s = np.maximum(each_s, np.where(seen, 0, _LEAST_PACE * usual_s))
    lacking = (sample.output_tokens - 1 - given) * each_s + np.where(seen, 0, due - first)
    measured = sample.ended - np.where(seen, first, began)
    known = sample.timed & (~seen | (sample.output_tokens > 1))
    decode = Spans(sample.ended[known], measured[known], (measured + lacking)[known])
    lasting = np.diff(edges) > _SAME_STEP_S
    return Explanation(prefill, decode, int(batch[lasting].max(initial=1)))


def _steps_beside(model: EngineModel, sample: RequestSample, began: Floats) -> Floats:
    """What the batch adds to each prefill, if all others with a slot are decoding."""
    edges = np.unique(np.concatenate([began, sample.ended, [np.inf]]))
    held = _total(sample.context_tokens, began, sample.ended, edges)[np.searchsorted(edges, began)]
    others = in_flight(began, sample.ended, began) - 1
    return np.where(others > 0, _step_times(model, others, held - sample.context_tokens), 0)


def _in_turn(began: Floats, work: Floats) -> Floats:
    """When each prompt is done, if they are read one at a time."""
    order = np.argsort(began, kind="stable")
    total = np.cumsum(work[order])
    done = np.empty_like(work)
    done[order] = total + np.maximum.accumulate(began[order] - total + work[order])
    return done


def _total(values: Floats, starts: Floats, ends: Floats, edges: Floats) -> Floats:
    """Between each two edges, over those that have started and not ended."""
    added, taken = (
        np.bincount(np.searchsorted(edges, moments), values, len(edges))
        for moments in (starts, ends)
    )
    return np.cumsum(added - taken, dtype=np.float64)[:-1]


def _step_times(model: EngineModel, batch: NDArray[np.int64], context: Floats) -> Floats:
    table = np.array(model.step_s)
    beyond = np.maximum(batch - len(table), 0) * model.step_per_request_s
    base = table[np.clip(batch, 1, len(table)) - 1] + beyond
    return np.asarray(np.maximum(base + context * model.step_per_context_token_s, _NO_TIME))


class _Passes:
    """The prefill passes. Each ends with its prompts' first tokens.

    The running batch gains one token for each chunk of a pass.
    """

    def __init__(
        self, sample: RequestSample, began: Floats, first: Floats, chunk_tokens: int
    ) -> None:
        read = np.flatnonzero((first > began) | ~sample.gave_up)
        self._order = order = read[np.argsort(first[read], kind="stable")]
        # A first token that was inferred has a pass of its own, or the fit's slope would jump.
        together = np.diff(sample.first[order], prepend=-np.inf) <= _SAME_STEP_S
        self._heads = heads = np.flatnonzero(~together)
        self._ends = np.maximum.reduceat(first[order], heads)
        # A prompt that ends later may have been begun earlier.
        earliest = np.minimum.reduceat(began[order], heads)
        earliest = np.minimum.accumulate(earliest[::-1])[::-1]
        before = np.concatenate([[-np.inf], self._ends[:-1]])
        self._starts = np.maximum(earliest, before)
        tokens = np.add.reduceat(sample.uncached_tokens[order], heads)
        # A prompt that waited through the pass before its own was begun in that one's spare room.
        fresh = earliest > np.concatenate([[-np.inf], self._starts[:-1]]) + _SAME_STEP_S
        before_it = np.cumsum(tokens) - tokens
        before_it -= np.maximum.accumulate(np.where(fresh, before_it, 0))
        chunks = np.ceil((before_it + tokens) / chunk_tokens) - np.ceil(before_it / chunk_tokens)
        self._chunks = np.maximum(chunks, 1)
        # A prompt that comes in the middle of a step waits for the rest of it.
        on_arrival = np.isnan(sample.began) & (began == sample.sent)
        self._waited = 0.5 * ((earliest > before) & np.isin(earliest, began[on_arrival]))

    def pace(self, edges: Floats, otherwise: Floats) -> Floats:
        """Steps a second, between each two edges."""
        which = np.searchsorted(self._starts, edges[:-1], side="right") - 1
        inside = (which >= 0) & (edges[:-1] < self._ends[which])
        paces = (self._chunks + self._waited) / np.maximum(self._ends - self._starts, _NO_TIME)
        return np.where(inside, paces[which], otherwise)

    def with_steps(self, model: EngineModel, work: Floats, edges: Floats, step_s: Floats) -> Floats:
        """Each prompt's work, with its part of the steps that the batch takes in its pass."""
        middles = np.searchsorted(edges, (self._starts + self._ends) / 2, side="right") - 1
        steps = self._chunks * model.step_share + self._waited
        steps_s = steps * step_s[np.minimum(middles, len(step_s) - 1)]
        sizes = np.diff(self._heads, append=len(self._order))
        total = work.copy()
        total[self._order] += np.repeat(
            (steps_s + (sizes - 1) * model.prefill_joined_s) / sizes, sizes
        )
        return total


def _runs(sample: RequestSample, began: Floats, work: Floats) -> Spans:
    """Prompts whose reading overlapped are one span: how they divided the time is not known."""
    # One that left before it had a slot was never read.
    read = np.flatnonzero(~sample.gave_up | (sample.ended > began))
    order = read[np.argsort(began[read], kind="stable")]
    # A first token that was not seen came by the end, at the latest.
    until = np.maximum.accumulate(np.fmin(sample.first, sample.ended)[order])
    apart = began[order][1:] > until[:-1] - _SAME_STEP_S
    together = np.abs(np.diff(sample.first[order])) <= _SAME_STEP_S
    # An engine that is never done with prompts would otherwise give one span, or none.
    apart |= np.cumsum(~together) % _PASSES_IN_A_SPAN == 0
    heads = np.flatnonzero(np.concatenate([[True], apart & ~together]))
    whole = np.logical_and.reduceat((sample.timed & ~np.isnan(sample.first))[order], heads)
    starts = np.maximum(began[order], np.concatenate([[-np.inf], until[:-1]]))[heads]
    measured = np.maximum.reduceat(until, heads) - starts
    return Spans(starts[whole], measured[whole], np.add.reduceat(work[order], heads)[whole])
