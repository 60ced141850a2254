"""Each engine's way of failing after it has already answered 200."""

import pytest

from tests.stream.drive import DONE, JSON, dump, expect, line, named, play, sse
from tests.stream.writers import (
    Anthropic,
    Chat,
    LlamaCpp,
    OllamaChat,
    Opaque,
    Responses,
    SGLang,
    Tgi,
    chat,
    usage,
)

ERROR = "upstream_error", "error_event"
ABORT = "upstream_error", "engine_abort"
CUT = "upstream_error", "truncated"
FULL = "rejected", "engine_queue_full"
BAD = "client_error", "bad_request"
LLAMA_ERROR = {"code": 500, "message": "boom", "type": "server_error"}


def error(message="boom", **fields):
    return sse({"error": {"message": message, **fields}})


def sglang_abort(**fields):
    return sse(SGLang.document("", 0, {"type": "abort", **fields})) + DONE


def failed(code):
    problem = {"code": code, "message": "boom"}
    return named("response.failed", response={"status": "failed", "error": problem})


CASES = {
    "vllm chat": (Chat, error(type="InternalServerError", param=None, code=500) + DONE, ERROR),
    "vllm chat, bad request": (Chat, error(type="BadRequestError", code=400) + DONE, BAD),
    "vllm chat, abort": (Chat, chat("abort") + DONE, ABORT),
    "vllm messages": (Anthropic, named("error", error={"type": "internal_error"}), ERROR),
    "vllm responses": (Responses, b"", CUT),
    "sglang chat, full": (Chat, error("The request queue is full.", code=503) + DONE, FULL),
    "sglang chat, displaced": (
        Chat,
        error("The request is aborted by a higher priority request.", code=503) + DONE,
        FULL,
    ),
    "sglang chat, waited too long": (
        Chat,
        error("Request waiting timeout reached.", code=503) + usage(31, 0) + DONE,
        FULL,
    ),
    "sglang chat, other 503": (Chat, error(code=503) + usage() + DONE, ERROR),
    "sglang generate": (SGLang, error(code=400) + DONE, BAD),
    "sglang generate, full": (
        SGLang,
        sglang_abort(status_code=503, message="The request queue is full."),
        FULL,
    ),
    "sglang generate, abort": (SGLang, sglang_abort(status_code=None, message="Aborted"), ABORT),
    "sglang generate, too long": (SGLang, sglang_abort(status_code=400, message="Too long"), BAD),
    "sglang responses": (Responses, failed("server_error"), ERROR),
    "llama.cpp native": (LlamaCpp, sse({"error": LLAMA_ERROR}), ERROR),
    "llama.cpp chat": (Chat, sse({"error": LLAMA_ERROR}), ERROR),
    "llama.cpp responses": (Responses, sse({"error": LLAMA_ERROR}), ERROR),
    "llama.cpp messages": (Anthropic, sse(LLAMA_ERROR, "error"), ERROR),
    "llama.cpp messages, bad request": (Anthropic, sse(LLAMA_ERROR | {"code": 400}, "error"), BAD),
    "llama.cpp, old builds": (Chat, b"error: %s\n\n" % dump(LLAMA_ERROR) + DONE, ERROR),
    "ollama native": (OllamaChat, line({"error": "boom"}), ERROR),
    "ollama repetition guard": (OllamaChat, b"", CUT),
    "ollama chat loses its error": (Chat, chat(role="assistant", content=""), CUT),
    "tgi overloaded": (
        Tgi,
        sse({"error": "Model is overloaded", "error_type": "overloaded"}),
        FULL,
    ),
    "tgi validation": (Tgi, sse({"error": "Too long", "error_type": "validation"}), BAD),
    "tgi incomplete": (Tgi, sse({"error": "Cut", "error_type": "incomplete_generation"}), ERROR),
    "tgi chat, overloaded": (Chat, error("Model is overloaded", http_status_code=422) + DONE, FULL),
    "tgi chat, validation": (
        Chat,
        error("Input validation error: too long", http_status_code=422) + DONE,
        BAD,
    ),
    "tgi chat, template": (Chat, error("Template error: roles", http_status_code=422) + DONE, BAD),
    "tgi chat, generation": (
        Chat,
        error("Request failed during generation: device busy", http_status_code=422) + DONE,
        ERROR,
    ),
    "anthropic overloaded": (Anthropic, named("error", error={"type": "overloaded_error"}), FULL),
    "anthropic invalid": (Anthropic, named("error", error={"type": "invalid_request_error"}), BAD),
    "responses, flat": (Responses, named("error", code="server_error", message="boom"), ERROR),
    "responses, flat and unnamed": (Responses, sse({"type": "error", "code": None}), ERROR),
    "responses, rate limit": (
        Responses,
        failed("rate_limit_exceeded"),
        ("rejected", "rate_limited"),
    ),
    "error_type at the top": (
        Chat,
        sse({"error_type": "validation_error", "error_message": '{"code": 400}'}) + DONE,
        BAD,
    ),
    "an error quoted in another": (Chat, error('{"error": {"code": 400}}') + DONE, BAD),
    "error_message at the top": (Anthropic, sse({"error_message": "boom"}), ERROR),
    "older vllm": (Chat, sse({"object": "error", "message": "boom", "code": 400}) + DONE, BAD),
    "only a detail": (Chat, sse({"detail": "boom"}) + DONE, ERROR),
    "an error in a choice": (Chat, sse({"choices": [{"error": {"code": 502}}]}) + DONE, ERROR),
    "an error that is not an event": (Chat, line({"error": LLAMA_ERROR}), ERROR),
    "too long, as a 500": (Chat, error(code=500, type="exceed_context_size_error"), BAD),
    "a code in a string": (Chat, error(code="400") + DONE, BAD),
    "an error that is a string": (Chat, sse({"error": "boom"}) + DONE, ERROR),
    "an error that is not JSON": (Chat, b"event: error\ndata: boom\n\n" + DONE, ERROR),
    "an error after the finish reason": (Chat, chat("stop") + error() + DONE, ERROR),
}


