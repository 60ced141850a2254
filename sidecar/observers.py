"""What passes between the request path and the parts that watch it. `app.py` joins them."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from sidecar.config.schema import Config, Engine
from sidecar.logs import fields
from sidecar.record import Event, Link, Objective, Record, TaskRecord, Verdict, WaitSource

log = logging.getLogger(__name__)

# Most bodies come with their headers, and a span for that would be noise in every trace.
_SHORTEST_UPLOAD = 0.001


class ModelList(NamedTuple):
    """What an upstream answered when it was last asked for its models."""

    engine: Engine | None
    # None if it does not say, or wants a key that the sidecar lacks.
    names: frozenset[str] | None


# Of an upstream that has been down ever since the sidecar first looked.
ABSENT = ModelList(None, None)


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
    # What requests are routed by. It too outlasts an outage.
    model_list: ModelList | None = field(default=None, compare=False)
    # A reload has taken it out, and it is finishing its requests.
    removed: bool = False


@dataclass(slots=True, frozen=True)
class TraceIds:
    """A request's place in a trace. Ids are lower-case hex."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    sampled: bool
    # What the upstream gets instead of the caller's. A `tracestate` of None is left out.
    traceparent: str
    tracestate: str | None


def root_span_id(trace_id: str) -> str:
    """Of the span for a task or a retried call. It follows from the trace's, so nobody keeps it."""
    return trace_id[:16]


class Detail(msgspec.Struct, gc=False):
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
    trace: TraceIds | None = None
    previous_attempt: TraceIds | None = None
    pause_before: "PhaseSpan | None" = None


class PhaseSpan(msgspec.Struct, gc=False):
    name: str
    # Seconds since this attempt arrived.
    start: float
    end: float
    # One of its ends was worked out, not seen or reported.
    estimated: bool = False


def since_arrival(record: Record, since_submission: float | None) -> float | None:
    return None if since_submission is None else since_submission - (record.before_s or 0)


def phases(record: Record, detail: Detail) -> list[PhaseSpan]:
    """Cuts an ended request into the phases whose start and end are known."""
    uploaded = record.upload_s or 0.0
    found = [PhaseSpan("upload", 0, uploaded)] if uploaded >= _SHORTEST_UPLOAD else []
    if record.queue_s is not None:
        sent = uploaded + record.queue_s
        if record.upstream is not None or record.queue_s > 0:
            found.append(PhaseSpan("queue", uploaded, sent))
        if record.upstream is not None:
            found += _at_engine(record, detail, sent)
    # An engine's own figures come from another clock, and may overshoot ours.
    ended = since_arrival(record, record.ended_s) or 0.0
    for span in found:
        if not span.start <= span.end <= ended:
            span.start, span.end = min(span.start, ended), min(max(span.start, span.end), ended)
    return found


def _at_engine(record: Record, detail: Detail, sent: float) -> list[PhaseSpan]:
    source = record.engine_wait_source
    estimated = source is not WaitSource.REPORTED
    first = since_arrival(record, record.first_token_s)
    last = since_arrival(record, detail.last_output_s)
    found = []
    if record.engine_wait_s is not None and source is not WaitSource.UNKNOWN:
        began = sent + record.engine_wait_s
        began = began if first is None else min(began, first)
        found.append(PhaseSpan("engine_wait", sent, began, estimated))
        if source is not WaitSource.UPPER_BOUND:
            if first is not None:
                found.append(PhaseSpan("prefill", began, first, estimated))
            elif not record.stream and record.prefill_s is not None and last is not None:
                prefilled = min(began + record.prefill_s, last)
                found.append(PhaseSpan("prefill", began, prefilled, estimated))
                found.append(PhaseSpan("generation", prefilled, last, estimated))
    if first is None or last is None:
        return found
    if not detail.reasoning_seen:
        return [*found, PhaseSpan("generation", first, last)]
    usable = since_arrival(record, record.first_usable_s)
    if usable is None:
        return [*found, PhaseSpan("reasoning", first, last)]
    return [*found, PhaseSpan("reasoning", first, usable), PhaseSpan("generation", usable, last)]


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


class Workaround(StrEnum):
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

    def upstream_gone(self, name: str) -> None:
        """A removed upstream has finished, or its name now stands for another engine."""

    def request_arrived(self, class_name: str, link: Link | None, model: str | None) -> None:
        pass

    def request_in_flight(self, record: Record) -> None:
        """Its record as it arrived, a moment later. One that has ended by then is left out."""

    def request_linked(self, class_name: str, link: Link) -> None:
        """One that arrived with no `link` has turned out to be a retry. Only in a fleet."""

    def request_ended(self, record: Record, detail: Detail) -> None:
        pass

    def load_reported(self, record: Record) -> None:
        """An ended request's engine has said how long its model took to load."""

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

    def worked_around(self, kind: Workaround, count: int = 1) -> None:
        pass


_METHODS = {name for name, value in vars(Observer).items() if callable(value)}


class Faults:
    """The sidecar's own faults, by component. They are counted and logged, and go no further."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    @contextlib.contextmanager
    def contained(self, component: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.report(component)

    def report(self, component: str) -> None:
        """Call this while handling the exception."""
        self.counts[component] += 1
        count = self.counts[component]
        # The 1st, 2nd, 4th, 8th..., so that a fault on every request cannot flood the log.
        if count.bit_count() == 1:
            log.exception("internal fault", extra=fields(component=component, count=count))


class Observers(Observer):
    """Tells every observer. One that raises affects neither the request nor the others."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        # By method: those that override it, so that the others cost nothing.
        self._listeners: defaultdict[str, list[tuple[str, Callable[..., Any]]]] = defaultdict(list)
        for method in _METHODS - {"samples"}:
            setattr(self, method, self._telling(self._listeners[method]))

    def add(self, observer: Observer) -> None:
        self.faults.counts[observer.name] += 0
        for method in _METHODS:
            if getattr(type(observer), method) is not getattr(Observer, method):
                self.listen(observer, method, getattr(observer, method))

    def listen(self, observer: Observer, method: str, listener: Callable[..., None]) -> None:
        """For an observer that needs to hear of each request only from now on."""
        self._listeners[method].append((observer.name, listener))

    def samples(self) -> Sequence[Sample]:
        samples: list[Sample] = []
        for name, read in self._listeners["samples"]:
            with self.faults.contained(name):
                samples += read()
        return samples

    def _telling(self, listeners: list[tuple[str, Callable[..., Any]]]) -> Callable[..., None]:
        def tell(*arguments: object) -> None:
            for name, listener in listeners:
                try:
                    listener(*arguments)
                except Exception:
                    self.faults.report(name)

        return tell
