"""Holds every request from arrival to end. Arrivals = ended + in flight, after every call."""

import heapq
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from sidecar.config import Config
from sidecar.observers import Detail, Incident, Observer
from sidecar.record import Record, rfc3339
from sidecar.stream.reply import Reply
from sidecar.stream.routes import Inference
from sidecar.stream.usage import Usage
from sidecar.tracking.classes import Classifier
from sidecar.tracking.hints import read_hints
from sidecar.tracking.models import Models
from sidecar.tracking.recent import RecentRecords
from sidecar.tracking.timeline import Timeline


@dataclass(slots=True, kw_only=True)
class Arrival:
    inference: Inference
    path: str
    # Looked up by lower-case name.
    headers: Mapping[str, str]
    trusted: bool
    wall: float
    arrived_at: float
    uploaded_at: float


class Tracker:
    def __init__(self, config: Config, observer: Observer, gap_edges: Sequence[float] = ()) -> None:
        self.models = Models(config.models, config.limits.max_models * 8)
        self.in_flight: dict[str, Timeline] = {}
        self._config = config
        self._observer = observer
        self._gap_edges = gap_edges
        self._classifier = Classifier(config)
        self._recent = RecentRecords(config.limits.recent_requests)

    def arrive(self, arrival: Arrival) -> Timeline:
        route, ask = arrival.inference.route, arrival.inference.ask
        hints = read_hints(arrival.headers, trusted=arrival.trusted, wall=arrival.wall)
        has_tokenizer = self.models.settings(ask.model).tokenizer is not None
        timeline = Timeline(
            id=secrets.token_hex(16),
            route=route,
            class_name=self._classifier.choose(arrival.path, ask, arrival.headers, hints),
            hints=hints,
            reply=Reply(
                ask,
                self.models.thinking(ask.model, route.path),
                self._gap_edges,
                keep_characters=self._config.limits.max_parse_bytes if has_tokenizer else 0,
            ),
            arrived_wall=arrival.wall,
            submitted_at=arrival.arrived_at - hints.front_proxy_delay,
            arrived_at=arrival.arrived_at,
            uploaded_at=arrival.uploaded_at,
        )
        record = timeline.record()
        self.in_flight[timeline.id] = timeline
        self._observer.request_arrived(record)
        if hints.warnings:
            self._observer.incident(Incident.IGNORED_HEADER, len(hints.warnings))
        return timeline

    def close(self, timeline: Timeline, counted: Usage | None = None) -> Record:
        """Take an ended timeline out of flight, and tell the observers."""
        reply, pace = timeline.reply, timeline.reply.pace
        del self.in_flight[timeline.id]
        record = timeline.record(counted)
        self._recent.add(record)
        self.models.learn(reply, timeline.route.path)
        self._observer.request_ended(record, Detail(pace.events, pace.gap_counts, pace.gap_sum))
        if reply.skipped_events:
            self._observer.incident(Incident.SKIPPED_EVENT, reply.skipped_events)
        return record

    def find(self, request_id: str) -> Record | None:
        timeline = self.in_flight.get(request_id)
        return timeline.record() if timeline else self._recent.get(request_id)

    def newest(
        self, limit: int, class_name: str | None = None, outcome: str | None = None
    ) -> list[Record]:
        """Records in flight and ended, newest first. `outcome` may also be `in_flight`."""
        items: Iterable[Timeline | Record] = chain(self.in_flight.values(), self._recent)
        wanted = (
            item
            for item in items
            if class_name in (None, item.class_name)
            and outcome in (None, item.outcome or "in_flight")
        )
        newest = heapq.nlargest(limit, wanted, key=_received_at)
        return [item.record() if isinstance(item, Timeline) else item for item in newest]


def _received_at(item: Timeline | Record) -> str:
    return rfc3339(item.arrived_wall) if isinstance(item, Timeline) else item.received_at
