"""Inflates a copy of a compressed body, so that it can be read while the original passes on."""

import sys
import zlib
from collections.abc import Callable

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_Inflate = Callable[[bytes, int], bytes]
# The end of a member copies all the input after it. Without these two bounds, a body made of tiny
# members would hold up the event loop for hours.
_SLICE_BYTES = 16 * 1024
_MAX_MEMBERS_PER_READ = 8192


class EncodingError(Exception):
    """The encoding is unknown, the data is corrupt, or one read inflates past the cap."""


class Inflater:
    def __init__(self, content_encoding: str, max_bytes: int) -> None:
        codings = [coding.strip() for coding in content_encoding.lower().split(",")]
        try:
            self._steps = [_CODINGS[c]() for c in reversed(codings) if c not in ("", "identity")]
        except KeyError:
            raise EncodingError from None
        self._max_bytes = max_bytes

    def feed(self, chunk: bytes) -> bytes:
        for inflate in self._steps:
            try:
                chunk = inflate(chunk, self._max_bytes + 1)
            except (zlib.error, brotli.error, zstd.ZstdError):
                raise EncodingError from None
            if len(chunk) > self._max_bytes:
                raise EncodingError
        return chunk


class _Members:
    """gzip and zstd bodies may be several compressed members in a row, one for each flush."""

    def __init__(self, start: Callable[[], "zlib._Decompress | zstd.ZstdDecompressor"]) -> None:
        self._start = start
        self._member = start()

    def __call__(self, chunk: bytes, limit: int) -> bytes:
        inflated = bytearray()
        position = members = 0
        while position < len(chunk) and len(inflated) < limit:
            piece = chunk[position : position + _SLICE_BYTES]
            inflated += self._member.decompress(piece, limit - len(inflated))
            position += len(piece)
            if self._member.eof:
                position -= len(self._member.unused_data)
                self._member = self._start()
                members += 1
                if members > _MAX_MEMBERS_PER_READ:
                    raise EncodingError
        return bytes(inflated)


class _Deflate:
    """`deflate` means a zlib stream, but some servers leave off its header."""

    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None

    def __call__(self, chunk: bytes, limit: int) -> bytes:
        if not chunk:
            return b""
        if self._stream is None:
            has_header = chunk[0] & 0x0F == zlib.DEFLATED
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        if self._stream.eof:
            raise EncodingError
        return self._stream.decompress(chunk, limit)


def _gzip() -> _Inflate:
    return _Members(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16))


def _brotli() -> _Inflate:
    stream = brotli.Decompressor()

    def inflate(chunk: bytes, limit: int) -> bytes:
        inflated = bytearray(stream.process(chunk, output_buffer_limit=limit))
        # The decoder can hold back output that it has the input for, until it is asked again.
        while len(inflated) < limit and (more := stream.process(b"", output_buffer_limit=limit)):
            inflated += more
        return bytes(inflated)

    return inflate


_CODINGS: dict[str, Callable[[], _Inflate]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _Deflate,
    "br": _brotli,
    "zstd": lambda: _Members(zstd.ZstdDecompressor),
}
