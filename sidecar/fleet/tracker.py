"""The tracker of a sidecar in a fleet. Like the plain one, it has no I/O and no clock."""

import functools
from collections.abc import Mapping, Sequence

from sidecar.config import Config
from sidecar.fleet.lineages import SharedJudge, SharedLineage
from sidecar.fleet.lookup import Found, Lookup
from sidecar.fleet.outbox import Outbox
from sidecar.fleet.sealing import unseal
from sidecar.fleet.tasks import SharedTasks
from sidecar.ledger.keyed import KeyedTracker
from sidecar.ledger.lineage import Lineage, RetrySignals
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Faults, Observer
from sidecar.record import Hasher, Link, Record
from sidecar.stream.reply import Usage


class FleetTracker(KeyedTracker):
    tasks: SharedTasks
    _judge: SharedJudge

    def __init__(
        self,
        config: Config,
        observer: Observer,
        gap_edges: Sequence[float],
        hasher: Hasher,
        faults: Faults,
    ) -> None:
        super().__init__(config, observer, gap_edges, hasher, faults)
        self.outbox = outbox = Outbox(config.limits.max_fleet_queue)
        self.tasks = SharedTasks(config, observer, hasher, outbox)
        self._judge = SharedJudge(config, observer, hasher, outbox, self.recent)
        self._judge.on_time = self._on_time
        self._unplaced: dict[Timeline, Lookup] = {}

    def repeat(
        self, earlier: Timeline, link: Link, headers: Mapping[str, str], now: float
    ) -> Timeline:
        lookup = self._unplaced.get(earlier)
        if lookup is None:
            return super().repeat(earlier, link, headers, now)
        timeline = self._next_attempt(earlier, headers, now)
        timeline.await_lineage(lookup.timeline.id, None, earlier.id, link)
        self._hold(timeline, lookup)

        def place() -> None:
            lineage = self._groups[earlier][0]
            self.lineages.repeat(lineage, timeline, earlier.id, link)
            self._release(timeline, lineage)
            self._judge.share(lineage).publish()

        lookup.held.append(place)
        return timeline

    def close(
        self, timeline: Timeline, counted: Usage | None = None, own_delay: float = 0.0
    ) -> Record:
        """One that is still being looked up stays in flight until then. Its client has gone on."""
        if lookup := self._unplaced.get(timeline):
            lookup.held.append(functools.partial(self.close, timeline, counted))
            return timeline.record(counted)
        lineage = self._groups[timeline][0]
        shared = self._judge.share(lineage)
        if shared.taken_over:
            self.tasks.handed_over(self._groups[timeline][1], timeline)
        record = super().close(timeline, counted, own_delay)
        shared.publish()
        if shared.taken_over and not lineage.in_flight:
            self._forget(lineage)
        return record

    def noticed(self, notice: str, now: float) -> None:
        """Another replica has taken over the lineage of this request, or has ended this task."""
        kind, _, subject = notice.partition(":")
        if kind == "task":
            self.tasks.ended_elsewhere(subject, now)
        elif lineage := self.lineages.holding(unseal(self._hasher, "id", subject, str)):
            self._judge.share(lineage).taken_over = True
            if not lineage.in_flight:
                self._forget(lineage)

    def publish_all(self) -> None:
        """The store is back, and may have lost everything."""
        for lineage in self.lineages.joinable():
            self._judge.share(lineage).publish()
        self.tasks.publish_all()

    def _forget(self, lineage: Lineage) -> None:
        self.lineages.forget(lineage)
        self._closed(lineage)

    def _place(self, timeline: Timeline, caller: str, signals: RetrySignals) -> None:
        lookup = Lookup(self._hasher, timeline, caller, signals, self._looked_up)
        if not self.outbox.send(lookup):
            super()._place(timeline, caller, signals)
            return
        self._expire_lineages(timeline.arrived_at)
        # The queue orders by the deadline, and cannot wait for the store.
        deadline_at = timeline.own_deadline_at
        if known := self.lineages.find(caller, signals, timeline.arrived_at):
            deadline_at = timeline.deadline_in_queue(known[1], known[0].deadline_at)
        if not (known or signals.claims_retry):
            root = Lineage.of(timeline, caller, signals)
            root.attempts, root.ids, root.in_flight = 1, {timeline.id: None}, [timeline]
            lookup.as_root = SharedLineage(self._judge, root).question
        timeline.await_lineage(timeline.id, deadline_at)
        self._hold(timeline, lookup)

    def _enter(self, timeline: Timeline, lineage: Lineage) -> None:
        self._judge.share(lineage).take_back({})
        super()._enter(timeline, lineage)
        self._judge.share(lineage).publish()

    def _hold(self, timeline: Timeline, lookup: Lookup) -> None:
        """In flight, in a lineage with no targets, so that nothing is judged on a guess."""
        unjudged = Lineage.of(timeline, lookup.caller, lookup.signals)
        unjudged.deadline_at = None
        self.in_flight[timeline.id], self._groups[timeline] = timeline, (unjudged, None)
        self._unplaced[timeline] = lookup
        self._arrived(timeline, unjudged)

    def _looked_up(self, lookup: Lookup, now: float) -> None:
        timeline, found = lookup.timeline, lookup.found
        lineage = self._join_found(lookup, found) if found else self._join_alone(lookup)
        self._judge.share(lineage).take_back(found.verdicts if found else {})
        self._release(timeline, lineage)
        if timeline.link or not lookup.as_root:
            self._judge.share(lineage).publish()
        if timeline.link:
            self._observer.request_linked(timeline.class_name, timeline.link)
        for step in lookup.held:
            step()
        self._judge.review(lineage, now)

    def _release(self, timeline: Timeline, lineage: Lineage) -> None:
        del self._unplaced[timeline]
        self._join_task(timeline, lineage)

    def _join_alone(self, lookup: Lookup) -> Lineage:
        timeline, signals = lookup.timeline, lookup.signals
        repeated = lookup.repeats_completed or self._has_completed(signals.retry_of)
        return self._link(timeline, lookup.caller, signals, repeated)

    def _join_found(self, lookup: Lookup, found: Found) -> Lineage:
        timeline, signals, root = lookup.timeline, lookup.signals, found.root
        lineage = self.lineages.holding(found.latest_id) or self.lineages.holding(root.id)
        if lineage is None or lineage.root_id != root.id:
            lineage = Lineage.of(timeline, lookup.caller, signals)
            lineage.root_id, lineage.unmatched = root.id, root.unmatched
            lineage.submitted_at, lineage.deadline_at = root.submitted_at, root.deadline_at
            lineage.deadline_is_trusted = root.deadline_is_trusted
            # Replicas differ while a new config rolls out.
            if root.class_name in self._config.classes:
                lineage.class_name = root.class_name
            self._judge.begin(lineage)
        signals.idempotency_key = signals.idempotency_key or found.idempotency_key
        # Another replica has counted the earlier attempts' waiting, by an amount unknown here.
        if found.latest_id not in lineage.ids:
            lineage.counted_wait = timeline.arrived_at - lineage.submitted_at
        lineage.attempts = max(found.attempts, lineage.attempts)
        self.lineages.join(timeline, signals, lineage, found.link, found.latest_id)
        return lineage
