"""Infers how many slots the engine has, and whether prefill pauses decoding."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from sidecar.planning.calibrate.errors import typical_miss
from sidecar.planning.calibrate.sample import Floats, RequestSample, sample_of
from sidecar.planning.calibrate.selection import MIN_REQUESTS
from sidecar.planning.calibrate.speeds import fit_speeds
from sidecar.planning.calibrate.whole_replies import likeliest_slots
from sidecar.planning.simulate import EngineModel
from sidecar.planning.stats import in_flight

# No journal tells how many prompt tokens share a step. These are the engines' usual settings.
_CHUNK_TOKENS = {"ollama": 512}
USUAL_CHUNK_TOKENS = 2048
# Most engines share their steps, so the other kind must explain clearly more.
_CLEARLY = 0.5
_ALWAYS_SHARE_STEPS = ("llamacpp", "ollama")
# An end that was read late overlaps the next start, but seldom and not for long.
_READ_LATE_S, _SELDOM = 0.25, 0.05
_MOSTLY = 0.9
_SEARCHED_REQUESTS = 400
# How far it is from the sample, and its slots and kind of prefill.
Trial = tuple[float, EngineModel]


class Structure(NamedTuple):
    # Its slots and its kind of prefill, with no speeds yet.
    shape: EngineModel
    # Requests were seen to wait for a slot. If not, the slots are only the most seen in use.
    seen_full: bool


def fit_structure(requests: pl.DataFrame, sample: RequestSample, engine: str | None) -> Structure:
    most_sent = _most_at_once(sample.sent, sample.ended)
    least = _most_at_once(np.fmin(sample.began, sample.first), sample.ended)
    reported = np.isfinite(sample.began[sample.timed]).mean() >= _MOSTLY
    most = least if reported else max(least, most_sent)
    busiest = sample_of(requests, _SEARCHED_REQUESTS, count=1)
    if busiest.timed.sum() < MIN_REQUESTS:
        busiest = sample
    chunk = _CHUNK_TOKENS.get(engine or "", USUAL_CHUNK_TOKENS)
    likely = least
    if not reported and sample.mostly_whole_replies:
        likely, is_sure = likeliest_slots(busiest, most)
        least, most = (likely, likely) if is_sure and likely >= least else (least, most)
    miss, shape = _best_slots(functools.partial(_trial, busiest, chunk), least, most, likely)
    if engine not in _ALWAYS_SHARE_STEPS:
        miss_apart, apart = _best_slots(functools.partial(_trial, busiest, None), least, most)
        shape = apart if miss_apart < _CLEARLY * miss else shape
    return Structure(shape, most_sent > shape.slots)


def _trial(sample: RequestSample, chunk_tokens: int | None, slots: int) -> Trial:
    shape = EngineModel(slots=slots, prefill_batch_tokens=chunk_tokens)
    speeds = fit_speeds(shape, sample, curved=False)
    # Too few slots can pass for a quick prefill, and the two kinds of prefill cut time into
    # different spans. A simulation shows both. The fit's own miss is the sharper near the truth.
    stay_s = float((sample.ended - sample.sent)[sample.timed].mean())
    return typical_miss(speeds.model, sample) + speeds.miss_s / max(stay_s, 1e-9), shape


def _most_at_once(starts: Floats, ends: Floats) -> int:
    known = ~np.isnan(starts)
    edges = np.unique(np.concatenate([starts[known], ends[known]]))
    counts, spans = in_flight(starts[known], ends[known], edges[:-1]), np.diff(edges)
    for count in range(int(counts.max(initial=1)), 1, -1):
        there = spans[counts >= count]
        # Several may end in one step, so the count just below can be as fleeting as this one.
        below = spans[(counts < count) & (counts >= count * 3 // 4)]
        if there.max() > _READ_LATE_S or there.sum() > _SELDOM * below.sum():
            return count
    return 1


def _best_slots(trial: Callable[[int], Trial], least: int, most: int, *more: int) -> Trial:
    """Tries a ladder of counts, and then closes in on the best."""
    tried: dict[int, Trial] = {}
    ladder = np.geomspace(least, most, int(np.log2(most / least) * 1.5) + 2)
    # The true count fits far better than those beside it, so the likeliest are always tried: an
    # engine seldom has every slot decoding, and is usually given a multiple of 8.
    likely = (count for count in (least + 1, least + -least % 8, *more) if least <= count <= most)
    counts = {*ladder.round().astype(int).tolist(), *likely}
    while counts:
        tried |= {count: trial(count) for count in counts}
        known = sorted(tried)
        best = min(known, key=lambda count: tried[count][0])
        place = known.index(best)
        beside = known[max(place - 1, 0) : place + 2]
        counts = {(best + other) // 2 for other in beside} - tried.keys()
    return tried[best]
