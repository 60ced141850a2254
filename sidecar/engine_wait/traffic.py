"""What has lately gone in and out of an engine, as the sidecar and the engine's gauges saw it.

Engines take requests in order of arrival. So when one request is known to have begun, those sent
before it had begun too, and while one is known to have waited, those sent after it waited as well.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import msgspec

from sidecar.observers import Reading, Sample

T = TypeVar("T")
_KEPT = 8192
# Requests sent this close together may reach the engine's queue in either order.
SAME_TIME = 0.2
# Tokens this close together came out of one step of the engine.
SAME_STEP = 0.005
# Less than this is the engine's overhead.
NOT_A_QUEUE = 0.05
# How far a prefill may stray from its prediction without being taken for a wait.
PREFILL_NOISE = 0.5
# The usual error in an expected time, as a share of it.
NOISE = 0.2
# How many of the latest requests set the pace.
PEERS = 5
# Their metrics move with every step. The others count a request's tokens only when it ends.
ENGINES_THAT_COUNT_LIVE = ("vllm", "sglang", "simulated")
# Metrics stand still during a step, and one that reads a batch of prompts takes seconds on a CPU.
_SHORTEST_STALL = 4.0
_LONGEST_STEP = 30.0
# Seconds. A probe that took this long to fail was not refused, but got no answer.
_NO_ANSWER = 1.0
# About one round of the probes, which is how soon they can show that a request is running.
_BEGAN_SOON = 2.5
_STALLS_KEPT = 16
_GAUGES_OF_REQUESTS = ("engine_running_requests", "engine_waiting_requests")


class History(Generic[T]):
    """The latest items in order of time, with a running number for each."""

    def __init__(self, kept: int = _KEPT) -> None:
        self._kept = kept
        self._times: list[float] = []
        self._items: list[T] = []
        self.count = self._forgotten = 0

    def add(self, at: float, item: T) -> None:
        times = self._times
        position = len(times) if not times or at >= times[-1] else bisect_right(times, at)
        times.insert(position, at)
        self._items.insert(position, item)
        self.count += 1
        if len(times) > 2 * self._kept:
            del self._times[: self._kept], self._items[: self._kept]
            self._forgotten += self._kept

    def time_of(self, number: int) -> float:
        position = max(0, number - self._forgotten)
        return self._times[position] if position < len(self._times) else math.inf

    def near(
        self, at: float, start: float, end: float, each_side: int = 16
    ) -> list[tuple[float, T]]:
        """Those closest to `at`, between `start` and `end`."""
        if not self._times or self._times[-1] < start:
            return []
        middle = bisect_left(self._times, at)
        first = max(middle - each_side, bisect_left(self._times, start))
        last = min(middle + each_side, bisect_right(self._times, end))
        return list(zip(self._times[first:last], self._items[first:last], strict=True))


class Departure(msgspec.Struct, gc=False):
    """A request left, which made room for one that was waiting."""

    # Our own requests that stayed.
    remaining: int
    # Our own streams that had output until then, this one among them.
    producing: int
    # A request that has since ended is known to have begun then.
    taken: bool = False


class Gauges(NamedTuple):
    waiting: float
    running: float | None
    ours: int
    queue_seconds: float | None
    queued_requests: float | None

    @property
    def show_other_clients(self) -> bool:
        """A queue, with more requests in the engine than we have sent it."""
        return bool(self.waiting) and self.waiting + (self.running or 0) > self.ours * 1.2


class Stalls:
    """The stretches of time in which an engine held requests and did nothing at all."""

    def __init__(self, *, probes_the_engine: bool) -> None:
        """`probes_the_engine`: its metrics are read from the engine itself, not from elsewhere."""
        self.ongoing = False
        self._quiet_since = self._read_at = 0.0
        self._probes_the_engine = probes_the_engine
        self._samples: Sequence[Sample] | None = None
        # When each began, and the last reading that showed it.
        self._stalls: deque[tuple[float, float]] = deque(maxlen=_STALLS_KEPT)

    def working(self, now: float) -> None:
        """The engine has produced something, or has had nothing to do until now."""
        self._quiet_since, self.ongoing = now, False

    def note(self, reading: Reading, engine: str | None, longest_step: float, now: float) -> None:
        """`longest_step` is 0 if the engine holds nothing."""
        read_before, self._read_at = self._read_at, now
        if not (self._shows_no_work(reading, engine) and longest_step):
            # Counts that rose in an engine which holds nothing are of the work that was last seen.
            if not (self._quiet_since > read_before and _holds_nothing(reading)):
                self.working(now)
        elif self.ongoing:
            self._stalls[-1] = self._quiet_since, now
        elif now - self._quiet_since >= max(_SHORTEST_STALL, min(longest_step, _LONGEST_STEP)):
            self._stalls.append((self._quiet_since, now))
            self.ongoing = True

    def between(self, start: float, end: float) -> float:
        if not self._stalls or self._stalls[-1][1] <= start:
            return 0.0
        return sum(max(0.0, min(end, last) - max(start, first)) for first, last in self._stalls)

    def _shows_no_work(self, reading: Reading, engine: str | None) -> bool:
        if not reading.ok:
            timed_out = reading.ok is False and reading.duration >= _NO_ANSWER
            return timed_out and self._probes_the_engine and self._samples is not None
        before, self._samples = self._samples, reading.samples
        counts_tokens = any(each.name == "engine_output_tokens_total" for each in reading.samples)
        return engine in ENGINES_THAT_COUNT_LIVE and counts_tokens and reading.samples == before


def _holds_nothing(reading: Reading) -> bool:
    held = [each.value for each in reading.samples if each.name in _GAUGES_OF_REQUESTS]
    return bool(held) and not any(held)


class EngineRequest(msgspec.Struct, eq=False, gc=False):
    """One request's stay at the engine, and how things stood when it went in."""

    traffic: "EngineTraffic"
    sent_at: float
    stream: bool
    # It is a stream whose first output comes as soon as its prompt has been read.
    shows_its_start: bool
    # Our own requests that were in there already, and the running numbers of what had happened.
    ahead: int
    arrivals_before: int
    departures_before: int
    behind_a_prefill: bool
    # Its prefill with no other prompt in the batch, or None until that has been learned.
    predicted_prefill: float | None
    # The longest that any engine would take over its prompt, and that this engine is likely to.
    possible_prefill: float
    likely_prefill: float
    # Most of its prompt was sent to this engine lately.
    repeats_prefix: bool
    # Its model has to be loaded first.
    cold: bool = False
    # When the engine first showed that it had read a stream's prompt.
    prefilled_at: float | None = None
    # The most that `sure_wait` has given.
    seen_wait: float = 0.0
    began_on_arrival: bool = False
    # These three tell how a stream stood at its first token.
    nobody_left: bool = False
    uncontended: bool = False
    waited_for_nobody: bool = False

    def is_newest(self) -> bool:
        return self.traffic.arrivals.count == self.arrivals_before + 1

    def is_alone(self) -> bool:
        """Whether it has had the engine to itself, as far as we can see."""
        return not self.ahead and self.is_newest()

    @property
    def most_beside(self) -> int:
        """The most other requests that can have shared the engine with it."""
        return self.ahead + self.traffic.arrivals.count - self.arrivals_before - 1

    def could_be_prefill(self, start: float, end: float) -> bool:
        """More time is allowed once something else shows that work on it has begun."""
        if end - start <= self.likely_prefill:
            return True
        return end - start <= self.possible_prefill and self.traffic.began_by(self.sent_at) < end

    def sure_wait(self, moment: float) -> float:
        """The least that it had waited by then. A verdict cannot be taken back, so this is low."""
        traffic, sent_at = self.traffic, self.sent_at
        if self.prefilled_at is not None:
            moment = min(moment, self.prefilled_at)
        queued = min(traffic.waited_until(sent_at), moment) - sent_at
        seconds = max(queued, traffic.stalls.between(sent_at, moment))
        if self.shows_its_start and not self.could_be_prefill(sent_at, moment):
            seconds = max(seconds, self._earliest_start(moment) - sent_at)
        self.seen_wait = max(self.seen_wait, seconds)
        return seconds

    def likely_wait(self) -> float | None:
        """Before it has ended, and erring low. None until it has shown when it began."""
        sent_at, first_at = self.sent_at, self.prefilled_at
        if first_at is None:
            began_soon = self.traffic.began_by(sent_at) - sent_at <= _BEGAN_SOON
            is_running = (began_soon or self.is_alone()) and not (self.stream or self.cold)
            return 0.0 if is_running and not self.traffic.reports_whole_replies else None
        if self.waited_for_nobody and not self.behind_a_prefill:
            return self.sure_wait(first_at)
        if self.predicted_prefill is None:
            return None
        return max(self.sure_wait(first_at), self._earliest_start(first_at) - sent_at)

    def _earliest_start(self, moment: float) -> float:
        """Of a prefill that is still going on then."""
        if self.predicted_prefill is not None:
            return moment - self.predicted_prefill * (1 + PREFILL_NOISE)
        since = moment - self.likely_prefill
        left = self.traffic.departures.near(since, since, moment, 1)
        return left[0][0] if left else moment

    def is_waiting(self) -> bool:
        """Whether the latest evidence shows that the engine is not at work on it."""
        if self.stream:
            return self.prefilled_at is None
        return self.traffic.stalls.ongoing or self.traffic.is_queued(self)


