import pytest

from sidecar.observers import PhaseSpan, phases
from sidecar.record import WaitSource
from tests.telemetry.otel.feed import ended

NO_OUTPUT = {"first_token_s": None, "first_usable_s": None, "last_output_s": None}
WHOLE_REPLY = {"stream": False, "first_token_s": None, "first_usable_s": 21.0}
UNKNOWN = {"engine_wait_s": None, "engine_wait_source": WaitSource.UNKNOWN}
ESTIMATED = {"engine_wait_source": WaitSource.ESTIMATED}


# A `~` marks an estimate.
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "engine_wait 2-5, prefill 5-6, reasoning 6-8, generation 8-11"),
        (ESTIMATED, "~engine_wait 2-5, ~prefill 5-6, reasoning 6-8, generation 8-11"),
        (
            {"engine_wait_s": 4.0, "engine_wait_source": WaitSource.UPPER_BOUND},
            "~engine_wait 2-6, reasoning 6-8, generation 8-11",
        ),
        (UNKNOWN, "reasoning 6-8, generation 8-11"),
        ({"reasoning_seen": False}, "engine_wait 2-5, prefill 5-6, generation 6-11"),
        ({"first_usable_s": None}, "engine_wait 2-5, prefill 5-6, reasoning 6-11"),
        ({"engine_wait_s": 9.0}, "engine_wait 2-6, prefill 6-6, reasoning 6-8, generation 8-11"),
        (NO_OUTPUT | ESTIMATED | {"prefill_s": 1.0}, "~engine_wait 2-5"),
        (NO_OUTPUT | {"engine_wait_s": 99.0}, "engine_wait 2-12"),
        (NO_OUTPUT | {"upstream": None, "engine_wait_s": 0.0}, ""),
        (WHOLE_REPLY | {"prefill_s": 2.0}, "engine_wait 2-5, prefill 5-7, generation 7-11"),
        (
            WHOLE_REPLY | ESTIMATED | {"prefill_s": 2.0},
            "~engine_wait 2-5, ~prefill 5-7, ~generation 7-11",
        ),
        (WHOLE_REPLY, "engine_wait 2-5"),
        (WHOLE_REPLY | UNKNOWN | {"prefill_s": 2.0}, ""),
    ],
)
def test_only_phases_that_were_reached_and_are_known_get_a_span(changes, expected):
    upload, queue, *rest = (
        f"{'~' * p.estimated}{p.name} {p.start:g}-{p.end:g}" for p in phases(*ended(**changes))
    )
    assert (upload, queue, ", ".join(rest)) == ("upload 0-0.5", "queue 0.5-2", expected)


def test_an_unmatched_retry_counts_from_its_arrival():
    assert phases(*ended(before_s=None))[-1] == PhaseSpan("generation", 18, 21)


def test_a_request_refused_at_the_door_has_no_phases():
    assert phases(*ended(**NO_OUTPUT, upload_s=0.0, queue_s=0.0, upstream=None)) == []
