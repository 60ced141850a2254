"""Text that can be read in several ways, such as 01/02/2026 and 1.234.

Every way is followed until a cell rules it out. Only the whole file can say which is left.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from sidecar.planning.traces.cells import Batch, CellError, first_true

# It gives the values, and whether another way could give others.
Parse = Callable[[str], tuple[pl.Series, bool]]


class Doubt(NamedTuple):
    row: int
    cell: str


class Ways:
    """One column."""

    def __init__(self, ways: Iterable[str]) -> None:
        self._parts: dict[str, list[pl.Series]] = {way: [] for way in ways}
        # The first cell on which each pair of ways disagreed.
        self._doubts: dict[frozenset[str], Doubt] = {}

    @property
    def left(self) -> list[str]:
        return list(self._parts)

    def add(self, batch: Batch, cells: pl.Series, parse: Parse) -> pl.Series:
        """Returns one reading. With no way left, raises the error of the one that got furthest."""
        read: dict[str, pl.Series] = {}
        errors: list[CellError] = []
        for way in self._parts:
            try:
                values, depends = parse(way)
            except CellError as error:
                errors.append(error)
                continue
            if not depends and not errors:
                read = dict.fromkeys(self._parts, values)
                break
            for other, others in read.items():
                if (index := first_true(values != others)) is not None:
                    doubt = Doubt(batch.row(index), cells[index])
                    self._doubts.setdefault(frozenset((way, other)), doubt)
            read[way] = values
        if not read:
            raise max(errors, key=lambda error: error.index)
        self._parts = {way: [*self._parts[way], values] for way, values in read.items()}
        return next(iter(read.values()))

    def doubt(self, ways: Iterable[str]) -> Doubt | None:
        among = set(ways)
        return min((d for pair, d in self._doubts.items() if pair <= among), default=None)

    def span(self, way: str) -> int:
        """From the least to the greatest of the whole numbers that this way has read."""
        values = pl.concat(self._parts[way], rechunk=False)
        return int(values.to_frame().select(pl.first().max() - pl.first().min()).item())

    def take(self, way: str) -> pl.Series:
        """Once, so that the pieces are freed."""
        parts, self._parts = self._parts[way], {}
        return pl.concat(parts, rechunk=True)
