"""Finds the limit that keeps an engine busy, and its own queue near empty.

A queue inside the engine shows how many it can run: those sent, less those waiting. The limit goes
there and rests. No queue shows nothing, so from time to time one more is tried, and the step
doubles for as long as no queue forms.
"""

import math

from sidecar.config.schema import AutoRange

# A large engine always has a few waiting for its next step.
_HEADROOM = 0.05
_REST_ROUNDS = 5
_FEWEST_IN_ROUND = 4
# Less than this before work begins is the engine's overhead, not its queue.
_NOT_A_WAIT = 0.02
# While the engine's own gauges are this fresh, the requests' waits are not needed.
_GAUGES_FRESH_FOR = 15.0


class AutoLimit:
    def __init__(self, bounds: AutoRange) -> None:
        self.limit = bounds.start
        self._step = bounds.start
        self._rest = 0
        self._gauges_at = -math.inf
        self._queue_seen = False
        # The limit before the step that is on trial.
        self._proven = 0
        self._round_began_at = -math.inf
        self._count = self._levels = self._peak = 0
        self._waited = self._held = 0.0
        self.bound(bounds, 0)

    def bound(self, bounds: AutoRange, reserved: int) -> None:
        self._most, self._reserved = bounds.most, reserved
        # With every slot reserved, the other classes could never show that more would fit.
        self._least = min(max(bounds.least, reserved + 1), self._most)
        self.limit = min(max(self.limit, self._least), self._most)

    def gauges(self, sent: int, waiting: float, running: float | None, now: float) -> None:
        """The engine's own count of its queue, read while `sent` of ours were in it."""
        self._gauges_at = now
        if sent > self.limit and waiting <= sent - self.limit:
            return  # What a higher limit let in has yet to leave.
        # One reading may catch a burst between two steps. A trial's queue is no such accident.
        if waiting and not (self._queue_seen or self._on_trial):
            self._queue_seen = True
            return
        self._queue_seen = False
        working = sent - waiting if running is None else running
        self._judge(working, waiting, sent, now)

    def finished(self, level: int, started_at: float, wait: float, now: float) -> None:
        """A request that started as one of `level`, and waited this long inside the engine."""
        if now - self._gauges_at < _GAUGES_FRESH_FOR or started_at < self._round_began_at:
            return
        self._count += 1
        self._levels += level
        self._waited += wait if wait > _NOT_A_WAIT else 0.0
        self._held += now - started_at
        self._peak = max(self._peak, level)
        swamped = self._waited > self._held / 2
        if self._count >= max(_FEWEST_IN_ROUND, 0 if swamped else self.limit) and self._held > 0:
            # By Little's law, the share of time spent waiting is the share that is waiting.
            sent = self._levels / self._count
            waiting = sent * self._waited / self._held
            self._judge(sent - waiting, waiting, self._peak, now)

    @property
    def _on_trial(self) -> bool:
        return self._step > 1

    def _judge(self, working: float, waiting: float, peak: int, now: float) -> None:
        limit = self.limit
        unused = max(0, limit - peak)
        if waiting >= max(0.5, 2 * _HEADROOM * working):
            fits = round(working) + math.floor(working * _HEADROOM)
            # To no less than a quarter, so that one odd round cannot empty the engine.
            limit = min(limit, max(fits, self._proven, limit // 4))
            self._step, self._rest, self._proven = 1, _REST_ROUNDS, 0
        elif unused > self._reserved or waiting >= max(0.5, _HEADROOM * working / 2):
            self._step, self._proven = 1, 0
        elif self._rest:
            self._rest -= 1
        else:
            self._proven = peak
            limit += min(self._step, limit) + unused
            self._step = min(2 * self._step, limit)
        limit = min(max(limit, self._least), self._most)
        self._begin_round(self._round_began_at if limit == self.limit else now)
        self.limit = limit

    def _begin_round(self, at: float) -> None:
        self._round_began_at = at
        self._count = self._levels = self._peak = 0
        self._waited = self._held = 0.0
