"""The triggers are read back as KEDA reads them, minute by minute."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from sidecar.planning.forecast import cron
from sidecar.planning.forecast.hours import DAY, WEEK, Hours

LIMITS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))


def keda_replicas(triggers, hours, count):
    """A trigger is active unless its next start comes before its next end."""
    moments = hours.origin + 60 * np.arange((count + 2 * WEEK) * 60)
    clocks = {}
    for zone in {trigger["metadata"]["timezone"] for trigger in triggers}:
        times = (datetime.fromtimestamp(moment, ZoneInfo(zone)) for moment in moments.tolist())
        fields = [(t.minute, t.hour, t.day, t.month, t.isoweekday() % 7) for t in times]
        clocks[zone] = np.array(fields).T

    def following(expression, zone):
        fires = np.ones(len(moments), bool)
        for field, clock, (low, high) in zip(expression.split(), clocks[zone], LIMITS, strict=True):
            if field != "*":
                values = [int(value) for value in field.split(",")]
                assert low <= min(values) <= max(values) <= high
                fires &= np.isin(clock, values)
        at = np.flatnonzero(fires)
        return np.append(at, at[0] + 365 * DAY * 60)[at.searchsorted(range(count * 60), "right")]

    replicas = np.zeros(count * 60, int)
    for metadata in (trigger["metadata"] for trigger in triggers):
        assert metadata["start"] != metadata["end"]
        start, end = (following(metadata[key], metadata["timezone"]) for key in ("start", "end"))
        replicas = np.maximum(replicas, (start >= end) * int(metadata["desiredReplicas"]))
    return replicas


def led(hourly, minutes):
    needed = hourly.repeat(60)
    return np.array([needed[at : at + minutes + 1].max() for at in range((len(hourly) - DAY) * 60)])


def midnight(zone, *day):
    return Hours.around(datetime(*day, tzinfo=ZoneInfo(zone)).timestamp(), zone)


@pytest.mark.parametrize(("zone", "lead"), [("UTC", 0), ("Asia/Kolkata", 7), ("UTC", 150)])
def test_each_hour_has_its_replicas_one_lead_early(zone, lead):
    by_slot, hours = np.random.default_rng(lead).integers(2, 7, WEEK), midnight(zone, 2026, 5, 6)
    triggers = cron.weekly_triggers(by_slot, lead * 60, hours, 0)
    wanted = led(by_slot[hours.slots(WEEK + DAY)], lead)
    assert (keda_replicas(triggers, hours, WEEK) == wanted).all()


@pytest.mark.parametrize("day", [(2026, 3, 25), (2026, 10, 21)])
@pytest.mark.parametrize("lead", [0, 5])
def test_a_change_of_the_clocks_disturbs_only_its_own_hour(day, lead):
    by_slot, hours = np.ones(WEEK, int), midnight("Europe/Paris", *day)
    # One span ends on Sunday at 02:00, and another begins at 03:00.
    by_slot[5 * DAY : 6 * DAY + 2], by_slot[6 * DAY + 3 : 6 * DAY + 9] = 3, 5
    got = keda_replicas(cron.weekly_triggers(by_slot, lead * 60, hours, 0), hours, WEEK)
    wanted = led(by_slot[hours.slots(WEEK + DAY)], lead)
    assert (got != wanted).sum() <= 2 * 60 + 1
    # The lead into a skipped hour can be cut short.
    assert (got < wanted).sum() <= lead


def test_days_that_are_alike_share_a_trigger():
    slots = np.arange(WEEK)
    by_slot = np.where((slots < 5 * DAY) & (slots % DAY >= 9) & (slots % DAY < 17), 4, 1)
    *_, office = cron.weekly_triggers(by_slot, 270, midnight("Asia/Tokyo", 2026, 5, 6), 0)
    assert office["metadata"] == {
        "timezone": "Asia/Tokyo",
        "start": "55 8 * * 1,2,3,4,5",
        "end": "0 17 * * 1,2,3,4,5",
        "desiredReplicas": "4",
    }


def test_an_event_has_its_own_dates_even_over_new_year():
    hours, hourly = midnight("Europe/Paris", 2026, 12, 31), np.zeros(3 * DAY, int)
    hourly[20:28] = 4, 4, 9, 9, 9, 6, 4, 4
    got = keda_replicas(cron.dated_triggers(hourly, 600, hours, 0), hours, 2 * DAY)
    assert (got == led(hourly, 10)).all()
