"""How many slots the engine has, and whether reading a prompt holds up its batch."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sidecar.planning.calibrate.speeds import Speeds, fit_speeds
from sidecar.planning.calibrate.visits import Floats, Visits, in_flight
from sidecar.planning.simulate import EngineModel

# No journal tells how many prompt tokens share a step. These are the engines' usual settings.
_CHUNK_TOKENS = {"ollama": 512}
_USUAL_CHUNK_TOKENS = 2048
# Real engines share their steps, so the other kind must explain clearly more.
_CLEARLY = 0.8
# An end that was read late overlaps the next start, but seldom and not for long.
_READ_LATE_S, _SELDOM = 0.25, 0.05
_MOSTLY = 0.9


class Structure(NamedTuple):
    speeds: Speeds
    # Requests were seen to wait for a slot. If not, the slots are only the most seen in use.
    seen_full: bool


def fit_structure(visits: Visits, engine: str | None, slots: int | None) -> Structure:
    chunk = _CHUNK_TOKENS.get(engine or "", _USUAL_CHUNK_TOKENS)
    most_sent = _most_at_once(visits.sent, visits.ended)

    def fit(count: int, chunk_tokens: int | None, *, curved: bool = False) -> Speeds:
        shape = EngineModel(slots=count, prefill_batch_tokens=chunk_tokens)
        return fit_speeds(shape, visits, _began(visits, count), curved=curved)

    least = _most_at_once(np.fmin(visits.began, visits.first), visits.ended)
    waits_reported = np.isfinite(visits.began[visits.timed]).mean() >= _MOSTLY
    most = least if waits_reported else most_sent
    shared, apart = (
        _best_slots(functools.partial(fit, chunk_tokens=kind), least, max(least, most))
        for kind in (chunk, None)
    )
    best = (apart if apart.miss_s < _CLEARLY * shared.miss_s else shared).model
    speeds = fit(best.slots, best.prefill_batch_tokens, curved=True)
    if slots is not None and slots != best.slots and not waits_reported and slots >= least:
        speeds = fit(slots, best.prefill_batch_tokens, curved=True)
    waited = visits.admitted(speeds.model.slots) > visits.sent + _READ_LATE_S / 10
    return Structure(speeds, most_sent > speeds.model.slots and bool(waited.any()))


def _began(visits: Visits, slots: int) -> Floats:
    # What an idle engine reports as a wait is its work of taking a request in.
    waits = (visits.began - visits.sent)[in_flight(visits.sent, visits.ended, visits.sent) == 1]
    waits = waits[~np.isnan(waits)]
    intake = float(np.median(waits)) if len(waits) >= 3 else 0.0
    reported = np.maximum(visits.began - intake, visits.sent)
    return np.where(np.isnan(reported), visits.admitted(slots), reported)


def _most_at_once(starts: Floats, ends: Floats) -> int:
    known = ~np.isnan(starts)
    edges = np.unique(np.concatenate([starts[known], ends[known]]))
    counts, spans = in_flight(starts[known], ends[known], edges[:-1]), np.diff(edges)
    for count in range(int(counts.max(initial=1)), 1, -1):
        there = spans[counts >= count]
        if there.max() > _READ_LATE_S or there.sum() > _SELDOM * spans[counts == count - 1].sum():
            return count
    return 1


def _best_slots(fit: Callable[[int], Speeds], least: int, most: int) -> Speeds:
    """Tries a ladder of counts, and then closes in on the best."""
    tried: dict[int, Speeds] = {}
    ladder = np.geomspace(least, most, int(np.log2(most / least) * 1.5) + 2)
    counts = set(ladder.round().astype(int).tolist())
    while counts:
        tried |= {count: fit(count) for count in counts}
        known = sorted(tried)
        best = min(known, key=lambda count: tried[count].miss_s)
        place = known.index(best)
        beside = known[max(place - 1, 0) : place + 2]
        counts = {(best + other) // 2 for other in beside} - tried.keys()
    return tried[best]
