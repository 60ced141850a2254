"""Parquet, as `sidecar export` or anything else writes it."""

import functools
import operator
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from sidecar.planning.traces.cells import Batch
from sidecar.planning.traces.options import TraceError

MAGIC = b"PAR1"
_BATCH_ROWS = 500_000


class ParquetTable:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.share_read = 0.0
        try:
            # An absolute path cannot be taken for a URL.
            self._rows = pl.scan_parquet(file.absolute(), glob=False)
            self.names = self._rows.collect_schema().names()
            self._count: int = self._rows.select(pl.len()).collect().item()
            rows = self._rows.head(1).collect()
            self.example = {
                column.name: str(column.cast(pl.String).first())
                for column in rows
                if column.dtype in (pl.String, pl.Datetime)
            }
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            raise self._damaged() from None

    def batches(self, names: Collection[str]) -> Iterator[Batch]:
        wanted = self._rows.select(pl.nth(self.names.index(name)) for name in names)
        for first in range(0, self._count, _BATCH_ROWS):
            try:
                cells = wanted.slice(first, _BATCH_ROWS).collect()
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
                raise self._damaged() from None
            self.share_read = (first + cells.height) / self._count
            yield Batch(
                pl.DataFrame(map(_as_cells, cells)), functools.partial(operator.add, first + 1)
            )

    def _damaged(self) -> TraceError:
        return TraceError(f"{self._file}: the Parquet file is cut short or damaged")


def _as_cells(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype == pl.Datetime:
        return column
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    return column.cast(pl.String, strict=False)
