from datetime import datetime

import pytest

from sidecar.planning.errors import InputError
from sidecar.planning.forecast.events import factors, read_events
from tests.planning.forecast.generated import HOURS, ZONE


@pytest.fixture
def read(tmp_path):
    def read(*entries):
        file = tmp_path / "events.yaml"
        file.write_text("events:\n" + "".join(f"- {{name: x, {entry}}}\n" for entry in entries))
        return read_events(file, ZONE)

    return read


@pytest.mark.parametrize(
    ("entry", "start", "hours"),
    [
        ("start: 2026-03-02", "2026-03-02T00:00+01:00", 24),
        ("start: 2026-03-29", "2026-03-29T00:00+01:00", 23),
        ("start: 2026/3/2, end: 2026-03-03", "2026-03-02T00:00+01:00", 48),
        ("start: 2026-07-01 9:30, end: 2026-07-01T10:30:00", "2026-07-01T09:30+02:00", 1),
        ("start: 2026-07-01 09:00 UTC, end: 2026-07-01T12:00+01:00", "2026-07-01T09:00Z", 2),
    ],
)
def test_times_are_local_and_a_date_is_its_whole_day(read, entry, start, hours):
    [event] = read(entry)
    assert event.start == datetime.fromisoformat(start).timestamp()
    assert event.end - event.start == hours * 3600


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("start: 01/02/2026", r"events.yaml:2: events\[0\].start: '01/02/2026' is not a date"),
        ("start: 2026-02-30", "not a day and time that exists"),
        ("start: 2026-03-02 09:00", "needs the key 'end'"),
        ("start: 2026-03-02, end: 2026-03-01", "end: must be after the start"),
        ("start: 2026-03-02, factr: 2", "did you mean 'factor'"),
        ("start: 2026-03-02, factor: -1", "must be at least 0"),
        ("start: 2026-03-02, factor: nan", "factor: "),
        ("start: 2026-03-02, factor: 50%", "is not a number"),
    ],
)
def test_a_mistake_names_its_line_and_cause(read, entry, message):
    with pytest.raises(InputError, match=message):
        read(entry)


def test_a_surge_raises_any_hour_that_it_touches_and_a_lull_only_those_that_it_fills(read):
    events = read(
        "start: 2026-02-16 00:30, end: 2026-02-16 01:30, factor: 3",
        "start: 2026-02-16 01:00, end: 2026-02-16 03:30, factor: 0.5",
    )
    assert list(factors(events, HOURS, 0, 4)) == [3, 1.5, 0.5, 1]


def test_events_that_share_an_hour_but_no_moment_do_not_multiply(read):
    events = read(
        "start: 2026-02-16 00:00, end: 2026-02-16 01:30, factor: 2",
        "start: 2026-02-16 01:30, end: 2026-02-16 03:00, factor: 3",
    )
    assert list(factors(events, HOURS, 0, 4)) == [2, 3, 3, 1]


def test_factors_cannot_pile_up_past_what_can_be_counted(read):
    with pytest.raises(InputError, match=r"events.yaml:4: .* more than 1,000,000"):
        factors(read(*["start: 2026-02-16, factor: 1000"] * 8), HOURS, 0, 4)


def test_only_a_coming_event_needs_a_factor(read):
    events = read("start: 2026-02-17")
    assert list(factors(events, HOURS, 48, 49)) == [1]
    with pytest.raises(InputError, match=r"events.yaml:2: 'x' .* needs a factor"):
        factors(events, HOURS, 24, 49)
