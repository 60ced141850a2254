"""What passes between the request path and the parts that watch it. `app.py` joins them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import msgspec

from sidecar.config.schema import Config, Engine
from sidecar.logs import fields
from sidecar.record import Event, Objective, Record, TaskRecord, Verdict

log = logging.getLogger(__name__)


@dataclass
class UpstreamStatus:
    """What is known of an upstream. A probe writes it, and everything else reads it."""

    name: str
    ready: bool = False
    # None until the upstream has answered; "unknown" once it has, as no engine that we know.
    engine: Engine | None = None
    version: str | None = None
    listed_models: frozenset[str] = frozenset()
    # What the engine last said of each model. Unlike the rest, it outlasts an outage.
    models: list[dict[str, Any]] = field(default_factory=list)


@dataclass(slots=True, frozen=True)
class Trace:
    """A request's place in a trace. Ids are lower-case hex."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    sampled: bool
    # What the upstream gets instead of the caller's. A `tracestate` of None is left out.
    traceparent: str
    tracestate: str | None


class Detail(msgspec.Struct):
    """What observers need of an ended request beyond its record."""

    output_events: int
    gap_counts: Sequence[int]
    gap_sum: float
    # What `gap_counts` was counted against. A reload may have added edges since.
    gap_edges: Sequence[float] = ()
    # The time of arrival, as in `received_at`, in seconds since the epoch.
    arrived_wall: float = 0.0
    ended_wall: float = 0.0
    # The engine took it on: it was neither unreachable nor refusing.
    served_by_engine: bool = False
    # Since submission, like the record's times. Unlike `final_s`, it is set for any outcome.
    last_output_s: float | None = None
    reasoning_seen: bool = False
    # Its lineage has missed an objective.
    late: bool = False
    trace: Trace | None = None
    previous_attempt: Trace | None = None


class Tracer(Protocol):
    def begin(self, traceparent: str | None, tracestate: str | None) -> Trace:
        """Called at arrival, with the caller's headers."""

    def keeps(self, record: Record, detail: Detail) -> bool:
        """Whether this ended request's spans will be exported, so that its id leads somewhere."""


class Sample(NamedTuple):
    # A metric of the catalogue, without the prefix. Every one of its labels must be given.
    name: str
    labels: Mapping[str, str]
    value: float


@dataclass(slots=True)
class Reading:
    """One round of a probe. It replaces all that the probe said before."""

    probe: str
    # None when there is nothing to probe, such as a GPU on a host that never had one.
    ok: bool | None
    duration: float
    samples: Sequence[Sample]
    # With no newer reading by then, the samples are withdrawn and the probe counts as failing.
    valid_for: float
    # For the engine probe, of which each upstream has one.
    upstream: str | None = None


class Incident(StrEnum):
    """Something that the sidecar worked around."""

    STALE_CONNECTION = "stale_connection"
    USAGE_REQUEST_REFUSED = "usage_request_refused"
    IGNORED_HEADER = "ignored_header"
    SKIPPED_EVENT = "skipped_event"
    TOKENIZER_BUSY = "tokenizer_busy"
    LINEAGE_EVICTED = "lineage_evicted"
    TASK_EVICTED = "task_evicted"
    REQUEUED = "requeued"
    RETRY_BUDGET_SPENT = "retry_budget_spent"


class Observer:
    """Called on the event loop, so every method must be quick. Override the ones you need."""

    name = "observer"

    def samples(self) -> Sequence[Sample]:
        """This observer's own health, read at each scrape."""
        return ()

    def reconfigured(self, config: Config) -> None:
        """A reload has put this config in force."""

    def request_arrived(self, record: Record) -> None:
        pass

    def request_linked(self, record: Record) -> None:
        """One that arrived with no `link` has turned out to be a retry. Only in a fleet."""

    def request_ended(self, record: Record, detail: Detail) -> None:
        pass

    def request_revised(self, record: Record) -> None:
        """An ended request's record has gained a verdict."""

    def verdict(self, class_name: str, objective: Objective, verdict: Verdict) -> None:
        pass

    def task_verdict(self, class_name: str, verdict: Verdict) -> None:
        pass

    def task_ended(self, task: TaskRecord) -> None:
        pass

    def task_marked(self, task: TaskRecord) -> None:
        """The application has said whether it accepted an ended task's result."""

    def event(self, event: Event) -> None:
        pass

    def probed(self, reading: Reading) -> None:
        pass

    def passthrough_ended(self, method: str, status: int | None) -> None:
        pass

    def relayed(self, request_bytes: int, response_bytes: int) -> None:
        pass

    def incident(self, kind: Incident, count: int = 1) -> None:
        pass


class Faults:
    """The sidecar's own faults, by component. They are counted and logged, and go no further."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def contained(self, component: str) -> "_Contained":
        return _Contained(self, component)

    def report(self, component: str) -> None:
        """Call this while handling the exception."""
        self.counts[component] += 1
        count = self.counts[component]
        # The 1st, 2nd, 4th, 8th..., so that a fault on every request cannot flood the log.
        if count.bit_count() == 1:
            log.exception("internal fault", extra=fields(component=component, count=count))


class _Contained:
    """A class, because a request passes through several, and a generator costs more."""

    __slots__ = ("_component", "_faults")

    def __init__(self, faults: Faults, component: str) -> None:
        self._faults, self._component = faults, component

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self._faults.report(self._component)
        return True


class Observers(Observer):
    """Tells every observer. One that raises affects neither the request nor the others."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        # Those that override each method, so that the others cost nothing.
        self._listeners: defaultdict[str, list[Observer]] = defaultdict(list)

    def add(self, observer: Observer) -> None:
        self.faults.counts[observer.name] += 0
        for method, unused in vars(Observer).items():
            if getattr(type(observer), method, unused) is not unused:
                self._listeners[method].append(observer)

    def samples(self) -> Sequence[Sample]:
        samples: list[Sample] = []
        for observer in self._listeners["samples"]:
            with self.faults.contained(observer.name):
                samples += observer.samples()
        return samples

    def reconfigured(self, config: Config) -> None:
        self._tell("reconfigured", config)

    def request_arrived(self, record: Record) -> None:
        self._tell("request_arrived", record)

    def request_linked(self, record: Record) -> None:
        self._tell("request_linked", record)

    def request_ended(self, record: Record, detail: Detail) -> None:
        self._tell("request_ended", record, detail)

    def request_revised(self, record: Record) -> None:
        self._tell("request_revised", record)

    def verdict(self, class_name: str, objective: Objective, verdict: Verdict) -> None:
        self._tell("verdict", class_name, objective, verdict)

    def task_verdict(self, class_name: str, verdict: Verdict) -> None:
        self._tell("task_verdict", class_name, verdict)

    def task_ended(self, task: TaskRecord) -> None:
        self._tell("task_ended", task)

    def task_marked(self, task: TaskRecord) -> None:
        self._tell("task_marked", task)

    def event(self, event: Event) -> None:
        self._tell("event", event)

    def probed(self, reading: Reading) -> None:
        self._tell("probed", reading)

    def passthrough_ended(self, method: str, status: int | None) -> None:
        self._tell("passthrough_ended", method, status)

    def relayed(self, request_bytes: int, response_bytes: int) -> None:
        self._tell("relayed", request_bytes, response_bytes)

    def incident(self, kind: Incident, count: int = 1) -> None:
        self._tell("incident", kind, count)

    def _tell(self, method: str, *arguments: object) -> None:
        for observer in self._listeners[method]:
            try:
                getattr(observer, method)(*arguments)
            except Exception:
                self.faults.report(observer.name)
