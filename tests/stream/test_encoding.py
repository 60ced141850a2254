import gzip
import random
import tracemalloc
import zlib

import brotli
import pytest

from sidecar.stream.encoding import EncodingError, Inflater, zstd
from tests.stream.drive import DONE, JSON, Driver, every_cut, expect, play
from tests.stream.writers import Chat, chat, usage

EVENTS = [chat(role="assistant"), chat(content="It"), chat(content=" is"), chat("stop") + usage()]
EVENTS += [DONE]


def with_zlib(window_bits):
    def compress(parts):
        stream = zlib.compressobj(wbits=window_bits)
        flushed = [stream.compress(part) + stream.flush(zlib.Z_SYNC_FLUSH) for part in parts]
        return [*flushed, stream.flush()]

    return compress


def with_brotli(parts):
    stream = brotli.Compressor(quality=1)
    return [*(stream.process(part) + stream.flush() for part in parts), stream.finish()]


def with_zstd(parts):
    stream = zstd.ZstdCompressor()
    return [*(stream.compress(part, stream.FLUSH_BLOCK) for part in parts), stream.flush()]


CODINGS = {
    "gzip": ("gzip", with_zlib(31)),
    "gzip members": ("X-GZip", lambda parts: [gzip.compress(part) for part in parts]),
    "deflate": ("deflate", with_zlib(15)),
    "bare deflate": ("deflate", with_zlib(-15)),
    "br": ("br", with_brotli),
    "zstd": ("zstd", with_zstd),
    "zstd frames": ("zstd", lambda parts: [zstd.compress(part) for part in parts]),
    "two codings": ("gzip, br", lambda parts: with_brotli(with_zlib(31)(parts))),
}
each_coding = pytest.mark.parametrize(("coding", "compress"), CODINGS.values(), ids=CODINGS)


@each_coding
def test_a_compressed_stream_is_timed_like_a_plain_one(coding, compress):
    record = play(Chat.path, {}, compress(EVENTS), headers={"content-encoding": coding})
    expect(record, outcome="completed", cause=None, first_token_s=2, final_s=3, output_tokens=9)


@each_coding
def test_every_cut_inflates_alike(coding, compress):
    for reads in every_cut(b"".join(compress(EVENTS))):
        inflater = Inflater(coding, 2**20)
        assert b"".join(map(inflater.feed, reads)) == b"".join(EVENTS)


@each_coding
def test_a_large_body_inflates_whole_in_one_read(coding, compress):
    body = Chat().body("stop", "Paris " * 200_000)
    reads = [b"".join(compress([body]))]
    record = play(Chat.path, {}, reads, JSON, headers={"content-encoding": coding})
    expect(record, outcome="completed", cause=None, output_tokens=9)


@each_coding
def test_a_compressed_stream_that_stops_short_is_a_failure(coding, compress):
    record = play(Chat.path, {}, compress(EVENTS)[:3], headers={"content-encoding": coding})
    expect(record, outcome="upstream_error", cause="truncated")


@each_coding
def test_a_bomb_is_not_inflated(coding, compress):
    bomb = b"".join(compress([bytes(2**24)]))
    tracemalloc.start()
    try:
        with pytest.raises(EncodingError):
            Inflater(coding, 2**17).feed(bomb)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_flood_of_empty_members_is_given_up_on(coding, compress):
    with pytest.raises(EncodingError):
        Inflater(coding, 2**20).feed(compress(b"") * 20_000)


@each_coding
def test_data_that_does_not_shrink_inflates_whole(coding, compress):
    parts = [random.Random(seed).randbytes(40_000) for seed in range(3)]
    assert Inflater(coding, 2**20).feed(b"".join(compress(parts))) == b"".join(parts)


@pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd", "unheard-of"])
def test_a_body_that_cannot_be_inflated_is_unreadable_and_invents_nothing(coding):
    record = play(Chat.path, {}, [b"\xff" * 20] * 2, headers={"content-encoding": coding})
    expect(record, outcome="completed", cause="unreadable", final_s=2)
    expect(record, first_token_s=None, wait_s=None, output_tokens=None, silence_s=None)


def test_a_block_that_is_still_arriving_is_not_silence():
    first, block, end = with_zstd([chat(content="It"), chat(content=" is") + DONE])
    reads = [first, *(block[at : at + 1] for at in range(len(block))), end]
    expect(play(Chat.path, {}, reads, headers={"content-encoding": "zstd"}), silence_s=2)


def test_a_compressed_error_is_read():
    body, headers = gzip.compress(b"The request queue is full."), {"content-encoding": "gzip"}
    expect(
        Driver().play(Chat.path, {}, [body], JSON, status=503, headers=headers), outcome="rejected"
    )
