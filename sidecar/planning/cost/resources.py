"""Projects the journal's size and the network's use. These fields are `resources` in the JSON."""

import itertools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from sidecar.config.schema import Retention
from sidecar.journal import layout
from sidecar.journal.layout import PERIODIC, JournalError, Table
from sidecar.journal.reader import JournalReader
from sidecar.journal.retention import PERIODIC_SHARE
from sidecar.journal.thinning import WINDOW_SECONDS
from sidecar.planning.cost.sidecars import SidecarUsage
from sidecar.planning.traces import Trace
from sidecar.record import epoch_seconds
from sidecar.stream.ask import CHARACTERS_PER_TOKEN

DAY_S = 86_400
# The median event in recorded streams of llama-server and Ollama, which send one for each token.
EVENT_BYTES = {
    "openai_chat": 236,
    "openai_completions": 233,
    "openai_responses": 160,
    "anthropic": 118,
    "llamacpp": 119,
    "ollama": 128,
}
_ROWS_WEIGHED = 1000


class Storage(msgspec.Struct, kw_only=True):
    # Measured in the files, with indexes and the requests' tasks.
    bytes_per_request: float
    # Projected, for all the sidecars. The first is of the rows that are written whatever the
    # traffic. It is part of the second, and None if they are too few to tell.
    readings_bytes_per_day: float | None
    bytes_per_day: float
    # Where `retention` holds a sidecar of average load, and all of them. None with no limit.
    days_kept: float | None
    bytes_kept: float | None


class NetworkUse(msgspec.Struct, kw_only=True):
    """Body bytes between clients and sidecars. As many again go between sidecars and engines."""

    estimated: bool = True
    request_bytes_per_day: float | None
    response_bytes_per_day: float | None


class Resources(msgspec.Struct, kw_only=True):
    # What the projections rest on.
    observed_s: float
    requests_per_day: float
    # None without a journal to measure.
    journal: Storage | None
    network: NetworkUse


class _StoredSize(NamedTuple):
    requests: int
    request_bytes: float
    readings_bytes_per_s: float | None


class _SizeEstimator(JournalReader):
    def weigh(self) -> _StoredSize:
        """The pages in use are divided among the tables by the length of their newest rows."""
        db, tables = self._db, [table for table in Table if table in self._tables]
        with layout.explained(self.file):
            counts = {t: layout.scalar(db, f"SELECT count(*) FROM {t}") for t in tables}
            # The index holds `at` and `id` a second time.
            size = "2 * (length(at) + length(id)) + length(run) + length(CAST(body AS BLOB))"
            select = f"SELECT at, {size} FROM {{}} ORDER BY at DESC LIMIT {_ROWS_WEIGHED}"
            newest = {t: db.execute(select.format(t)).fetchall() for t in tables}
            pages, free = (layout.scalar(db, f"PRAGMA {n}_count") for n in ("page", "freelist"))
        row = {t: statistics.fmean([n for _, n in newest[t]] or [0]) for t in tables}
        held = sum(counts[t] * row[t] for t in tables)
        # An empty journal has a header, a map, and a page for each table and each index.
        grown = (pages - free - 2 - 2 * len(tables)) * layout.PAGE_BYTES
        overhead = max(1.0, grown / (held or math.inf))
        paces = [
            row[t] * pace
            for t in PERIODIC
            if t in tables and (pace := _rows_per_second([at for at, _ in newest[t]]))
        ]
        return _StoredSize(
            counts[Table.REQUESTS],
            overhead * sum(counts[t] * row[t] for t in (Table.REQUESTS, Table.TASKS)),
            overhead * sum(paces) if paces else None,
        )


def _rows_per_second(newest_first: list[str]) -> float | None:
    """While a sidecar was running. None if they are too few to tell."""
    times = (epoch_seconds(at) for at in newest_first)
    steps = [a - b for a, b in itertools.pairwise(times) if a - b <= 30 * WINDOW_SECONDS]
    return len(steps) / sum(steps) if sum(steps) >= 2 * WINDOW_SECONDS else None


def project(
    trace: Trace, sidecars: Sequence[SidecarUsage], observed_s: float, retention: Retention
) -> Resources | None:
    """As if every day were like the period. None for a period of no length."""
    if observed_s <= 0:
        return None
    periods = DAY_S / observed_s
    requests = (trace.requests.height - trace.requests["route"].null_count()) * periods
    running = max(1.0, sum(sidecar.running_s for sidecar in sidecars) / observed_s)
    journals = [sidecar.journals[0] for sidecar in sidecars if sidecar.journals]
    return Resources(
        observed_s=observed_s,
        requests_per_day=requests,
        journal=_storage(journals, requests, running, retention),
        network=_network(trace, periods),
    )


def _weighed(file: Path) -> _StoredSize | None:
    try:
        with _SizeEstimator(file) as scales:
            return scales.weigh()
    # The trace's notes say that it is damaged.
    except (JournalError, ValueError, TypeError):
        return None


def _storage(
    journals: list[Path], requests_per_day: float, sidecars: float, retention: Retention
) -> Storage | None:
    weights = [weight for weight in map(_weighed, journals) if weight]
    if not (requests := sum(weight.requests for weight in weights)):
        return None
    per_request = sum(weight.request_bytes for weight in weights) / requests
    paces = [w.readings_bytes_per_s for w in weights if w.readings_bytes_per_s is not None]
    readings = statistics.fmean(paces) * DAY_S * sidecars if paces else None
    of_requests, room = per_request * requests_per_day, (retention.max_size or math.inf) * sidecars
    per_day = of_requests + (readings or 0.0)
    # In a full journal, periodic rows beyond their share are deleted before any request is.
    until_full = max(room / per_day, room * (1 - PERIODIC_SHARE) / of_requests)
    days = min((retention.max_age or math.inf) / DAY_S, until_full)
    return Storage(
        bytes_per_request=per_request,
        readings_bytes_per_day=readings,
        bytes_per_day=per_day,
        days_kept=days if days < math.inf else None,
        bytes_kept=min(days * per_day, room) if days < math.inf else None,
    )


def _network(trace: Trace, periods: float) -> NetworkUse:
    event = pl.col("dialect").replace_strict(
        EVENT_BYTES, default=EVENT_BYTES["openai_chat"], return_dtype=pl.Float64
    )
    per_token = pl.when("stream").then(event).otherwise(CHARACTERS_PER_TOKEN)
    read = pl.coalesce("input_tokens", "input_estimate").cast(pl.Float64)
    up, down = trace.requests.select(
        up=read.sum() * CHARACTERS_PER_TOKEN, down=(pl.col("output_tokens") * per_token).sum()
    ).row(0)
    inputs_known = trace.has("input_tokens") or trace.has("input_estimate")
    return NetworkUse(
        request_bytes_per_day=up * periods if inputs_known else None,
        response_bytes_per_day=down * periods if trace.has("output_tokens") else None,
    )
