"""The queues of every lane and class: which may take a slot, and which loses a place."""

import math

from sidecar.scheduling.class_queue import ClassQueue
from sidecar.scheduling.hold_times import HoldTimes
from sidecar.scheduling.lane_queue import Lane, LaneQueue
from sidecar.scheduling.replicas import ReplicaSet
from sidecar.scheduling.team_limits import TeamLimits
from sidecar.scheduling.ticket import Upstreams

# Past this many, those with no request are dropped.
_KEPT_LANES = 64


class Lanes:
    def __init__(self, replicas: ReplicaSet, teams: TeamLimits, holds: HoldTimes) -> None:
        self.queues: dict[tuple[str, Upstreams], LaneQueue] = {}
        self._replicas, self._teams = replicas, teams
        self._lanes: dict[Upstreams, Lane] = {None: Lane(None, holds)}
        self._reserving: list[ClassQueue] = []
        self._fair = True

    def configure(self, classes: list[ClassQueue], *, fair: bool) -> None:
        """Nothing may be waiting."""
        self._fair = fair
        self._reserving = [each for each in classes if each.settings.reserved_slots]
        for of_class in classes:
            self.queue(of_class, None)
        for queue in self.queues.values():
            queue.configure(fair=fair)

    def queue(self, of_class: ClassQueue, upstreams: Upstreams) -> LaneQueue:
        if (queue := self.queues.get((of_class.name, upstreams))) is None:
            lane = self._lanes.get(upstreams) or self._add_lane(upstreams)
            queue = self.queues[of_class.name, upstreams] = LaneQueue(of_class, lane, self._teams)
            queue.configure(fair=self._fair)
        return queue

    def beside(self, lane: Lane) -> list[LaneQueue]:
        """The queues that want some of the same slots, with the lane's own."""
        return [queue for queue in self.queues.values() if queue.lane.overlaps(lane)]

    def has_room(self, queue: LaneQueue) -> bool:
        """Whether a slot is free that the class's cap and the others' reserves let it take."""
        of_class = queue.of_class
        if of_class.running >= (of_class.settings.max_slots or math.inf):
            return False
        is_bound = self._reserving and not self._unused_reserve(of_class, queue.lane)
        kept = self._kept_from(queue) if is_bound else 0
        return self._replicas.has_free(queue.lane.upstreams, kept)

    def slots_open_to(self, queue: LaneQueue) -> float:
        capacity = self._replicas.capacity(queue.lane.upstreams)
        own = min(capacity, queue.of_class.settings.reserved_slots)
        return max(capacity - self._kept_from(queue), own)

    def share_within(self, lane: Lane, other: Lane) -> float:
        """How much of the other lane's work falls on this one's upstreams."""
        if lane is other or lane.upstreams is None:
            return 1.0
        theirs = self._replicas.usable(other.upstreams)
        return sum(each.name in lane.upstreams for each in theirs) / (len(theirs) or 1)

    def first_to_shed(self, *, by_bytes: bool) -> LaneQueue:
        """The lowest class among those that want the slots of the lane with the most waiting."""
        sizes: dict[Lane, int] = {}
        for queue in self.queues.values():
            if queue.waiting:
                size = queue.bytes if by_bytes else len(queue.waiting)
                sizes[queue.lane] = sizes.get(queue.lane, 0) + size
        return min(
            (queue for queue in self.beside(max(sizes, key=sizes.__getitem__)) if queue.waiting),
            key=lambda queue: (queue.of_class.settings.priority, -len(queue.waiting)),
        )

    def _kept_from(self, queue: LaneQueue) -> float:
        lane, others = queue.lane, (each for each in self._reserving if each is not queue.of_class)
        kept = sum(self._unused_reserve(each, lane) for each in others)
        if not kept or lane.upstreams is None:
            return kept
        # The config's check counts the slots of all upstreams, and one model may have far fewer.
        return min(kept, max(0, self._replicas.capacity(lane.upstreams) - 1))

    def _unused_reserve(self, of_class: ClassQueue, lane: Lane) -> int:
        running = of_class.running
        if lane.upstreams is not None:
            running = sum(q.running for q in self.beside(lane) if q.of_class is of_class)
        return max(0, of_class.settings.reserved_slots - running)

    def _add_lane(self, upstreams: Upstreams) -> Lane:
        if len(self._lanes) >= _KEPT_LANES:
            used = {q.lane.upstreams for q in self.queues.values() if q.waiting or q.running}
            used.add(None)
            self._lanes = {key: lane for key, lane in self._lanes.items() if key in used}
            self.queues = {key: queue for key, queue in self.queues.items() if key[1] in used}
        lane = self._lanes[upstreams] = Lane(upstreams, HoldTimes())
        return lane
