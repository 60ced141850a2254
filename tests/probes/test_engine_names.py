import json
from pathlib import Path

import pytest

from sidecar.probes.engine_names import WANTED, Fingerprint, normalise

CAPTURE = json.loads((Path(__file__).parent / "captures/llamacpp_metrics_busy.json").read_text())

VLLM = r"""
# HELP vllm:num_requests_waiting 99
vllm:num_requests_waiting{engine="0",model_name="a \"b\" } 9"} 3.0
vllm:num_requests_waiting{engine="1",model_name="m"} 4.0 1700000000000
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 3.0
vllm:num_requests_running{engine="0"} 2.0
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="1"} 0.5
vllm:gpu_cache_usage_perc{engine="0"} 0.9
vllm:num_preemptions_total{engine="0"} 1.0
vllm:num_preemptions_created{engine="0"} 1.7e+09
vllm:prefix_cache_hits_total{engine="0"} 30.0
vllm:prefix_cache_queries_total{engine="0"} 1e+02
vllm:generation_tokens_total{engine="0"} 500.0
vllm:request_queue_time_seconds_bucket{engine="0",le="0.3"} 5.0
vllm:request_queue_time_seconds_sum{engine="0"} 12.5
vllm:request_queue_time_seconds_count{engine="0"} 5.0
"""
OLD_VLLM = """
vllm:gpu_cache_usage_perc 0.9
vllm:gpu_prefix_cache_hits_total 3
vllm:gpu_prefix_cache_queries_total 10
vllm:time_in_queue_requests_sum 4
vllm:time_in_queue_requests_count 2
"""
SGLANG = """
sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority=""} 5
sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority="1"} 2
sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority="2"} 3
sglang:num_queue_reqs{dp_rank="0",tp_rank="1",priority=""} 5
sglang:num_queue_reqs{dp_rank="1",tp_rank="2",priority=""} 1
sglang:num_running_reqs{tp_rank="0"} 8
sglang:token_usage{tp_rank="0"} 0.4
sglang:num_retracted_reqs{tp_rank="0"} 99
sglang:num_retracted_requests_total{tp_rank="0"} 2
sglang:cached_tokens_total 30
sglang:prompt_tokens_total 100
sglang:generation_tokens_total{priority="1"} 10
sglang:generation_tokens_total{priority="2"} 20
sglang:queue_time_seconds_sum{tp_rank="0"} 3
sglang:queue_time_seconds_count{tp_rank="0"} 6
"""
TGI = """
tgi_queue_size 3
tgi_batch_current_size 4
tgi_request_generated_tokens_sum 90
tgi_request_queue_duration_sum 1.5
tgi_request_queue_duration_count 7
"""
TRITON = """
nv_inference_pending_request_count{model="a",version="1"} 1
nv_inference_pending_request_count{model="b",version="1"} 2
nv_inference_queue_duration_us{model="a",version="1"} 2500000
nv_inference_request_success{model="a",version="1"} 5
"""
TENSORRT = """
nv_inference_pending_request_count{model="a"} 0
nv_trt_llm_request_metrics{model="a",request_type="waiting"} 6
nv_trt_llm_request_metrics{model="a",request_type="scheduled"} 2
nv_trt_llm_request_metrics{model="a",request_type="max"} 64
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction",model="a"} 0.3
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="used",model="a"} 300
"""
SHORT = {
    "engine_waiting_requests": "waiting",
    "engine_running_requests": "running",
    "engine_kv_cache_usage_ratio": "kv",
    "engine_preemptions_total": "preempted",
    "engine_prefix_cache_hit_tokens_total": "hits",
    "engine_prefix_cache_query_tokens_total": "queries",
    "engine_output_tokens_total": "output",
    "engine_queue_seconds_total": "queue_s",
    "engine_queued_requests_total": "queued",
}


def series(page):
    return [one for found in WANTED.slices(page.encode()) for one in found]


def reads(page, **expected):
    actual = {SHORT[name]: value for name, value in normalise(series(page)).items()}
    assert actual == pytest.approx(expected)


def test_vllm_adds_its_engines_and_prefers_the_new_names():
    totals = {"preempted": 1, "hits": 30, "queries": 100, "output": 500}
    reads(VLLM, waiting=7, running=2, kv=0.5, queue_s=12.5, queued=5, **totals)
    reads(OLD_VLLM, kv=0.9, hits=3, queries=10, queue_s=4, queued=2)


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
def test_sglang_counts_neither_priorities_nor_shards_twice(prefix):
    totals = {"preempted": 2, "hits": 30, "queries": 100, "output": 30, "queue_s": 3, "queued": 6}
    reads(SGLANG.replace("sglang:", prefix), waiting=6, running=8, kv=0.4, **totals)


