"""Reads a text file of any encoding and line ending, as UTF-8 chunks of whole lines."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from sidecar.planning.traces.options import TraceError

# Large enough that a call into polars costs nothing, and small beside the trace that it becomes.
PIECE_BYTES = 8 * 2**20
MAX_ROW_BYTES = 64 * 2**20
_HEAD_BYTES = 512
# Around text that was copied from a chat or a README.
_FENCE = re.compile(rb"^```\w*(?=\r?$)", re.MULTILINE)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it",
    b"\xfd7zXZ": "compressed with xz; unpack it",
    b"BZh91": "compressed with bzip2; unpack it",
    b"SQLite format 3": "a database; a journal must be an uncompressed file",
    b"PAR1": "Parquet, which must be an uncompressed file",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself",
}


def pieces(file: Path, raw: io.BufferedReader) -> Iterator[bytes]:
    """Each ends in a line feed. It reads `raw` once, so a pipe will do."""
    held = b""
    for block in _as_utf8(file, _blocks(file, raw)):
        held += block
        # A final CR may be half of a CRLF.
        end = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1
        if end:
            yield _plain(held[:end])
            held = held[end:]
        elif len(held) > MAX_ROW_BYTES:
            raise TraceError(f"{file}: a line is longer than {MAX_ROW_BYTES >> 20} MiB")
    # DOS marks the end of a file, and `copy a+b` still does.
    if held := held.rstrip(b"\x1a\0"):
        yield _plain(held + b"\n")


def _blocks(file: Path, raw: io.BufferedReader) -> Iterator[bytes]:
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    try:
        yield stream.read(_HEAD_BYTES)
        while block := stream.read(PIECE_BYTES):
            yield block
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TraceError(f"{file}: the gzip file is cut short or damaged") from None


def _as_utf8(file: Path, blocks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(blocks) + next(blocks, b"")
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise TraceError(f"{file}: this is {what}")
    blocks = itertools.chain([head], blocks)
    encoding = _wide_encoding(head[:_HEAD_BYTES])
    if encoding is None:
        if len(_CONTROL.findall(head[:_HEAD_BYTES].rstrip(b"\0"))) > _HEAD_BYTES // 32:
            raise TraceError(f"{file}: not a journal, nor a text or Parquet file")
        yield from blocks
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(blocks, encoding))
    except UnicodeError:
        raise TraceError(f"{file}: the {encoding.upper()} text is cut short or damaged") from None


def _wide_encoding(head: bytes) -> str | None:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    # With no mark, UTF-16 shows by the zero in every other byte.
    for high, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[high::2].count(0) > len(head) / 4 and 0 not in head[1 - high :: 2]:
            return encoding
    return None


def _plain(piece: bytes) -> bytes:
    if b"`" in piece:
        piece = _FENCE.sub(b"", piece)
    if b"\0" in piece:
        piece = piece.replace(b"\0", b"")
    if not piece.isascii():
        # Files that were joined have a mark in the middle too.
        piece = piece.replace(codecs.BOM_UTF8, b"")
        try:
            piece.decode()
        except UnicodeError:
            piece = piece.decode("cp1252", errors="replace").encode()
    if b"\r" not in piece:
        return piece
    # The doubled CR is what Python's csv module writes on Windows, unless it is told not to.
    return piece.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
