"""The files in `saved` are each tool's own output against the simulated engine, cut down."""

import csv
import io
import json
from pathlib import Path

import pytest

SAVED = Path(__file__).parent / "saved"
VLLM = {
    "model_id": "llama",
    "request_throughput": 0.5,
    "input_lens": [100, 200, 300],
    "output_lens": [3, 0, 1],
    "ttfts": [0.25, 0.0, 0.5],
    "itls": [[0.5, 0.25], [], []],
    "start_times": [900.0, 901.5, 903.0],
    "errors": ["", "Too Many Requests", ""],
}
ENDS = ("outcome", "input_tokens", "output_tokens", "first_token_s", "final_s", "tpot_s", "stream")


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    for row in rows:
        writer.writerow({k: json.dumps(v) if isinstance(v, dict) else v for k, v in row.items()})
    return text.getvalue()


def as_lines(rows):
    return "\n".join(map(json.dumps, rows))


def ends(trace):
    return trace.requests.select(ENDS).rows()


@pytest.mark.parametrize("indent", [None, 2])
def test_vllm_bench(load, indent):
    trace = load(json.dumps(VLLM, indent=indent))
    assert ends(trace) == [
        ("completed", 100, 3, 0.25, 1, 0.375, True),
        ("rejected", 200, None, None, None, None, None),
        ("completed", 300, 1, 0.5, 0.5, None, True),
    ]
    assert (trace.timed, trace.measured, trace.start) == (True, False, None)
    assert set(trace.requests["model"]) == {"llama"}


def test_appended_runs_follow_each_other_whatever_their_clocks(load):
    trace = load(as_lines([VLLM, {"request_throughput": 1}, VLLM | {"start_times": [5, 6, 7]}]))
    assert trace.requests["at"].to_list() == [0, 1.5, 3, 4.5, 5.5, 6.5]
    assert "2 runs were read as one trace" in trace.notes[0]
    assert "were left out" in trace.notes[1]


def test_a_result_without_all_its_requests_is_sent_to_calibrate(refusal):
    sampled = {
        "requests": {"successful": [{}], "errored": [], "incomplete": []},
        "metrics": {"request_totals": {"successful": 50}},
    }
    for summary in (
        {"request_throughput": 0.5, "mean_ttft_ms": 80},
        {"request_throughput": {"unit": "requests/sec", "avg": 3}},
        {"benchmarks": [sampled]},
    ):
        assert "Give it to --calibrate" in refusal(json.dumps(summary, indent=2))
    assert "results are damaged" in refusal(json.dumps(VLLM | {"ttfts": [1]}))


@pytest.mark.parametrize(
    ("name", "failures", "first_completed"),
    [
        ("vllm.json", [0, 4], (30, 4, 0.069445, 0.14796)),
        ("aiperf.jsonl", [4], (20, 5, 0.038551, 0.099626)),
        ("guidellm.json", [], (23, 4, 0.040249, 0.105748)),
    ],
)
def test_what_each_benchmark_really_wrote(load, name, failures, first_completed):
    requests = load((SAVED / name).read_bytes()).requests
    outcomes = ["upstream_error" if n in failures else "completed" for n in range(6)]
    assert requests["outcome"].to_list() == outcomes
    assert requests[outcomes.index("completed")].select(ENDS[1:5]).row(0) == first_completed


def test_guidellm_s_failures_and_the_requests_that_its_end_cut_off(load, refusal):
    result = json.loads((SAVED / "guidellm.json").read_text())
    lists = result["benchmarks"][0]["requests"]
    last = lists["successful"][-1]
    refused = {"info": {"error": "Client error '429 Too Many Requests' for url"}}
    lists["errored"] = [last | refused]
    lists["incomplete"] = [last, last | {"request_start_time": None}]
    requests = load(json.dumps(result)).requests
    assert requests["outcome", "output_tokens"].rows()[6:] == [
        ("rejected", None),
        ("cancelled", None),
    ]
    last["request_start_time"] = None
    assert "is no time" in refusal(json.dumps(result))


