"""Every way in which an exchange is cut short: its outcome, and what the client is told."""

import json
from http import HTTPStatus
from typing import NamedTuple

from sidecar.config import Duration, Size
from sidecar.ledger import outcome
from sidecar.record import Cause, Outcome
from sidecar.stream.dialects.base import Dialect
from sidecar.stream.errors import Failure


class Stop(NamedTuple):
    failure: Failure
    # What the client gets if its response has not begun. After that, the stream is broken off.
    status: int | None = None
    message: str = ""
    headers: tuple[tuple[bytes, bytes], ...] = ()


class StoppedError(Exception):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.message)
        self.stop = stop


CLIENT_LEFT = Stop(outcome.CLIENT_LEFT)
CLIENT_LEFT_UPLOADING = Stop(outcome.CLIENT_LEFT_UPLOADING)
_TRY_SOON = ((b"Retry-After", b"1"),)
DRAINING = Stop(
    Failure(Outcome.REJECTED, Cause.DRAINING), 503, "shutting down; try again", _TRY_SOON
)
SHUTDOWN = Stop(
    Failure(Outcome.INTERRUPTED, Cause.SHUTDOWN),
    503,
    "shut down before the response began",
    _TRY_SOON,
)
SIDECAR_FAULT = Stop(
    Failure(Outcome.INTERRUPTED, Cause.SIDECAR_FAULT), 500, "internal fault; see the sidecar's log"
)
OPERATOR_CANCEL = Stop(
    Failure(Outcome.OPERATOR_CANCELLED, Cause.OPERATOR_CANCEL),
    503,
    "cancelled by an operator",
    # The official SDKs obey this, and would otherwise send it again at once.
    ((b"X-Should-Retry", b"false"),),
)
OPERATOR_RETRY = Stop(
    Failure(Outcome.OPERATOR_CANCELLED, Cause.OPERATOR_RETRY), 503, "stopped by an operator"
)
LOOP = Stop(
    Failure(Outcome.UPSTREAM_ERROR, Cause.CONNECT_FAILED), 508, "the upstream leads back to itself"
)
BUFFERS_FULL = Stop(
    Failure(Outcome.REJECTED, Cause.BUFFERS_FULL),
    429,
    "too many bytes are buffered (limits.max_buffered_bytes); try again",
    _TRY_SOON,
)
TOO_MANY_REQUESTS = Stop(
    Failure(Outcome.REJECTED, Cause.TOO_MANY_REQUESTS),
    429,
    "too many requests a second (limits.max_requests_per_second); try again",
    _TRY_SOON,
)
UNKNOWN_MODEL = Stop(
    Failure(Outcome.CLIENT_ERROR, Cause.UNKNOWN_MODEL),
    404,
    "model not found: no upstream serves it; GET /v1/models lists those that are served",
)
LIST_TOO_SLOW = Stop(
    Failure(Outcome.TIMEOUT, Cause.NON_STREAMING_TIMEOUT), 504, "no upstream listed its models"
)
# Its response has begun, so there is nothing to tell it.
TOO_FAR_BEHIND = Stop(Failure(Outcome.TIMEOUT, Cause.CLIENT_STALL))

_UPSTREAM_PROBLEMS = {
    Cause.CONNECT_FAILED: "cannot connect to the upstream",
    Cause.TLS_FAILED: "cannot set up TLS with the upstream",
    Cause.CONNECTION_LOST: "the upstream closed the connection",
    Cause.BAD_RESPONSE: "the upstream's response is not valid HTTP",
}
_REFUSALS = {
    Cause.QUEUE_FULL: "the queue is full",
    Cause.QUEUE_TIMEOUT: "no slot came free within the queue's time limit",
    Cause.TOO_LATE: "this request cannot meet its deadline",
    Cause.CLASS_STOPPED: "this class is stopped while a higher one misses its targets",
    Cause.NOT_READY: "no upstream is ready",
}
_TIME_LIMITS = {
    Cause.CONNECT_TIMEOUT: (Outcome.UPSTREAM_ERROR, 502, "no connection to the upstream"),
    Cause.FIRST_TOKEN_TIMEOUT: (Outcome.TIMEOUT, 504, "no output from the upstream"),
    Cause.SILENCE_TIMEOUT: (Outcome.TIMEOUT, 504, "no more output from the upstream"),
    Cause.NON_STREAMING_TIMEOUT: (Outcome.TIMEOUT, 504, "no response from the upstream"),
    Cause.CLIENT_STALL: (Outcome.TIMEOUT, 408, "nothing was read by the client"),
}


