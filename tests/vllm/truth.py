"""What the waits in front of vLLM must be, for the real runs and for their replays."""

from datetime import datetime

import pytest

# Passing through vLLM's API server takes a little time, which no user would call a wait.
NO_WAIT_S = 0.25


def close_to(waits):
    return pytest.approx(waits, rel=0.1, abs=NO_WAIT_S)


def waits_from_ends(records, slots):
    """Requests of one size end in the order that they start, and each end lets the next one in."""
    arrivals = [datetime.fromisoformat(record["received_at"]).timestamp() for record in records]
    ends = [at + record["final_s"] for at, record in zip(arrivals, records, strict=True)]
    starts = dict(zip(sorted(ends), [0] * slots + sorted(ends), strict=False))
    return [max(0, starts[end] - at) for at, end in zip(arrivals, ends, strict=True)]
