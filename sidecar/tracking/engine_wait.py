"""Splits the time before a request's output into waiting inside the engine and work.

The engine's own report is used where there is one. Otherwise a stream's wait is its time to first
token less the prefill that has been learned, and other requests borrow from what else is known.
"""

from collections import OrderedDict

from sidecar.config import Config
from sidecar.observers import Reading
from sidecar.record import SERVED, WaitSource
from sidecar.tracking import unseen_wait
from sidecar.tracking.engine_traffic import EngineTraffic, Gauges, Visit
from sidecar.tracking.prefill import PrefillCurve
from sidecar.tracking.timeline import EngineWait, Timeline

# First tokens this close together came out of one step of the engine.
_SAME_STEP = 0.005
# How far a prefill may stray from its prediction without being taken for a wait.
_PREFILL_NOISE = 0.5

# A model, and how its prompts are measured: by the engine's count, or by our estimate, with
# prompts that repeat an earlier one kept apart because the engine may have them cached.
_CurveKey = tuple[str | None, str]


class EngineWaits:
    def __init__(self, config: Config) -> None:
        self._traffic = EngineTraffic()
        self._curves: OrderedDict[_CurveKey, PrefillCurve] = OrderedDict()
        self._max_curves = config.limits.max_models * 3
        self._gauges_fresh_for = config.probes.interval * 2.5

    def note_gauges(self, reading: Reading, now: float) -> None:
        values = {sample.name: sample.value for sample in reading.samples}
        if (waiting := values.get("engine_waiting_requests")) is not None:
            gauges = Gauges(
                waiting,
                values.get("engine_running_requests"),
                self._traffic.inside,
                values.get("engine_queue_seconds_total"),
                values.get("engine_queued_requests_total"),
            )
            self._traffic.gauges.add(now, gauges)

    def forget_speeds(self) -> None:
        """A restarted engine may have other flags, or another model under the same name."""
        self._curves.clear()

    def enter(self, timeline: Timeline, now: float) -> None:
        repeats = timeline.repeats_prefix
        model, tokens = timeline.reply.ask.model, timeline.reply.ask.input_estimate
        timeline.visit = self._traffic.enter(
            now, model, stream=timeline.stream, repeats_prefix=repeats
        )
        predicted = self._predict((model, "repeated"), tokens) if repeats else None
        if predicted is None:
            predicted = self._predict((model, "new"), tokens)
        timeline.visit.predicted_prefill = predicted

    def first_token(self, timeline: Timeline, at: float) -> None:
        visit, traffic = timeline.visit, self._traffic
        if visit is None or visit not in traffic.awaiting_first_token:
            return
        # A request that had to wait for a slot gets one only when another request leaves.
        alone_in_prefill = not visit.behind_a_prefill and traffic.visits == visit.visits_before + 1
        nobody_left = traffic.departures.count == visit.departures_before
        rounds = traffic.gauges.near(at, visit.sent_at - self._gauges_fresh_for, at)
        engine_queued = any(gauges.waiting for _, gauges in rounds)
        # A busy engine always has someone leaving, so there its own word has to do.
        engine_had_room = any((gauges.running or 0) > visit.ahead for _, gauges in rounds)
        visit.uncontended = (
            alone_in_prefill and not engine_queued and (nobody_left or engine_had_room)
        )
        others_queued = any(g.waiting and g.waiting + (g.running or 0) > g.ours for _, g in rounds)
        visit.waited_for_nobody = nobody_left and not (visit.behind_a_prefill or others_queued)
        if visit.predicted_prefill is not None:
            visit.wait = max(0.0, at - visit.sent_at - visit.predicted_prefill)
        traffic.first_token(visit, at)

    def recall(self, visit: Visit, now: float) -> None:
        self._traffic.leave(visit, now, freed_a_place=False)

    def leave(self, timeline: Timeline, now: float) -> EngineWait | None:
        """None leaves the timeline with what it knows by itself: an upper bound, or nothing."""
        visit = timeline.visit
        if visit is None:
            return None
        served = timeline.served_by_engine
        wait = self._split(timeline, visit, now) if served and timeline.generates else None
        self._traffic.leave(visit, now, freed_a_place=served)
        if wait and timeline.reply.pace.first_at is not None:
            visit.wait = wait.seconds
        if timeline.outcome in SERVED:
            self._learn(timeline, visit, now)
        return wait

    def _split(self, timeline: Timeline, visit: Visit, now: float) -> EngineWait | None:
        reply = timeline.reply
        first_at = reply.pace.first_at if timeline.stream else None
        without_output = (now if first_at is None else first_at) - visit.sent_at
        reported = reply.engine_times.wait(visit.sent_at, without_output)
        if reported is not None:
            return EngineWait(reported, WaitSource.REPORTED)
        if not timeline.stream:
            seconds = unseen_wait.from_streams(self._traffic, visit)
            if seconds is None:
                seconds = unseen_wait.from_gauges(self._traffic, visit, now, self._gauges_fresh_for)
            if seconds is None:
                return None
            seconds = max(seconds, reply.engine_times.load or 0)
            return EngineWait(min(seconds, without_output), WaitSource.ESTIMATED)
        # With no output, nothing says that its prefill ever began.
        if first_at is None:
            return None
        # With nobody to wait for, a slow prefill is likelier than a wait, up to a point.
        if visit.waited_for_nobody and self._could_be_prefill(timeline, visit, without_output):
            return EngineWait(0.0, WaitSource.ESTIMATED)
        prefill = self._predict((reply.ask.model, "counted"), _uncached_tokens(timeline))
        if prefill is None:
            prefill = visit.predicted_prefill
        if prefill is None:
            return None
        return EngineWait(self._estimate(visit, first_at, prefill), WaitSource.ESTIMATED)

    def _could_be_prefill(self, timeline: Timeline, visit: Visit, seconds: float) -> bool:
        for key, tokens in _lengths(timeline, visit):
            if curve := self._curves.get(key):
                return curve.could_take(tokens, seconds)
        return False

    def _estimate(self, visit: Visit, first_at: float, prefill: float) -> float:
        traffic = self._traffic
        together = traffic.first_tokens.near(first_at, first_at - _SAME_STEP, first_at + _SAME_STEP)
        # Prompts in one batch take as long as all of them, or on some engines as long as their own.
        shared = prefill + sum(v.predicted_prefill or 0 for _, v in together if v is not visit)
        # Work begins on arrival, or when another request leaves or finishes its prefill. If one
        # of those moments fits the prediction, it is more exact than the prediction is.
        guesses = []
        for duration in (prefill, shared):
            start, noise = first_at - duration, duration * _PREFILL_NOISE
            earliest, latest = max(start - noise, visit.sent_at), start + noise
            moments = [
                *(at for at, _ in traffic.departures.near(start, earliest, latest, 1)),
                *(at for at, _ in traffic.first_tokens.near(start, earliest, latest, 1)),
                *([visit.sent_at] if abs(start - visit.sent_at) <= noise else []),
            ]
            guesses += [(abs(at - start) / (duration or 1), at) for at in moments]
        return max(0.0, (min(guesses)[1] if guesses else first_at - prefill) - visit.sent_at)

    def _learn(self, timeline: Timeline, visit: Visit, now: float) -> None:
        reply = timeline.reply
        seconds = reported = reply.engine_times.prefill
        if seconds is None and visit.uncontended and reply.pace.first_at is not None:
            seconds = reply.pace.first_at - visit.sent_at
        if seconds is None:
            return
        for key, tokens in _lengths(timeline, visit):
            curve = self._curves[key] = self._curves.pop(key, PrefillCurve())
            curve.learn(tokens, seconds, now, certain=reported is not None)
        while len(self._curves) > self._max_curves:
            self._curves.popitem(last=False)

    def _predict(self, key: _CurveKey, tokens: int | None) -> float | None:
        curve = self._curves.get(key)
        return curve.predict(tokens) if curve and tokens is not None else None


def _lengths(timeline: Timeline, visit: Visit) -> list[tuple[_CurveKey, int]]:
    """The prompt's length by each measure that it has, the more exact first."""
    ask = timeline.reply.ask
    measures = {
        "counted": _uncached_tokens(timeline),
        "repeated" if visit.repeats_prefix else "new": ask.input_estimate,
    }
    return [((ask.model, name), tokens) for name, tokens in measures.items() if tokens is not None]


def _uncached_tokens(timeline: Timeline) -> int | None:
    usage = timeline.reply.usage
    if usage.input is None or (usage.cached is None and timeline.repeats_prefix):
        return None
    return max(0, usage.input - (usage.cached or 0))
