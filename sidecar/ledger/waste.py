"""When an engine's work was wasted.

The rule reads only the record, so a journal gives the same answer as the metrics did.
"""

from sidecar.record import Outcome, Record

# Nobody received the result.
WASTED_OUTCOMES = frozenset(
    {
        Outcome.ABANDONED,
        Outcome.TIMEOUT,
        Outcome.UPSTREAM_ERROR,
        Outcome.INTERRUPTED,
        Outcome.OPERATOR_CANCELLED,
    }
)


def is_wasted(record: Record) -> bool:
    return record.outcome in WASTED_OUTCOMES and record.is_taken_on()
