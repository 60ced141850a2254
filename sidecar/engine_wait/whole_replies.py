"""The engine wait of a request that does not stream, and so never shows when its work began.

Work begins on arrival, or when another request leaves. Of those moments, the likeliest is the one
that leaves as much time as its tokens should have taken, and that fits the order of the queue.

A request's **work** is its output tokens, plus its input tokens at a weight that is learned. Its
**pace** is the seconds that it took for each unit of work.
"""

import math
from collections import deque
from collections.abc import Iterable
from itertools import islice
from statistics import median_high
from typing import NamedTuple

import msgspec

from sidecar.engine_wait.slots import Place, SlotCount
from sidecar.engine_wait.traffic import (
    NOISE,
    NOT_A_QUEUE,
    PEERS,
    SAME_TIME,
    Departure,
    EngineRequest,
    Gauges,
    History,
)

_DEPARTURES_KEPT = 512
_SAMPLES = 32
_REFIT_AFTER = 16
# From a large GPU to a small CPU, and the likelier first.
_INPUT_WEIGHTS = (1 / 16, 1 / 32, 1 / 8, 1 / 64, 1 / 4, 1 / 128, 1 / 2, 1 / 256)
_CLEARLY_LONGER = 1.1
# A large model on a CPU. A reply that is slower than this spent its time on something else.
_SLOWEST_OUTPUT_TOKEN = 0.5
# Alone, a reply this many times slower than its like may have been held up.
_SLOWER_THAN_ALONE = 4.0
# So many estimates in a row must show a queue before others are said to be waiting in it.
_ESTIMATES_OF_A_QUEUE = 3

# Moments are compared by a cost: the negative log of how likely each is.
# With no sign of a queue, a request must be about 1.6 times as slow as its peers to have waited.
_COST_OF_UNSEEN_QUEUE = 2.5
_COST_OF_DISORDER = 4.0
_COST_OF_TAKEN_PLACE = 3.0
# The last requests of a burst come nearer to the pace of one alone than to that of their peers.
_COST_OF_PACE_ALONE = 1.0
# Past this no moment fits: the nearest is over twice too early or too late.
_COST_OF_NO_FIT = 9.0


class RequestSize(msgspec.Struct, gc=False):
    input: float
    output: int
    # The engine counted the output, so it holds no hidden reasoning that is not in the count.
    counted: bool = False

    def work(self, input_weight: float) -> float:
        return self.input * input_weight + max(self.output, 1)


class _WorkSample(msgspec.Struct, gc=False):
    size: RequestSize
    seconds: float
    ended_at: float


class SavedTimes(msgspec.Struct):
    count: int
    mean_input: float
    input_weight: float
    samples: list[tuple[RequestSize, float]]
    alone: list[tuple[RequestSize, float]]


