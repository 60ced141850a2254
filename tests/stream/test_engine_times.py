"""When an engine began, and how long it says that it worked."""

import pytest

from tests.stream.drive import DONE, JSON, SSE, SUBMITTED_AT, Driver, dump, named, sse

CHAT = "/v1/chat/completions"
METRICS = {"queue_time_ms": 1, "time_to_first_token_ms": 500, "generation_time_ms": 1500}
ANSWER = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}


def delta(model="m", **fields):
    return sse({"model": model, "choices": [{"index": 0, "delta": fields}]})


def read(path, chunks, content_type=SSE, request=None, **options):
    driver = Driver()
    driver.play(path, request or {}, chunks, content_type, **options)
    return driver.reply


ROLE, TEXT = delta(role="assistant", content=""), delta(content="Hi")
PROGRESS = sse({"choices": [{"delta": {"role": "assistant"}}], "prompt_progress": {"total": 9}})


@pytest.mark.parametrize(
    ("path", "chunks", "opened"),
    [
        (CHAT, [b": ping\n\n", ROLE, TEXT, ROLE], 2),
        (CHAT, [delta(role="assistant", content="Hi")], None),
        (CHAT, [delta("keepalive", role="assistant")], None),
        (CHAT, [delta("gateway", role="assistant"), TEXT], None),
        (CHAT, [ROLE, ROLE, TEXT], 2),
        (CHAT, [PROGRESS, TEXT], None),
        ("/v1/messages", [named("ping"), named("message_start", message={"model": "m"})], 2),
        ("/v1/responses", [named("response.created", response={"model": "m"})], None),
    ],
)
def test_only_the_engine_s_role_frame_opens_a_stream(path, chunks, opened):
    assert read(path, chunks).opened_at == (opened and SUBMITTED_AT + opened)


SGLANG = {"queue_time": 0.001, "forward_entry_time": 50, "prefill_finished_time": 50.5}
SGLANG |= {"request_finished_ts": 52, "finish_reason": {"type": "stop"}}
OLLAMA = {"total_duration": 2e9, "prompt_eval_duration": 5e8, "eval_duration": 15e8}
TGI = {"x-queue-time": "1", "x-inference-time": "2000"}


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        (CHAT, ANSWER | {"metrics": METRICS}, {}),
        ("/v1/completions", {"choices": [{"text": "Hi"}], "metrics": METRICS}, {}),
        ("/v1/responses", {"status": "completed", "metrics": METRICS}, {}),
        ("/generate", {"text": "Hi", "meta_info": SGLANG}, {}),
        ("/api/generate", {"response": "Hi", "done": True} | OLLAMA, {}),
        (CHAT, ANSWER, TGI),
    ],
)
def test_a_freeze_is_a_wait_and_a_slow_download_is_not(path, body, headers):
    chunks = [(135, dump(body)[:9]), (140, dump(body)[9:])]
    times = read(path, chunks, JSON, headers=headers).engine_times
    assert times.wait(SUBMITTED_AT, 140) == pytest.approx(133)


def test_a_stream_s_wait_is_not_stretched_by_a_slow_client():
    chunks = [(7, TEXT), (30, sse({"choices": [], "metrics": METRICS})), (30, DONE)]
    assert read(CHAT, chunks).engine_times.wait(SUBMITTED_AT, 7) == pytest.approx(6.5)


def test_tgi_s_headers_count_on_its_openai_routes_unless_they_are_sums():
    headers = {"x-queue-time": "700", "x-prompt-tokens": "12", "x-generated-tokens": "7"}
    reply = read(CHAT, [dump(ANSWER)], JSON, headers=headers)
    assert reply.engine_times.wait(SUBMITTED_AT, 1) == pytest.approx(0.7)
    assert (reply.usage.input, reply.usage.output) == (12, 7)
    batch = read("/v1/completions", [b"{}"], JSON, {"prompt": ["a", "b"]}, headers=headers)
    assert batch.engine_times.wait(SUBMITTED_AT, 1) is None
