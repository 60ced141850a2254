"""What has lately gone in and out of an engine, as the sidecar and the engine's gauges saw it."""

import math
from bisect import bisect_left, bisect_right
from typing import Generic, NamedTuple, TypeVar

import msgspec

T = TypeVar("T")
_KEPT = 8192


class History(Generic[T]):
    """The latest items in order of time, with a running number for each."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._items: list[T] = []
        self._forgotten = 0

    @property
    def count(self) -> int:
        return self._forgotten + len(self._times)

    def add(self, at: float, item: T) -> None:
        position = bisect_right(self._times, at)
        self._times.insert(position, at)
        self._items.insert(position, item)
        if len(self._times) > 2 * _KEPT:
            del self._times[:_KEPT], self._items[:_KEPT]
            self._forgotten += _KEPT

    def time_of(self, number: int) -> float | None:
        position = max(0, number - self._forgotten)
        return self._times[position] if position < len(self._times) else None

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


class Visit(msgspec.Struct, eq=False, gc=False):
    """One request's stay at the engine, and how things stood when it went in."""

    sent_at: float
    model: str | None
    # Our own requests that were in there already, and the running numbers of what had happened.
    ahead: int
    visits_before: int
    departures_before: int
    behind_a_prefill: bool
    repeats_prefix: bool
    uncontended: bool = False
    waited_for_nobody: bool = False
    # Its prefill with no other prompt in the batch, or None until that has been learned.
    predicted_prefill: float | None = None
    # For a stream whose wait could be told from its prefill, once it has had a token.
    wait: float | None = None
    left_at: float = math.inf


class Gauges(NamedTuple):
    waiting: float
    running: float | None
    ours: int
    queue_seconds: float | None
    queued_requests: float | None


class EngineTraffic:
    def __init__(self) -> None:
        self.inside = 0
        self.visits = 0
        self.awaiting_first_token: set[Visit] = set()
        self.departures: History[None] = History()
        # By the time of the first token, and again by the time of going in.
        self.first_tokens: History[Visit] = History()
        self.streams: History[Visit] = History()
        self.gauges: History[Gauges] = History()

    def enter(self, now: float, model: str | None, *, stream: bool, repeats_prefix: bool) -> Visit:
        visit = Visit(
            sent_at=now,
            model=model,
            ahead=self.inside,
            visits_before=self.visits,
            departures_before=self.departures.count,
            behind_a_prefill=bool(self.awaiting_first_token),
            repeats_prefix=repeats_prefix,
        )
        self.inside += 1
        self.visits += 1
        if stream:
            self.awaiting_first_token.add(visit)
            self.streams.add(now, visit)
        return visit

    def first_token(self, visit: Visit, at: float) -> None:
        self.awaiting_first_token.discard(visit)
        self.first_tokens.add(at, visit)

    def leave(self, visit: Visit, at: float, *, freed_a_place: bool) -> None:
        self.inside -= 1
        visit.left_at = at
        self.awaiting_first_token.discard(visit)
        if freed_a_place:
            self.departures.add(at, None)
