"""Evenly spaced arrivals, so that every figure is known."""

import numpy as np
import polars as pl

from tests.planning.forecast.generated import HOURS, START


def office_rates(days, busy=4, weekly_rise=0.0):
    """Per minute, by hour: `busy` from 09:00 to 17:00 on weekdays, and otherwise one."""
    slots = HOURS.slots(days * 24)
    working = (slots < 5 * 24) & (slots % 24 >= 9) & (slots % 24 < 17)
    return np.where(working, busy, 1) * (1 + weekly_rise * np.arange(len(slots)) / 168)


def write_arrivals(file, rates, start=START):
    counts = np.round(np.asarray(rates) * 60).astype(int)
    at = np.concatenate([3600 * (hour + np.arange(n) / n) for hour, n in enumerate(counts) if n])
    frame = pl.DataFrame({"time": (at + start).round(3)})
    frame.with_columns(input_tokens=100, output_tokens=10).write_csv(file)
    return file
