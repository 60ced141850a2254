"""JSON Lines, or one array of objects. A key inside another is named `outer.inner`."""

import contextlib
import functools
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from sidecar.planning.traces.cells import Batch
from sidecar.planning.traces.options import TraceError
from sidecar.planning.traces.records import VERDICTS

_SAMPLE_LINES = 1000
# Python writes this for a missing number, though it is not JSON.
_NAN = re.compile(rb'(?<=":)\s*NaN\b')
_COMMENT = re.compile(rb"^[ \t]*(?:#|//).*$", re.MULTILINE)


class JsonTable:
    def __init__(self, file: Path, pieces: Iterator[bytes]) -> None:
        self._file = file
        self._rows_read = 0
        first = next(pieces)
        if first.lstrip().startswith(b"["):
            first = self._array_as_lines(b"".join([first, *pieces]))
        self._pieces = itertools.chain([first], pieces)
        self._paths: dict[str, tuple[str, ...]] = {}
        self._lists: set[str] = set()
        self.example: dict[str, str] = {}
        # Polars gives 1.0 as "1", and the difference can tell seconds from milliseconds.
        self.written_with_point: set[str] = set()
        lines = first.split(b"\n")
        # A key that only some rows have may come late.
        for line in (*lines[:_SAMPLE_LINES], *lines[:: len(lines) // _SAMPLE_LINES + 1]):
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(row := json.loads(line.rstrip(b",")), dict):
                    self._learn(row, ())
        self.names = list(self._paths)
        if not self.names:
            self._read(first, {"": pl.String()})

    def batches(self, names: Collection[str]) -> Iterator[Batch]:
        """Of any names, sampled or not."""
        paths = {name: self._paths.get(name, (name,)) for name in names}
        tree: dict[str, Any] = {}
        for name, (*outer, key) in paths.items():
            branch = functools.reduce(lambda node, step: node.setdefault(step, {}), outer, tree)
            listed = pl.List(pl.String) if name in self._lists else pl.String()
            branch[key] = VERDICTS if name == "verdicts" else listed
        schema = {key: _type(node) for key, node in tree.items()}
        wanted = [
            functools.reduce(
                lambda at, key: at.struct[key], path[1:], _column(schema, path[0])
            ).alias(name)
            for name, path in paths.items()
        ]
        for piece in self._pieces:
            cells = self._read(piece, schema).select(wanted)
            yield Batch(cells, functools.partial(_line_number, piece, self._rows_read))
            self._rows_read += piece.count(b"\n")

    def _learn(self, row: dict[str, Any], outer: tuple[str, ...]) -> None:
        for key, value in row.items():
            name = ".".join((*outer, key))
            if isinstance(value, dict) and name != "verdicts":
                self._paths.pop(name, None)
                self._learn(value, (*outer, key))
            elif name in self._paths or not any(n.startswith(f"{name}.") for n in self._paths):
                self._paths[name] = (*outer, key)
            if isinstance(value, list):
                self._lists.add(name)
            elif isinstance(value, float):
                self.written_with_point.add(name)
            elif isinstance(value, str):
                self.example.setdefault(name, value)

    def _array_as_lines(self, text: bytes) -> bytes:
        try:
            return msgspec.json.Encoder().encode_lines(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise TraceError(f"{self._file}: not valid JSON: {error}") from None

    def _read(self, piece: bytes, schema: dict[str, pl.DataType]) -> pl.DataFrame:
        if (rows := _parsed(piece, schema)) is not None:
            return rows
        piece = _COMMENT.sub(b"", _NAN.sub(b"null", piece)).replace(b"},\n", b"}\n")
        if (rows := _parsed(piece, schema)) is not None:
            return rows
        # Polars does not say where.
        lines = piece.split(b"\n")
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            whole = _parsed(b"\n".join(lines[low:middle]), schema) is not None
            low, high = (middle, high) if whole else (low, middle)
        raise TraceError(f"{self._file}: row {self._rows_read + low + 1} {_fault(lines[low])}")


def _column(schema: dict[str, pl.DataType], key: str) -> pl.Expr:
    """By position, because polars takes some names for patterns."""
    return pl.nth(list(schema).index(key))


def _type(node: Any) -> pl.DataType:
    return pl.Struct({k: _type(v) for k, v in node.items()}) if isinstance(node, dict) else node


def _parsed(piece: bytes, schema: dict[str, pl.DataType]) -> pl.DataFrame | None:
    if not piece or piece.isspace():
        return pl.DataFrame(schema=schema)
    try:
        return pl.read_ndjson(io.BytesIO(piece), schema=schema)
    except pl.exceptions.PolarsError:
        return None


def _fault(line: bytes) -> str:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        if isinstance(msgspec.json.decode(line), dict):
            return "has a value of another kind than in the other rows"
    return "is not one whole JSON object; JSON Lines has one on each line"


def _line_number(piece: bytes, before: int, index: int) -> int:
    lines = enumerate(piece.split(b"\n"), before + 1)
    rows = (number for number, line in lines if line.lstrip().startswith(b"{"))
    return next(itertools.islice(rows, index, None))
