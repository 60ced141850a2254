import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.planning.report.demand import arrivals, demand
from sidecar.planning.traces import Gap
from tests.journal.feed import record, task
from tests.planning.report.made import population, report_on, served, unserved


def test_the_busiest_minute_slides_and_excludes_its_end():
    found = arrivals(population([record(t) for t in (0, 50, 55, 59, 61, 70, 110, 180)]))
    assert (found.count, found.peak_per_minute) == (8, 5)
    assert [(p.window_s, p.count, p.at_s) for p in found.peaks] == [
        (1, 1, 0),
        (10, 3, 50),
        (60, 5, 50),
    ]
    assert found.mean_per_minute == pytest.approx(8 / 3)


def test_burstiness_tells_even_from_random_from_bursty():
    def gap_cv(pauses, **changes):
        records = [record(t) for t in np.cumsum(pauses).tolist()]
        return arrivals(population(records, **changes)).burstiness.gap_cv

    assert gap_cv([1] * 100) == 0
    assert gap_cv(np.random.default_rng(0).exponential(1, 2000)) == pytest.approx(1, abs=0.06)
    assert gap_cv(([0.01] * 19 + [20]) * 5) > 3
    assert gap_cv([1, 1, 1, 500, 1, 1], gaps=(Gap(3, 501, "j"),)) == 0
    assert gap_cv([3, 0, 0, 3], grid_s=3) is None


def test_one_request_has_no_rate():
    found = arrivals(population([record(0)]))
    assert (found.count, found.peak_per_minute, found.mean_per_minute) == (1, 1, None)
    assert found.burstiness.peak_to_mean is None


def test_a_shed_prompt_is_demand_and_a_cut_reply_is_no_length():
    cut = served(2, outcome="cancelled", output_tokens=1)
    found = demand(population([served(0), unserved(1, "rejected", input_estimate=400), cut]))
    assert (found.input_tokens.count, found.input_tokens.mean, found.input_tokens.max) == (
        3,
        200,
        400,
    )
    assert (found.output_tokens.count, found.output_tokens.mean) == (1, 10)
    assert found.estimated_length_share == pytest.approx(1 / 3)


def test_calls_per_task_keep_tenants_apart_and_leave_retries_out():
    calls = [("a", None), ("a", None), ("a", None), ("a", "other"), (None, None)]
    records = [served(n, task=name, tenant=tenant) for n, (name, tenant) in enumerate(calls)]
    records.append(served(9, task="a", root_id="r0"))
    found = demand(population(records)).calls_per_task
    assert (found.count, found.mean, found.max) == (2, 2, 3)
    assert demand(population(records, [task(calls=7)])).calls_per_task.mean == 7


@settings(max_examples=25)
@given(st.lists(st.text("ab", max_size=5), min_size=1, max_size=12).filter(any))
def test_shared_prefixes_agree_with_comparing_every_pair(prompts):
    def hashes(text):
        return [text[:end] for end in range(1, len(text) + 1)]

    def shared(text, earlier):
        return max(
            (len(start) for start in hashes(text) for e in earlier if e.startswith(start)),
            default=0,
        )

    records = [
        served(n, prefix_hashes=hashes(p), input_tokens=len(p) * 10) for n, p in enumerate(prompts)
    ]
    expected = sum(shared(p, prompts[:n]) for n, p in enumerate(prompts)) / len("".join(prompts))
    found = demand(population(records, block_tokens=10))
    assert found.shared_prefix_share == pytest.approx(expected)


def test_a_column_of_ids_taken_for_the_class_loses_no_arrival():
    report = report_on([record(n, class_name=f"c{n}") for n in range(60)])
    assert len(report.demand.classes) == 51
    assert report.demand.classes["(other)"].count == 10
    assert any("(other)" in note for note in report.notes)
