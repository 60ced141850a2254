"""Finds the limit that keeps an engine busy, and its own queue near empty.

A queue inside the engine shows how many it can run: those sent, less those waiting. The limit goes
there and rests. No queue shows nothing, so from time to time one more is tried, and the step
doubles for as long as no queue forms.
"""

import math
from dataclasses import dataclass

from sidecar.config.schema import AutoRange
from sidecar.scheduling.ticket import Ticket

# A large engine always has a few waiting for its next step.
_HEADROOM = 0.05
# A rest lasts for this many requests, or twice the limit, but for no longer than this.
_REST_REQUESTS, _REST_SECONDS = 12, 30.0
_FEWEST_IN_ROUND = 4
# Less than this before work begins is the engine's overhead, not its queue.
_NOT_A_WAIT = 0.02
# While the engine's own gauges are this fresh, the requests' waits are not needed.
_GAUGES_FRESH_FOR = 15.0


@dataclass(slots=True)
class _LimitTrial:
    """The requests that have ended under one limit."""

    count: int = 0
    levels: int = 0
    peak: int = 0
    waited: float = 0.0
    held: float = 0.0


class AutoLimit:
    def __init__(self, bounds: AutoRange) -> None:
        self.limit = self._step = bounds.start
        # While a limit is on trial: the one before it, and how many were seen to run under that.
        self._before, self._proven = bounds.start, 0
        self._rest_requests, self._rest_until = 0, -math.inf
        self._changed_at = self._gauges_at = -math.inf
        self._queue_seen = False
        self._round = _LimitTrial()
        # The least time to first token, by the bit length of the prompt's size.
        self._quickest: dict[int, float] = {}
        self.bound(bounds, 0)

    def bound(self, bounds: AutoRange, reserved: int) -> None:
        self._most, self._reserved = bounds.most, reserved
        # With every slot reserved, the other classes could never show that more would fit.
        self._least = min(max(bounds.least, reserved + 1), self._most)
        self.limit = min(max(self.limit, self._least), self._most)

    @property
    def proven(self) -> int:
        """The limit, without what is only on trial."""
        return min(self._before or self.limit, self.limit)

    def restore(self, limit: int, now: float) -> None:
        """Goes on from an earlier sidecar's limit, in small steps."""
        self._change(limit, now)
        self._step, self._before, self._proven = 1, 0, 0

    def streaming(self, count: int, now: float) -> None:
        """Streams that have had a token are surely running, so a trial need not wait for more."""
        if self._before and count >= (self._before + self.limit) / 2:
            self._try_more(count, 0, now)

    def gauges(self, sent: int, waiting: float, running: float | None, now: float) -> None:
        """The engine's own count of its queue, read while `sent` of ours were in it."""
        self._gauges_at = now
        if sent > self.limit and waiting <= sent - self.limit:
            return  # What a higher limit let in has yet to leave.
        # One reading may catch a burst between two steps. A trial's queue is no such accident.
        if waiting and not (self._queue_seen or self._before):
            self._queue_seen = True
            return
        self._queue_seen = False
        self._judge(sent - waiting if running is None else running, waiting, sent, now)

    def finished(self, ticket: Ticket, wait: float | None, sent: int, now: float) -> None:
        """A request was served, as one of `sent`, after this wait inside the engine if known."""
        wait = self._beyond_the_quickest(ticket) if wait is None else wait
        if ticket.started_at < self._changed_at:
            return
        if wait is not None and now - self._gauges_at >= _GAUGES_FRESH_FOR:
            self._count(ticket, wait, now)
        if self._rest_requests == 1 and self.limit - self._reserved <= sent <= self.limit:
            self._try_more(sent, self.limit - sent, now)
        self._rest_requests = max(0, self._rest_requests - 1)

    def _beyond_the_quickest(self, ticket: Ticket) -> float | None:
        """For a stream whose prefill is not known, as in a flood that leaves no request alone."""
        if ticket.first_token_at is None:
            return None
        seconds, size = ticket.first_token_at - ticket.started_at, ticket.input_tokens.bit_length()
        self._quickest[size] = min(seconds, self._quickest.get(size, seconds))
        return seconds - min(least for other, least in self._quickest.items() if other >= size)

    def _count(self, ticket: Ticket, wait: float, now: float) -> None:
        so_far = self._round
        so_far.count += 1
        so_far.levels += ticket.level
        so_far.peak = max(so_far.peak, ticket.level)
        so_far.waited += wait if wait > _NOT_A_WAIT else 0.0
        so_far.held += now - ticket.started_at
        swamped = so_far.waited > so_far.held / 2
        if so_far.held and so_far.count >= max(_FEWEST_IN_ROUND, 0 if swamped else self.limit):
            # By Little's law, the share of time spent waiting is the share that is waiting.
            sent = so_far.levels / so_far.count
            waiting = sent * so_far.waited / so_far.held
            self._judge(sent - waiting, waiting, so_far.peak, now)

    def _judge(self, working: float, waiting: float, peak: int, now: float) -> None:
        self._round, unused = _LimitTrial(), max(0, self.limit - peak)
        if waiting >= max(0.5, 2 * _HEADROOM * working):
            fits = round(working) + math.floor(working * _HEADROOM)
            # To no less than a quarter, so that one odd round cannot empty the engine.
            self._change(min(self.limit, max(fits, self._proven, self.limit // 4)), now)
            self._step, self._before, self._proven = 1, 0, 0
            self._rest_requests = max(_REST_REQUESTS, 2 * self.limit)
            self._rest_until = now + _REST_SECONDS
        elif waiting >= max(0.5, _HEADROOM * working / 2):
            self._step, self._before, self._proven = 1, 0, 0
        elif unused > self._reserved:
            self._proven = 0
        elif not self._rest_requests or now >= self._rest_until:
            self._try_more(peak, unused, now)

    def _try_more(self, proven: int, unused: int, now: float) -> None:
        """Idle reserved slots are added too, or the trial would send the engine no more."""
        self._before, self._proven, self._rest_requests = self.limit, proven, 0
        self._change(self.limit + min(self._step, self.limit) + unused, now)
        self._step = min(2 * self._step, self.limit)

    def _change(self, limit: int, now: float) -> None:
        limit = min(max(limit, self._least), self._most)
        if limit != self.limit:
            self.limit, self._changed_at, self._round = limit, now, _LimitTrial()
