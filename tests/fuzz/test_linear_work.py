"""Four times the input is at most about four times the work, counted with no clock."""

import sys
import tracemalloc

import pytest

from tests.fuzz.shapes import PIECE, SHAPES

# Copying this many bytes takes about as long as a line of Python.
BYTES_PER_LINE = 100


def work_of(task):
    """Lines run and bytes allocated. A scan in C that allocates nothing is left to `make fuzz`."""
    work = before = 0

    def count(frame, event, argument):
        nonlocal work, before
        now, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        work += 1 + max(0, peak - before) // BYTES_PER_LINE
        before = now
        return count

    earlier = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        task()
    finally:
        sys.settrace(earlier)
        tracemalloc.stop()
    return work


def is_linear(shape):
    shape(20)()  # Fills the caches.
    return work_of(shape(240)) <= 5 * work_of(shape(60))


@pytest.mark.parametrize("name", SHAPES)
def test_the_work_grows_in_step_with_the_input(name):
    assert is_linear(SHAPES[name])


def test_the_measure_sees_both_a_loop_in_a_loop_and_repeated_copying():
    assert not is_linear(lambda n: lambda: [j for i in range(n) for j in range(i)])
    assert not is_linear(lambda n: lambda: [len(PIECE * i) for i in range(n)])
