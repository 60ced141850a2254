"""Responses recorded from real servers, with what the record of each must say.

The table was written by reading the recordings, so that it is independent of the code it checks.
"""

import json
from dataclasses import dataclass
from pathlib import Path

CAPTURES = Path(__file__).parent / "captures"


class _Estimate:
    """Equal to any positive count: the recording does not say what the true one is."""

    def __eq__(self, other):
        return isinstance(other, int) and other > 0

    def __repr__(self):
        return "<an estimate>"


SOME = _Estimate()
_ = None

# Name: cause, finish reason, tokens (input, cached, output, reasoning), and for a stream the
# chunks that hold the first token, the first usable output and the last output.
_COMPLETED = {
    "llama.cpp/chat": (_, "stop", (43, 42, 8, _), _),
    "llama.cpp/chat_length": (_, "length", (39, 38, 16, _), _),
    # Two choices of 8 tokens, but the server's one count covers only the first.
    "llama.cpp/chat_n2": (_, "length", (39, 38, SOME, _), _),
    "llama.cpp/chat_nonstream_with_stream_options": (_, "stop", (43, 24, 8, _), _),
    "llama.cpp/chat_stream": (_, "stop", (43, 0, 8, _), (0, 0, 6)),
    "llama.cpp/chat_stream_length": (_, "length", (39, 24, 16, _), (0, 0, 15)),
    "llama.cpp/chat_stream_n2": (_, "length", (39, 24, 16, _), (0, 0, 16)),
    "llama.cpp/chat_stream_one_token": (_, "length", (39, 38, 1, _), (0, 0, 0)),
    "llama.cpp/chat_stream_queued": (_, "length", (41, 33, 40, _), (0, 0, 39)),
    "llama.cpp/chat_stream_timings_per_token": (_, "length", (39, 38, 6, _), (2, 2, 7)),
    "llama.cpp/chat_stream_tool_call": (_, "tool_calls", (243, 0, 35, _), (1, 8, 8)),
    "llama.cpp/chat_stream_usage": (_, "stop", (43, 42, 8, _), (0, 0, 6)),
    "llama.cpp/chat_tool_call": (_, "tool_calls", (243, 242, 35, _), _),
    "llama.cpp/completions": (_, "length", (4, 3, 12, _), _),
    "llama.cpp/completions_stream": (_, "length", (4, 0, 12, _), (0, 0, 11)),
    "llama.cpp/embeddings": (_, _, (4, _, 0, _), _),
    "llama.cpp/messages": (_, "end_turn", (43, 42, 8, _), _),
    "llama.cpp/messages_stream": (_, "end_turn", (43, 24, 8, _), (0, 0, 6)),
    "llama.cpp/messages_stream_length": (_, "max_tokens", (39, 24, 8, _), (0, 0, 7)),
    "llama.cpp/native_completion": (_, "limit", (4, 3, 12, _), _),
    "llama.cpp/native_completion_stream": (_, "limit", (4, 3, 12, _), (0, 0, 11)),
    "llama.cpp/responses": (_, "completed", (43, 42, 8, _), _),
    "llama.cpp/responses_stream": (_, "completed", (43, 42, 8, _), (0, 0, 6)),
    "llama.cpp/responses_stream_tool_call": (_, "completed", (243, 242, 35, _), (1, 8, 8)),
    "llama.cpp/unknown_model": (_, "stop", (43, 42, 8, _), _),
    "llama.cpp/unknown_model_stream": (_, "stop", (43, 42, 8, _), (0, 0, 6)),
    "ollama/api_chat": (_, "stop", (22, _, 19, _), _),
    "ollama/api_chat_stream": (_, "stop", (22, _, 19, _), (0, 0, 17)),
    "ollama/api_chat_stream_cold": (_, "stop", (22, _, 19, _), (0, 0, 17)),
    "ollama/api_chat_stream_queued": (_, "length", (20, _, 40, _), (0, 0, 39)),
    "ollama/api_chat_stream_reasoning": (_, "stop", (75, _, 12, _), (0, 5, 6)),
    "ollama/api_embed": (_, _, (2, _, 0, _), _),
    "ollama/api_generate": (_, "length", (18, _, 12, _), _),
    "ollama/api_generate_load_only": ("model_load", "load", (_, _, _, _), _),
    "ollama/chat": (_, "stop", (22, _, 19, _), _),
    "ollama/chat_length": (_, "length", (18, _, 16, _), _),
    "ollama/chat_n2": (_, "length", (18, _, 8, _), _),
    "ollama/chat_nonstream_with_stream_options": (_, "length", (22, _, 8, _), _),
    "ollama/chat_reasoning": (_, "stop", (75, _, 12, _), _),
    "ollama/chat_stream": (_, "stop", (SOME, _, SOME, _), (0, 0, 17)),
    "ollama/chat_stream_length": (_, "length", (18, _, 16, _), (0, 0, 15)),
    "ollama/chat_stream_n2": (_, "length", (18, _, 8, _), (0, 0, 7)),
    "ollama/chat_stream_one_token": (_, "length", (18, _, 1, _), (0, 0, 0)),
    "ollama/chat_stream_queued": (_, "length", (20, _, 40, _), (0, 0, 39)),
    "ollama/chat_stream_reasoning": (_, "stop", (75, _, 12, _), (0, 5, 6)),
    "ollama/chat_stream_stop_sequence": (_, "stop", (22, _, 6, _), (0, 0, 5)),
    "ollama/chat_stream_tool_call": (_, "tool_calls", (205, _, 31, _), (0, 0, 0)),
    "ollama/chat_stream_usage": (_, "stop", (22, _, 19, _), (0, 0, 17)),
    "ollama/completions": (_, "length", (13, _, 12, _), _),
    "ollama/completions_stream": (_, "length", (SOME, _, SOME, _), (0, 0, 11)),
    "ollama/completions_stream_usage": (_, "length", (13, _, 12, _), (0, 0, 11)),
    "ollama/context_overflow": (_, "length", (2048, _, 4, _), _),
    "ollama/context_overflow_stream": (_, "length", (2048, _, 4, _), (0, 0, 3)),
    "ollama/embeddings": (_, _, (4, _, 0, _), _),
    "ollama/messages": (_, "end_turn", (22, _, 19, _), _),
    "ollama/messages_stream": (_, "end_turn", (22, _, 19, _), (2, 2, 19)),
    "ollama/responses": (_, "completed", (22, 0, 19, 0), _),
    "ollama/responses_stream": (_, "completed", (22, 0, 19, 0), (4, 4, 21)),
    "vllm/chat": (_, "length", (39, _, 6, _), _),
    "vllm/chat_reported": (_, "length", (39, 0, 6, _), _),
    "vllm/chat_stream": (_, "length", (SOME, _, SOME, _), (1, 1, 6)),
    "vllm/chat_stream_reported": (_, "length", (SOME, _, SOME, _), (1, 1, 6)),
    "vllm/chat_stream_n2": (_, "length", (39, _, 12, _), (2, 2, 13)),
    "vllm/chat_stream_n2_reported": (_, "length", (39, 0, 12, _), (2, 2, 13)),
    "vllm/chat_stream_stop": (_, "stop", (33, _, 24, _), (1, 1, 23)),
    "vllm/chat_stream_tool_call": (_, "tool_calls", (122, _, 30, _), (1, 9, 9)),
    "vllm/chat_stream_usage": (_, "length", (39, _, 6, _), (1, 1, 6)),
    "vllm/chat_stream_usage_reported": (_, "length", (39, 0, 6, _), (1, 1, 6)),
    "vllm/chat_tool_call": (_, "tool_calls", (122, _, 30, _), _),
    "vllm/completions": (_, "length", (9, _, 6, _), _),
    "vllm/completions_reported": (_, "length", (9, 0, 6, _), _),
    "vllm/completions_stream": (_, "length", (SOME, _, SOME, _), (0, 0, 5)),
    "vllm/completions_stream_reported": (_, "length", (SOME, _, SOME, _), (0, 0, 5)),
    "vllm/completions_stream_usage": (_, "length", (9, _, 6, _), (0, 0, 5)),
    "vllm/completions_stream_usage_reported": (_, "length", (9, 0, 6, _), (0, 0, 5)),
    "vllm/completions_two_prompts_reported": (_, "length", (4, 0, 12, _), _),
    "vllm/messages": (_, "max_tokens", (39, _, 6, _), _),
    "vllm/messages_reported": (_, "max_tokens", (39, 0, 6, _), _),
    "vllm/messages_stream": (_, "max_tokens", (39, _, 6, _), (2, 2, 7)),
    "vllm/messages_stream_reported": (_, "max_tokens", (39, 0, 6, _), (2, 2, 7)),
    "vllm/messages_stream_tool_call": (_, "tool_use", (122, _, 30, _), (1, 9, 9)),
    "vllm/messages_tool_call": (_, "tool_use", (122, _, 30, _), _),
    "vllm/responses": (_, "max_output_tokens", (39, 0, 6, 0), _),
    "vllm/responses_reported": (_, "max_output_tokens", (39, 0, 6, 0), _),
    "vllm/responses_stream": (_, "max_output_tokens", (39, 0, 6, 0), (4, 4, 9)),
    "vllm/responses_stream_reported": (_, "max_output_tokens", (39, 0, 6, 0), (4, 4, 9)),
    "vllm/responses_stream_tool_call": (_, "completed", (122, 0, 30, 0), (2, 10, 10)),
    "vllm/responses_tool_call": (_, "completed", (122, 0, 30, 0), _),
}
# After its reasoning field the model opens a `<think>` that it never closes. There is no answer,
# so every reported output token is reasoning.
_UNUSABLE = {
    "llama.cpp/chat_stream_reasoning": ("length", (22, 0, 24, 24), (1, _, _)),
    "llama.cpp/messages_stream_reasoning": ("max_tokens", (22, 21, 24, 24), (1, _, _)),
    "llama.cpp/responses_stream_reasoning": ("max_output_tokens", (22, 21, 24, 24), (1, _, _)),
}
_FAILED = {
    "llama.cpp/api_chat": ("client_error", "bad_request"),
    "llama.cpp/chat_while_loading": ("upstream_error", "model_loading"),
    "llama.cpp/context_overflow": ("client_error", "bad_request"),
    "llama.cpp/context_overflow_stream": ("client_error", "bad_request"),
    "llama.cpp/embeddings_disabled": ("upstream_error", "error_status"),
    "llama.cpp/malformed_json": ("client_error", "malformed_body"),
    "llama.cpp/missing_messages": ("client_error", "bad_request"),
    "ollama/api_chat_context_overflow": ("client_error", "bad_request"),
    "ollama/api_chat_malformed_json": ("client_error", "malformed_body"),
    "ollama/api_chat_unknown_model": ("client_error", "bad_request"),
    "ollama/malformed_json": ("client_error", "malformed_body"),
    "ollama/missing_messages": ("client_error", "bad_request"),
    "ollama/unknown_model": ("client_error", "bad_request"),
    "ollama/unknown_model_stream": ("client_error", "bad_request"),
    "vllm/context_overflow_stream": ("client_error", "bad_request"),
    "vllm/unknown_model": ("client_error", "bad_request"),
}


