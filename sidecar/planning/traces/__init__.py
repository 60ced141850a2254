"""Reads the input of the planning commands.

A **trace** is requests in order of arrival, with whatever else their source knew. Its **source**
is a journal, a **table** (CSV, JSON, Parquet or a workbook), or a **workload**: a YAML
description from which requests are drawn at random, so that what follows from it is **assumed**.
"""

from sidecar.planning.traces.columns import IS_ROOT, verdict_column
from sidecar.planning.traces.load import load_trace
from sidecar.planning.traces.options import Progress, ReadOptions, TraceError
from sidecar.planning.traces.records import trace_from_records
from sidecar.planning.traces.sanitised import write_trace
from sidecar.planning.traces.trace import ClassTargets, Gap, Trace
from sidecar.planning.traces.windows import (
    busiest,
    of_teams,
    peak_window,
    request_work,
    spread_grid,
    window,
)

__all__ = [
    "IS_ROOT",
    "ClassTargets",
    "Gap",
    "Progress",
    "ReadOptions",
    "Trace",
    "TraceError",
    "busiest",
    "load_trace",
    "of_teams",
    "peak_window",
    "request_work",
    "spread_grid",
    "trace_from_records",
    "verdict_column",
    "window",
    "write_trace",
]
