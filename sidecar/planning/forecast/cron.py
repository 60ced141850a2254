"""A schedule of replicas as KEDA cron triggers.

KEDA takes the highest of its triggers, so each one is a layer: a span in which at least so many
are needed. It counts a trigger as active while its next end comes before its next start.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np

from sidecar.planning.forecast.hours import DAY, WEEK, Hours, Ints, spans

Trigger = dict[str, Any]
_DAY_MINUTES = DAY * 60
_WEEK_MINUTES = WEEK * 60


def weekly_triggers(by_slot: Ints, lead_s: float, hours: Hours, now: int) -> list[Trigger]:
    week = led(np.tile(by_slot.repeat(60), 2), lead_s)[:_WEEK_MINUTES]
    # Cron skips a time that the clocks skip, and KEDA would then misread the whole week.
    for first, length in _clock_changes(hours, now):
        around = np.arange(first - 1, first + length) % _WEEK_MINUTES
        week[around] = week[around].max()
    zone, always = hours.zone.key, int(week.min())
    halves = ("0 6 * * *", "0 18 * * *"), ("0 18 * * *", "0 6 * * *")
    triggers = [_trigger(zone, *half, always) for half in halves if always]
    # From a lowest minute, so that no span wraps around.
    turn = int(week.argmin())
    days_of = defaultdict[tuple[int, int, int], list[int]](list)
    for first, last, replicas in _layers(np.roll(week, -turn), always):
        day, minute = divmod(first + turn, _DAY_MINUTES)
        days_of[replicas, minute, last - first].append(day)
    for (replicas, minute, length), days in sorted(days_of.items()):
        start, end = _weekly(minute, days), _weekly(minute + length, days)
        triggers.append(_trigger(zone, start, end, replicas))
    return triggers


def dated_triggers(replicas: Ints, lead_s: float, hours: Hours, now: int) -> list[Trigger]:
    """`replicas` is 0 where the weekly triggers are enough. In UTC, which skips no hour."""
    # An event in the very first hour has its lead too.
    before = math.ceil(lead_s / 3600)
    minutes = led(np.repeat(np.pad(replicas, (before, 0)), 60), lead_s)

    def cron(minute: int) -> str:
        time = hours.local(now - before + minute / 60 + 1e-6).utctimetuple()
        return f"{time.tm_min} {time.tm_hour} {time.tm_mday} {time.tm_mon} *"

    return [_trigger("UTC", cron(a), cron(b), count) for a, b, count in sorted(_layers(minutes, 0))]


def led(minutes: Ints, lead_s: float) -> Ints:
    """Each rise comes earlier by the lead, and each fall stays where it is."""
    lead = math.ceil(lead_s / 60)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(minutes, (0, lead)), lead + 1)
    return np.asarray(windows.max(axis=1))


def _layers(levels: Ints, floor: int) -> Iterator[tuple[int, int, int]]:
    for level in np.unique(levels[levels > floor]):
        for first, last in spans(levels >= level):
            # Otherwise a higher layer has the very same span.
            if levels[first:last].min() == level:
                yield first, last, int(level)


def _clock_changes(hours: Hours, now: int) -> Iterator[tuple[int, int]]:
    """The minutes of the week that are skipped or repeated within a year, and how many."""
    before = hours.local(now)
    for hour in range(now + 1, now + 366 * DAY):
        after = hours.local(hour)
        if after.utcoffset() != before.utcoffset():
            due, came = before.replace(tzinfo=None) + timedelta(hours=1), after.replace(tzinfo=None)
            first = min(due, came)
            minute = first.weekday() * _DAY_MINUTES + first.hour * 60 + first.minute
            yield minute, abs(came - due) // timedelta(minutes=1)
        before = after


def _weekly(minute: int, days: list[int]) -> str:
    later, minute = divmod(minute, _DAY_MINUTES)
    # Cron's week begins with Sunday, as 0.
    numbers = sorted((day + later + 1) % 7 for day in days)
    which = "*" if len(numbers) == 7 else ",".join(map(str, numbers))
    return f"{minute % 60} {minute // 60} * * {which}"


def _trigger(zone: str, start: str, end: str, replicas: int) -> Trigger:
    metadata = {"timezone": zone, "start": start, "end": end, "desiredReplicas": str(replicas)}
    return {"type": "cron", "metadata": metadata}
