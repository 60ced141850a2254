"""A first fit for a record with no first tokens, on an engine whose prompts hold up its batch.

There a request's time at work is its own steps, plus every prompt that began meanwhile. That is
linear in the speeds, so it is solved outright, and quickly enough to try every likely slot count.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from sidecar.planning.calibrate.sample import Floats, RequestSample
from sidecar.planning.stats import in_flight

_COUNTS_TRIED, _SURE_MISS = 40, 0.01


class LinearFit(NamedTuple):
    # The typical miss, as a share of a request's time at work.
    miss: float
    # Of a usual prompt, and of a step in the usual batch.
    prefill_s: float
    step_s: float


def linear_fit(sample: RequestSample, began: Floats) -> LinearFit:
    ended, timed, order = sample.ended, sample.timed, np.argsort(began, kind="stable")
    first, last = np.searchsorted(began[order], [began, ended])
    tokens = np.append(0, np.cumsum(sample.uncached_tokens[order]))
    edges = np.unique(np.concatenate([began, ended]))
    held = np.append(0, np.cumsum(in_flight(began, ended, edges[:-1]) * np.diff(edges)))
    work = np.maximum(ended - began, 1e-6)
    batch = (np.interp(ended, edges, held) - np.interp(began, edges, held)) / work
    steps = sample.output_tokens
    terms = np.column_stack([tokens[last] - tokens[first], last - first, steps, steps * batch])
    speeds, _ = nnls(terms[timed], work[timed])
    misses = np.abs(terms[timed] @ speeds - work[timed])
    return LinearFit(
        miss=float(misses.sum() / work[timed].sum()),
        prefill_s=float(speeds[0] * np.median(sample.uncached_tokens[timed]) + speeds[1]),
        step_s=float(speeds[2] + speeds[3] * np.median(batch[timed])),
    )


def likeliest_slots(sample: RequestSample, most: int) -> tuple[int, bool]:
    """Also whether it explains the times so well that no other need be tried."""

    def miss(count: int) -> float:
        return linear_fit(sample, sample.work_began(count)).miss

    spread = np.geomspace(1, most, _COUNTS_TRIED).round().astype(int).tolist()
    near = min({*spread, *range(8, min(most, 256) + 1, 8)}, key=miss)
    best = min(range(max(1, near - 3), min(most, near + 3) + 1), key=miss)
    return best, miss(best) < _SURE_MISS
