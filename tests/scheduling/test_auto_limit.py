"""`auto` before an engine with a fixed number of slots, on simulated time, with endless demand."""

import heapq
import random
from collections import deque

import pytest

from sidecar.scheduling.scheduler import Scheduler
from sidecar.scheduling.ticket import Ticket
from tests.scheduling.desk import config


class Flood:
    def __init__(self, signal, demand=1000, **settings):
        self.scheduler = Scheduler(config("auto", max_wait="1d", **settings))
        self.replica = self.scheduler.replicas.by_name["a"]
        self._signal, self._demand = signal, demand
        self._random, self._step = random.Random(1), 0
        self._waiting, self._running = deque(), []

    def run(self, slots, seconds):
        """The share of the slots that was busy, and the engine's mean queue."""
        busy = queued = 0
        for _ in range(seconds * 20):
            self._step += 1
            self._advance(slots, self._step / 20)
            busy, queued = busy + len(self._running), queued + len(self._waiting)
        return busy / slots / seconds / 20, queued / seconds / 20

    def _advance(self, slots, now):
        scheduler, running = self.scheduler, self._running
        while running and running[0][0] <= now:
            _, _, wait, ticket = heapq.heappop(running)
            scheduler.release(
                ticket, now, served=True, engine_wait=wait if self._signal == "waits" else None
            )
        while scheduler.queued + self.replica.running < self._demand:
            scheduler.submit(Ticket(class_name="batch", arrived_at=now, queued_at=now))
        self._waiting += (decision.ticket for decision in scheduler.decide(now))
        while self._waiting and len(running) < slots:
            ticket, end = self._waiting.popleft(), now + self._random.uniform(1, 5)
            heapq.heappush(running, (end, ticket.serial, now - ticket.started_at, ticket))
            if self._signal == "streams":
                scheduler.replicas.first_token(ticket, now)
        if self._signal == "gauges" and self._step % 40 == 0:
            self.replica.auto.gauges(self.replica.running, len(self._waiting), len(running), now)


@pytest.mark.parametrize("signal", ["gauges", "waits", "streams"])
@pytest.mark.parametrize("sizes", [(1, 3), (2, 64, 16), (200, 4)], ids=str)
def test_it_keeps_the_engine_busy_and_its_queue_short_as_the_size_changes(sizes, signal):
    flood = Flood(signal)
    for slots in sizes:
        flood.run(slots, 300 if slots < 8 else 120)
        busy, queued = flood.run(slots, 120)
        assert busy > 0.95
        assert queued < max(1, 0.12 * slots)


def test_it_does_not_climb_while_nothing_shows_that_more_would_fit():
    flood = Flood("gauges", demand=3)
    flood.run(64, 60)
    assert flood.replica.limit == 4


def test_it_stays_in_its_range_and_leaves_a_slot_unreserved():
    flood = Flood("gauges", auto={"max": 10}, classes={"interactive": {"reserved_slots": 2}})
    flood.run(64, 60)
    assert flood.replica.limit == 10
    flood.run(6, 60)
    assert flood.run(6, 120)[0] < 0.75, "most of the time, the reserved slots are really free"
    assert flood.run(1, 60)[0] >= 1
    assert flood.replica.limit >= 3


def test_streams_find_a_large_engines_size_within_a_second():
    flood = Flood("streams")
    flood.run(200, 1)
    assert 200 <= flood.replica.limit <= 512


def test_with_no_signal_it_stays_where_it_started():
    flood = Flood(None)
    flood.run(64, 60)
    assert flood.replica.limit == 4
