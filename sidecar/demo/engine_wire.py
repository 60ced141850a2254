"""Encodes replies in the shapes that vLLM sends. No sockets and no clock."""

import base64
import functools
import math
import random
import struct
from http import HTTPStatus
from typing import Any

from msgspec.json import encode

from sidecar import __version__
from sidecar.demo.engine_requests import Work
from sidecar.demo.engine_settings import EngineSettings, Reasoning
from sidecar.demo.engine_truth import Truth

Json = dict[str, Any]
DONE = b"data: [DONE]\n\n"
_FINGERPRINT = {"system_fingerprint": f"simulated-{__version__}"}
_ANSWER = ("This ", "text ", "comes ", "from ", "a ", "simulated ", "engine. ")
_THOUGHT = ("Let ", "me ", "think ", "about ", "that. ")
_ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def error_body(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status) or _PHRASES.get(status, "Error")
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def event(body: Json) -> bytes:
    return b"data: %b\n\n" % encode(body)


@functools.lru_cache(maxsize=16)
def _thought(mode: Reasoning, tokens: int) -> tuple[str, ...]:
    opening = ["<think>"] if mode == "inline" else []
    closing = ["</think>\n\n"] if mode in ("inline", "preopened") else []
    words = (_THOUGHT[i % len(_THOUGHT)] for i in range(tokens - len(opening) - len(closing)))
    return (*opening, *words, *closing)


def _choice(finish_reason: str | None = None, **content: object) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


@functools.lru_cache(maxsize=32)
def _event_tails(chat: bool, field: str, pieces: tuple[str, ...]) -> tuple[bytes, ...]:
    """For each piece of text, the part of its event that is the same for every request."""
    choices = (_choice(delta={field: text}) if chat else _choice(text=text) for text in pieces)
    return tuple(b'"choices":[%b]}\n\n' % encode(choice) for choice in choices)


