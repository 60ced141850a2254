"""What a caller says about its request in headers.

A header that cannot be used never fails the request: it is ignored, and the response says why.
"""

import re
from collections.abc import Callable, Mapping
from datetime import datetime

import msgspec

from sidecar.config import Duration
from sidecar.config.schema import TaskSettings
from sidecar.record import short_text

# Beyond this, a front proxy's timestamp says more about its clock than about the request.
_MAX_FRONT_PROXY_DELAY = 3600.0
# All that `read_hints` reads, unless `tasks` names more.
HINT_HEADERS = frozenset(
    {"x-sidecar-class", "x-sidecar-task", "x-sidecar-tenant", "x-sidecar-deadline"}
    | {"x-sidecar-task-deadline", "x-request-start", "x-queue-start"}
)
_TRACE_ID = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")


class Hints(msgspec.Struct, gc=False):
    trusted: bool = False
    class_name: str | None = None
    # The class that a rule or a cap bound it to, if its header took it lower.
    left_class: str | None = None
    task: str | None = None
    # These two are set by `Chains`, where no header names a task.
    task_is_inferred: bool = False
    task_began_unseen: bool = False
    tenant: str | None = None
    # Seconds from this request's arrival, and negative if passed.
    deadline: float | None = None
    task_deadline: float | None = None
    front_proxy_delay: float = 0.0
    warnings: list[str] = []
    # Sent upstream after all. Only a replay sets these, because its target may be a sidecar too.
    passed_on: tuple[tuple[bytes, bytes], ...] = ()


def read_hints(
    headers: Mapping[str, str], tasks: TaskSettings, *, trusted: bool, wall: float
) -> Hints:
    """`headers` ignores case, and `wall` is the time of arrival."""
    hints = Hints(
        trusted=trusted,
        class_name=short_text(headers.get("x-sidecar-class")),
        task=task_of(headers, tasks),
        tenant=short_text(headers.get("x-sidecar-tenant")),
    )
    hints.deadline = _read_deadline(headers, "X-Sidecar-Deadline", wall, hints)
    hints.task_deadline = _read_deadline(headers, "X-Sidecar-Task-Deadline", wall, hints)
    if trusted and (start := headers.get("x-request-start") or headers.get("x-queue-start")):
        hints.front_proxy_delay = _parsed(_front_proxy_delay, start, wall) or 0.0
    return hints


def task_of(headers: Mapping[str, str], tasks: TaskSettings) -> str | None:
    name = headers.get("x-sidecar-task") or (tasks.header and headers.get(tasks.header.lower()))
    if not name and tasks.from_trace_id:
        traceparent = _TRACE_ID.match(headers.get("traceparent", ""))
        name = traceparent[1] if traceparent else None
    return short_text(name)


def _read_deadline(
    headers: Mapping[str, str], name: str, wall: float, hints: Hints
) -> float | None:
    text = headers.get(name.lower())
    deadline = _parsed(_deadline, text, wall) if text else None
    if text and deadline is None:
        hints.warnings.append(f"{name} ignored: write a duration like 30s, or an RFC 3339 time")
    return deadline


def _parsed(parse: Callable[[str, float], float | None], text: str, wall: float) -> float | None:
    try:
        return parse(text.strip()[:64], wall)
    except (ValueError, OverflowError):
        return None


def _deadline(text: str, wall: float) -> float | None:
    if ":" not in text:
        return float(Duration.parse(text))
    moment = datetime.fromisoformat(text.upper())
    return moment.timestamp() - wall if moment.tzinfo else None


def _front_proxy_delay(text: str, wall: float) -> float | None:
    stamp = float(text.removeprefix("t="))
    # nginx writes seconds, Heroku milliseconds and Apache microseconds. Only one is plausible.
    delays = (wall - stamp / scale for scale in (1, 1e3, 1e6, 1e9))
    return next((delay for delay in delays if 0 <= delay <= _MAX_FRONT_PROXY_DELAY), None)
