"""Inflates a copy of a compressed body, so that it can be read while the original passes on."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import brotli

from sidecar.stream.budget import Account

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Takes compressed bytes and a size, and gives what they inflate to in pieces of about that size.
_Inflate = Callable[[bytes, int], Iterator[bytes]]
_PIECE_BYTES = 256 * 1024
# The end of a member copies all the input after it. Without these two bounds, a body made of tiny
# members would hold up the event loop for hours.
_SLICE_BYTES = 16 * 1024
_MAX_MEMBERS_PER_READ = 8192
# Real bodies have one coding, and each one more multiplies what a byte can cost.
_MAX_CODINGS = 3
# Just over the most that gzip can reach. The others can make gigabytes of a few bytes.
_MAX_RATIO = 1100
_ANY_RATIO_BYTES = 2**20
_LARGE_BODY_FACTOR = 4
# How much of its own output a decoder keeps. RFC 9659 holds zstd to 8 MiB in HTTP.
_ZSTD_WINDOW_LOG = 23
_WINDOW_BYTES = {"br": 2**24, "zstd": 2**_ZSTD_WINDOW_LOG}


class EncodingError(Exception):
    """The encoding is unknown, the data is corrupt, or it inflates past a cap."""


class _Decompressor(Protocol):
    """What zlib's and zstd's decompressors have in common."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


class Inflater:
    """`max_bytes` is the most that one read may inflate to."""

    def __init__(
        self, content_encoding: str, max_bytes: int, account: Account | None = None
    ) -> None:
        named = (coding.strip() for coding in content_encoding.lower().split(","))
        codings = [coding for coding in named if coding not in ("", "identity")]
        if len(codings) > _MAX_CODINGS or not _CODINGS.keys() >= set(codings):
            raise EncodingError
        self._steps = [_CODINGS[coding]() for coding in reversed(codings)]
        self._max_bytes = max_bytes
        self._allowance = _ANY_RATIO_BYTES
        self._window = sum(_WINDOW_BYTES.get(coding, 0) for coding in codings)
        self._inflated = 0
        self._account = account if self._window else None

    def allow_large_body(self) -> None:
        """For a reader that keeps none of the pieces, and passes over them quickly."""
        self._max_bytes *= _LARGE_BODY_FACTOR
        self._allowance += self._max_bytes

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(self.pieces(chunk))

    def pieces(self, chunk: bytes) -> Iterator[bytes]:
        self._allowance += _MAX_RATIO * len(chunk)
        pieces: Iterable[bytes] = [chunk]
        for inflate in self._steps:
            pieces = self._step(inflate, pieces)
        try:
            yield from pieces
        except (zlib.error, brotli.error, zstd.ZstdError, EncodingError):
            # Frees the decoders, which can be large, for the rest of a long response.
            self._steps = [_fail]
            if self._account:
                self._account.hold_copy("window", 0)
            raise EncodingError from None

    def _step(self, inflate: _Inflate, chunks: Iterable[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            for piece in inflate(chunk, min(_PIECE_BYTES, self._max_bytes + 1)):
                size += len(piece)
                self._allowance -= len(piece)
                self._inflated += len(piece)
                kept = min(self._inflated, self._window)
                has_room = self._account is None or self._account.hold_copy("window", kept)
                if size > self._max_bytes or self._allowance < 0 or not has_room:
                    raise EncodingError
                yield piece


def _fail(chunk: bytes, size: int) -> Iterator[bytes]:
    raise EncodingError


def _drain(stream: _Decompressor, data: bytes, size: int) -> Iterator[bytes]:
    while not stream.eof and (piece := stream.decompress(data, size)):
        yield piece
        # zlib hands back the input that it has not used, and zstd keeps it.
        data = getattr(stream, "unconsumed_tail", b"")


class _Members:
    """gzip and zstd bodies may be several compressed members in a row, one for each flush."""

    def __init__(self, start: Callable[[], _Decompressor]) -> None:
        self._start = start
        self._member = start()

    def __call__(self, chunk: bytes, size: int) -> Iterator[bytes]:
        position = members = 0
        while position < len(chunk):
            piece = chunk[position : position + _SLICE_BYTES]
            yield from _drain(self._member, piece, size)
            position += len(piece)
            if self._member.eof:
                position -= len(self._member.unused_data)
                self._member = self._start()
                members += 1
                if members > _MAX_MEMBERS_PER_READ:
                    raise EncodingError


class _Deflate:
    """`deflate` means a zlib stream, but some servers leave off its header."""

    def __init__(self) -> None:
        self._stream: _Decompressor | None = None

    def __call__(self, chunk: bytes, size: int) -> Iterator[bytes]:
        if not chunk:
            return
        if self._stream is None:
            has_header = chunk[0] & 0x0F == zlib.DEFLATED
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        if self._stream.eof:
            raise EncodingError
        yield from _drain(self._stream, chunk, size)


def _gzip() -> _Inflate:
    return _Members(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16))


def _zstd() -> _Inflate:
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
    return _Members(lambda: zstd.ZstdDecompressor(options=options))


def _brotli() -> _Inflate:
    stream = brotli.Decompressor()

    def inflate(chunk: bytes, size: int) -> Iterator[bytes]:
        # The decoder can hold back output that it has the input for, until it is asked again.
        while piece := stream.process(chunk, output_buffer_limit=size):
            yield piece
            chunk = b""

    return inflate


_CODINGS: dict[str, Callable[[], _Inflate]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _Deflate,
    "br": _brotli,
    "zstd": _zstd,
}