def error_response(
    stop: Stop, dialect: type[Dialect] = Dialect
) -> tuple[int, bytes, list[tuple[bytes, bytes]], bytes]:
    """The status, reason, headers and body that tell a client of a stop."""
    status = stop.status or 400
    error = dialect.error_body(status, stop.failure.cause, f"sidecar: {stop.message}")
    body = json.dumps(error).encode()
    headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
    return status, HTTPStatus(status).phrase.encode(), [*headers, *stop.headers], body


def upstream_failed(cause: Cause, detail: str | None = None) -> Stop:
    message = _UPSTREAM_PROBLEMS[cause] + (f": {detail}" if detail else "")
    return Stop(Failure(Outcome.UPSTREAM_ERROR, cause), 502, message)


def refused(cause: Cause, retry_after: int) -> Stop:
    if cause is Cause.DRAINING:
        return DRAINING
    if cause is Cause.UNKNOWN_MODEL:
        return UNKNOWN_MODEL
    # A 429 says busy. With no engine at all, that would hide an outage.
    down = cause is Cause.NOT_READY
    failure = Failure(Outcome.UPSTREAM_ERROR if down else Outcome.REJECTED, cause)
    headers = ((b"Retry-After", b"%d" % retry_after),)
    return Stop(failure, 503 if down else 429, _REFUSALS[cause], headers)


def setting_of(cause: Cause) -> str:
    """The key under `timeouts` of the time limit that gives this cause."""
    return cause.removesuffix("_timeout")


def timed_out(cause: Cause, limit: Duration) -> Stop:
    result, status, problem = _TIME_LIMITS[cause]
    setting = f"timeouts.{setting_of(cause)}"
    return Stop(Failure(result, cause), status, f"{problem} within {limit!s} ({setting})")


def body_too_large(limit: Size, *, is_setting: bool) -> Stop:
    setting = f" (limits.max_request_bytes: {limit:d} bytes)" if is_setting else ""
    message = f"the request body is over {limit!s}{setting}"
    return Stop(Failure(Outcome.CLIENT_ERROR, Cause.BODY_TOO_LARGE), 413, message)


def too_many_connections(setting: str) -> Stop:
    failure = Failure(Outcome.REJECTED, Cause.TOO_MANY_CONNECTIONS)
    return Stop(failure, 429, f"too many connections ({setting}); try again", _TRY_SOON)


def head_too_large(limit: Size) -> Stop:
    message = f"the request's head is over {limit!s} (4 times limits.max_header_bytes)"
    return bad_request(message, 431)


def head_too_slow(limit: Duration) -> Stop:
    return bad_request(f"the request's head took over {limit!s} (timeouts.client_head)", 408)


def body_too_slow(rate: Size, limit: Duration) -> Stop:
    message = (
        f"the request body fell {limit!s} behind a pace of {rate!s} a second "
        "(timeouts.client_stall, limits.min_upload_rate)"
    )
    return Stop(Failure(Outcome.TIMEOUT, Cause.CLIENT_STALL), 408, message)


def too_deep(limit: int | None) -> Stop:
    return bad_request(f"the JSON is nested over {limit} deep (limits.max_json_depth)")


def bad_request(message: str, status: int = 400) -> Stop:
    return Stop(Failure(Outcome.CLIENT_ERROR, Cause.BAD_REQUEST), status, message)


def forbidden(message: str) -> Stop:
    return Stop(Failure(Outcome.CLIENT_ERROR, Cause.FORBIDDEN), 403, message)


NOT_HTTP = bad_request(
    "the request is not valid HTTP, "
    "or its head is over limits.max_header_bytes or limits.max_headers"
)
BAD_TRANSFER_CODING = bad_request("Transfer-Encoding must be just `chunked`, and needs HTTP/1.1")
BAD_CHUNKS = bad_request("the body's chunks are not valid")
UNREAD_BODY = bad_request("the request was answered before its body had arrived")
NOT_IN_ALLOWED_PATHS = forbidden("this path is not in allowed_paths")
ADMINISTERS_ENGINE = forbidden(
    "this route administers the engine, and the listener is not on loopback; "
    'to open it, name it in allowed_paths, beside "/*" to keep the other routes open'
)
