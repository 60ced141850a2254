"""Calibrates on the files that a user names: journals, or what a benchmark wrote."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from sidecar.config import Config
from sidecar.journal.layout import is_journal
from sidecar.planning.calibrate.fleet import with_replicas_apart
from sidecar.planning.calibrate.procedure import calibrate
from sidecar.planning.calibrate.summaries import calibrate_on_runs, runs_in
from sidecar.planning.simulate import EngineCalibration, PlanError
from sidecar.planning.traces import Trace, load_trace
from sidecar.record import Outcome

_ONE_REPLICA = (
    "The calibration takes each of its files to show one replica that had no other work, timed "
    "from close by."
)


def calibrate_on_files(files: Sequence[Path], config: Config) -> EngineCalibration:
    runs = [runs_in(file) for file in files]
    if all(runs):
        return calibrate_on_runs([run for found in runs for run in found], [*map(str, files)])
    if any(runs):
        raise PlanError("calibrate on summaries, or on files with a row for each request, not both")
    traces = [] if all(map(is_journal, files)) else [load_trace([file]) for file in files]
    if all(trace.measured for trace in traces):
        return calibrate(with_replicas_apart(load_trace(files)), config)
    found = calibrate(_one_after_another(traces), config)
    return replace(found, notes=(_ONE_REPLICA, *found.notes))


def _one_after_another(traces: Sequence[Trace]) -> Trace:
    """Each benchmark has a clock of its own, so their times cannot be taken to overlap."""
    frames, origin = [], 0.0
    for trace in traces:
        if not trace.timed:
            return trace
        ended = pl.coalesce("ended_s", "final_s")
        frames.append(
            trace.requests.with_columns(
                pl.col("at") + origin,
                pl.col("outcome").fill_null(Outcome.COMPLETED.value),
                pl.col("stream").fill_null(pl.col("first_token_s").is_not_null()),
                upstream=pl.lit("benchmark", pl.Categorical),
                ended_s=ended,
            )
        )
        origin = frames[-1].select((pl.col("at") + ended.fill_null(0)).max()).item() + 1
    sources = tuple(source for trace in traces for source in trace.sources)
    return dataclasses.replace(traces[0], requests=pl.concat(frames), sources=sources)
