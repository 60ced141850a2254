import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from sidecar.config.moments import parse_moment

# The morning on which Paris moved its clocks from 02:00 to 03:00.
NOW = datetime.fromisoformat("2026-03-29T15:00:00+02:00").timestamp()


@pytest.fixture(autouse=True)
def in_paris(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Paris")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("14:20", "2026-03-29T14:20+02:00"),
        (" 9:05:30 ", "2026-03-29T09:05:30+02:00"),
        ("15:20", "2026-03-28T15:20+01:00"),
        ("2:20 PM", "2026-03-29T14:20+02:00"),
        ("12am", "2026-03-29T00:00+01:00"),
        ("12:20 UTC", "2026-03-29T12:20Z"),
        ("Yesterday 23:00", "2026-03-28T23:00+01:00"),
        ("yesterday at 11pm", "2026-03-28T23:00+01:00"),
        ("yesterday", "2026-03-28T00:00+01:00"),
        ("today 18:00", "2026-03-29T18:00+02:00"),
        ("2h", "2026-03-29T13:00+02:00"),
        ("1.5h ago", "2026-03-29T13:30+02:00"),
        ("now", "2026-03-29T15:00+02:00"),
        ("2026-03-01 14:00", "2026-03-01T14:00Z"),
        ("2026-03-01 14:00:00 UTC", "2026-03-01T14:00Z"),
        ("2026-03-01t14:00:00+05:30", "2026-03-01T08:30Z"),
    ],
)
def test_a_time_as_people_type_it(said, meant):
    assert parse_moment(said, NOW) == datetime.fromisoformat(meant).timestamp()


def test_a_zone_applies_to_times_of_day_and_to_dates():
    tokyo, meant = ZoneInfo("Asia/Tokyo"), datetime.fromisoformat("2026-03-29T14:20+09:00")
    for said in ("14:20", "2026-03-29 14:20"):
        assert parse_moment(said, NOW, tokyo) == meant.timestamp()


@pytest.mark.parametrize(
    "said", ["", "14", "2026", "25:00", "14:61", "13pm", "tomorrow", "1.5", "-2h"]
)
def test_what_is_no_time_is_refused(said):
    with pytest.raises(ValueError, match="is not a time; write it like 14:20"):
        parse_moment(said, NOW)
