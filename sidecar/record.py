"""The records of a request, a task and an event, their vocabularies, and how values are kept.

In `docs/reference`, `record.md`, `timing.md` and `verdicts.md` define each field.
"""

import functools
import hashlib
import math
import secrets
from datetime import UTC, datetime
from enum import StrEnum

import msgspec

KEY_BYTES = 32


class Outcome(StrEnum):
    COMPLETED = "completed"
    UNUSABLE = "unusable"
    CLIENT_ERROR = "client_error"
    REJECTED = "rejected"
    UPSTREAM_ERROR = "upstream_error"
    TIMEOUT = "timeout"
    ABANDONED = "abandoned"
    CANCELLED = "cancelled"
    OPERATOR_CANCELLED = "operator_cancelled"
    INTERRUPTED = "interrupted"


# The engine did the work, whether or not all of it was of use.
SERVED = frozenset({Outcome.COMPLETED, Outcome.UNUSABLE, Outcome.CANCELLED})


class Cause(StrEnum):
    # completed
    MODEL_LOAD = "model_load"
    MODEL_UNLOAD = "model_unload"
    ACKNOWLEDGED = "acknowledged"
    UNREADABLE = "unreadable"
    # unusable; the last three also refine a completed reply that had other usable output
    EMPTY = "empty"
    REASONING_ONLY = "reasoning_only"
    TOOL_CALL_CUT = "tool_call_cut"
    JSON_CUT = "json_cut"
    REPETITION = "repetition"
    # client_error
    BAD_REQUEST = "bad_request"
    MALFORMED_BODY = "malformed_body"
    BODY_TOO_LARGE = "body_too_large"
    FORBIDDEN = "forbidden"
    REDIRECTED = "redirected"
    UNKNOWN_MODEL = "unknown_model"
    # rejected
    RATE_LIMITED = "rate_limited"
    ENGINE_QUEUE_FULL = "engine_queue_full"
    DRAINING = "draining"
    QUEUE_FULL = "queue_full"
    QUEUE_TIMEOUT = "queue_timeout"
    TOO_LATE = "too_late"
    CLASS_STOPPED = "class_stopped"
    BUFFERS_FULL = "buffers_full"
    TOO_MANY_CONNECTIONS = "too_many_connections"
    TOO_MANY_REQUESTS = "too_many_requests"
    # upstream_error
    NOT_READY = "not_ready"
    CONNECT_FAILED = "connect_failed"
    TLS_FAILED = "tls_failed"
    CONNECTION_LOST = "connection_lost"
    BAD_RESPONSE = "bad_response"
    ERROR_STATUS = "error_status"
    MODEL_LOADING = "model_loading"
    ERROR_EVENT = "error_event"
    ENGINE_ABORT = "engine_abort"
    TRUNCATED = "truncated"
    # upstream_error, because no connection was made; then timeout
    CONNECT_TIMEOUT = "connect_timeout"
    FIRST_TOKEN_TIMEOUT = "first_token_timeout"
    SILENCE_TIMEOUT = "silence_timeout"
    NON_STREAMING_TIMEOUT = "non_streaming_timeout"
    CLIENT_STALL = "client_stall"
    # abandoned and cancelled: where the request was when its client left
    UPLOADING = "uploading"
    QUEUED = "queued"
    AWAITING_OUTPUT = "awaiting_output"
    STREAMING = "streaming"
    # operator_cancelled
    OPERATOR_CANCEL = "operator_cancel"
    OPERATOR_RETRY = "operator_retry"
    # interrupted
    SHUTDOWN = "shutdown"
    SIDECAR_FAULT = "sidecar_fault"
    SIDECAR_DIED = "sidecar_died"


# Calls that ask for no generation. They complete, but say nothing about latency.
NO_GENERATION = frozenset({Cause.MODEL_LOAD, Cause.MODEL_UNLOAD, Cause.ACKNOWLEDGED})
NO_CONNECTION = frozenset({Cause.CONNECT_FAILED, Cause.CONNECT_TIMEOUT, Cause.TLS_FAILED})
# A request that was sent, but ended in one of these ways, was never taken on by the engine.
REFUSED_OUTCOME = Outcome.REJECTED
REFUSED_CAUSES = NO_CONNECTION | {Cause.NOT_READY, Cause.MODEL_LOADING}


