"""Simulates a task: each call follows those that it waited for, after the gap in the trace."""

import functools
import heapq
from collections.abc import Callable

from sidecar.planning.simulate.events import Events
from sidecar.planning.simulate.request import Row

Make = Callable[[Row, Callable[[bool], None]], None]


class TaskRun:
    """As in `replay`, a call that fails for good keeps those that wait for it from being made."""

    def __init__(
        self, rows: list[Row], events: Events, make: Make, drop: Callable[[list[Row]], None]
    ) -> None:
        self._rows, self._events, self._make, self._drop = rows, events, make, drop
        self._next = 0
        self._due = events.now
        # Calls already made, by when they ended in the trace.
        self._made: list[tuple[float, int]] = []
        # Those that have ended here: when, or None if they failed.
        self._ended: dict[int, float | None] = {}
        self._awaited: set[int] = set()
        self._gap_s = 0.0
        self._make_next(None)

    def _make_next(self, _: None) -> None:
        place, row = self._next, self._rows[self._next]
        self._next, self._due = place + 1, self._events.now
        heapq.heappush(self._made, (row.ended_s, place))
        self._make(row, functools.partial(self._call_ended, place))
        if self._next == len(self._rows):
            return
        made_s, since = self._rows[self._next].made_s, row.made_s
        awaited = []
        while self._made and self._made[0][0] <= made_s:
            since, earlier = heapq.heappop(self._made)
            awaited.append(earlier)
        self._gap_s = made_s - since
        self._awaited = set(awaited)
        if not awaited:
            self._events.at(self._due + self._gap_s, self._make_next, None)
        for earlier in awaited:
            if earlier in self._ended:
                self._take_note(earlier)

    def _call_ended(self, place: int, completed: bool) -> None:
        self._ended[place] = self._events.now if completed else None
        self._take_note(place)

    def _take_note(self, place: int) -> None:
        if place not in self._awaited:
            return
        self._awaited.remove(place)
        if (ended_at := self._ended.pop(place)) is None:
            self._awaited.clear()
            self._drop(self._rows[self._next :])
            return
        self._due = max(self._due, ended_at + self._gap_s)
        if not self._awaited:
            self._events.at(self._due, self._make_next, None)
