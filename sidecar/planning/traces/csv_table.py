"""Reads CSV and TSV: with polars where each row is one line, and otherwise with the csv module."""

import csv
import io
import itertools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import polars as pl

from sidecar.planning.traces.cells import Batch, first_true
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.text import MAX_ROW_BYTES

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100


class CsvTable:
    def __init__(
        self, file: Path, pieces: Iterator[bytes], likeness: Callable[[list[str]], int]
    ) -> None:
        """The header is the first line that is most like one, with whichever separator."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        self._file = file
        lines = next(pieces).split(b"\n", _MAX_TITLE_LINES)
        head = [line.decode() + "\n" for line in lines[:-1]]
        choices = (
            (likeness(cells), len(cells) > 1, -number, len(cells), separator, cells, line)
            for separator in _SEPARATORS
            for number, (cells, line) in enumerate(_records(head, separator), 1)
        )
        _, _, before, _, self.separator, cells, line = max(choices, key=lambda choice: choice[:4])
        self.names = [" ".join(cell.split()) for cell in cells]
        below = (row for row, _ in _records(head[line:], self.separator) if any(row))
        self.example = dict(zip(self.names, next(below, []), strict=False))
        self._header = cells
        self._rows_read = -before
        self._pieces = itertools.chain([b"\n".join(lines[line:])], pieces)
        for number, (above, _) in enumerate(_records(head[: line - 1], self.separator), 1):
            if len(above) == len(cells) and sum(c[:1].isdigit() for c in above) >= min(
                3, len(cells)
            ):
                raise TraceError(f"{file}: row {number} holds data, but is above the header")

    def batches(self, names: Collection[str]) -> Iterator[Batch]:
        wanted = [pl.nth(1 + self.names.index(name)).alias(name) for name in names]
        held = b""
        for piece in self._pieces:
            piece, held = held + piece, b""
            rows = self._by_polars(piece)
            if rows is None:
                rows, held = self._by_csv(piece)
            rows = rows.with_row_index("row", self._rows_read + 1)
            self._rows_read += rows.height
            rows = self._data(rows)
            yield Batch(rows.select(wanted), rows["row"].__getitem__)
            if len(held) > MAX_ROW_BYTES:
                break
        if held:
            raise TraceError(f"{self._file}: row {self._rows_read + 1}: a quote is never closed")

    @property
    def _columns(self) -> list[str]:
        """With a few more, to catch a cell that an unquoted separator has split."""
        return [str(position) for position in range(len(self.names) + 3)]

    def _by_polars(self, piece: bytes) -> pl.DataFrame | None:
        quotes = piece.count(b'"') if b'"' in piece else 0
        if quotes % 2 or (quotes and f'{self.separator} "'.encode() in piece):
            return None
        header = self.separator.join(self._columns).encode() + b"\n"
        try:
            rows = pl.read_csv(header + piece, separator=self.separator, infer_schema=False)
        except pl.exceptions.PolarsError:
            return None
        return rows if rows.height == piece.count(b"\n") else None

    def _by_csv(self, piece: bytes) -> tuple[pl.DataFrame, bytes]:
        """And the start of a row that goes on in the next piece."""
        lines = io.StringIO(piece.decode(), newline="\n").readlines()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        width, rows, done = len(self.names), list[list[str | None]](), 0
        try:
            for cells in reader:
                kept = [*cells[:width], "".join(cells[width:])]
                rows.append([cell or None for cell in kept] + [None] * (width + 1 - len(kept)))
                done = reader.line_num
        except csv.Error as error:
            if "end of data" not in str(error):
                raise TraceError(
                    f"{self._file}: row {self._rows_read + len(rows) + 1}: a quote is out of place;"
                    " inside quotes, write it twice"
                ) from None
        schema = dict.fromkeys(self._columns[: width + 1], pl.String)
        return pl.DataFrame(rows, schema, orient="row"), "".join(lines[done:]).encode()

    def _data(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without blank rows, comments, and the header again where files were joined."""
        width = len(self.names)
        first = pl.col("0")
        # Looking at every cell is slow, so it waits for a sign.
        unusual = first.is_null() | (first < "0") | (first == self._header[0])
        if rows.select(unusual.any()).item():
            blank = [
                (pl.col(name).str.strip_chars() == "").fill_null(True) for name in rows.columns[1:]
            ]
            header = (pl.col(str(n)).fill_null("") == cell for n, cell in enumerate(self._header))
            comment = first.str.starts_with("#").fill_null(False) & pl.all_horizontal(blank[1:])
            rows = rows.filter(~(pl.all_horizontal(blank) | pl.all_horizontal(header) | comment))
        extra = [pl.col(name).str.strip_chars() != "" for name in rows.columns[1 + width :]]
        if (index := first_true(rows.select(pl.any_horizontal(extra)).to_series())) is not None:
            raise TraceError(
                f"{self._file}: row {rows['row'][index]} has more cells than the header's {width};"
                f" put quotes around any cell that holds {self.separator!r}"
            )
        return rows


def _records(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each, and the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((cells, reader.line_num) for cells in reader)
