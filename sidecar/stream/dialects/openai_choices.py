"""What OpenAI's chat and completions routes share: choices, usage and `[DONE]`."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from sidecar.record import short_text
from sidecar.stream.ask import Ask, count, dig
from sidecar.stream.dialects.base import Dialect, Wire, as_list
from sidecar.stream.dialects.llamacpp import Timings
from sidecar.stream.dialects.tgi import read_tgi_headers
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.repeats import SoleText
from sidecar.stream.usage import Usage

_KEEP_ALIVE = re.compile(r"keep.?alive|heartbeat", re.I)


class TokenDetails(Wire):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


_NO_DETAILS = TokenDetails()


class OpenAIUsage(Wire):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    reasoning_tokens: int | None = None

    def usage(self) -> Usage:
        prompt = self.prompt_tokens_details or _NO_DETAILS
        completion = self.completion_tokens_details or _NO_DETAILS
        reasoning = completion.reasoning_tokens or self.reasoning_tokens
        return Usage(
            self.prompt_tokens,
            prompt.cached_tokens,
            self.completion_tokens,
            completion.reasoning_tokens if reasoning is None else reasoning,
        )


def vllm_times(metrics: Any) -> EngineTimes:
    """vLLM's time to first token starts when the request is scheduled, so it is the prefill."""
    return EngineTimes(
        queue=seconds(dig(metrics, "queue_time_ms"), 1e-3),
        prefill=seconds(dig(metrics, "time_to_first_token_ms"), 1e-3),
        decode=seconds(dig(metrics, "generation_time_ms"), 1e-3),
    )


class BaseChoice(Wire):
    index: int | None = None
    finish_reason: str | None = None


C = TypeVar("C", bound=BaseChoice)


class Chunk(Wire, Generic[C]):
    id: Any = None
    choices: list[C] | None = None
    model: str | None = None
    usage: OpenAIUsage | None = None
    timings: Timings | None = None
    metrics: Any = None
    prompt_progress: Any = None
    error: Any = None


class ChoicesDialect(Dialect, Generic[C]):
    usage_is_opt_in = True
    decoder: ClassVar[Decoder[Any]]
    _last_index = 0

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.choices_per_prompt = count(request.get("n"))
        ask.hides_reasoning = request.get("include_reasoning") is False
        ask.wants_json = bool(
            dig(request, "response_format", "type") in ("json_object", "json_schema")
            or dig(request, "structured_outputs", "json")
            or request.get("guided_json")
            or request.get("json_schema")
        )
        return ask

    def read_choice(self, index: int, choice: C) -> None:
        """Pass on whatever output the choice holds."""

    def opens(self, choice: C) -> bool:
        """Whether the choice names the speaker's role."""
        return False

    def read_headers(self, headers: Mapping[str, str]) -> None:
        read_tgi_headers(self.reply, headers)

    def sole_text_of(self, index: int, choice: C) -> SoleText | None:
        """If the choice holds one piece of text, and nothing else."""

    def read_event(self, data: bytes) -> None:
        document = self.decoder.decode(data)
        if type(document) is list:
            for chunk in document:
                self._read(chunk)
            return
        self._read(document)
        choices = document.choices or []
        more = document.error or document.metrics or document.usage or document.timings
        if len(choices) == 1 and not (more or choices[0].finish_reason):
            self.sole_text = self.sole_text_of(self._last_index, choices[0])

    def read_body(self, data: bytes) -> None:
        chunks: list[Chunk[C]] = as_list(self.decoder.decode(data))
        for chunk in chunks:
            self._read(chunk, is_whole=len(chunks) == 1)
        if any(chunk.choices is not None for chunk in chunks):
            self.reply.close()

    def read_done(self) -> None:
        self.reply.close()

    def _read(self, chunk: Chunk[C], is_whole: bool = False) -> None:
        reply = self.reply
        if chunk.error:
            reply.fail(failure_of_event(chunk.error))
        for choice in chunk.choices or ():
            self._last_index = index = choice.index or 0
            self.read_choice(index, choice)
            if choice.finish_reason:
                reply.finish(index, choice.finish_reason)
        if reply.pace.first_at is None or reply.model is None:
            self._read_opening(chunk)
        if chunk.metrics:
            reply.report_times(vllm_times(chunk.metrics))
        if chunk.usage or chunk.timings:
            self._read_usage(chunk, is_whole)

    def _read_opening(self, chunk: Chunk[C]) -> None:
        """A gateway may send chunks of its own before the engine's, to keep the connection open."""
        reply, model = self.reply, short_text(chunk.model)
        if not reply.produced and _KEEP_ALIVE.search(f"{chunk.id} {model}"):
            return
        if model and reply.model and model != reply.model:
            reply.opened_at = None
        reply.model = model or reply.model
        # llama.cpp names the role on every progress event too, while it is still in prefill.
        if reply.produced or chunk.prompt_progress:
            return
        if any(self.opens(c) and not (c.index or c.finish_reason) for c in chunk.choices or ()):
            reply.open()

    def _read_usage(self, chunk: Chunk[C], is_whole: bool) -> None:
        # Counts beside a choice are that choice's, and counts alone are the total. The exception
        # is llama.cpp, known by its timings, which sends counts alone after each choice.
        per_choice = not is_whole and (chunk.choices or chunk.timings)
        index = self._last_index if per_choice else None
        # The timings on a progress event are left over from the slot's previous request.
        if chunk.timings and not chunk.prompt_progress:
            chunk.timings.report_to(self.reply, index)
        # Ollama sends all zeros until the last event.
        if chunk.usage and (chunk.usage.prompt_tokens or chunk.usage.completion_tokens):
            self.reply.report(chunk.usage.usage(), index)
