"""Opens CSV, JSON, Parquet or a workbook as one kind of table, whose cells are all text."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import fastexcel
import polars as pl

from sidecar.planning.traces.cells import ROW, Table, cell_at
from sidecar.planning.traces.json_table import json_table
from sidecar.planning.traces.options import TraceError

# How much a row is like a header.
Likeness = Callable[[list[str]], int]

_UNREADABLE = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"BZh91": "compressed with bzip2; unpack it",
    b"SQLite format 3": "a database; a journal must be an uncompressed file",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself",
}
# By a byte order mark, or by the zeros around the first letter.
_ENCODINGS = {
    rb"\xff\xfe\0\0|[^\0]\0\0\0": "utf-32-le",
    rb"\0\0": "utf-32-be",
    rb"\xff\xfe|[^\0]\0": "utf-16-le",
    rb"\xfe\xff|\0": "utf-16-be",
    rb"": "utf-8",
}
_JSON_START = re.compile(rb"\s*(?:(?:#|//).*\n\s*)*(?:\{|\[\s*[{\]])")
_WELL_QUOTED = re.compile(rb'(?:[^"]++|(?<![^\n,;\t|])"(?:[^"]++|"")*+"(?![^\n,;\t|]))*+')
_QUOTED = re.compile(rb'"(?:[^"]++|"")*+"')
_TITLE_ROWS = 100


def open_table(file: Path, likeness: Likeness) -> Table:
    """By its content. It reads the file once, so a pipe will do."""
    data = file.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TraceError("the gzip file is cut short or damaged") from None
    if data.startswith(b"PAR1"):
        return _parquet_table(pl.scan_parquet(io.BytesIO(data)))
    is_workbook = data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    data = _sheet_as_csv(data, likeness) if is_workbook else _as_utf8(data)
    return json_table(data) if _JSON_START.match(data) else _csv_table(data, likeness)


def _as_utf8(data: bytes) -> bytes:
    for start, what in _UNREADABLE.items():
        if data.startswith(start):
            raise TraceError(f"this is {what}")
    if not data.isascii() or b"\0" in data:
        encoding = next(name for start, name in _ENCODINGS.items() if re.match(start, data))
        try:
            text = data.decode(encoding)
        except UnicodeError:
            if encoding != "utf-8":
                raise TraceError(f"not text, or {encoding} that is cut short") from None
            text = data.decode("cp1252", errors="replace")
        # Files that were joined have a mark in the middle too.
        data = text.replace("\ufeff", "").replace("\0", "").encode()
    # Python's csv module doubles the CR on Windows, and DOS marks the end of a file.
    data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.rstrip(b"\x1a \t\n")
    if not data:
        raise TraceError("the file is empty")
    # Text that was copied from a chat or a README has a fence.
    return data[data.find(b"\n") :].removesuffix(b"```") if data.startswith(b"```") else data


def _parquet_table(rows: pl.LazyFrame) -> Table:
    def as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
        if kind.is_nested():
            return pl.struct(x=column).struct.json_encode().str.json_path_match("$.x")
        seconds = column.dt.total_microseconds() / 1e6
        return (seconds if kind == pl.Duration else column).cast(pl.String, strict=False)

    def read(wanted: Sequence[str]) -> pl.DataFrame:
        cells = text.select(cell_at(names, name) for name in wanted)
        return cells.with_row_index(ROW, 1).collect(engine="streaming")

    schema = rows.collect_schema()
    names = schema.names()
    text = rows.select(as_text(pl.nth(n), schema[name]).alias(name) for n, name in enumerate(names))
    return Table(names, read, next(text.head(1).collect().iter_rows(named=True), {}))


def _sheet_as_csv(data: bytes, likeness: Likeness) -> bytes:
    """The sheet whose header is most like one."""
    try:
        sheets = pl.read_excel(
            data,
            sheet_id=0,
            has_header=False,
            read_options={"dtypes": "string", "skip_rows": 0},
            drop_empty_rows=False,
            raise_if_empty=False,
        )
    except fastexcel.FastExcelError:
        raise TraceError("not a workbook, or a locked one; unpack or unlock it") from None
    scores = {
        name: max(
            (likeness([c or "" for c in row]) for row in sheet[:_TITLE_ROWS].rows()), default=0
        )
        for name, sheet in sheets.items()
    }
    best, *others = (name for name in sheets if scores[name] == max(scores.values()))
    if others and scores[best]:
        raise TraceError(
            f"the sheets {best!r} and {others[0]!r} both hold requests; save each by itself"
        )
    # A workbook keeps a time of day with a day zero, and a date with a midnight.
    cells = pl.all().cast(pl.String)
    has_times = cells.str.contains(r"\d \d\d:") & ~cells.str.ends_with(" 00:00:00")
    dates = pl.when(has_times.any()).then(cells).otherwise(cells.str.strip_suffix(" 00:00:00"))
    sheet = sheets[best].select(dates.str.replace("^(1899-12-3[01]|1904-01-01) ", ""))
    return sheet.write_csv(include_header=False).encode() or b"\n"


def _csv_table(data: bytes, likeness: Likeness) -> Table:
    """The header is the first row that is most like one, with whichever separator."""
    head = io.BytesIO(data[: csv.field_size_limit()]).readlines()
    records = {mark: _records(head, mark) for mark in ",;\t|"}
    *_, above, _, separator = max(
        (likeness(cells), len(cells) > 1, -number, len(cells), mark)
        for mark, rows in records.items()
        for number, (cells, _) in enumerate(rows[:_TITLE_ROWS])
    )
    title, (header, lines) = records[separator][:-above], records[separator][-above]
    for number, (cells, _) in enumerate(title, 1):
        if len(cells) == len(header) and sum(c[:1].isdigit() for c in cells) >= min(3, len(cells)):
            raise TraceError(f"row {number} holds data, but is above the header")
    names = [" ".join(cell.split()) for cell in header]
    # One more column catches a cell that an unquoted separator has split.
    numbers = separator.join(map(str, range(len(names) + 1))).encode()
    data = b"\n".join([numbers, memoryview(data)[sum(map(len, head[:lines])) :]])
    data = re.sub(f'{re.escape(separator)} +"'.encode(), f'{separator}"'.encode(), data)
    data = data if _WELL_QUOTED.fullmatch(data) else _with_stray_quotes_kept(data, separator)
    text = [pl.nth(n).fill_null("").str.strip_chars() for n in range(len(names) + 1)]
    blank = pl.all_horizontal(cell == "" for cell in text[1:]) & text[0].str.contains("^(#|$)")
    repeated = pl.all_horizontal(a == b.strip() for a, b in zip(text, header, strict=False))

    def read(wanted: Sequence[str]) -> pl.DataFrame:
        rows = pl.scan_csv(
            data, separator=separator, infer_schema=False, truncate_ragged_lines=True
        )
        row = pl.int_range(pl.len(), dtype=pl.UInt32) + len(title) + 2
        rows = rows.with_columns(row.alias(ROW)).filter(~(blank | repeated))
        rows = rows.select(ROW, text[-1].ne("").alias(""), *(cell_at(names, n) for n in wanted))
        try:
            cells = rows.collect(engine="streaming")
        except pl.exceptions.ComputeError:
            line = lines + next(_WELL_QUOTED.finditer(data))[0].count(b"\n")
            raise TraceError(
                f"line {line}: a quote is out of place or never closed; a cell that holds"
                " one must be in quotes, with that one written twice"
            ) from None
        if (split := cells[ROW].filter(cells[""])).len():
            raise TraceError(
                f"row {split[0]} has more cells than the header's {len(names)};"
                f" put quotes around any cell that holds {separator!r}"
            )
        return cells

    first = next((cells for cells, _ in records[separator][len(title) + 1 :] if any(cells)), [])
    example, notes = dict(zip(names, first, strict=False)), []
    # A quoted cell with a line that begins with a digit and has as many cells as a row.
    like_a_row = rf'"[^"]*?\n\d(?:[^"\n{separator}]*+[{separator}]){{{len(names) - 1}}}'
    quoted = (cell for cell in _QUOTED.finditer(data) if b"\n" in cell[0])
    if cell := next((c for c in quoted if re.match(like_a_row.encode(), c[0])), None):
        line = lines + data.count(b"\n", 0, cell.start())
        notes.append(
            f"the quoted cell at line {line} holds lines that look like rows. If its quote is a"
            " stray one, those requests are missing."
        )
    return Table(names, read, example, separator, notes=notes)


def _with_stray_quotes_kept(data: bytes, separator: str) -> bytes:
    """A quote inside a cell that does not begin with one, such as an inch mark, is text."""
    with_a_stray = rf'[^"\n{separator}]++"[^\n{separator}]*+'
    cell = rf"(?<![^\n{separator}])(?:{_QUOTED.pattern.decode()}|({with_a_stray}))"
    return re.sub(
        cell.encode(), lambda c: b'"%s"' % c[1].replace(b'"', b'""') if c[1] else c[0], data
    )


def _records(lines: list[bytes], separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of its last line."""
    text = (line.decode(errors="replace") for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    return [(cells, reader.line_num) for cells in itertools.islice(reader, 2 * _TITLE_ROWS)]