class ReplyEncoder:
    """Renders one request's reply. A token event costs a lookup and one concatenation."""

    def __init__(self, work: Work, truth: Truth, settings: EngineSettings, created: float) -> None:
        self._settings = settings
        self._work = work
        self._truth = truth
        self._chat = work.route == "chat"
        self._in_field = work.reasoning in ("reasoning", "reasoning_content")
        self._thought = _thought(work.reasoning, work.reasoning_tokens)
        prefix, kind = {
            "chat": ("chatcmpl", "chat.completion.chunk" if work.stream else "chat.completion"),
            "completions": ("cmpl", "text_completion"),
            "embeddings": ("embd", "list"),
        }[work.route]
        self._envelope = {
            "id": f"{prefix}-{truth.id}",
            "object": kind,
            "created": int(created),
            "model": work.model,
        }
        self._last_allowed = work.output_tokens - 1 if work.finish_reason == "length" else None
        self._head = b"data: %b," % encode(self._envelope)[:-1]
        self._thought_field = work.reasoning if self._in_field else "content"
        self._thought_tails = _event_tails(self._chat, self._thought_field, self._thought)
        self._answer_tails = _event_tails(self._chat, "content", _ANSWER)

    def _role(self) -> bytes:
        """The frame that opens a chat stream and holds no output. Completions have none."""
        choice = _choice(delta={"role": "assistant", "content": ""})
        return event({**self._envelope, "choices": [choice]}) if self._chat else b""

    def token(self, index: int) -> bytes:
        """The role frame comes only with the first token, and a limit's finish with the last."""
        answered = index - len(self._thought_tails)
        if index == self._last_allowed:
            if answered < 0:
                data = self._finish(self._thought[index], self._thought_field)
            else:
                data = self._finish(_ANSWER[answered % len(_ANSWER)])
        elif answered < 0:
            data = self._head + self._thought_tails[index]
        else:
            data = self._head + self._answer_tails[answered % len(_ANSWER)]
        return data if index else self._role() + data

    def _finish(self, text: str, field: str = "content") -> bytes:
        content = {"delta": {field: text, **self._tool_calls()}} if self._chat else {"text": text}
        choice = _choice(self._work.finish_reason, **content) | {"stop_reason": None}
        # Only the last event has it.
        fingerprint = {} if self._work.include_usage else _FINGERPRINT
        return event({**self._envelope, "choices": [choice], **fingerprint})

    def _tool_calls(self) -> Json:
        if self._work.tool is None:
            return {}
        function = {"name": self._work.tool, "arguments": "{}"}
        call = {"id": f"call-{self._truth.id}", "type": "function", "function": function}
        return {"tool_calls": [call | {"index": 0} if self._work.stream else call]}

    def stream_end(self, extra: Json) -> bytes:
        end = self._finish("") if self._last_allowed is None else b""
        if self._work.include_usage:
            end += event({**self._envelope, "choices": [], **self._totals(extra)})
        return end + DONE

    def whole(self, extra: Json) -> bytes:
        """The body of a reply that does not stream."""
        truth, reason = self._truth, self._work.finish_reason
        if self._work.route == "embeddings":
            usage = {"prompt_tokens": truth.input_tokens, "total_tokens": truth.input_tokens}
            return encode({**self._envelope, "data": self._embeddings(), "usage": usage})
        thought = "".join(self._thought[: truth.reasoning_tokens])
        answered = truth.output_tokens - truth.reasoning_tokens
        answer = "".join(_ANSWER[i % len(_ANSWER)] for i in range(answered))
        if self._in_field:
            message = {"content": answer or None, self._work.reasoning: thought}
        else:
            message = {"content": thought + answer}
        if self._chat:
            choice = _choice(reason, message={"role": "assistant", **message, **self._tool_calls()})
        else:
            choice = _choice(reason, text=thought + answer)
        return encode({**self._envelope, "choices": [choice], **self._totals(extra)})

    def _totals(self, extra: Json) -> Json:
        truth = self._truth
        usage: Json = {
            "prompt_tokens": truth.input_tokens,
            "completion_tokens": truth.output_tokens,
            "total_tokens": truth.input_tokens + truth.output_tokens,
        }
        if self._settings.prompt_tokens_details:
            usage["prompt_tokens_details"] = {"cached_tokens": truth.cached_tokens}
        # An engine that leaves reasoning in the text has no parser to count it with.
        if self._in_field:
            usage["completion_tokens_details"] = {"reasoning_tokens": truth.reasoning_tokens}
        return {"usage": usage, **_FINGERPRINT, **extra}

    def _embeddings(self) -> list[Json]:
        return [
            {"index": index, "object": "embedding", "embedding": self._vector(text)}
            for index, text in enumerate(self._work.inputs)
        ]

    def _vector(self, text: str) -> list[float] | str:
        """A unit vector that depends only on the text."""
        source = random.Random(text)
        values = [source.uniform(-1, 1) for _ in range(self._work.dimensions)]
        length = math.hypot(*values)
        vector = [value / length for value in values]
        if self._work.base64:
            return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        return vector


def request_metrics(truth: Truth, answered_at: float | None, finished_at: float) -> Json:
    """vLLM's per-request `metrics` object. Its times start at the slot, not at arrival."""
    if truth.started_at is None or truth.queue_s is None or truth.prefill_s is None:
        return {}
    busy_s = finished_at - truth.started_at
    decode_ms = max(0.0, busy_s - truth.prefill_s) * 1000
    gaps = truth.output_tokens - 1
    return {
        "queue_time_ms": truth.queue_s * 1000,
        "time_to_first_token_ms": truth.prefill_s * 1000,
        "time_to_first_content_token_ms": (
            (answered_at - truth.started_at) * 1000 if answered_at is not None else None
        ),
        "generation_time_ms": decode_ms,
        "mean_itl_ms": decode_ms / gaps if gaps > 0 else None,
        "tokens_per_second": truth.output_tokens / busy_s if busy_s else None,
    }
