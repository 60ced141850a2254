"""Gives each request its place in a trace (W3C Trace Context), and decides which are kept.

This runs at every arrival, so it builds no SDK object. It samples as the SDK would.
"""

import re
from random import Random

from sidecar.observers import Detail, Trace
from sidecar.record import Outcome, Record
from sidecar.telemetry.otel.settings import Sampling

_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)
_SAMPLED, _RANDOM_ID = 0x01, 0x02
# Not the module's own generator, which any library may seed.
_random = Random()


def new_span_id() -> int:
    return _random.getrandbits(64) or 1


class TraceContext:
    def __init__(self, sampling: Sampling, keep_failed_and_late: bool) -> None:
        self._sampling = sampling
        self._bound = round(sampling.ratio * 2**64)
        self._keep_failed_and_late = keep_failed_and_late

    def begin(self, traceparent: str | None, tracestate: str | None) -> Trace:
        propagates = self._sampling.propagates
        parent = _parse(traceparent) if traceparent and propagates else None
        trace_id, parent_id, flags = parent or (f"{_random.getrandbits(128) or 1:032x}", None, 0)
        if parent and self._sampling.follows_parent:
            sampled = bool(flags & _SAMPLED)
        else:
            sampled = int(trace_id[16:], 16) < self._bound
        span_id = f"{new_span_id():016x}"
        if not propagates:
            # The caller's headers go on as they came. An empty `traceparent` is left out.
            return Trace(trace_id, span_id, None, sampled, traceparent or "", tracestate)
        ours = f"00-{trace_id}-{span_id}-{flags & _RANDOM_ID | sampled:02x}"
        return Trace(trace_id, span_id, parent_id, sampled, ours, tracestate if parent else None)

    def keeps(self, record: Record, detail: Detail) -> bool:
        if detail.trace is None:
            return False
        troubled = record.outcome is not Outcome.COMPLETED or detail.late
        return detail.trace.sampled or (self._keep_failed_and_late and troubled)


def _parse(traceparent: str) -> tuple[str, str, int] | None:
    match = _TRACEPARENT.fullmatch(traceparent.strip(" \t"))
    # Only a later version may have more fields.
    if match is None or (match[1] == "00" and match[5]):
        return None
    return match[2], match[3], int(match[4], 16)
