"""JSON as a table: one object on each line, an array of them, or a benchmark's results."""

import contextlib
import functools
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from sidecar.planning.traces import benchmarks
from sidecar.planning.traces.cells import ROW, Table, cell_at
from sidecar.planning.traces.options import TraceError

_SAMPLE_LINES = 1000


def json_table(data: bytes) -> Table:
    """A key inside another is named `outer.inner`."""
    sample = _sample(data)
    notes: list[str] = []
    if not data.startswith(b"{") or len(sample) < 2 or benchmarks.is_result(sample[0]):
        rows = _objects(data)
        if any(map(benchmarks.is_result, rows[:2])):
            rows = benchmarks.requests_of(list(filter(None, rows)), notes)
        sample = _sample(data := _as_lines(rows))
    leaves = {path: value for row in sample for path, value in _leaves(row) if value is not None}
    leaves = dict.fromkeys(path for row in sample for path, _ in _leaves(row)) | leaves
    outer = {path[:n] for path in leaves for n in range(1, len(path))}
    paths = {".".join(path): path for path in leaves if path not in outer}

    def read(wanted: Sequence[str]) -> pl.DataFrame:
        tree: dict[str, Any] = {}
        cells = []
        for name in wanted:
            top, *inner = path = paths.get(name) or name.split(".")
            if not inner or top in wanted or isinstance(leaves.get((top,)), str):
                tree[top] = pl.String()
                cells.append(cell_at(list(tree), ".".join(path)).alias(name))
            else:
                branch = functools.reduce(lambda at, key: at.setdefault(key, {}), path[:-1], tree)
                branch[path[-1]] = pl.String()
                column = pl.nth(list(tree).index(top))
                cells.append(
                    functools.reduce(lambda at, key: at.struct[key], inner, column).alias(name)
                )
        schema = {key: _type(node) for key, node in tree.items()}
        parse = functools.partial(pl.read_ndjson, schema=schema, ignore_errors=True)
        with contextlib.suppress(pl.exceptions.PolarsError):
            if (rows := parse(io.BytesIO(data))).height == data.count(b"\n") + 1:
                return rows.select(cells).with_row_index(ROW, 1)
        # Polars reads no comment or NaN, counts no blank line, and does not say where a fault is.
        objects = _objects(data)
        numbers = pl.Series(ROW, [number for number, row in enumerate(objects, 1) if row])
        return parse(io.BytesIO(_as_lines(objects))).select(*cells, numbers)

    example = {name: leaves[path] for name, path in paths.items()}
    first = next(filter(None, sample), {})
    return Table(list(paths), read, example, first_object=first, notes=notes)


def _sample(data: bytes) -> list[dict[str, Any]]:
    """The first lines, and some from all over, since a key may first come late."""
    stream, rows = io.BytesIO(data), []
    for number in range(2 * _SAMPLE_LINES):
        spread = (number - _SAMPLE_LINES) * len(data) // _SAMPLE_LINES
        if spread > stream.tell():
            stream.seek(spread)
            stream.readline()
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(stream.readline().rstrip(b",\n")), dict):
                rows.append(row)
    return rows


def _leaves(row: dict[str, Any], *outer: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in row.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, *outer, key)
        else:
            yield (*outer, key), value


def _objects(data: bytes) -> list[dict[str, Any]]:
    """Of JSON Lines there is one for each line, and it is empty if the line is."""
    lines = [line.strip() for line in data.split(b"\n")]
    lines = [b"" if line.startswith((b"#", b"//")) else line for line in lines]
    first = next(filter(None, lines))
    by_line = first.startswith(b"{") and first.endswith((b"}", b"},"))
    rows: list[Any] = []
    for number, text in enumerate(lines if by_line else [b"\n".join(lines)]):
        try:
            value = json.loads(text.removesuffix(b",") or "{}", parse_constant=lambda _: None)
            # A page of an API, such as Langfuse's or LiteLLM's, has its rows under `data`.
            if isinstance(value, dict) and isinstance(value.get("data"), list):
                value = value["data"] if value.keys() & {"meta", "page"} else value
            rows += msgspec.convert(
                value if isinstance(value, list) else [value], list[dict[str, Any]]
            )
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            line = number + getattr(error, "lineno", 1)
            problem = getattr(error, "msg", error)
            raise TraceError(f"line {line} is not valid JSON: {problem}") from None
    return rows


def _as_lines(rows: list[dict[str, Any]]) -> bytes:
    """A prompt that was cut short may end in half a character."""
    lines = (json.dumps(row, ensure_ascii=False) if row else "" for row in rows)
    return "\n".join(lines).encode(errors="replace")


def _type(node: Any) -> pl.DataType:
    return pl.Struct({k: _type(v) for k, v in node.items()}) if isinstance(node, dict) else node
