"""Infers how many slots the engine has, and whether prefill pauses decoding."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sidecar.planning.calibrate.errors import typical_miss
from sidecar.planning.calibrate.sample import Floats, RequestSample, in_flight
from sidecar.planning.calibrate.speeds import Speeds, fit_speeds
from sidecar.planning.simulate import EngineModel

# No journal tells how many prompt tokens share a step. These are the engines' usual settings.
_CHUNK_TOKENS = {"ollama": 512}
USUAL_CHUNK_TOKENS = 2048
# Most engines share their steps, so the other kind must explain clearly more.
_CLEARLY = 0.5
_ALWAYS_SHARE_STEPS = ("llamacpp", "ollama")
# An end that was read late overlaps the next start, but seldom and not for long.
_READ_LATE_S, _SELDOM = 0.25, 0.05
_MOSTLY = 0.9
_SEARCHED_REQUESTS = 1000
# How far it is from the sample, and its slots and kind of prefill.
Trial = tuple[float, EngineModel]


class Structure(NamedTuple):
    speeds: Speeds
    # Requests were seen to wait for a slot. If not, the slots are only the most seen in use.
    seen_full: bool


def fit_structure(sample: RequestSample, engine: str | None, slots: int | None) -> Structure:
    """`slots` is the user's figure. It is used unless the sample shows another for certain."""
    most_sent = _most_at_once(sample.sent, sample.ended)
    least = _most_at_once(np.fmin(sample.began, sample.first), sample.ended)
    if np.isfinite(sample.began[sample.timed]).mean() >= _MOSTLY:
        most = least
    elif slots is not None and slots >= least:
        least = most = slots
    else:
        most = max(least, most_sent)
    busiest = sample.busiest(_SEARCHED_REQUESTS)
    chunk = _CHUNK_TOKENS.get(engine or "", USUAL_CHUNK_TOKENS)
    miss, shape = _best_slots(functools.partial(_trial, busiest, chunk), least, most)
    if engine not in _ALWAYS_SHARE_STEPS:
        miss_apart, apart = _best_slots(functools.partial(_trial, busiest, None), least, most)
        shape = apart if miss_apart < _CLEARLY * miss else shape
    speeds = fit_speeds(shape, sample, _began(sample, shape.slots), curved=True)
    return Structure(speeds, most_sent > shape.slots)


def _trial(sample: RequestSample, chunk_tokens: int | None, slots: int) -> Trial:
    shape = EngineModel(slots=slots, prefill_batch_tokens=chunk_tokens)
    speeds = fit_speeds(shape, sample, _began(sample, slots), curved=False)
    # Too few slots can pass for a quick prefill, and the two kinds of prefill cut time into
    # different spans. A simulation shows both. The fit's own miss is the sharper near the truth.
    stay_s = float((sample.ended - sample.sent)[sample.timed].mean())
    return typical_miss(speeds.model, sample) + speeds.miss_s / max(stay_s, 1e-9), shape


def _began(sample: RequestSample, slots: int) -> Floats:
    # What an idle engine reports as a wait is its work of taking a request in.
    waits = (sample.began - sample.sent)[in_flight(sample.sent, sample.ended, sample.sent) == 1]
    waits = waits[~np.isnan(waits)]
    intake = float(np.median(waits)) if len(waits) >= 3 else 0.0
    reported = np.maximum(sample.began - intake, sample.sent)
    return np.where(np.isnan(reported), sample.admitted(slots), reported)


def _most_at_once(starts: Floats, ends: Floats) -> int:
    known = ~np.isnan(starts)
    edges = np.unique(np.concatenate([starts[known], ends[known]]))
    counts, spans = in_flight(starts[known], ends[known], edges[:-1]), np.diff(edges)
    for count in range(int(counts.max(initial=1)), 1, -1):
        there = spans[counts >= count]
        if there.max() > _READ_LATE_S or there.sum() > _SELDOM * spans[counts == count - 1].sum():
            return count
    return 1


def _best_slots(trial: Callable[[int], Trial], least: int, most: int) -> Trial:
    """Tries a ladder of counts, and then closes in on the best."""
    tried: dict[int, Trial] = {}
    ladder = np.geomspace(least, most, int(np.log2(most / least) * 1.5) + 2)
    counts = set(ladder.round().astype(int).tolist())
    while counts:
        tried |= {count: trial(count) for count in counts}
        known = sorted(tried)
        best = min(known, key=lambda count: tried[count][0])
        place = known.index(best)
        beside = known[max(place - 1, 0) : place + 2]
        counts = {(best + other) // 2 for other in beside} - tried.keys()
    return tried[best]
