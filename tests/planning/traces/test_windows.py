import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.planning.traces import (
    busiest,
    peak_window,
    request_work,
    spread_grid,
    trace_from_records,
)
from tests.fake_clock import WALL_AT_START
from tests.journal.feed import record, task


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 200), min_size=1), st.integers(1, 60))
def test_the_busiest_span_agrees_with_counting_in_whole_tenths(tenths, width):
    tenths.sort()
    counts = [sum(start <= t < start + width for t in tenths) for start in tenths]
    first = tenths[counts.index(max(counts))]
    assert busiest(np.array(tenths) / 10, width / 10) == (first / 10, max(counts))


def test_retries_do_not_make_a_peak():
    retries = [record(n, root_id="r0") for n in range(4)]
    trace = trace_from_records([*retries, record(50), record(52), record(55)], [task()])
    peak = peak_window(trace, 5)
    assert peak.requests.select("id", "at").rows() == [("r50", 0), ("r52", 2)]
    assert (peak.start, peak.tasks.height) == (WALL_AT_START + 50, 0)


def test_spreading_a_grid_keeps_the_order_and_each_step(load):
    trace = load("time_s,isl\n" + "".join(f"{n // 20},{n}\n" for n in range(400)))
    spread = spread_grid(trace)
    assert spread.requests["input_tokens"].to_list() == list(range(400))
    assert spread.requests["at"].is_sorted()
    assert spread.requests["at"].n_unique() > 390
    assert (spread.requests["at"] - trace.requests["at"]).abs().max() < 1
    assert spread_grid(spread) is spread


def test_the_peak_has_the_most_work_and_not_the_most_requests(load):
    short, long = (
        (f"{n / 8},100,5" for n in range(80)),
        (f"{30 + n / 7},100,300" for n in range(70)),
    )
    trace = load("\n".join(["time_s,isl,osl", *short, *long]))
    assert peak_window(trace, 10).requests["output_tokens"].to_list() == [300] * 70


def test_a_request_that_was_refused_or_cut_asked_for_a_whole_reply(load):
    rows = ["0,100,60,50,completed", "1,300,,30,completed", "2,,,0,rejected", "3,10,,2,abandoned"]
    content = "\n".join(["time_s,isl,cached_tokens,osl,end", *rows])
    trace = load(content, columns={"outcome": "end"})
    assert request_work(trace.requests).tolist() == [540, 600, 517, 410]


def test_with_no_lengths_the_peak_has_the_most_requests_and_says_so(load):
    peak = peak_window(load("time_s\n0\n50\n51\n"), 10)
    assert peak.requests.height == 2
    assert "the most requests" in peak.notes[-1]