class WorkTimes:
    """How long a model's requests take without their waits."""

    def __init__(self) -> None:
        self.count = 0
        self._samples: deque[_WorkSample] = deque(maxlen=_SAMPLES)
        self._alone: deque[_WorkSample] = deque(maxlen=PEERS)
        self._mean_input = 0.0
        self._input_weight = _INPUT_WEIGHTS[0]
        self._fitted_at = 0

    def saved(self) -> SavedTimes:
        samples, alone = ([(s.size, s.seconds) for s in of] for of in (self._samples, self._alone))
        return SavedTimes(self.count, self._mean_input, self._input_weight, samples, alone)

    def restore(self, saved: SavedTimes) -> None:
        self.count = self._fitted_at = saved.count
        self._mean_input, self._input_weight = saved.mean_input, saved.input_weight
        for kept, samples in ((self._samples, saved.samples), (self._alone, saved.alone)):
            kept.clear()
            # They ran beside no request of this sidecar's.
            kept.extend(_WorkSample(size, seconds, -math.inf) for size, seconds in samples)

    def learn(
        self, size: RequestSize, other_prompts: int, seconds: float, now: float, *, alone: bool
    ) -> None:
        if seconds <= 0:
            return
        self.count += 1
        self._mean_input += (size.input - self._mean_input) / min(self.count, _SAMPLES)
        self._samples.append(sample := _WorkSample(self._with(size, other_prompts), seconds, now))
        if alone:
            self._alone.append(sample)

    def work(self, size: RequestSize, other_prompts: int = 0) -> float:
        """With that of the other prompts which the engine stopped to read meanwhile."""
        return self._with(size, other_prompts).work(self._input_weight)

    def alone(self, size: RequestSize) -> float | None:
        """How long it would take with the engine to itself."""
        pace = self.pace_alone()
        return None if pace is None else pace * self.work(size)

    def pace_alone(self) -> float | None:
        return self._pace(self._alone)

    def pace_since(self, moment: float) -> float | None:
        """Of the latest requests, as far as they ended since then."""
        return self._pace(s for s in islice(reversed(self._samples), PEERS) if s.ended_at >= moment)

    def share_longer_than(self, size: RequestSize) -> float:
        """Never quite 0 or 1."""
        work = self.work(size) * _CLEARLY_LONGER
        longer = sum(self.work(sample.size) > work for sample in self._samples)
        return (longer + 0.5) / (len(self._samples) + 1)

    def _with(self, size: RequestSize, other_prompts: int) -> RequestSize:
        if not other_prompts:
            return size
        return RequestSize(size.input + other_prompts * self._mean_input, size.output)

    def _pace(self, samples: Iterable[_WorkSample]) -> float | None:
        """The median by work, because a short request is mostly overhead."""
        if self.count > 3 and self.count - self._fitted_at >= min(_REFIT_AFTER, self.count // 4):
            self._input_weight, self._fitted_at = min(_INPUT_WEIGHTS, key=self._scatter), self.count
        works = [(sample.seconds, sample.size.work(self._input_weight)) for sample in samples]
        rest = sum(work for _, work in works) / 2
        for pace, work in sorted((seconds / work, work) for seconds, work in works):
            if (rest := rest - work) <= 0:
                return pace
        return None

    def _scatter(self, weight: float) -> float:
        paces = [math.log(s.seconds / s.size.work(weight)) for s in self._samples]
        middle = median_high(paces)
        # Rounded, so that requests of one shape leave the likelier weight in place.
        return round(sum(abs(pace - middle) for pace in paces), 2)


class _Start(NamedTuple):
    cost: float
    at: float
    # None if it began on arrival.
    place: Departure | None


class WholeReplies:
    """For one model on one engine."""

    def __init__(self, *, usually_one_slot: bool) -> None:
        self.times = WorkTimes()
        self._inside: dict[EngineRequest, Place] = {}
        # With the running number of each request's arrival.
        self._departures: History[int] = History(_DEPARTURES_KEPT)
        self.slot_count = SlotCount(self._inside, self._departures, usually_one=usually_one_slot)
        self._queued_in_a_row = 0

    def enter(self, request: EngineRequest) -> None:
        self._inside[request] = Place(len(self._inside), self._departures.count)

    def leave(self, request: EngineRequest, at: float, *, freed_a_place: bool) -> None:
        if self._inside.pop(request, None) and freed_a_place:
            self._departures.add(at, request.arrivals_before)

    def wait(self, request: EngineRequest, size: RequestSize, now: float) -> float | None:
        """None if nothing shows how long it was."""
        traffic, sent_at = request.traffic, request.sent_at
        elapsed = now - sent_at - traffic.stalls.between(sent_at, now)
        if elapsed <= NOT_A_QUEUE:
            return 0.0
        readings = traffic.readings(sent_at, now)
        if any(gauges.show_other_clients for gauges in readings):
            return _mean_reported(readings)
        nobody_left = traffic.departures.count == request.departures_before
        if request.cold and nobody_left:
            alone = self.times.alone(size)
            return None if alone is None else max(0.0, elapsed - alone)
        queue_seen = any(gauges.waiting for gauges in readings)
        if not queue_seen and traffic.was_seen_running(sent_at):
            return 0.0
        turn = None
        if not (queue_seen or traffic.slots):
            turn = self.slot_count.start(request, self.times.work(size), now)
        if turn is not None and turn > sent_at:
            for _, place in traffic.departures.near(turn, turn, turn, 1):
                place.taken = True
            return turn - sent_at
        if not nobody_left and (turn is None or request.cold):
            start = self._likeliest_start(
                request, size, now, queue_seen or self._queued_in_a_row > 1
            )
            if start is None:
                return self._held_up(request, size, elapsed)
            if start.place:
                start.place.taken = True
                return start.at - sent_at
        seen_running = any(gauges.running for gauges in readings[1:] or readings)
        if seen_running or self._could_be_work(request, size, elapsed):
            return 0.0
        return self._held_up(request, size, elapsed)

    def learn(self, request: EngineRequest, size: RequestSize, began_at: float, now: float) -> None:
        slots = self._slots(request)
        others = request.traffic.prefills_beside(request, began_at, now, slots) if slots else 0
        self.times.learn(size, others, now - began_at, now, alone=request.is_alone())

    def shows_a_queue(self, *, queued: bool) -> bool:
        """Notes whether a request is thought to have queued. True once that is beyond doubt."""
        self._queued_in_a_row = self._queued_in_a_row + 1 if queued else 0
        return self._queued_in_a_row >= _ESTIMATES_OF_A_QUEUE

    def _slots(self, request: EngineRequest) -> int | None:
        return request.traffic.slots or self.slot_count.likeliest

    def _could_be_work(self, request: EngineRequest, size: RequestSize, seconds: float) -> bool:
        alone = self.times.alone(size) if request.is_alone() else None
        longest = (
            size.output * _SLOWEST_OUTPUT_TOKEN if alone is None else alone * _SLOWER_THAN_ALONE
        )
        return seconds <= request.likely_prefill + longest

    def _held_up(self, request: EngineRequest, size: RequestSize, seconds: float) -> float | None:
        """The time beyond its work, if even all those beside it cannot have made it so slow."""
        alone = self.times.alone(size)
        if alone is None or not size.counted or self.times.count < PEERS:
            return None
        longest = request.possible_prefill + alone * (_SLOWER_THAN_ALONE + request.most_beside)
        return seconds - alone if seconds > longest else None

    def _likeliest_start(
        self, request: EngineRequest, size: RequestSize, now: float, queue_seen: bool
    ) -> _Start | None:
        """None if nothing says how long it should have taken, or if no moment fits that."""
        traffic, sent_at, times, slots = (
            request.traffic,
            request.sent_at,
            self.times,
            self._slots(request),
        )
        beside, alone = times.pace_since(sent_at), times.pace_alone()
        # No engine is slower with a request to itself, so such a sample was an accident.
        alone = None if alone and beside and alone > beside else alone
        known = [(beside, 0.0), (alone, _COST_OF_PACE_ALONE)]
        paces = [(pace, cost) for pace, cost in known if pace]
        if not paces:
            return None
        earliest, latest, has_place = _turn(request, slots, now)

        def cost_of(at: float) -> float:
            worked = max(now - at - traffic.stalls.between(at, now), 1e-6)
            work = times.work(size, traffic.prefills_beside(request, at, now, slots))
            # Were it quicker than expected even from its arrival, no later moment would fit better.
            least = 0 if at == sent_at else -math.inf
            misfit = min(
                (max(math.log(worked / work / pace), least) / NOISE) ** 2 / 2 + cost
                for pace, cost in paces
            )
            in_order = earliest - NOISE / 2 * worked <= at <= latest
            return misfit + (0 if in_order else _COST_OF_DISORDER)

        best = _Start(cost_of(sent_at) + (0 if has_place else _COST_OF_TAKEN_PLACE), sent_at, None)
        cost_of_waiting = 0 if queue_seen or slots else _COST_OF_UNSEEN_QUEUE
        if best.cost > cost_of_waiting:
            # To pass over a place is to say that whoever took it has more to do than this one had.
            cost_of_passing, passed = -math.log(times.share_longer_than(size)), False
            around = min(max(now - times.work(size) * paces[0][0], earliest), latest)
            for at, place in traffic.departures.near(around, sent_at, now, 8):
                cost = cost_of_waiting + cost_of(at) + passed * cost_of_passing
                cost += place.taken * _COST_OF_TAKEN_PLACE
                best = _Start(cost, at, place) if cost < best.cost else best
                passed |= not place.taken
        return best if best.cost < _COST_OF_NO_FIT else None


def _turn(request: EngineRequest, slots: int | None, now: float) -> tuple[float, float, bool]:
    """Between which times the queue's order lets it begin, and if a slot was free on arrival."""
    traffic = request.traffic
    earliest, latest = traffic.waited_until(request.sent_at), traffic.began_by(request.sent_at)
    if not slots:
        return earliest, latest, True
    tied = traffic.sent_with(request, SAME_TIME)
    before = sum(other.arrivals_before < request.arrivals_before for other in tied)
    fewest_ahead, most_ahead = max(0, request.ahead - before), request.ahead + len(tied) - before
    return (
        max(earliest, min(traffic.turn_at(request, fewest_ahead, slots), now)),
        min(latest, traffic.turn_at(request, most_ahead, slots)),
        sum(other.began_on_arrival for other in tied) < slots - fewest_ahead,
    )


def _mean_reported(readings: list[Gauges]) -> float | None:
    first, last = readings[0], readings[-1]
    seconds = (last.queue_seconds or 0) - (first.queue_seconds or 0)
    requests = (last.queued_requests or 0) - (first.queued_requests or 0)
    return seconds / requests if requests > 0 and seconds >= 0 else None
