"""When an identical request that says nothing of being a retry is taken for one.

A sidecar, a fleet's store and the merger of journals all get the answer from here.
"""

from typing import NamedTuple

from sidecar.record import Outcome

# Begins the fingerprint of a request whose body was never read, and so could have been any.
NO_BODY = "-"
# A health check that fails through an outage looks like a client that never gives up. So a lineage
# takes repeats up to the first count, and up to the second while it is younger than the window.
_USUAL_ATTEMPTS, _MOST_ATTEMPTS = 5, 10
# A client can retry before we have acted on its leaving. This is in seconds, and as a share of how
# long its attempt lasted, so that requests that were sent together stay apart.
_NOTICE_TIME, _NOTICE_SHARE = 0.1, 0.1
# Stored times are rounded.
_ROUNDING = 1e-5
# No period opens longer than this before its attempt's end.
EARLIEST = _NOTICE_TIME + _ROUNDING


class RepeatPeriod(NamedTuple):
    opens_at: float
    closes_at: float

    def holds(self, arrived_at: float) -> bool:
        return self.opens_at <= arrived_at < self.closes_at


def repeat_period(
    *,
    fingerprint: str,
    attempts: int,
    submitted_at: float,
    last_outcome: Outcome | None,
    last_arrived_at: float,
    ended_at: float,
    retry_window: float,
) -> RepeatPeriod | None:
    """For a lineage with nothing in flight, which did not complete and was not withdrawn."""
    if attempts >= _MOST_ATTEMPTS or fingerprint.startswith(NO_BODY):
        return None
    early = _ROUNDING
    if last_outcome == Outcome.ABANDONED:
        early += min(_NOTICE_TIME, _NOTICE_SHARE * (ended_at - last_arrived_at))
    counted_from = ended_at if attempts < _USUAL_ATTEMPTS else submitted_at
    return RepeatPeriod(ended_at - early, counted_from + retry_window)
