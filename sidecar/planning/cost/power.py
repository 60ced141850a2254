"""The GPUs' mean power draw, from the GPU probe's readings."""

from typing import NamedTuple

import polars as pl

from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.traces import Trace


class Power(NamedTuple):
    # Of one GPU, over the seconds that readings cover, which are summed over the GPUs.
    mean_watts: float
    gpu_seconds: float


def measured_power(trace: Trace, end: float) -> Power:
    """A reading holds until the next. Before a longer silence, it holds for the usual interval."""
    step = (pl.col("at").shift(-1) - pl.col("at")).over("labels")
    usual = (
        pl.col("step").median().over("labels").fill_null(WINDOW_SECONDS).clip(WINDOW_SECONDS, 300)
    )
    held = pl.when(pl.col("step") <= 2 * usual).then("step").otherwise(usual)
    seconds = (pl.col("at") + held).clip(0, end) - pl.col("at").clip(0, end)
    joules, gpu_seconds = (
        trace.readings.filter(pl.col("name").eq("gpu_power_watts"), pl.col("value").is_finite())
        .sort("at")
        .with_columns(step=step)
        .select(joules=(seconds * pl.col("value")).sum(), seconds=seconds.sum())
        .row(0)
    )
    return Power(joules / gpu_seconds if gpu_seconds else 0.0, gpu_seconds)
