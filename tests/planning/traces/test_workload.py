import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from sidecar.planning.traces import load_trace, write_trace


def workload(duration="10m", seed=0, **traffic):
    keys = {"rate": "1/s", "input_tokens": 100, "output_tokens": 10} | traffic
    entry = "".join(f"    {key}: {value}\n" for key, value in keys.items())
    return f"duration: {duration}\nseed: {seed}\ntraffic:\n  -\n{entry}"


def test_even_arrivals(load):
    trace = load(workload(rate="12/min", arrivals="even"), "w.yaml")
    assert trace.requests["at"].to_list() == list(range(0, 600, 5))
    assert trace.assumed
    assert "assumed" in trace.notes[0]


def test_bursts_replace_the_rate(load):
    bursts = "[{at: 10s, duration: 2s, rate: 2/s, every: 20s}]"
    trace = load(workload("40s", rate="0/s", arrivals="even", bursts=bursts), "w.yaml")
    assert trace.requests["at"].to_list() == [0, 0.5, 1, 1.5, 20, 20.5, 21, 21.5]


def test_random_draws_fit_what_was_stated_and_follow_the_seed(load):
    stated = {"rate": "30/s", "input_tokens": "{median: 800, p95: 3000, max: 5000}"}
    requests = load(workload(**stated), "w.yaml").requests
    lengths, steps = requests["input_tokens"], requests["at"].diff()
    found = (requests.height, lengths.median(), lengths.quantile(0.95), steps.std() / steps.mean())
    assert found == pytest.approx((18_000, 800, 3000, 1), rel=0.04)
    assert lengths.max() == 5000
    assert requests.equals(load(workload(**stated), "w.yaml").requests)
    assert not requests.equals(load(workload(seed=1, **stated), "w.yaml").requests)


def test_tasks(load):
    content = workload("20s", rate="6/min", arrivals="even", task="{calls: 2, gap: 3s}")
    assert load(content, "w.yaml").requests.select("at", "task").rows() == [
        (0, "task-1-1"),
        (3, "task-1-1"),
        (10, "task-1-2"),
        (13, "task-1-2"),
    ]


def test_the_manual_s_example_survives_sanitising(load, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/reference/traces.md").read_text()
    trace = load(re.search(r"```yml\n(.*?)```", manual, re.DOTALL)[1], "w.yml")
    chat = trace.requests.filter(pl.col("class") == "interactive")
    assert trace.block_ends(chat["prefix_ids"].list.len().max())[-1] == 500
    assert set(chat["patience_s"]) == {30}
    write_trace(trace, tmp_path / "t.jsonl")
    again = load_trace([tmp_path / "t.jsonl"])
    assert_frame_equal(again.requests.drop("task"), trace.requests.drop("task"))
    assert (again.assumed, again.block_tokens) == (True, trace.block_tokens)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rate": 5}, "w.yaml:5: traffic[0].rate: '5' is not a rate"),
        ({"burst": "[]"}, "did you mean 'bursts'?"),
        ({"input_tokens": "{median: 9, p95: 3}"}, "in rising order"),
        ({"input_tokens": 0}, "must be at least 1"),
        ({"shared_prefix_tokens": 101}, "is part of input_tokens"),
        ({"bursts": "[{at: 1h, duration: 1s, rate: 1/s}]"}, "after the workload's end"),
        ({"bursts": "[{at: 0, duration: 1ms, every: 2ms, rate: 1/s}]"}, "100,000 bursts"),
        ({"rate": "999999/s"}, "over 10,000,000 requests"),
        ({"task": "{calls: 999999}"}, "over 10,000,000 requests"),
        ({"rate": "0/s"}, "no request arrives"),
    ],
)
def test_a_mistake_is_named(refusal, changes, message):
    assert message in refusal(workload(**changes), "w.yaml")
