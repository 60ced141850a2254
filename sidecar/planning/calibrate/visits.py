"""A bounded sample of visits, with every lane laid end to end on one axis of time."""

import dataclasses
import heapq
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_LANE_REQUESTS = 1000
_LANES = 4
# At each end of a lane: others that were in the engine with its own, and so explain their times.
_MAX_COMPANY = 2000
_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class Visits:
    """In order of sending. A moment that the journal does not give is NaN."""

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
    lane: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.sent)

    @property
    def uncached_tokens(self) -> Floats:
        return self.input_tokens - self.cached_tokens

    @property
    def context_tokens(self) -> Floats:
        """Over its decoding, on average."""
        return self.input_tokens + self.output_tokens / 2

    def where(self, kept: Flags) -> Self:
        names = (field.name for field in dataclasses.fields(self))
        return type(self)(**{name: getattr(self, name)[kept] for name in names})

    def before_held_out(self) -> Self:
        cuts = np.full(self.lane.max() + 1, np.inf)
        np.minimum.at(cuts, self.lane[self.held_out], self.sent[self.held_out])
        timed = self.timed & (self.ended <= cuts[self.lane])
        return dataclasses.replace(self, timed=timed).where(~self.held_out)

    def most_crowded(self, count: int) -> Self:
        """Whole lanes, the most crowded first, until there are about that many visits."""
        crowds = np.bincount(self.lane, in_flight(self.sent, self.ended, self.sent) * self.timed)
        order = np.argsort(-crowds)
        sizes = np.bincount(self.lane)[order]
        return self.where(np.isin(self.lane, order[np.cumsum(sizes) - sizes < count / 2]))

    def admitted(self, slots: int) -> Floats:
        """When each would have had a slot, in order of sending."""
        moments, latest_ends = self.sent.copy(), list[float]()
        for place, ended in enumerate(self.ended.tolist()):
            if len(latest_ends) < slots:
                heapq.heappush(latest_ends, ended)
            else:
                moments[place] = max(moments[place], heapq.heappushpop(latest_ends, ended))
        return np.minimum(moments, np.fmin(self.first, self.ended))


def sample_of(requests: pl.DataFrame) -> Visits:
    """All of a small journal. Of a large one: its most crowded stretch, its last and two more."""
    replicas = requests.partition_by("upstream", maintain_order=True)
    if requests.height <= _LANES * _LANE_REQUESTS:
        lanes = [_lane(replica, 0, replica.height) for replica in replicas]
    else:
        lanes = [_lane(replicas[r], start, _LANE_REQUESTS) for r, start in _stretches(replicas)]
    origin, laid = 0.0, []
    for number, lane in enumerate(lanes):
        moved = pl.col("sent", "began", "first", "ended") + (origin - lane["sent"][0])
        laid.append(lane.with_columns(moved, lane=pl.lit(number, pl.Int64)))
        origin = float(laid[-1]["ended"].to_numpy().max()) + 1
    frame = pl.concat(laid).with_columns(pl.col("cached_tokens").fill_null(0))
    frame = frame.with_columns(pl.col("^.*_tokens$").cast(pl.Float64))
    return Visits(**{f.name: frame[f.name].to_numpy() for f in dataclasses.fields(Visits)})


def in_flight(starts: Floats, ends: Floats, moments: Floats) -> NDArray[np.int64]:
    begun, over = (np.searchsorted(np.sort(x), moments, side="right") for x in (starts, ends))
    return begun - over


def _stretches(replicas: list[pl.DataFrame]) -> list[tuple[int, int]]:
    found = []
    for number, replica in enumerate(replicas):
        sent, ended = replica["sent"].to_numpy(), replica["ended"].to_numpy()
        crowd, timed = in_flight(sent, ended, sent), replica["timed"].to_numpy()
        for end in range(replica.height, 0, -_LANE_REQUESTS):
            rows = slice(max(0, end - _LANE_REQUESTS), end)
            found.append((sent[end - 1], (crowd[rows] * timed[rows]).sum(), number, rows.start))
    found.sort()
    chosen = [max(found, key=lambda stretch: stretch[1])]
    chosen += [found[(len(found) - 1) * part // (_LANES - 1)] for part in range(1, _LANES)]
    return [(number, start) for _, _, number, start in sorted(set(chosen))]


def _lane(replica: pl.DataFrame, start: int, count: int) -> pl.DataFrame:
    own = replica[start : start + count]
    earlier = replica[:start].filter(pl.col("ended") > own["sent"][0])
    later = replica[start + count :].filter(pl.col("sent") < own["ended"].max())
    # Where company has to be left out, so are the times that it may have touched.
    since = earlier[:-_MAX_COMPANY]["ended"].to_numpy().max(initial=-np.inf)
    until = later[_MAX_COMPANY:]["sent"].to_numpy().min(initial=np.inf)
    return pl.concat(
        [
            earlier.tail(_MAX_COMPANY).with_columns(timed=False, held_out=False),
            own.with_columns(
                timed=pl.col("timed") & (pl.col("sent") >= since) & (pl.col("ended") <= until),
                held_out=pl.int_range(pl.len()) >= own.height * (1 - _HELD_OUT_SHARE),
            ),
            later.head(_MAX_COMPANY).with_columns(timed=False, held_out=True),
        ]
    )