@dataclass(frozen=True)
class Recording:
    name: str
    path: str
    request_body: bytes
    status: int
    headers: list[tuple[str, str]]
    # Milliseconds since the request was sent, and one HTTP chunk.
    chunks: list[tuple[float, bytes]]

    outcome: str
    cause: str | None
    finish_reason: str | None
    input_tokens: object
    cached_tokens: int | None
    output_tokens: object
    reasoning_tokens: int | None
    token_source: str
    output_chunks: tuple[int | None, ...] | None

    @property
    def body(self) -> bytes:
        return b"".join(chunk for _ms, chunk in self.chunks)

    @property
    def expected(self) -> dict[str, object]:
        """The fields of the record that do not depend on timing."""
        tokens = [f"{kind}_tokens" for kind in ("input", "cached", "output", "reasoning")]
        fields = ["status", "outcome", "cause", "finish_reason", "token_source", *tokens]
        return {field: getattr(self, field) for field in fields}


def _load(name, outcome, cause, finish_reason=None, tokens=(_, _, _, _), output_chunks=None):
    capture = json.loads((CAPTURES / f"{name}.json").read_bytes())
    request, response = capture["request"], capture["response"]
    body = request["body"]
    source = "unknown" if tokens[0] is None else "estimated" if tokens[2] is SOME else "reported"
    return Recording(
        name,
        request["path"],
        (body if isinstance(body, str) else json.dumps(body)).encode(),
        response["status"],
        [(header, value) for header, value in response["headers"]],
        [(ms, text.encode()) for ms, text in response["chunks"]],
        outcome,
        cause,
        finish_reason,
        *tokens,
        source,
        output_chunks,
    )


RECORDINGS = [
    *(_load(name, "completed", *row) for name, row in _COMPLETED.items()),
    *(_load(name, "unusable", "reasoning_only", *row) for name, row in _UNUSABLE.items()),
    *(_load(name, *row) for name, row in _FAILED.items()),
]


def vllm_capture(name, reported=False):
    """A file of `tests/vllm/record.py`, which says what it holds."""
    return json.loads((CAPTURES / f"vllm/{name}{'_reported' * reported}.json").read_bytes())


def vllm_body(exchange):
    return "".join(text for _ms, text in exchange["response"]["chunks"])
