"""Finds when an engine began to read a stream's prompt, from what else went in and out of it."""

from sidecar.engine_wait.traffic import (
    NOT_A_QUEUE,
    PREFILL_NOISE,
    SAME_STEP,
    EngineRequest,
    EngineTraffic,
)


def likeliest_start(request: EngineRequest, first_at: float, prefill: float) -> float:
    """For a prompt whose prefill is predicted to take that long."""
    traffic, sent_at = request.traffic, request.sent_at
    # This holds however wrong the prediction is, as it is when learned from an engine's warm-up.
    has_a_queue = traffic.slots or first_at - sent_at > prefill * (1 + PREFILL_NOISE)
    earliest = traffic.full_until(sent_at, first_at) if has_a_queue else sent_at
    together = traffic.prefills.near(first_at, first_at - SAME_STEP, first_at + SAME_STEP)
    # Prompts in one batch take as long as all of them, or on some engines as long as their own.
    shared = prefill + sum(v.predicted_prefill or 0 for _, v in together if v is not request)
    # Work begins on arrival, or when another request leaves or finishes its prefill. If one
    # of those moments fits the prediction, it is more exact than the prediction is.
    guesses = []
    for duration in (prefill, shared):
        start, noise = first_at - duration, duration * PREFILL_NOISE
        moments = traffic.openings(start, max(start - noise, earliest), start + noise)
        moments += [earliest] if abs(start - earliest) <= noise else []
        guesses += [(abs(at - start) / (duration or 1), at) for at in moments]
    if guesses:
        return _take_opening(traffic, min(guesses)[1], first_at)
    start = max(earliest, first_at - prefill)
    if request.cold or traffic.others_queued(sent_at, first_at):
        return start
    # Nothing of ours happened then that could have let it in, so the prediction may be wrong.
    opened_at = max(traffic.openings(start, earliest, start), default=earliest)
    if request.could_be_prefill(opened_at, first_at):
        return _take_opening(traffic, opened_at, first_at) if opened_at == earliest else opened_at
    return _take_free_place(traffic, start, first_at)


def start_when_a_slot_was_freed(request: EngineRequest, first_at: float) -> float | None:
    """For a prompt whose prefill cannot be predicted yet."""
    traffic, sent_at = request.traffic, request.sent_at
    has_a_queue = traffic.slots or not request.could_be_prefill(sent_at, first_at)
    if not has_a_queue or request.cold or traffic.others_queued(sent_at, first_at):
        return None
    freed_at = traffic.full_until(sent_at, first_at)
    if freed_at == sent_at or not request.could_be_prefill(freed_at, first_at):
        return None
    return _take_free_place(traffic, freed_at, first_at)


def _take_opening(traffic: EngineTraffic, at: float, first_at: float) -> float:
    """The end of a prefill can let any number in, and a departure only one."""
    is_departure = traffic.departures.near(at, at, at, 1)
    return _take_free_place(traffic, at, first_at) if is_departure else at


def _take_free_place(traffic: EngineTraffic, start: float, first_at: float) -> float:
    """The first departure since `start` that has let no other request in, or else `start`."""
    for at, place in traffic.departures.near(start, start, first_at - NOT_A_QUEUE, 8):
        if not place.taken:
            place.taken = True
            return at
    return start
