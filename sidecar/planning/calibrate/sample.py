"""A bounded sample of requests to fit on, with its segments laid end to end on one time axis."""

import dataclasses
import functools
import heapq
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sidecar.planning.simulate.model import length_band
from sidecar.planning.stats import in_flight

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_SEGMENT_REQUESTS = 1000
_SEGMENTS = 4
# At each end of a segment: others that were in the engine with its own, and so explain their times.
_MAX_OVERLAPPING = 2000
_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class RequestSample:
    """One array per field, in order of sending. A time that the journal lacks is NaN."""

    sent: Floats
    began: Floats
    first: Floats
    ended: Floats
    input_tokens: Floats
    cached_tokens: Floats
    output_tokens: Floats
    stream: Flags
    gave_up: Flags
    # The engine alone decided its times, and all that it shared the engine with is here too.
    timed: Flags
    held_out: Flags
    segment: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.sent)

    @property
    def uncached_tokens(self) -> Floats:
        return self.input_tokens - self.cached_tokens

    @property
    def mostly_whole_replies(self) -> bool:
        """Most of those that were timed have no first token."""
        return bool(np.isnan(self.first[self.timed]).mean() > 0.5)

    @functools.cached_property
    def length_bands(self) -> NDArray[np.int64]:
        return np.fromiter(map(length_band, self.uncached_tokens.tolist()), np.int64)

    @property
    def context_tokens(self) -> Floats:
        """Over its decoding, on average."""
        return self.input_tokens + self.output_tokens / 2

    def where(self, kept: Flags) -> Self:
        names = (field.name for field in dataclasses.fields(self))
        return type(self)(**{name: getattr(self, name)[kept] for name in names})

    def before_held_out(self) -> Self:
        cuts = np.full(self.segment.max() + 1, np.inf)
        np.minimum.at(cuts, self.segment[self.held_out], self.sent[self.held_out])
        timed = self.timed & (self.ended <= cuts[self.segment])
        return dataclasses.replace(self, timed=timed).where(~self.held_out)

    def work_began(self, slots: int) -> Floats:
        """As the engine reported it, or else when each would have had a slot."""
        # What an idle engine reports as a wait is its work of taking a request in.
        alone = self.timed & (in_flight(self.sent, self.ended, self.sent) == 1)
        waits = (self.began - self.sent)[alone & ~np.isnan(self.began)]
        intake = float(np.median(waits)) if len(waits) >= 3 else 0.0
        reported = np.maximum(self.began - intake, self.sent)
        return np.where(np.isnan(reported), self._admitted(slots), reported)

    def _admitted(self, slots: int) -> Floats:
        moments, latest_ends = self.sent.copy(), list[float]()
        for place, ended in enumerate(self.ended.tolist()):
            if len(latest_ends) < slots:
                heapq.heappush(latest_ends, ended)
            else:
                moments[place] = max(moments[place], heapq.heappushpop(latest_ends, ended))
        return np.minimum(moments, np.fmin(self.first, self.ended))


def sample_of(
    requests: pl.DataFrame, size: int = _SEGMENT_REQUESTS, count: int = _SEGMENTS
) -> RequestSample:
    """All of a small journal. Of a large one: its busiest stretch, its last and some between."""
    replicas = requests.partition_by("upstream", maintain_order=True)
    if requests.height <= count * size:
        segments = [_segment(replica, 0, replica.height) for replica in replicas]
    else:
        stretches = _stretches(replicas, size, count)
        segments = [_segment(replicas[number], start, size) for number, start in stretches]
    origin, laid = 0.0, []
    for number, segment in enumerate(segments):
        moved = pl.col("sent", "began", "first", "ended") + (origin - segment["sent"][0])
        laid.append(segment.with_columns(moved, segment=pl.lit(number, pl.Int64)))
        origin = float(laid[-1]["ended"].to_numpy().max()) + 1
    frame = pl.concat(laid).with_columns(pl.col("cached_tokens").fill_null(0))
    frame = frame.with_columns(pl.col("^.*_tokens$").cast(pl.Float64))
    return RequestSample(
        **{f.name: frame[f.name].to_numpy() for f in dataclasses.fields(RequestSample)}
    )


def _stretches(replicas: list[pl.DataFrame], size: int, count: int) -> list[tuple[int, int]]:
    found = []
    for number, replica in enumerate(replicas):
        sent, ended = replica["sent"].to_numpy(), replica["ended"].to_numpy()
        load, timed = in_flight(sent, ended, sent), replica["timed"].to_numpy()
        for end in range(replica.height, 0, -size):
            rows = slice(max(0, end - size), end)
            found.append((sent[end - 1], (load[rows] * timed[rows]).sum(), number, rows.start))
    found.sort()
    chosen = [max(found, key=lambda stretch: stretch[1])]
    chosen += [found[(len(found) - 1) * part // (count - 1)] for part in range(1, count)]
    return [(number, start) for _, _, number, start in sorted(set(chosen))]


def _segment(replica: pl.DataFrame, start: int, count: int) -> pl.DataFrame:
    own = replica[start : start + count]
    earlier = replica[:start].filter(pl.col("ended") > own["sent"][0])
    # What these waited for is not in the segment. Sent this late, they stand as its first backlog.
    starts = pl.min_horizontal("first", own["sent"][0])
    earlier = earlier.with_columns(sent=starts).sort("sent", maintain_order=True)
    later = replica[start + count :].filter(pl.col("sent") < own["ended"].max())
    # Where overlapping requests are left out, so are the times that they may have affected.
    since = earlier[:-_MAX_OVERLAPPING]["ended"].to_numpy().max(initial=-np.inf)
    until = later[_MAX_OVERLAPPING:]["sent"].to_numpy().min(initial=np.inf)
    return pl.concat(
        [
            earlier.tail(_MAX_OVERLAPPING).with_columns(timed=False, held_out=False),
            own.with_columns(
                timed=pl.col("timed") & (pl.col("sent") >= since) & (pl.col("ended") <= until),
                held_out=pl.int_range(pl.len()) >= own.height * (1 - _HELD_OUT_SHARE),
            ),
            later.head(_MAX_OVERLAPPING).with_columns(timed=False, held_out=True),
        ]
    )
