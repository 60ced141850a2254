"""Demand with a known pattern, and the accuracy figures of docs/reference/forecast.md.

To print those: python -m tests.planning.forecast.generated
"""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from sidecar.planning.forecast.backtest import outlook
from sidecar.planning.forecast.hours import DAY, WEEK, Hours
from sidecar.planning.forecast.methods import same_as_last_week

ZONE = "Europe/Paris"
# A Monday, five weeks before the week in which the clocks go forward.
START = datetime(2026, 2, 16, tzinfo=ZoneInfo(ZONE)).timestamp()
HOURS = Hours.around(START, ZONE)
KINDS = {
    "steady": {},
    "growing 5% a week": {"growth": 0.05},
    "light traffic": {"peak": 1},
    "days that vary by 25%": {"day_noise": 0.25},
    "doubled two weeks ago": {"doubles_in_week": 6},
    "a fifth of it gaps": {"gaps": 0.2},
    "4 weeks of history": {"weeks": 4},
}


def office_hours(slots):
    """From 0.1 at night to 1 at 14:00 on a weekday. A weekend's peak is a third of that."""
    day = np.exp(-(((slots % DAY - 14) / 4) ** 2))
    return 0.1 + 0.9 * day * np.where(slots < 5 * DAY, 1, 0.25)


def peaks(seed, weeks=8, peak=60, growth=0.0, day_noise=0.08, doubles_in_week=99, gaps=0.0):
    """The past, the week after it, and the slots of both."""
    random, count = np.random.default_rng(seed), (weeks + 1) * WEEK
    slots, week = HOURS.slots(count), np.arange(count) / WEEK
    # A busy day makes the next one likelier to be busy.
    days = np.convolve(random.normal(0, day_noise, count // DAY + 1), [0.9, 0.44], "valid")
    level = (1 + growth) ** week * np.exp(days).repeat(DAY) * (1 + (week >= doubles_in_week))
    rate = peak * office_hours(slots) * level * random.lognormal(0, 0.08, count)
    hourly = random.poisson(5 * rate, (12, count)).max(axis=0) / 5
    past = hourly[:-WEEK].copy()
    past[(random.random(len(past) // 12) < gaps).repeat(12)] = np.nan
    return past, hourly[-WEEK:], slots


def accuracy(seeds, **kind):
    """In the week after the history: the error, last week's, coverage, and how often it won."""
    rows = []
    for seed in range(seeds):
        past, came, slots = peaks(seed, **kind)
        ahead, repeated = outlook(past, slots), same_as_last_week(past, slots)
        errors = [np.abs(came - p.expected).sum() / came.sum() for p in (ahead, repeated)]
        inside = (ahead.low - 1e-9 <= came) & (came <= ahead.high + 1e-9)
        rows.append([*errors, inside.mean(), ahead.fit.method == "seasonal"])
    return np.mean(rows, axis=0)


if __name__ == "__main__":
    for name, kind in KINDS.items():
        print(f"| {name} | " + " | ".join(f"{n:.1%}" for n in accuracy(40, **kind)) + " |")