class Phase(StrEnum):
    QUEUED = "queued"
    AWAITING_OUTPUT = "awaiting_output"
    STREAMING = "streaming"


class ServedBy(StrEnum):
    LOCAL = "local"
    OVERFLOW = "overflow"


class TokenSource(StrEnum):
    REPORTED = "reported"
    TOKENIZER = "tokenizer"
    ESTIMATED = "estimated"
    UNKNOWN = "unknown"


class WaitSource(StrEnum):
    REPORTED = "reported"
    ESTIMATED = "estimated"
    UPPER_BOUND = "upper_bound"
    UNKNOWN = "unknown"


# Such a wait includes the prefill, so it is not taken off the work.
WAIT_WITH_WORK = WaitSource.UPPER_BOUND


class Link(StrEnum):
    HEADER = "header"
    IDEMPOTENCY_KEY = "idempotency_key"
    INFERRED = "inferred"
    REPEATED = "repeated"
    UNMATCHED = "unmatched"
    SIDECAR = "sidecar"
    OPERATOR = "operator"


class Objective(StrEnum):
    WAIT = "wait"
    FIRST_TOKEN = "first_token"
    FIRST_USABLE = "first_usable"
    TPOT = "tpot"
    SILENCE = "silence"
    COMPLETION = "completion"
    DEADLINE = "deadline"
    ON_TIME = "on_time"


class Verdict(StrEnum):
    MET = "met"
    MISSED = "missed"
    UNMEASURED = "unmeasured"


class Record(msgspec.Struct, kw_only=True, gc=False):
    """Times are seconds since submission. A point that was not reached is None, never 0."""

    id: str
    root_id: str
    parent_id: str | None = None
    attempt: int = 1
    link: Link | None = None
    client_request_id: str | None = None
    response_id: str | None = None

    received_at: str
    class_name: str = msgspec.field(name="class")
    team: str | None = None
    task: str | None = None
    task_id: str | None = None
    tenant: str | None = None
    model: str | None = None
    served_model: str | None = None
    route: str
    dialect: str
    stream: bool
    deadline_s: float | None = None
    upstream: str | None = None
    served_by: ServedBy | None = None

    before_s: float | None = None
    upload_s: float | None = None
    queue_s: float | None = None
    engine_wait_s: float | None = None
    engine_wait_source: WaitSource = WaitSource.UNKNOWN
    wait_s: float | None = None
    own_wait_s: float | None = None
    caused_wait_s: float | None = None
    prefill_s: float | None = None
    load_s: float | None = None
    first_token_s: float | None = None
    first_usable_s: float | None = None
    final_s: float | None = None
    ended_s: float | None = None
    tpot_s: float | None = None
    silence_s: float | None = None
    client_stall_s: float = 0.0

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    token_source: TokenSource = TokenSource.UNKNOWN
    input_estimate: int | None = None
    prefix_hashes: list[str] = []
    charge: float | None = None
    currency: str | None = None

    phase: Phase | None = None
    status: int | None = None
    finish_reason: str | None = None
    outcome: Outcome | None = None
    cause: Cause | None = None
    verdicts: dict[Objective, Verdict] = {}
    trace_id: str | None = None
    link_keys: str | None = None

    def is_taken_on(self) -> bool:
        refused = self.outcome is REFUSED_OUTCOME or self.cause in REFUSED_CAUSES
        return self.upstream is not None and not refused

    def work_seconds(self) -> float:
        """An ended request's time at an engine that took it on, less any known wait there."""
        waited = None if self.engine_wait_source is WAIT_WITH_WORK else self.engine_wait_s
        not_working = (self.before_s or 0) + (self.upload_s or 0) + (self.queue_s or 0)
        seconds = (self.ended_s or 0.0) - not_working - (waited or 0)
        return seconds if seconds > 0 and self.is_taken_on() else 0.0