@pytest.mark.parametrize("texts", [[], ["It", " is"]], ids=["first", "after output"])
@pytest.mark.parametrize("case", CASES)
def test_a_failure_after_200(case, texts):
    writer, failure, (outcome, cause) = CASES[case]
    w = writer()
    record = play(w.path, w.request(True), [*map(w.text, texts), failure], w.content_type)
    expect(record, status=200, outcome=outcome, cause=cause, final_s=None)


@pytest.mark.parametrize(
    ("problem", "outcome"),
    [
        ({"code": 500, "type": "exceed_context_size_error"}, "client_error"),
        ({"code": "context_length_exceeded"}, "client_error"),
        ({"message": "This model's maximum context length is 2048 tokens"}, "client_error"),
        ({"code": 400}, "client_error"),
        ({"type": "overloaded_error"}, "rejected"),
        ({"code": 500, "message": "Context size has been exceeded."}, "upstream_error"),
        ({"code": 401, "type": "authentication_error"}, "upstream_error"),
    ],
)
def test_a_500_is_judged_by_what_its_body_names(problem, outcome):
    expect(play(Chat.path, {}, [dump({"error": problem})], JSON, status=500), outcome=outcome)


def test_an_opaque_body_is_not_read_so_tritons_error_goes_unseen():
    expect(play(Opaque.path, {}, [sse({"error": "boom"})]), outcome="completed")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (503, "server busy, please try again.  maximum pending requests exceeded"),
        (503, "The engine is currently busy and cannot accept new requests."),
        (503, "The engine has reached its prefill token backlog limit."),
        (429, "Model is overloaded"),
        (529, ""),
    ],
)
def test_a_full_engine_is_a_rejection(status, message):
    record = play(Chat.path, {}, [dump({"error": message})], JSON, status=status)
    assert (record.outcome, record.cause) == FULL
