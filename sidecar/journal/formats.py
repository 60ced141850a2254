"""Rows as JSON Lines, CSV or Parquet. The columns follow the row's type, new fields included."""

import io
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct, inspect

_encoder = msgspec.json.Encoder()
_PARQUET_BATCH = 10_000

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_ESCAPED_CONTROL = re.compile(r"\\x(0[0-8bcef]|[189][0-9a-f]|7f)")
# Also after what another locale takes for the end of a cell, and in the full-width forms.
_BEFORE_FORMULA = r'(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])'
_FORMULA = re.compile(rf"(^|[;\t\r\n]){_BEFORE_FORMULA}")
_GUARDED_FORMULA = re.compile(rf"([;\t\r\n])'{_BEFORE_FORMULA}")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
# A number, date, truth value or error would be converted, and a leading apostrophe swallowed.
_CONVERTED = re.compile(
    rf"['#].*|(?:[-\d\s.,:/%$€£()]|{_MONTH}(?![a-z]))+(?:e[-+]?\d+|[ap]m)?|\s*(?:true|false)\s*",
    re.IGNORECASE | re.DOTALL,
)


def write_jsonl(kind: type[Struct], rows: Iterable[Struct], output: BinaryIO) -> None:
    for batch in _batches(rows, 200):
        output.write(_encoder.encode_lines(batch))


def write_csv(kind: type[Struct], rows: Iterable[Struct], output: BinaryIO) -> None:
    """Not by the csv module, which cannot quote all text and still leave a null empty."""
    header = ",".join(field.encode_name for field in msgspec.structs.fields(kind))
    output.write(f"{header}\r\n".encode())
    for batch in _batches(rows, 200):
        lines = (",".join(map(_cell, msgspec.structs.astuple(row))) + "\r\n" for row in batch)
        output.write("".join(lines).encode())


def write_parquet(kind: type[Struct], rows: Iterable[Struct], output: BinaryIO) -> None:
    """By way of parts in a temporary folder, because polars cannot append to a file."""
    import polars as pl

    struct = inspect.type_info(kind)
    assert isinstance(struct, inspect.StructType)
    types = {field.encode_name: _column_type(field.type) for field in struct.fields}
    as_json = [name for name, found in types.items() if found is None]
    schema = {name: found or pl.String for name, found in types.items()}
    times = [name for name in schema if name == "at" or name.endswith("_at")]
    dated = pl.col(times).str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us", time_zone="UTC")

    def frames() -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema=schema)
        for batch in _batches(rows, _PARQUET_BATCH):
            documents = msgspec.to_builtins(batch) if as_json else batch
            for document, name in itertools.product(documents, as_json):
                if document[name] is not None:
                    document[name] = _encoder.encode(document[name]).decode()
            yield pl.read_ndjson(io.BytesIO(_encoder.encode_lines(documents)), schema=schema)

    with tempfile.TemporaryDirectory(prefix="sidecar-export-") as folder:
        parts, whole = [], Path(folder, "whole")
        try:
            for number, frame in enumerate(frames()):
                parts.append(Path(folder, str(number)))
                frame.with_columns(dated).write_parquet(parts[-1])
            pl.scan_parquet(parts, glob=False).sink_parquet(whole, row_group_size=_PARQUET_BATCH)
        except pl.exceptions.PolarsError as error:
            raise OSError(None, f"cannot make Parquet in {folder}: {error}") from None
        with whole.open("rb") as finished:
            shutil.copyfileobj(finished, output)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe wherever a spreadsheet would see something other than text."""
    text = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    guarded = _FORMULA.sub(r"\1'", text)
    return f"'{guarded}" if _CONVERTED.fullmatch(guarded) and guarded[0] == text[0] else guarded


def text_from_spreadsheet(text: str) -> str:
    """Undoes `spreadsheet_text`. Text that already looked guarded loses that look too."""
    text = _GUARDED_FORMULA.sub(r"\1", text.removeprefix("'"))
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), text)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return repr(value)
    text = value if isinstance(value, str) else _encoder.encode(value).decode()
    return '"' + spreadsheet_text(text).replace('"', '""') + '"'


def _column_type(kind: inspect.Type) -> Any:
    """A polars type, or None for what has no fixed shape and is kept as JSON text."""
    import polars as pl

    match kind:
        case inspect.UnionType(types=(only, inspect.NoneType()) | (inspect.NoneType(), only)):
            return _column_type(only)
        case inspect.BoolType():
            return pl.Boolean
        case inspect.IntType():
            return pl.Int64
        case inspect.FloatType():
            return pl.Float64
        case inspect.StrType() | inspect.EnumType():
            return pl.String
        case inspect.ListType(item_type=inspect.StrType()):
            return pl.List(pl.String)
        case inspect.DictType(key_type=inspect.EnumType(cls=keys), value_type=inspect.EnumType()):
            return pl.Struct({key.value: pl.String for key in keys})
    return None


def _batches(rows: Iterable[Struct], size: int) -> Iterator[list[Any]]:
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