class EngineTraffic:
    def __init__(self, stalls: Stalls, gauges_fresh_for: float) -> None:
        # How many the engine runs at once, if it has said so or been seen full.
        self.slots: int | None = None
        # It says how long they waited, so that is not guessed. Assumed until one has ended.
        self.reports_whole_replies = True
        # A dict as an ordered set.
        self.inside: dict[EngineRequest, None] = {}
        self.arrivals: History[EngineRequest] = History()
        self.awaiting_prefill: set[EngineRequest] = set()
        self._producing: set[EngineRequest] = set()
        self.departures: History[Departure] = History()
        self.prefills: History[EngineRequest] = History()
        self.stalls = stalls
        self._gauges: History[Gauges] = History()
        self._gauges_fresh_for = gauges_fresh_for
        # Both by a time of sending: those sent earlier had begun by, or those sent later were
        # still waiting at, the time that is kept.
        self._began: History[float] = History()
        self._waited: History[float] = History()
        # Those sent after this were waiting at the latest evidence.
        self._queued_after = math.inf

    def enter(self, request: EngineRequest) -> None:
        if not self.inside:
            self.stalls.working(request.sent_at)
        self.inside[request] = None
        self.arrivals.add(request.sent_at, request)
        if request.stream:
            self.awaiting_prefill.add(request)

    def prefilled(self, request: EngineRequest, at: float) -> None:
        request.prefilled_at = at
        self.awaiting_prefill.discard(request)
        self._producing.add(request)
        for _, departure in self.departures.near(at, at - SAME_STEP, at):
            departure.producing += 1
        self.prefills.add(at, request)
        self.stalls.working(at)

    def leave(self, request: EngineRequest, at: float, *, freed_a_place: bool) -> None:
        del self.inside[request]
        self.awaiting_prefill.discard(request)
        if freed_a_place:
            self.departures.add(at, Departure(len(self.inside), len(self._producing)))
        self._producing.discard(request)

    def note_start(self, request: EngineRequest, at: float, *, queued: bool) -> None:
        """`queued`: it surely waited for a place until then."""
        self._began.add(request.sent_at - SAME_TIME, at)
        if queued:
            self._note_queue(request.sent_at + SAME_TIME, at)
        elif request.sent_at > self._queued_after:
            self._queued_after = math.inf

    def note_gauges(self, gauges: Gauges, now: float) -> None:
        before = self.readings(now, now)[-1:]
        self._gauges.add(now, gauges)
        self._queued_after = math.inf
        if not gauges.running:
            return
        # One that was read just as a request ended does not count the next to begin.
        running = int(max(each.running or 0 for each in (gauges, *before)))
        if gauges.waiting:
            self._note_full(running, now)
        # Once is not enough: every request passes through the engine's queue.
        if gauges.waiting and any(each.waiting for each in before):
            self.slots = running
        elif running > (self.slots or running):
            self.slots = None
        # An engine counts a request only from its next step, so the newest may be in neither gauge.
        ours_waiting = max(gauges.waiting, gauges.ours - gauges.running)
        if newest := next(islice(reversed(self.inside), int(ours_waiting), None), None):
            self._began.add(newest.sent_at - SAME_TIME if ours_waiting else now, now)

    def note_slots(self, slots: int, now: float) -> None:
        """For an engine that has no gauges, but says how many it runs at once."""
        self.slots, self._queued_after = slots, math.inf
        self._note_full(slots, now)

    def readings(self, sent_at: float, until: float) -> list[Gauges]:
        """From just before a request was sent, until then."""
        near = self._gauges.near(sent_at, sent_at - self._gauges_fresh_for, until, 64)
        return [gauges for _, gauges in near]

    def others_queued(self, sent_at: float, until: float) -> bool:
        return any(gauges.show_other_clients for gauges in self.readings(sent_at, until))

    def was_seen_running(self, sent_at: float) -> bool:
        """Whether the gauges had all of our requests running soon after then."""
        soon = self._gauges.near(sent_at, sent_at, sent_at + self._gauges_fresh_for, 2)
        return any((gauges.running or 0) >= gauges.ours for _, gauges in soon)

    def turn_at(self, request: EngineRequest, ahead: int, slots: int) -> float:
        """When it begins, behind that many, in an engine with that many slots."""
        if ahead < slots:
            return request.sent_at
        return self.departures.time_of(request.departures_before + ahead - slots)

    def full_until(self, sent_at: float, first_at: float) -> float:
        """For an engine with a queue: the last moment in a stream's wait when it had no room."""
        left = self.departures.near(first_at, sent_at, first_at - NOT_A_QUEUE, 32)
        # An engine that is short of memory runs more at some times than at others.
        running = [gauges.running or 0 for gauges in self.readings(sent_at, first_at)]
        slots = max([self.slots or 1, *running, *(departure.producing for _, departure in left)])
        return max((at for at, departure in left if departure.producing >= slots), default=sent_at)

    def prefills_beside(
        self, request: EngineRequest, began_at: float, now: float, slots: int | None
    ) -> int:
        """How many other prompts the engine read while it worked on this one, and so held it up."""
        if not slots:
            return 0
        left = self.departures.near(began_at, began_at + 1e-9, now, 32)
        count = sum(departure.remaining >= slots for _, departure in left)
        if began_at == request.sent_at:
            count += min(len(self.sent_with(request, SAME_TIME)), slots - 1)
        return count

    def sent_with(self, request: EngineRequest, within: float) -> list[EngineRequest]:
        at = request.sent_at
        near = self.arrivals.near(at, at - within, at + within, 64)
        return [other for _, other in near if other is not request]

    def openings(self, at: float, start: float, end: float) -> list[float]:
        """The moments nearest to `at` when a request left, or finished its prefill."""
        near = (*self.departures.near(at, start, end, 1), *self.prefills.near(at, start, end, 1))
        return [moment for moment, _ in near]

    def waited_until(self, sent_at: float) -> float:
        """The last time at which a request sent then is known to have been waiting."""
        earlier = self._waited.near(sent_at, -math.inf, sent_at, 4)
        return max([sent_at, *(until for _, until in earlier)])

    def began_by(self, sent_at: float) -> float:
        """The first time by which a request sent then is known to have begun."""
        later = self._began.near(sent_at, sent_at, math.inf, 8)
        return min((at for _, at in later), default=math.inf)

    def is_queued(self, request: EngineRequest) -> bool:
        sent_at = request.sent_at
        behind_another = request is not next(iter(self.inside), request)
        return (
            behind_another
            and self._queued_after <= sent_at < self.waited_until(sent_at)
            and self.began_by(sent_at) == math.inf
        )

    def _note_full(self, slots: int, now: float) -> None:
        if len(self.inside) > slots:
            last_running = next(islice(self.inside, slots - 1, None))
            self._note_queue(last_running.sent_at + SAME_TIME, now)

    def _note_queue(self, sent_after: float, now: float) -> None:
        self._waited.add(sent_after, now)
        self._queued_after = sent_after
