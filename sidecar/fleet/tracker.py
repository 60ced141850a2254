"""The tracker of a sidecar in a fleet. Like the plain one, it has no I/O and no clock."""

import functools
from collections.abc import Mapping, Sequence

from sidecar.config import Config
from sidecar.fleet.lineages import SharedJudge, SharedLineage
from sidecar.fleet.lookup import Found, Lookup
from sidecar.fleet.outbox import Outbox
from sidecar.fleet.sealing import unseal
from sidecar.fleet.tasks import SharedTasks
from sidecar.ledger.hints import caller_of
from sidecar.ledger.keyed import KeyedTracker
from sidecar.ledger.lineage import Lineage
from sidecar.ledger.retry_signals import RetrySignals, read_retry_signals
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Arrival
from sidecar.observers import Incident, Observer
from sidecar.record import Link, Record
from sidecar.state import Hasher
from sidecar.stream.usage import Usage


class FleetTracker(KeyedTracker):
    tasks: SharedTasks
    _judge: SharedJudge

    def __init__(
        self, config: Config, observer: Observer, gap_edges: Sequence[float], hasher: Hasher
    ) -> None:
        super().__init__(config, observer, gap_edges, hasher)
        self.outbox = outbox = Outbox(config.limits.max_fleet_queue)
        self.tasks = SharedTasks(config, observer, hasher, outbox)
        self._judge = SharedJudge(config, observer, hasher, outbox, self._recent)
        self._unplaced: dict[Timeline, Lookup] = {}

    def arrive(self, arrival: Arrival) -> Timeline:
        self._expire_lineages(arrival.arrived_at)
        timeline, headers = self._new_timeline(arrival), arrival.headers
        caller = caller_of(headers, self._hasher)
        signals = read_retry_signals(headers, caller, arrival.path, arrival.body, self._hasher)
        lookup = Lookup(self._hasher, timeline, caller, signals, self._looked_up)
        if self.outbox.send(lookup):
            self._hold(timeline, lookup)
            # The queue orders by this, and cannot wait for the store.
            known, link = self._lineages.find(caller, signals, timeline.arrived_at)
            own = timeline.hints.deadline_from(timeline.arrived_at)
            timeline.deadline_at = known.deadline_at if known and link is not Link.REPEATED else own
            if not known and not signals.claims_retry:
                root = _lineage(signals, caller, timeline)
                root.deadline_at, root.attempts = own, 1
                root.ids, root.in_flight = {timeline.id: None}, [timeline]
                lookup.as_root = SharedLineage(self._judge, root).question
        else:
            self._enter(timeline, self._join_alone(lookup), arrival.uploaded_at)
        if timeline.hints.warnings:
            self._observer.incident(Incident.IGNORED_HEADER, len(timeline.hints.warnings))
        return timeline

    def repeat(
        self, earlier: Timeline, link: Link, headers: Mapping[str, str], now: float
    ) -> Timeline:
        lookup = self._unplaced.get(earlier)
        if lookup is None:
            return super().repeat(earlier, link, headers, now)
        timeline = self._next_attempt(earlier, headers, now)
        timeline.link, timeline.parent_id = link, earlier.id
        self._hold(timeline, lookup)

        def place() -> None:
            lineage = self._groups[earlier][0]
            self._lineages.repeat(lineage, timeline, earlier, link)
            self._place(timeline, lineage, now)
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
            self._lineages.forget(lineage)
        return record

    def noticed(self, notice: str, now: float) -> None:
        """Another replica has taken over the lineage of this request, or has ended this task."""
        kind, _, subject = notice.partition(":")
        if kind == "task":
            self.tasks.ended_elsewhere(subject, now)
        elif lineage := self._lineages.holding(unseal(self._hasher, "id", subject, str)):
            self._judge.share(lineage).taken_over = True
            if not lineage.in_flight:
                self._lineages.forget(lineage)

    def publish_all(self) -> None:
        """The store is back, and may have lost everything."""
        for lineage in self._lineages.joinable():
            self._judge.share(lineage).publish()
        self.tasks.publish_all()

    def _enter(self, timeline: Timeline, lineage: Lineage, now: float) -> None:
        self._judge.share(lineage).take_back({})
        super()._enter(timeline, lineage, now)
        self._judge.share(lineage).publish()

    def _hold(self, timeline: Timeline, lookup: Lookup) -> None:
        """In flight, in a lineage with no targets, so that nothing is judged on a guess."""
        timeline.root_id = lookup.timeline.id
        unjudged = _lineage(lookup.signals, lookup.caller, timeline)
        self.in_flight[timeline.id], self._groups[timeline] = timeline, (unjudged, None)
        self._unplaced[timeline] = lookup
        self._note_keys(timeline, unjudged)
        self._observer.request_arrived(timeline.record())

    def _looked_up(self, lookup: Lookup, now: float) -> None:
        timeline, found = lookup.timeline, lookup.found
        lineage = self._join_found(lookup, found) if found else self._join_alone(lookup)
        self._judge.share(lineage).take_back(found.verdicts if found else {})
        self._place(timeline, lineage, timeline.uploaded_at)
        if timeline.link or not lookup.as_root:
            self._judge.share(lineage).publish()
        if timeline.link:
            self._observer.request_linked(timeline.record())
        for step in lookup.held:
            step()
        self._judge.review(lineage, now)

    def _place(self, timeline: Timeline, lineage: Lineage, arrived: float) -> None:
        del self._unplaced[timeline]
        name = timeline.hints.task
        task = self.tasks.call_began(lineage.caller, name, timeline, arrived) if name else None
        self._groups[timeline] = lineage, task

    def _join_alone(self, lookup: Lookup) -> Lineage:
        timeline, signals = lookup.timeline, lookup.signals
        repeated = lookup.repeats_completed or self._has_completed(signals.retry_of)
        lineage = self._lineages.join(timeline, lookup.caller, signals, repeats_completed=repeated)
        if lineage.root_id == timeline.id:
            self._judge.begin(lineage)
        return lineage

    def _join_found(self, lookup: Lookup, found: Found) -> Lineage:
        timeline, signals, root = lookup.timeline, lookup.signals, found.root
        lineage = self._lineages.holding(found.latest_id) or self._lineages.holding(root.id)
        if lineage is None or lineage.root_id != root.id:
            lineage = _lineage(signals, lookup.caller, timeline)
            lineage.root_id, lineage.unmatched = root.id, root.unmatched
            lineage.submitted_at, lineage.deadline_at = root.submitted_at, root.deadline_at
            lineage.deadline_is_trusted = root.deadline_is_trusted
            # Replicas differ while a new config rolls out.
            if root.class_name in self._config.classes:
                lineage.class_name = root.class_name
            self._judge.begin(lineage)
        named = signals.retry_of if found.link is Link.HEADER else None
        signals.idempotency_key = signals.idempotency_key or found.idempotency_key
        self._lineages.adopt(
            lineage, timeline, signals, named or found.latest_id, found.attempts, found.link
        )
        return lineage


def _lineage(signals: RetrySignals, caller: str, timeline: Timeline) -> Lineage:
    return Lineage(
        root_id=timeline.root_id,
        caller=caller,
        class_name=timeline.class_name,
        submitted_at=timeline.submitted_at,
        deadline_at=None,
        deadline_is_trusted=timeline.hints.trusted,
        unmatched=False,
        signals=signals,
    )
