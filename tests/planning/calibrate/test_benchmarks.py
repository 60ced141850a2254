"""An engine is calibrated from what a benchmark of it wrote."""

import json
import statistics

import pytest

from sidecar.config import parse_config
from sidecar.planning.calibrate.files import calibrate_on_files
from sidecar.planning.simulate import PlanError
from tests.planning.calibrate.engines import arrivals, on_batching_engine


def step(batch, context=0):
    return 0.01 + batch / 2000


def benchmark(rate, count=150, outputs=(100, 300)):
    calls = arrivals(count, rate, inputs=(500, 1500), outputs=outputs)
    return on_batching_engine(calls, 16, lambda tokens: tokens / 10_000, step)


def summary(calls, gap_s=None):
    token_times = [(call.ended - call.first) / (call.outputs - 1) for call in calls]
    return {
        "completed": len(calls),
        "request_throughput": len(calls) / max(call.ended for call in calls),
        "duration": max(call.ended for call in calls),
        "total_input_tokens": sum(call.inputs for call in calls),
        "total_output_tokens": sum(call.outputs for call in calls),
        "median_ttft_ms": 1000 * statistics.median(call.first - call.at for call in calls),
        "mean_tpot_ms": 1000 * statistics.mean(token_times),
        "median_itl_ms": gap_s and 1000 * gap_s,
    }


def detailed(calls):
    return summary(calls) | {
        "input_lens": [call.inputs for call in calls],
        "output_lens": [call.outputs for call in calls],
        "start_times": [500 + call.at for call in calls],
        "ttfts": [call.first - call.at for call in calls],
        "itls": [[(c.ended - c.first) / (c.outputs - 1)] * (c.outputs - 1) for c in calls],
        "errors": [""] * len(calls),
    }


@pytest.fixture
def calibrated(tmp_path):
    def calibrate(*results):
        files = [tmp_path / f"{number}.json" for number in range(len(results))]
        for file, result in zip(files, results, strict=True):
            file.write_text(json.dumps(result))
        return calibrate_on_files(files, parse_config({}))

    return calibrate


def test_runs_with_a_row_for_each_request_are_fitted_and_do_not_overlap(calibrated):
    found = calibrated(detailed(benchmark(0.5, 40)), detailed(benchmark(6)))
    assert (found.model.slots, found.replicas_seen, found.requests) == (16, (1,), 190)
    assert found.model.prefill_time(1000) == pytest.approx(0.1, rel=0.05)
    assert found.model.step_time(16, 16_000) == pytest.approx(step(16), rel=0.05)


def test_a_summary_of_a_full_engine_gives_its_speeds_though_first_tokens_queued(calibrated):
    found = calibrated(summary(benchmark(1000, 400), gap_s=step(16)))
    assert found.model.slots in (15, 16)
    assert found.model.prefill_time(1000) == pytest.approx(0.1, rel=0.1)
    assert found.model.step_time(15) == pytest.approx(step(16), rel=0.05)
    assert set(found.held_out_error.values()) == {None}
    assert "gains nothing" in found.notes[0]


def test_summaries_of_a_sweep_give_the_step_at_each_batch(calibrated):
    light, full = summary(benchmark(0.05, 30), step(1)), summary(benchmark(1000, 400), step(16))
    model = calibrated(full, light).model
    assert model.prefill_time(1000) == pytest.approx(0.1, rel=0.15)
    for batch in (1, 8, 32):
        assert model.step_time(batch) == pytest.approx(step(batch), rel=0.1)


def test_a_summary_that_cannot_tell_prefill_from_waiting_is_refused(calibrated):
    with pytest.raises(PlanError, match="concurrency of 1"):
        calibrated(summary(benchmark(1000)))


def test_summaries_are_not_mixed_with_rows(calibrated):
    with pytest.raises(PlanError, match="not both"):
        calibrated(summary(benchmark(0.5, 30)), detailed(benchmark(0.5, 30)))


def test_each_tool_s_summary_gives_the_same_engine_however_it_was_saved(calibrated, tmp_path):
    vllm = summary(benchmark(0.05, 30))
    means = {
        ("input_sequence_length", "prompt_token_count"): vllm["total_input_tokens"] / 30,
        ("output_sequence_length", "output_token_count"): vllm["total_output_tokens"] / 30,
        ("time_to_first_token", "time_to_first_token_ms"): vllm["median_ttft_ms"],
        ("inter_token_latency", "inter_token_latency_ms"): vllm["mean_tpot_ms"],
    }
    aiperf = {name: {"avg": value, "p50": value} for (name, _), value in means.items()}
    aiperf |= {"request_count": {"avg": 30}, "benchmark_duration": {"avg": vllm["duration"]}}
    metrics = {name: {"successful": {"mean": v, "median": v}} for (_, name), v in means.items()}
    run = {
        "duration": vllm["duration"],
        "metrics": metrics | {"request_totals": {"successful": 30}},
        "requests": {"successful": [], "errored": [], "incomplete": []},
    }
    model = calibrated(vllm).model
    assert calibrated(aiperf | {"request_throughput": {}}).model == model
    assert calibrated({"benchmarks": [run]}).model == model
    (file := tmp_path / "windows.json").write_text(json.dumps(vllm, indent=2), "utf-16")
    assert calibrate_on_files([file], parse_config({})).model == model
    with pytest.raises(PlanError, match=r"0\.json: .* lacks token_time_mean"):
        calibrated(vllm | {"mean_tpot_ms": 0})
