"""Parses a column whose text could be in several formats, such as 01/02/2026 and 1.234.

Each format is tried until a cell rules it out, because only the whole file can say which is right.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from sidecar.planning.traces.cells import Batch, CellError, first_true

# It gives the values, and whether another format could give others.
Parse = Callable[[str], tuple[pl.Series, bool]]


class AmbiguousCell(NamedTuple):
    row: int
    cell: str


class Interpretations:
    """One column's values, in each format that still fits all its cells."""

    def __init__(self, formats: Iterable[str]) -> None:
        self._parts: dict[str, list[pl.Series]] = {fmt: [] for fmt in formats}
        # The first cell on which each pair of formats disagreed.
        self._ambiguous: dict[frozenset[str], AmbiguousCell] = {}

    @property
    def left(self) -> list[str]:
        return list(self._parts)

    def add(self, batch: Batch, cells: pl.Series, parse: Parse) -> pl.Series:
        """The values in one format. If none fits, raises the error of the one that got furthest."""
        read: dict[str, pl.Series] = {}
        errors: list[CellError] = []
        for fmt in self._parts:
            try:
                values, depends = parse(fmt)
            except CellError as error:
                errors.append(error)
                continue
            if not depends and not errors:
                read = dict.fromkeys(self._parts, values)
                break
            for other, others in read.items():
                if (index := first_true(values != others)) is not None:
                    ambiguous = AmbiguousCell(batch.row(index), cells[index])
                    self._ambiguous.setdefault(frozenset((fmt, other)), ambiguous)
            read[fmt] = values
        if not read:
            raise max(errors, key=lambda error: error.index)
        self._parts = {fmt: [*self._parts[fmt], values] for fmt, values in read.items()}
        return next(iter(read.values()))

    def ambiguous_cell(self, formats: Iterable[str]) -> AmbiguousCell | None:
        among = set(formats)
        return min((d for pair, d in self._ambiguous.items() if pair <= among), default=None)

    def span(self, fmt: str) -> int:
        """From the least to the greatest of the whole numbers that this format has read."""
        values = pl.concat(self._parts[fmt], rechunk=False)
        return int(values.to_frame().select(pl.first().max() - pl.first().min()).item())

    def take(self, fmt: str) -> pl.Series:
        """Once, so that the pieces are freed."""
        parts, self._parts = self._parts[fmt], {}
        return pl.concat(parts, rechunk=True)