def test_sglangs_output_is_counted_while_it_is_made():
    live = """
sglang:realtime_tokens_total{dp_rank="0",tp_rank="0",priority="",mode="decode"} 700
sglang:realtime_tokens_total{dp_rank="0",tp_rank="1",priority="",mode="decode"} 700
sglang:realtime_tokens_total{dp_rank="1",tp_rank="2",priority="",mode="decode"} 50
sglang:realtime_tokens_total{dp_rank="0",tp_rank="0",priority="",mode="prefill_compute"} 9000
sglang:dp_cooperation_realtime_tokens_total{mode="decode",num_prefill_ranks="0"} 700
"""
    reads(live + "sglang:generation_tokens_total 30", output=750)


def test_sglangs_requests_with_no_priority_are_one_more_part_of_a_counter():
    names = ("generation_tokens_total", "prompt_tokens_total", "cached_tokens_total")
    page = "".join(
        f'sglang:{name}{{priority="{priority}"}} {value}\n'
        for name in (*names, "num_queue_reqs", "num_running_reqs")
        for priority, value in (("", 5), ("1", 2), ("2", 3))
    )
    reads(page, output=10, queries=10, hits=10, waiting=5, running=5)


def test_llamacpp_leaves_cached_tokens_out_of_its_prompt_tokens():
    page = CAPTURE["response"]["chunks"][0][1]
    reads(page, waiting=4, running=2, output=239)
    newer = page + "llamacpp:prompt_tokens_cached_total 39\n"
    reads(newer, waiting=4, running=2, output=239, hits=39, queries=300)


def test_tgi():
    reads(TGI, waiting=3, running=4, output=90, queue_s=1.5, queued=7)


def test_triton():
    reads(TRITON, waiting=3, queue_s=2.5, queued=5)
    reads(TENSORRT, waiting=6, running=2, kv=0.3)


@pytest.mark.parametrize(
    ("pending", "tensorrt", "waiting"),
    [
        (9, {"waiting": 0, "active": 4, "max": 4}, 9),
        (9, {"waiting": 2, "active": 4, "max": 4}, 11),
        (0, {"waiting": 0, "active": 3, "max": 4}, 0),
        (0, {"waiting": 0, "active": 4, "max": 4}, None),
        (0, {}, None),
    ],
)
def test_tritons_backlog_reads_0_only_when_that_is_known(pending, tensorrt, waiting):
    page = f'nv_inference_pending_request_count{{model="a"}} {pending}\n' + "".join(
        f'nv_trt_llm_request_metrics{{model="a",request_type="{kind}"}} {value}\n'
        for kind, value in tensorrt.items()
    )
    assert normalise(series(page)).get("engine_waiting_requests") == waiting


@pytest.mark.parametrize("rest", [" NaN", " +Inf", " -1", " x", "", "{", '{a="1"', "_more 1"])
def test_what_is_no_count_is_left_out(rest):
    reads(f"tgi_queue_size{rest}\ntgi_batch_current_size 4\r\n", running=4)


def test_no_line_is_lost_between_slices():
    page = "".join(f'tgi_queue_size{{n="{n}"}} 1\nother{"x" * 99} 5\n' for n in range(2000))
    assert len(list(WANTED.slices(page.encode()))) > 5
    reads(page, waiting=2000)


def tokens(**by_model):
    return "".join(f'vllm:generation_tokens_total{{m="{m}"}} {n}\n' for m, n in by_model.items())


@pytest.mark.parametrize(
    ("before", "after", "seen_by"),
    [
        (tokens(a=5), tokens(a=9), None),
        (tokens(a=5), tokens(a=2), "counters"),
        (tokens(a=5), "", "counters"),
        (tokens(a=0), "", None),
        (tokens(a=5, b=5), tokens(a=5), None),
        ("process_start_time_seconds 100", "process_start_time_seconds 160", "start_time"),
        ("process_start_time_seconds 100", "process_start_time_seconds 101", None),
    ],
)
def test_what_shows_a_restart(before, after, seen_by):
    assert Fingerprint.of(series(after)).restart_since(Fingerprint.of(series(before))) == seen_by