def test_aiperf_s_cancelled_and_unstreamed_requests(load):
    def record(second, error=None, **metrics):
        start = 1_759_813_200 * 10**9 + second * 10**9
        times = {"request_start_ns": start, "request_end_ns": start + 2 * 10**9}
        values = {name: {"value": value} for name, value in metrics.items()}
        return {
            "metadata": times | {"benchmark_phase": "profiling"},
            "metrics": values,
            "error": error,
        }

    whole = record(0, input_sequence_length=550, output_sequence_length=9, request_latency=1500)
    assert ends(load(as_lines([whole, record(1, {"code": 499}, error_isl=40)]))) == [
        ("completed", 550, 9, None, 1.5, None, False),
        ("abandoned", 40, None, None, None, None, None),
    ]


def moments(minute, first, *names):
    """A call of 4 s."""
    return {
        name: f"2025-04-21 10:{minute:02}:{s}"
        for name, s in zip(names, ("00", first, "04"), strict=True)
    }


@pytest.mark.parametrize("write", [as_csv, as_lines, json.dumps])
def test_litellm(load, write):
    def call(minute, first="01.500", **more):
        row = {"call_type": "acompletion", "prompt_tokens": 100, "completion_tokens": 21}
        row |= {"model": "llama", "status": "success", "cache_hit": "False", "team_id": "t-1"}
        row |= moments(minute, first, "startTime", "completionStartTime", "endTime")
        return row | {"metadata": {}} | more

    cached = {"prompt_tokens_details": {"cached_tokens": 64}}
    known = {"user_api_key_team_alias": 'the "chat"', "additional_usage_values": cached}
    failure = {"call_type": "", "status": "failure", "prompt_tokens": 0, "completion_tokens": 0}
    rows = [
        call(0, metadata=known),
        call(1, "04", call_type="a_later_kind"),
        call(2, "04", **failure, metadata={"error_information": {"error_code": "429"}}),
        call(3, call_type="aembedding", completion_tokens=0),
        call(4, cache_hit="True"),
    ]
    trace = load(write(rows), timezone="Asia/Tokyo")
    assert ends(trace) == [
        ("completed", 100, 21, 1.5, 4, 0.125, True),
        ("completed", 100, 21, None, 4, None, False),
        ("rejected", None, None, None, None, None, None),
    ]
    assert trace.requests["team", "cached_tokens"].rows()[:2] == [('the "chat"', 64), ("t-1", None)]
    assert trace.start == 1_745_229_600
    assert len(trace.notes) == 3


@pytest.mark.parametrize("write", [as_csv, as_lines, json.dumps])
@pytest.mark.parametrize(
    "names",
    [
        ("model", "usageDetails", "startTime", "completionStartTime", "endTime"),
        ("provided_model_name", "usage_details", "start_time", "completion_start_time", "end_time"),
    ],
)
def test_langfuse(load, write, names):
    def seen(minute, used, model="llama", **more):
        row = {"type": "GENERATION", "level": "DEFAULT", "model_id": "c1", "input": "hi"}
        return (
            row | {names[0]: model, names[1]: used} | moments(minute, "01.500", *names[2:]) | more
        )

    used = {"input": 36, "input_cached_tokens": 64, "output": 11, "output_reasoning_tokens": 10}
    rows = [
        seen(0, used | {"total": 121}, input={"model": "x", "prompt_tokens": "y"}),
        seen(1, {}, level="ERROR", **{names[3]: None}),
        seen(2, {}, **dict.fromkeys(names[3:])),
        seen(3, {}, type="SPAN"),
        seen(4, {"input": 9}, "text-embedding-3-small"),
    ]
    trace = load(write(rows))
    assert ends(trace) == [
        ("completed", 100, 21, 1.5, 4, 0.125, True),
        ("upstream_error", *[None] * 6),
        (None,) * 7,
    ]
    assert trace.requests["model", "cached_tokens", "reasoning_tokens"].row(0) == ("llama", 64, 10)
