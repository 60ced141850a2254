"""What the waits in front of vLLM must be, for the real runs and for their replays."""

from datetime import datetime

import pytest

# Passing through vLLM's API server takes a little time, which no user would call a wait.
NO_WAIT_S = 0.25


def close_to(waits):
    return pytest.approx(waits, rel=0.1, abs=NO_WAIT_S)


def assert_no_wait(record):
    assert record["wait_s"] < NO_WAIT_S, record
    assert record["verdicts"]["wait"] == "met"


def assert_queued_in_turn(records, slots):
    """Requests of one size end in the order that they start, and each end lets the next one in."""

    def arrival(record):
        return datetime.fromisoformat(record["received_at"]).timestamp()

    records = sorted(records, key=lambda record: arrival(record) + record["final_s"])
    ends = [arrival(record) + record["final_s"] for record in records]
    # One that found a slot may have waited for another's prefill, a small part of its time.
    for record in records[:slots]:
        assert record["wait_s"] < NO_WAIT_S + 0.2 * record["final_s"], record
    queued = records[slots:]
    true = [end - arrival(record) for record, end in zip(queued, ends, strict=False)]
    waits = [record["wait_s"] for record in queued]
    assert waits == close_to(true), (waits, true)