class TaskRecord(msgspec.Struct, kw_only=True):
    """Several requests that serve one job. Times are seconds since its first submission."""

    # Random. `task` is the caller's own id, which another caller may use too.
    id: str
    task: str
    inferred: bool = False
    team: str | None = None
    tenant: str | None = None
    class_name: str = msgspec.field(name="class")
    submitted_at: str
    deadline_s: float | None = None
    calls: int = 0
    requests: int = 0
    in_flight: int = 0
    failed_calls: int = 0
    final_s: float | None = None
    ended_s: float | None = None
    waiting_s: float = 0.0
    model_s: float = 0.0
    unsplit_s: float = 0.0
    between_calls_s: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    ended_by: str | None = None
    accepted: bool | None = None
    verdict: Verdict | None = None
    trace_id: str | None = None
    link_keys: str | None = None


class TeamTotals(msgspec.Struct, kw_only=True, gc=False):
    """`/api/teams` and the report both give these."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    slot_s: float = 0.0
    wait_s: float = 0.0
    caused_wait_s: float = 0.0
    # Its `on_time` verdicts, and the share of them that were met.
    met: int = 0
    missed: int = 0
    unmeasured: int = 0
    on_time_share: float | None = None
    # None without prices.
    cost: float | None = None

    def add(self, other: "TeamTotals") -> None:
        for name in self.__struct_fields__:
            if name != "on_time_share" and (amount := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + amount)
        judged = self.met + self.missed + self.unmeasured
        self.on_time_share = self.met / judged if judged else None


class EventKind(StrEnum):
    UPSTREAM_DOWN = "upstream_down"
    MODEL_LOADING = "model_loading"
    UPSTREAM_READY = "upstream_ready"
    ENGINE_RESTARTED = "engine_restarted"
    MODEL_LOADED = "model_loaded"
    OPERATOR_ACTION = "operator_action"
    CLASSES_STOPPED = "classes_stopped"
    CLASSES_RESUMED = "classes_resumed"
    ROWS_DROPPED = "rows_dropped"


class Event(msgspec.Struct, kw_only=True):
    """Something that happened to the service, or was done to it. It holds no caller's id."""

    at: str
    kind: EventKind
    upstream: str | None = None
    model: str | None = None
    # How long a cold start took, where one ended with this event.
    cold_start_s: float | None = None
    detail: dict[str, str | int | float | bool | None] = {}


class Hasher:
    """Makes the keyed hashes that stand in records for ids and prompts."""

    def __init__(self, key: bytes | None = None) -> None:
        self._key = key or secrets.token_bytes(KEY_BYTES)
        self._keyed: dict[str, hashlib.blake2b] = {}

    def start(self, purpose: str) -> "hashlib.blake2b":
        """Hashes made for different purposes cannot be compared with each other."""
        if purpose not in self._keyed:
            person = purpose.encode()[:16]
            self._keyed[purpose] = hashlib.blake2b(key=self._key, person=person, digest_size=16)
        return self._keyed[purpose].copy()

    def digest(self, purpose: str, *parts: str | bytes) -> str:
        state = self.start(purpose)
        for part in parts:
            data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
            state.update(len(data).to_bytes(8) + data)
        return state.hexdigest()


def rfc3339(epoch_seconds: float) -> str:
    second = math.floor(epoch_seconds)
    carry, microsecond = divmod(round((epoch_seconds - second) * 1e6), 10**6)
    return f"{_date_and_time(second + carry)}.{microsecond:06}Z"


def epoch_seconds(rfc3339_time: str) -> float:
    return datetime.fromisoformat(rfc3339_time).timestamp()


@functools.lru_cache(maxsize=64)
def _date_and_time(epoch_second: int) -> str:
    return datetime.fromtimestamp(epoch_second, UTC).isoformat().removesuffix("+00:00")


def short_text(value: object, limit: int = 200) -> str | None:
    """A name from outside, made fit to keep: bounded, and free of lone surrogates."""
    if not isinstance(value, str) or not value:
        return None
    return value[:limit] if value.isascii() else value[:limit].encode(errors="replace").decode()


def ollama_name(model: str | None) -> str | None:
    """One spelling for a model, since Ollama lets callers choose the case and omit the tag."""
    if not (name := short_text(model)):
        return None
    return name.lower() if ":" in name.rpartition("/")[2] else f"{name.lower()}:latest"
