"""Inflates a copy of a compressed body, so that it can be read while the original passes on."""

import sys
import zlib
from collections.abc import Callable

import brotli

from sidecar.stream.budget import Account

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_Inflate = Callable[[bytes, int], bytes]
# The end of a member copies all the input after it. Without these two bounds, a body made of tiny
# members would hold up the event loop for hours.
_SLICE_BYTES = 16 * 1024
_MAX_MEMBERS_PER_READ = 8192
# Real bodies have one coding, and each one more multiplies what a byte can cost.
_MAX_CODINGS = 3
# Just over the most that gzip can reach. The others can make gigabytes of a few bytes.
_MAX_RATIO = 1100
_ANY_RATIO_BYTES = 2**20
# How much of its own output a decoder keeps. RFC 9659 holds zstd to 8 MiB in HTTP.
_ZSTD_WINDOW_LOG = 23
_WINDOW_BYTES = {"br": 2**24, "zstd": 2**_ZSTD_WINDOW_LOG}


class EncodingError(Exception):
    """The encoding is unknown, the data is corrupt, or it inflates past a cap."""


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

    def feed(self, chunk: bytes) -> bytes:
        self._allowance += _MAX_RATIO * len(chunk)
        try:
            for inflate in self._steps:
                chunk = self._step(inflate, chunk)
        except (zlib.error, brotli.error, zstd.ZstdError, EncodingError):
            # Frees the decoders, which can be large, for the rest of a long response.
            self._steps = [_fail]
            if self._account:
                self._account.hold_copy("window", 0)
            raise EncodingError from None
        return chunk

    def _step(self, inflate: _Inflate, chunk: bytes) -> bytes:
        limit = min(self._max_bytes, self._allowance)
        chunk = inflate(chunk, limit + 1)
        self._allowance -= len(chunk)
        self._inflated += len(chunk)
        kept = min(self._inflated, self._window)
        if len(chunk) > limit or (self._account and not self._account.hold_copy("window", kept)):
            raise EncodingError
        return chunk


def _fail(chunk: bytes, limit: int) -> bytes:
    raise EncodingError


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


def _zstd() -> _Inflate:
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
    return _Members(lambda: zstd.ZstdDecompressor(options=options))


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
    "zstd": _zstd,
}
