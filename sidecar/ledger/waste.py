"""What counts as an engine's work, and when that work was wasted.

The rules read only the record, so a journal gives the same answer as the metrics did.
"""

from sidecar.record import NO_CONNECTION, Cause, Outcome, Record, WaitSource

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
# A request that was sent but ended in one of these ways was never taken on by the engine.
REFUSED_OUTCOME = Outcome.REJECTED
REFUSED_CAUSES = NO_CONNECTION | {Cause.NOT_READY, Cause.MODEL_LOADING}
# Such a wait includes the prefill, so it is not taken off the work.
WAIT_WITH_WORK = WaitSource.UPPER_BOUND


def is_wasted(record: Record) -> bool:
    """The engine took it on, and nobody received the result."""
    return (
        record.outcome in WASTED_OUTCOMES
        and record.upstream is not None
        and record.cause not in REFUSED_CAUSES
    )


def work_seconds(record: Record) -> float:
    """An ended request's time at the engine, less any known wait there."""
    waited = None if record.engine_wait_source is WAIT_WITH_WORK else record.engine_wait_s
    not_working = record.before_s, record.upload_s, record.queue_s, waited
    return max(0.0, (record.ended_s or 0.0) - sum(part or 0.0 for part in not_working))
