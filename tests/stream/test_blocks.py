import random
import tracemalloc

import pytest

from sidecar.steps import at_once
from sidecar.stream.blocks import BLOCK_BYTES, Blocks


def gathered(data, read_bytes=250_000):
    blocks = Blocks()
    for start in range(0, len(data), read_bytes):
        blocks.add(data[start : start + read_bytes])
    return blocks


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES, 1_250_000, 10_000_001])
def test_the_body_comes_back_whole_and_a_block_at_a_time(size):
    data = random.Random(0).randbytes(size)
    assert at_once(gathered(data).take_whole()) == data
    assert len(list(gathered(data).take_whole())) >= size // 1_250_000


def test_the_whole_is_allocated_once():
    blocks = gathered(bytes(10_000_000))
    tracemalloc.start()
    try:
        at_once(blocks.take_whole())
        assert tracemalloc.get_traced_memory()[1] < 10_100_000
    finally:
        tracemalloc.stop()
